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
	"strings"
)

const preface = "# Results\n\n" +
	"`go run ./bench/compare` writes this page. [Performance](performance.md) has the method and the peers' settings.\n" +
	"Times are medians in microseconds, of `float32` with the agreement check on. A ratio below 1 means that Kolo is faster.\n" +
	"Its target, the highest ratio aimed for, follows in brackets, and ✗ marks a ratio that misses it.\n"

// save replaces the section of one part's tables in results.md, and for the first part the plot.
func save(dir string, tables []table) error {
	j := tables[0].job
	section := fmt.Sprintf("`-parts %s -rounds %d -time %v` on %s.\n", j.name, j.rounds, j.budget, machine())
	if j.name == parts[0].name {
		if err := os.WriteFile(filepath.Join(dir, "results.svg"), []byte(plot(tables)), 0o666); err != nil {
			return err
		}
		section += "\n![Kolo's time over the fastest peer's](results.svg)\n"
	}
	for _, t := range tables {
		section += "\n" + t.markdown()
	}

	path := filepath.Join(dir, "results.md")
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	sections := map[string]string{}
	for _, text := range strings.Split(string(old), "\n## ")[1:] {
		title, body, _ := strings.Cut(text, "\n\n")
		sections[title] = body
	}
	sections[j.title] = section
	page := preface
	for _, p := range parts {
		if body, ok := sections[p.title]; ok {
			page += "\n## " + p.title + "\n\n" + body
		}
	}
	return os.WriteFile(path, []byte(page), 0o666)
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
