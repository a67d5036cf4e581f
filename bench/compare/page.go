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

const (
	pageFile, plotFile = "performance.md", "performance.svg"

	// prose starts the rest of the page, which is written by hand.
	prose = "\n## Reading the figures\n"

	preface = "# Performance\n\n" +
		"One run of `go run ./bench/compare -rounds %d -time %v` wrote these tables, on %s.\n" +
		"Kolo is compared with these libraries, its peers:\n%s.\n\n" +
		"A cell gives Kolo's time over the fastest peer's, then the two times in microseconds, and that peer.\n" +
		"**Bold marks each cell in which Kolo is slower.**\n"

	// limitsFrom is the size from which an allreduce's time goes to moving bytes, so that a limit says something.
	limitsFrom = mib
)

// save replaces the page's figures with those of one run, which has the tables of each part.
func save(dir string, run [][]table) error {
	first := run[0][0].job
	page := fmt.Sprintf(preface, first.rounds, first.budget, machine(), strings.Join(versions(slices.Concat(run...)), ", "))
	for _, tables := range run {
		page += "\n## " + tables[0].job.title + "\n\n"
		if tables[0].job.name == parts[0].name {
			if err := os.WriteFile(filepath.Join(dir, plotFile), []byte(plot(tables)), 0o666); err != nil {
				return err
			}
			page += "![Kolo's time over the fastest peer's](" + plotFile + ")\n\n"
		}
		page += section(tables)
	}
	path := filepath.Join(dir, pageFile)
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, rest, found := strings.Cut(string(old), prose); found {
		page += prose + rest
	}
	return os.WriteFile(path, []byte(page), 0o666)
}

// versions returns the names of the peers that ran, without those of their variants.
func versions(tables []table) (names []string) {
	for _, t := range tables {
		for _, r := range t.having(func(r row) bool { return r.peer }) {
			name, _, _ := strings.Cut(r.name, ",")
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// section condenses the tables of one part to Kolo's ratios. A part that has no peers keeps its whole tables.
func section(tables []table) string {
	var blocks []string
	var overPeers, overLimits grids
	for _, t := range tables {
		if t.job.peers == nil {
			blocks = append(blocks, t.markdown())
			continue
		}
		for _, r := range t.rows {
			label := t.label(tables, r)
			if r.state != "" {
				blocks = append(blocks, fmt.Sprintf("%s: %s has no figures (%s).\n", t.job, r.name, r.state))
			}
			for c, ratio := range t.ratios(r) {
				overPeers.put(label, t.heading(c), ratio.cell(ratio.loses()))
			}
			for c, ratio := range t.overLimit(r) {
				if t.columns[c] >= limitsFrom {
					overLimits.put(label, t.heading(c), ratio.cell(false))
				}
			}
		}
	}
	blocks = append(overPeers.markdown(), blocks...)
	if overLimits != nil {
		blocks = slices.Concat(blocks, []string{"The same calls over the machine's limits:\n"}, overLimits.markdown())
	}
	return strings.Join(blocks, "\n")
}

// label names one of Kolo's rows by what sets it apart from those of its part's other tables.
func (t table) label(all []table, r row) string {
	var words []string
	differs := func(word func(job) string) {
		if slices.ContainsFunc(all, func(other table) bool { return word(other.job) != word(t.job) }) {
			words = append(words, word(t.job))
		}
	}
	differs(func(j job) string { return j.collective })
	differs(job.worldName)
	words = append(words, t.job.transportName())
	if r.name == withAlloc {
		words[len(words)-1] = "with `Alloc`"
	} else if r.name != "Kolo" {
		words = append(words, r.name)
	}
	return capital(strings.Join(words, ", "))
}

// loses reports whether the ratio, as it is printed, is above 1.
func (r ratio) loses() bool { return r.value() >= 1.005 }

// minorVersion is what a cell leaves out of a peer's name.
var minorVersion = regexp.MustCompile(`( 0)?(\.\d+)+| of PyTorch \S*\d`)

func (r ratio) cell(bold bool) string {
	value := figure(r.value())
	if bold {
		value = "**" + value + "**"
	}
	return fmt.Sprintf("%s (%s / %s, %s)", value, figure(r.ours), figure(r.theirs), minorVersion.ReplaceAllString(r.against, ""))
}

// grids holds lines of cells. Neighbours that have the same headings are printed as one table.
type grids []gridLine

type gridLine struct {
	label           string
	headings, cells []string
}

// put adds a cell to the last line, or starts a line if the label is a new one.
func (g *grids) put(label, heading, cell string) {
	if len(*g) == 0 || (*g)[len(*g)-1].label != label {
		*g = append(*g, gridLine{label: label})
	}
	last := &(*g)[len(*g)-1]
	last.headings, last.cells = append(last.headings, heading), append(last.cells, cell)
}

func (g grids) markdown() (tables []string) {
	for len(g) > 0 {
		headings := g[0].headings
		cells := [][]string{append([]string{""}, headings...)}
		for ; len(g) > 0 && slices.Equal(g[0].headings, headings); g = g[1:] {
			cells = append(cells, append([]string{g[0].label}, g[0].cells...))
		}
		if len(headings) > len(mainSizes) { // too wide for a page
			cells = transpose(cells)
		}
		var text strings.Builder
		for _, line := range slices.Insert(cells, 1, slices.Repeat([]string{"---"}, len(cells[0]))) {
			text.WriteString("| " + strings.Join(line, " | ") + " |\n")
		}
		tables = append(tables, text.String())
	}
	return tables
}

func transpose(lines [][]string) [][]string {
	columns := make([][]string, len(lines[0]))
	for _, line := range lines {
		for c, cell := range line {
			columns[c] = append(columns[c], cell)
		}
	}
	return columns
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
