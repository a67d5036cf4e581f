package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kolo-go/kolo/internal/bench"
)

// table holds the times of one job: a row for each contender, a column for each size.
type table struct {
	job     job
	columns []int // the sizes as the programs rounded them
	rows    []row
}

type row struct {
	name, on string
	peer     bool
	failed   bool
	micros   [][]float64 // by column, then round
}

// add records one run, if it did the same work as the others.
func (t *table) add(i int, c contender, results []bench.Result) error {
	var sizes []int
	var workloads []string
	for _, r := range results {
		if r.Ranks != t.job.ranks {
			return fmt.Errorf("its world had %d ranks, not %d", r.Ranks, t.job.ranks)
		}
		sizes, workloads = append(sizes, r.Size), append(workloads, r.Workload)
	}
	switch {
	case sizes == nil:
		return errors.New("it printed no result")
	case t.job.workloads != nil && !slices.Equal(workloads, t.job.workloads):
		return fmt.Errorf("it measured the workloads %q, not %q", workloads, t.job.workloads)
	case t.columns == nil:
		t.columns = sizes
	case !slices.Equal(sizes, t.columns):
		return fmt.Errorf("it measured the sizes %v, not %v", sizes, t.columns)
	}
	if t.rows[i].micros == nil {
		t.rows[i] = row{name: c.name, on: c.on, peer: c.peer, micros: make([][]float64, len(sizes))}
	}
	for column, r := range results {
		t.rows[i].micros[column] = append(t.rows[i].micros[column], r.Micros)
	}
	return nil
}

func (r row) median(column int) float64 { return bench.Median(r.micros[column]) }

func (t table) markdown() string {
	var b strings.Builder
	line := func(name string, cell func(column int) string) {
		b.WriteString("| " + name + " |")
		for column := range t.columns {
			b.WriteString(" " + cell(column) + " |")
		}
		b.WriteString("\n")
	}
	fmt.Fprintf(&b, "%s, %s, %d ranks: microseconds, median of %d rounds\n\n", t.job.collective, t.job.transport, t.job.ranks, t.job.rounds)
	line("", func(c int) string {
		if t.job.start {
			return "whole job"
		}
		if t.job.workloads != nil {
			return t.job.workloads[c]
		}
		return bench.FormatSize(t.columns[c])
	})
	line("---", func(int) string { return "---:" })

	var ours, peers []row
	for _, r := range t.rows {
		if r.failed {
			line(r.name, func(int) string { return "failed" })
			continue
		}
		line(r.name, func(c int) string { return figure(r.median(c)) })
		if r.peer {
			peers = append(peers, r)
		} else {
			ours = append(ours, r)
		}
	}
	if len(peers) > 1 {
		fastest := row{name: "fastest peer"}
		for c := range t.columns {
			best := slices.MinFunc(peers, func(p, q row) int { return cmp.Compare(p.median(c), q.median(c)) })
			fastest.micros = append(fastest.micros, best.micros[c])
		}
		peers = append(peers, fastest)
	}
	for _, r := range ours {
		for _, p := range peers {
			if r.on == "" || r.on == p.name {
				line(r.name+" / "+p.name, func(c int) string { return figure(r.median(c) / p.median(c)) })
			}
		}
	}
	return b.String()
}

// figure gives about three digits.
func figure(x float64) string {
	switch {
	case x < 0.1:
		return fmt.Sprintf("%.3f", x)
	case x < 10:
		return fmt.Sprintf("%.2f", x)
	case x < 100:
		return fmt.Sprintf("%.1f", x)
	}
	return fmt.Sprintf("%.0f", x)
}
