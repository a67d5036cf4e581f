package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kolo-go/kolo/internal/bench"
)

// leastRounds is how many rounds the published results need.
const leastRounds = 5

// limits say how long all jobs run.
type limits struct {
	rounds  int
	budget  time.Duration // for measuring one size
	timeout time.Duration // for one run
	linger  time.Duration // for a peer to exit after its last result
}

type options struct {
	axes
	limits
	parts      []part
	cache, out string
	baseline   string
	built      string
	whole      bool // whether it is the run that the page shows
}

// listFlag defines a flag whose value has commas between its items.
func listFlag[T any](flags *flag.FlagSet, list *[]T, name, usage string, item func(string) (T, error)) {
	flags.Func(name, "a `list` of "+usage, func(value string) error {
		*list = nil
		for text := range strings.SplitSeq(value, ",") {
			x, err := item(text)
			if err != nil {
				return err
			}
			*list = append(*list, x)
		}
		return nil
	})
}

func oneOf(what string, names []string) func(string) (string, error) {
	return func(name string) (string, error) { return strings.ToLower(name), bench.CheckName(what, names, name) }
}

// parse prints the usage itself if the flag package refuses an argument.
func parse(flags *flag.FlagSet, args []string) (o options, err error) {
	o.linger = 3 * time.Second
	var partNames, chosen []string
	for _, p := range parts {
		partNames = append(partNames, p.name)
	}
	listFlag(flags, &chosen, "parts", "parts: "+strings.Join(partNames, ",")+
		"\n(default: those up to encryption; allreduce alone if a flag replaces an axis)", oneOf("part", partNames))
	listFlag(flags, &o.collectives, "collective", "collectives", oneOf("collective", bench.Collectives()))
	listFlag(flags, &o.transports, "transports", "transports: shm,sockets", oneOf("transport", both))
	listFlag(flags, &o.workloads, "workloads", "workloads for the part horovod, or optimizers for the part step",
		oneOf("workload", append(bench.Workloads(), optimizers...)))
	listFlag(flags, &o.sizes, "sizes", "sizes in bytes, as in 8,64K,16M", bench.ParseSize)
	listFlag(flags, &o.ranks, "ranks", "numbers of ranks", strconv.Atoi)
	listFlag(flags, &o.peers, "peers", "peers: "+strings.Join(peerNames(), ",")+
		",\nor NAME=DIR for one whose programs are in DIR; a new NAME is an MPI", func(spec string) (string, error) {
		if strings.Contains(spec, "=") {
			return spec, nil
		}
		return oneOf("peer", peerNames())(spec)
	})
	cache, _ := os.UserCacheDir() // without one, the peers go below the working directory
	flags.StringVar(&o.cache, "cache", filepath.Join(cache, "kolo", "peers"), "the `DIR` in which peers are installed")
	flags.StringVar(&o.out, "out", "", "the `DIR` of "+pageFile+" and its plot\n"+
		"(default: docs/reference, or none if a flag chooses parts or replaces an axis, or with -baseline, -built or under 5 rounds)")
	flags.StringVar(&o.baseline, "baseline", "", "the `FILE` of another build of kolo, to run in the clear in the parts that have hosts")
	flags.StringVar(&o.built, "built", "", "a `DIR` with kolo and bench/python, for the parts nccl and wide on a machine without Go")
	flags.IntVar(&o.rounds, "rounds", leastRounds, "how often each program runs")
	flags.DurationVar(&o.budget, "time", 25*time.Millisecond, "how long a run measures each size")
	flags.DurationVar(&o.timeout, "timeout", time.Minute, "how long one run may take")
	if err := flags.Parse(args); err != nil {
		return o, err
	}

	narrowed := len(o.collectives)+len(o.transports)+len(o.workloads)+len(o.sizes)+len(o.ranks)+len(o.peers) > 0
	if narrowed && chosen == nil {
		chosen = partNames[:1]
	}
	o.whole = chosen == nil && o.baseline == "" && o.built == ""
	for _, p := range parts {
		if slices.Contains(chosen, p.name) || chosen == nil && p.onPage {
			o.parts = append(o.parts, p)
		}
	}
	fewest := 2
	if len(o.parts) == 1 && o.parts[0].onGPUs() {
		fewest = 1
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("%q is not a flag", flags.Arg(0))
	case o.rounds < 1 || slices.ContainsFunc(o.ranks, func(n int) bool { return n < fewest }):
		return o, errors.New("there must be at least 2 ranks and 1 round; the part nccl alone takes 1 rank")
	case o.budget <= 0 || o.timeout <= 0:
		return o, errors.New("-time and -timeout must be positive")
	}
	return o, cmp.Or(
		used(o, "collective", func(a axes) []string { return a.collectives }),
		used(o, "transports", func(a axes) []string { return a.transports }),
		used(o, "workloads", func(a axes) []string { return a.workloads }),
		used(o, "peers", func(a axes) []string { return a.peers }),
		used(o, "sizes", func(a axes) []int { return a.sizes }))
}

// used reports a flag that replaces an axis which no chosen part has.
func used[T any](o options, name string, axis func(axes) []T) error {
	if axis(o.axes) == nil || slices.ContainsFunc(o.parts, func(p part) bool { return axis(p.axes) != nil }) {
		return nil
	}
	return fmt.Errorf("-%s does not go with the part %s", name, o.parts[0].name)
}
