package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

const preface = "# Results\n\n" +
	"`go run ./bench/compare` writes this page. [Performance](performance.md) has the allreduce on 2 ranks, how to read the tables, and the method.\n"

// save replaces the section of one part's tables: in performance.md, with the plot,
// for the first part, and in results.md for the others.
func save(dir string, tables []table) error {
	j, file, page := tables[0].job, "results.md", preface
	section := fmt.Sprintf("%s\n\n`-parts %s -rounds %d -time %v` on %s.\n", j.title, j.name, j.rounds, j.budget, machine())
	if j.name == parts[0].name {
		if err := os.WriteFile(filepath.Join(dir, "results.svg"), []byte(plot(tables)), 0o666); err != nil {
			return err
		}
		section += "\n![Kolo's time over the fastest peer's](results.svg)\n"
		file, page = "performance.md", "# Performance\n"
	}
	for _, t := range tables {
		section += "\n" + t.markdown()
	}

	path := filepath.Join(dir, file)
	if old, err := os.ReadFile(path); err == nil {
		page = string(old)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	const heading = "\n## "
	sections := strings.Split(page, heading)
	if i := slices.IndexFunc(sections, func(s string) bool { return strings.HasPrefix(s, j.title+"\n") }); i >= 0 {
		sections[i] = section
	} else {
		sections = append(sections, section)
	}
	return os.WriteFile(path, []byte(strings.Join(sections, heading)), 0o666)
}

func machine() string {
	find := func(path, pattern string) string {
		text, _ := os.ReadFile(path) // only Linux has it
		if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
			return string(match[1])
		}
		return ""
	}
	cpu := cmp.Or(find("/proc/cpuinfo", `model name\s*: (.*)`), runtime.GOARCH)
	system := cmp.Or(strings.Replace(find("/proc/version", `(Linux version \d+\.\d+)`), " version", "", 1), runtime.GOOS)
	return fmt.Sprintf("%d CPUs (%s), %s, %s", runtime.NumCPU(), cpu, system, runtime.Version())
}
