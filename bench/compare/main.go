// Command compare times Kolo beside MPI libraries or Horovod on this host, and prints
// Markdown tables of the medians and their ratios. Run it inside the repository:
//
//	go run ./bench/compare -sizes 8,64K,16M -peers openmpi
//	go run ./bench/compare -backend mpi -transports shm
//	go run ./bench/compare -horovod DIR
//	go run ./bench/compare -start -ranks 3 -rounds 21
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kolo-go/kolo/internal/bench"
)

const (
	shm     = "shm"
	sockets = "sockets"
)

type options struct {
	collectives, transports, peers []string
	backend                        string
	horovod                        string   // the directory of its environment
	workloads                      []string // nil without horovod
	sizes                          []int
	start                          bool
	ranks, rounds                  int
	budget, timeout                time.Duration
}

func main() {
	opts, err := parse(os.Args[1:])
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

func parse(args []string) (o options, err error) {
	flags := flag.NewFlagSet("compare", flag.ExitOnError)
	collectives := flags.String("collective", "allreduce", "a `list` out of "+strings.Join(bench.Collectives(), ","))
	sizes := flags.String("sizes", "8,1K,64K,1M,16M,64M", "a `list` of sizes in bytes")
	transports := flags.String("transports", shm+","+sockets, "a `list` of transports")
	peers := flags.String("peers", "", "a `list` of MPIs: openmpi, mpich, or NAME=DIR for the mpicc and mpirun in DIR\n"+
		"(default: those of the first two that are installed)")
	flags.StringVar(&o.backend, "backend", "tcp", "Kolo's backend: tcp, or mpi to run it on each peer's own library and launcher")
	flags.StringVar(&o.horovod, "horovod", "", "time named allreduces beside the Horovod whose environment is `DIR`, in place of the MPIs")
	workloads := flags.String("workloads", strings.Join(bench.Workloads(), ","), "a `list` of workloads for -horovod")
	flags.BoolVar(&o.start, "start", false, "time whole jobs that only start, pass a barrier and exit")
	flags.IntVar(&o.ranks, "ranks", 2, "the number of ranks")
	flags.IntVar(&o.rounds, "rounds", 5, "how often each program runs")
	flags.DurationVar(&o.budget, "time", 200*time.Millisecond, "how long a run measures each size")
	flags.DurationVar(&o.timeout, "timeout", time.Minute, "how long one run may take")
	_ = flags.Parse(args) // it exits on an error
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })

	switch {
	case o.start && slices.ContainsFunc([]string{"collective", "sizes", "transports", "backend", "horovod", "time"}, func(name string) bool { return given[name] }):
		return o, errors.New("-start goes only with -ranks, -rounds, -peers and -timeout")
	case o.horovod != "" && (given["collective"] || given["sizes"] || given["peers"]):
		return o, errors.New("-horovod does not go with -collective, -sizes or -peers")
	case o.backend != "tcp" && (o.backend != "mpi" || o.horovod != ""):
		return o, fmt.Errorf("there is no comparison on the backend %q: choose tcp, or mpi without -horovod", o.backend)
	case o.horovod == "" && given["workloads"]:
		return o, errors.New("-workloads needs -horovod")
	case flags.NArg() > 0:
		return o, fmt.Errorf("%q is not a flag", flags.Arg(0))
	case o.ranks < 2 || o.rounds < 1:
		return o, errors.New("there must be at least 2 ranks and 1 round")
	}
	if o.sizes, err = bench.ParseSizes(*sizes); err != nil {
		return o, err
	}
	o.collectives, o.transports = strings.Split(strings.ToLower(*collectives), ","), strings.Split(*transports, ",")
	if *peers != "" {
		o.peers = strings.Split(*peers, ",")
	}
	if o.horovod != "" {
		o.workloads = strings.Split(strings.ToLower(*workloads), ",")
	}
	for _, name := range o.collectives {
		config := bench.Config{Collective: name, Type: "float32", Op: "sum", Sizes: o.sizes, Workloads: o.workloads, Budget: o.budget}
		if err := config.Validate(); err != nil {
			return o, err
		}
	}
	for _, name := range o.transports {
		if name != shm && name != sockets {
			return o, fmt.Errorf("there is no transport %q: choose from %s, %s", name, shm, sockets)
		}
	}
	if o.start {
		o.collectives, o.transports = []string{startUp}, []string{shm}
	}
	return o, nil
}

// run prints each table as soon as it is whole.
func run(ctx context.Context, o options, stdout, progress io.Writer) error {
	dir, err := os.MkdirTemp("", "kolo-compare")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it holds only what was built
	all, err := build(ctx, dir, o)
	if err != nil {
		return err
	}
	var failures error
	for _, collective := range o.collectives {
		for _, transport := range o.transports {
			j := job{options: o, collective: collective, transport: transport}
			// Without shared memory Alloc gives ordinary slices.
			field := slices.DeleteFunc(slices.Clone(all), func(c contender) bool { return c.alloc && transport == sockets })
			t, err := race(ctx, j, field, progress)
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			failures = errors.Join(failures, err)
			if _, err := fmt.Fprintln(stdout, t.markdown()); err != nil {
				return err
			}
		}
	}
	return failures
}

// race runs every contender once a round. Each round starts with the next one.
// One that fails drops out, and the table holds the rest beside the error.
func race(ctx context.Context, j job, field []contender, progress io.Writer) (t table, failures error) {
	t = table{job: j, rows: make([]row, len(field))}
	for round := range j.rounds {
		fmt.Fprintf(progress, "%s, %s: round %d of %d\n", j.collective, j.transport, round+1, j.rounds)
		for turn := range field {
			i := (round + turn) % len(field)
			if t.rows[i].failed {
				continue
			}
			results, err := field[i].run(ctx, j)
			if err == nil {
				err = t.add(i, field[i], results)
			}
			if err != nil {
				t.rows[i] = row{name: field[i].name, failed: true}
				failures = errors.Join(failures, fmt.Errorf("%s: %w", field[i].name, err))
			}
		}
	}
	return t, failures
}
