// Command compare times Kolo beside MPI libraries, PyTorch and Horovod on this host, and
// prints the medians and their ratios. With no flags it also writes the manual's page of them. Run it inside the repository:
//
//	go run ./bench/compare
//	go run ./bench/compare -parts collectives
//	go run ./bench/compare -sizes 8,64K,16M -peers openmpi -transports shm
//
// A peer is another library. A part is one section of the results, and has a job for each of its
// tables. A contender is one row of a table: a program of Kolo's or a peer's, which runs once in
// each round. To add a section, add to parts in parts.go; to add a peer, to recipes in peers.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

func main() {
	opts, err := parse(flag.CommandLine, os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, opts, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

// run prints each table as soon as it is whole, and saves the page at the end.
func run(ctx context.Context, o options, stdout, progress io.Writer) (failures error) {
	dir, err := os.MkdirTemp("", "kolo-compare")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it holds only what was built
	h, err := newHarness(ctx, dir, o, progress)
	if err != nil {
		return err
	}
	if o.out == "" && o.whole && o.rounds >= leastRounds {
		o.out = filepath.Join(h.root, "docs", "reference")
	}
	if o.out != "" {
		if err := os.MkdirAll(o.out, 0o777); err != nil {
			return err
		}
	}
	for _, p := range o.parts {
		for _, j := range p.jobs(o) {
			h.prepare(ctx, j.peers) // all now, so that no installation runs between timings
		}
	}
	var all [][]table
	for _, p := range o.parts {
		began := time.Now()
		var tables []table
		fmt.Fprintf(stdout, "## %s\n\n", p.title)
		for _, j := range p.jobs(o) {
			t, err := measure(ctx, j, h.contenders(j), progress)
			if ctx.Err() != nil {
				return errors.Join(failures, err, context.Cause(ctx))
			}
			tables, failures = append(tables, t), errors.Join(failures, err)
			fmt.Fprintln(stdout, t.markdown())
		}
		fmt.Fprintf(progress, "%s took %v\n", p.name, time.Since(began).Round(time.Second))
		all = append(all, tables)
	}
	if o.out != "" {
		failures = errors.Join(failures, save(o.out, all))
	}
	return failures
}

// measure runs every contender once a round, at the sizes that it contests. Each round starts with the next one.
// One that is missing or fails drops out, and the table holds the rest beside the error.
func measure(ctx context.Context, j job, contenders []contender, progress io.Writer) (t table, failures error) {
	t = table{job: j, rows: make([]row, len(contenders))}
	drop := func(i int, state string, err error) {
		t.rows[i].state = state
		failures = errors.Join(failures, fmt.Errorf("%s: %s: %s: %w", j, contenders[i].name, state, err))
	}
	for i, c := range contenders {
		t.rows[i].contender = c
		if c.missing != nil {
			drop(i, missing, c.missing)
		}
	}
	fmt.Fprintf(progress, "%s: round", j)
	defer fmt.Fprintln(progress)
	for round := 0; round < j.rounds && ctx.Err() == nil; round++ {
		fmt.Fprint(progress, " ", round+1)
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			open := t.contested(t.rows[i], round)
			if t.rows[i].state != "" || open == nil {
				continue
			}
			results, stopped, err := contenders[i].run(ctx, j.only(open))
			if err == nil {
				err = t.add(i, open, results)
			}
			if err != nil {
				drop(i, failed, err)
			}
			t.rows[i].stopped = t.rows[i].stopped || stopped
		}
	}
	return t, failures
}
