package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kolo-go/kolo/internal/bench"
)

// The states of a row that has no figures.
const (
	missing = "missing"
	failed  = "failed"
)

// table holds the times of one job: a row for each contender, a column for each size.
type table struct {
	job     job
	columns []int // the sizes as the programs rounded them
	rows    []row
}

type row struct {
	contender
	state   string
	stopped bool        // it did not exit by itself
	micros  [][]float64 // by column, then round
}

// contested returns the columns that a row runs in a round. A peer leaves out a size at which even its best time is far behind
// the fastest peer's median: twice that after one round, and 1.2 times after more. Slow peers would otherwise take most of the time.
func (t table) contested(r row, round int) (columns []int) {
	margin := 1.2
	if round == 1 {
		margin = 2
	}
	races := r.takesSizes && r.state == "" && round > 0 && !slices.ContainsFunc(t.rows, func(ours row) bool { return ours.on != "" })
	for c := range t.job.results() {
		if !races || slices.Min(r.micros[c]) <= margin*fastest(t.peers(r), c).median(c) {
			columns = append(columns, c)
		}
	}
	return columns
}

// add records one run of some columns, if it did the same work as the others.
func (t *table) add(i int, columns []int, results []bench.Result) error {
	var sizes []int
	var workloads []string
	for _, r := range results {
		if r.Ranks != t.job.world {
			return fmt.Errorf("its world had %d ranks, not %d", r.Ranks, t.job.world)
		}
		sizes, workloads = append(sizes, r.Size), append(workloads, r.Workload)
	}
	switch {
	case sizes == nil:
		return errors.New("it printed no result")
	case len(sizes) != len(columns):
		return fmt.Errorf("it printed %d results, not %d", len(sizes), len(columns))
	case t.job.workloads != nil && !slices.Equal(workloads, t.job.workloads):
		return fmt.Errorf("it measured the workloads %q, not %q", workloads, t.job.workloads)
	case t.columns == nil:
		t.columns = sizes
	case !slices.Equal(sizes, pick(t.columns, columns)):
		return fmt.Errorf("it measured the sizes %v, not %v", sizes, pick(t.columns, columns))
	}
	if t.rows[i].micros == nil {
		t.rows[i].micros = make([][]float64, len(sizes))
	}
	for k, c := range columns {
		t.rows[i].micros[c] = append(t.rows[i].micros[c], results[k].Micros)
	}
	return nil
}

func (r row) median(column int) float64 { return bench.Median(r.micros[column]) }

// A ratio is one of our medians over that of another row.
type ratio struct {
	ours, theirs float64
	against      string
}

func (r ratio) value() float64 { return r.ours / r.theirs }

// ours reports whether r is one of Kolo's.
func (r row) ours() bool { return !r.peer && !r.limit }

// having returns the rows that have figures and meet a condition.
func (t table) having(condition func(row) bool) []row {
	return slices.DeleteFunc(slices.Clone(t.rows), func(r row) bool { return r.state != "" || !condition(r) })
}

// peers returns the rows that r is compared with.
func (t table) peers(r row) []row {
	return t.having(func(p row) bool { return p.peer && (r.on == "" || r.on == p.name) })
}

func fastest(rows []row, column int) row {
	return slices.MinFunc(rows, func(p, q row) int { return cmp.Compare(p.median(column), q.median(column)) })
}

// over returns r's ratios to the fastest of others by column, or nil unless r is Kolo's and both sides have figures.
func (t table) over(r row, others []row) (all []ratio) {
	if !r.ours() || r.state != "" || len(others) == 0 {
		return nil
	}
	for c := range t.columns {
		best := fastest(others, c)
		all = append(all, ratio{r.median(c), best.median(c), best.name})
	}
	return all
}

func (t table) ratios(r row) []ratio { return t.over(r, t.peers(r)) }

func (t table) overLimit(r row) []ratio {
	return t.over(r, t.having(func(l row) bool { return l.limit }))
}

// A formula is a row that is worked out from the medians of others.
type formula struct {
	name  string
	of    []string // the names of those rows
	value func(medians []float64) float64
}

// apply returns f's values by column, or nil if one of its rows has no figures.
func (t table) apply(f formula) (values []float64) {
	for c := range t.columns {
		var medians []float64
		for _, name := range f.of {
			i := slices.IndexFunc(t.rows, func(r row) bool { return r.name == name && r.state == "" })
			if i < 0 {
				return nil
			}
			medians = append(medians, t.rows[i].median(c))
		}
		values = append(values, f.value(medians))
	}
	return values
}

func (t table) heading(column int) string {
	switch {
	case t.job.timesStart():
		return "whole job"
	case t.job.workloads != nil:
		return t.job.workloads[column]
	case t.job.collective == "barrier":
		return "a call"
	case t.columns == nil:
		return bench.FormatSize(t.job.sizes[column])
	}
	return bench.FormatSize(t.columns[column])
}

func (t table) markdown() string {
	var b, notes strings.Builder
	line := func(name string, cell func(column int) string) {
		b.WriteString("| " + name + " |")
		for column := range t.job.results() {
			b.WriteString(" " + cell(column) + " |")
		}
		b.WriteString("\n")
	}
	fmt.Fprintf(&b, "%s:\n\n", t.job)
	line("µs", t.heading)
	line("---", func(int) string { return "---:" })
	for _, r := range t.rows {
		if r.state != "" {
			line(r.name, func(int) string { return r.state })
			continue
		}
		line(r.name, func(c int) string { return figure(r.median(c)) })
		if r.stopped {
			fmt.Fprintf(&notes, "\n%s did not exit after its last result, and was stopped.\n", r.name)
		}
	}
	named := false
	for _, r := range t.rows {
		ratios, against := t.ratios(r), cmp.Or(r.on, t.job.against)
		if ratios == nil {
			continue
		}
		if against == "" && !named {
			line("Fastest peer", func(c int) string { return ratios[c].against })
			named = true
		}
		line("**"+r.name+" / "+cmp.Or(against, "fastest peer")+"**", func(c int) string { return figure(ratios[c].value()) })
	}
	for _, r := range t.rows {
		if ratios := t.overLimit(r); ratios != nil {
			line("**"+r.name+" / "+strings.ToLower(ratios[0].against)+"**", func(c int) string { return figure(ratios[c].value()) })
		}
	}
	for _, f := range t.job.formulas {
		if values := t.apply(f); values != nil {
			line("**"+f.name+"**", func(c int) string { return figure(values[c]) })
		}
	}
	return b.String() + notes.String()
}

// figure gives about three digits.
func figure(x float64) string {
	switch {
	case x < 0:
		return "-" + figure(-x)
	case x < 0.1:
		return fmt.Sprintf("%.3f", x)
	case x < 10:
		return fmt.Sprintf("%.2f", x)
	case x < 100:
		return fmt.Sprintf("%.1f", x)
	}
	return fmt.Sprintf("%.0f", x)
}
