// Package api keeps the record of a module's exported API, in the file api.txt
// beside its go.mod. A line is one thing that programs may rely on, so lines
// are only ever added.
package api

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	fileName = "api.txt"
	command  = "go run ./internal/api/record"
	header   = "# The exported API. Add to it with `" + command + "`, and never change or drop a line.\n"
)

// Check returns an error that lists how the module in dir differs from its record.
func Check(dir string) error {
	now, recorded, err := read(dir)
	if err != nil {
		return err
	}
	if err := broken(now, recorded); err != nil {
		return err
	}
	if added := without(now, recorded); len(added) > 0 {
		return fmt.Errorf("%s lacks these; unexport them, or promise them for good with `%s` at the top of the repository:\n%s",
			fileName, command, indent("+ ", added))
	}
	return nil
}

// Record adds what is new in the module in dir to its record, and returns those
// lines. If the module lacks a recorded line, it fails and writes nothing.
func Record(dir string) (added []string, err error) {
	now, recorded, err := read(dir)
	if err != nil {
		return nil, err
	}
	if err := broken(now, recorded); err != nil {
		return nil, err
	}
	text := header + strings.Join(now, "\n") + "\n"
	return without(now, recorded), os.WriteFile(filepath.Join(dir, fileName), []byte(text), 0o644)
}

// read returns the sorted lines of the module's code and of its record, which may not exist yet.
func read(dir string) (now, recorded []string, err error) {
	text, err := os.ReadFile(filepath.Join(dir, fileName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			recorded = append(recorded, line)
		}
	}
	packages, err := load(dir)
	if err != nil {
		return nil, nil, err
	}
	for _, pkg := range packages {
		now = append(now, describe(pkg)...)
	}
	slices.Sort(now)
	slices.Sort(recorded)
	return slices.Compact(now), recorded, nil
}

// broken reports the recorded lines that no longer hold, each with the line that took its place.
func broken(now, recorded []string) error {
	var report strings.Builder
	added := without(now, recorded)
	for _, gone := range without(recorded, now) {
		report.WriteString(indent("- ", []string{gone}))
		report.WriteString(indent("+ ", slices.DeleteFunc(slices.Clone(added), func(line string) bool {
			return subject(line) != subject(gone)
		})))
	}
	if report.Len() == 0 {
		return nil
	}
	return fmt.Errorf("these lines of %s were removed or changed, which breaks programs that use or implement them:\n%s", fileName, &report)
}

func subject(line string) string {
	name, _, _ := strings.Cut(line, " ")
	return name
}

// without returns the lines that are not among the sorted others.
func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		_, found := slices.BinarySearch(others, line)
		return found
	})
}

func indent(mark string, lines []string) string {
	var b strings.Builder
	for _, line := range lines {
		b.WriteString("\t" + mark + line + "\n")
	}
	return b.String()
}
