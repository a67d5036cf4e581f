package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	shm     = "shm"
	sockets = "sockets"

	kib = 1 << 10
	mib = 1 << 20
)

// axes are the lists of what a part measures. It has a table for each collective, transport and number of ranks.
type axes struct {
	collectives, transports, workloads, peers []string
	ranks, sizes                              []int
}

// A part is one section of the results.
type part struct {
	name, title string
	axes
	network
	formulas   []formula
	lineup     func(*harness, job) []contender
	against    string // what the ratios are over, if not the fastest peer
	onPage     bool   // whether a default run has it
	mostRounds int    // if positive, a bound on the rounds of a default run, for a part that is slow
}

var (
	both      = []string{shm, sockets}
	sum       = []string{"allreduce"}
	openMPIs  = []string{"openmpi", "openmpi5"}
	mpis      = []string{"openmpi", "openmpi5", "mpich", "mpich5", "intelmpi"}
	libraries = []string{"openmpi", "openmpi5", "mpich", "mpich5", "intelmpi", "gloo"}
	mainSizes = []int{8, kib, 64 * kib, mib, 16 * mib, 64 * mib}

	optimizers   = []string{"adam", "sgd"}
	longTransfer = axes{ranks: []int{2}, sizes: []int{64 * mib}}
)

// parts starts with those of the page, in its order.
var parts = []part{
	{name: "allreduce", title: "Allreduce on 2 ranks", lineup: koloAndPeers, onPage: true,
		axes: axes{collectives: sum, transports: both, ranks: []int{2}, peers: libraries,
			sizes: []int{8, 100, kib, 5000, 20_000, 64 * kib, 200_000, mib, 3000 * kib, 16 * mib, 24 * mib, 64 * mib}}},
	{name: "collectives", title: "Other collectives on 2 ranks", lineup: koloAndPeers, onPage: true,
		axes: axes{collectives: []string{"allgather", "broadcast", "reducescatter", "alltoall", "barrier"},
			transports: both, ranks: []int{2}, sizes: mainSizes, peers: mpis}},
	{name: "crowded", title: "Allreduce on 3, 4 and 8 ranks", lineup: koloAndPeers, onPage: true, mostRounds: 3,
		axes: axes{collectives: sum, transports: both, ranks: []int{3, 4, 8}, sizes: mainSizes[:5], peers: openMPIs}},
	{name: "messages", title: "Messages", lineup: koloAndPeers, onPage: true,
		axes: axes{collectives: []string{"sendrecv", "stream"}, transports: both, ranks: []int{2}, sizes: mainSizes[:5], peers: mpis}},
	{name: "horovod", title: "Named allreduces", lineup: koloAndPeers, onPage: true, mostRounds: 3,
		axes: axes{transports: both[:1], ranks: []int{2}, workloads: []string{"small", "many", "resnet50"}, peers: []string{"horovod"}}},
	{name: "step", title: "A training step", lineup: koloSteps, onPage: true, mostRounds: 3,
		axes: axes{transports: both[:1], ranks: []int{2}, workloads: optimizers, peers: []string{"gloo"}}},
	{name: "encryption", title: "The cost of encryption", lineup: koloAndCipher, onPage: true, formulas: encryptionCost,
		network: network{pinned: true}, axes: axes{ranks: []int{2}, sizes: []int{8, mib, 16 * mib, 64 * mib}}},

	{name: "kernels", title: "Other types and operations", lineup: kernels, against: "float32 sum",
		axes: axes{transports: both[:1], ranks: []int{2}, sizes: mainSizes[:5]}},
	{name: "links", title: "Hosts on links of 200 Mbit/s", lineup: koloAndBound, against: ringsBound,
		network: network{mbit: 200}, axes: axes{ranks: []int{4}, sizes: []int{4 * mib, 8 * mib}}},
	{name: "gigabit", title: "Hosts on links of 1 Gbit/s", lineup: koloAndStreams, formulas: linkShares,
		network: network{mbit: 1000}, axes: longTransfer},
	{name: "flows", title: "Links of 1 Gbit/s, with 250 Mbit/s for each flow", lineup: koloAndStreams, formulas: linkShares,
		network: network{mbit: 1000, flowMbit: 250}, axes: longTransfer},
	{name: "delay", title: "Links of 1 Gbit/s, with a round trip of 20 ms", lineup: koloAndStreams, formulas: linkShares,
		network: network{mbit: 1000, roundTrip: 20 * time.Millisecond}, axes: longTransfer},
	{name: "backend", title: "The MPI backend", lineup: koloOnPeers,
		axes: axes{collectives: sum, transports: both, ranks: []int{2}, sizes: mainSizes, peers: []string{"openmpi", "mpich"}}},
	{name: "backend-others", title: "The MPI backend's other calls", lineup: koloOnPeers,
		axes: axes{collectives: []string{"allgather", "broadcast", "reducescatter", "alltoall", "sendrecv"}, transports: both[:1],
			ranks: []int{2}, sizes: []int{8, mib, 16 * mib, 64 * mib}, peers: []string{"openmpi", "mpich"}}},
	{name: "backend-messages", title: "The MPI backend's messages", lineup: koloOnPeers,
		axes: axes{collectives: []string{"sendrecv", "stream"}, transports: both[:1], ranks: []int{2}, sizes: mainSizes[:5],
			peers: []string{"openmpi", "mpich"}}},
	{name: "nccl", title: "The NCCL backend", lineup: koloOnGPUs,
		axes: axes{collectives: sum, ranks: []int{1, 2}, sizes: mainSizes, peers: []string{"pytorch"}}},
	{name: "wide", title: "8 and 16 ranks", lineup: koloBothWays,
		axes: axes{collectives: sum, ranks: []int{8, 16}, sizes: mainSizes[:5], peers: []string{"gloo"}}},
	{name: "start", title: "Start, barrier and exit", lineup: koloAndPeers,
		axes: axes{ranks: []int{3}, peers: []string{"openmpi"}}},
}

// job is what one table measures.
type job struct {
	part
	limits
	collective, transport string
	world                 int
}

// timesStart reports whether j times whole jobs rather than calls.
func (j job) timesStart() bool { return j.name == "start" }

func (p part) timesSteps() bool { return p.name == "step" }

func (p part) onGPUs() bool { return p.name == "nccl" }

func (j job) String() string {
	var words []string
	if j.collectives != nil {
		words = append(words, j.collective)
	}
	if j.transports != nil {
		words = append(words, j.transportName())
	}
	return capital(strings.Join(append(words, j.worldName()), ", "))
}

func (j job) transportName() string {
	return map[string]string{shm: "shared memory", sockets: "sockets"}[j.transport]
}

func (j job) worldName() string {
	if j.world == 1 {
		return "1 rank"
	}
	return fmt.Sprint(j.world, " ranks")
}

func capital(text string) string { return strings.ToUpper(text[:1]) + text[1:] }

func (j job) sizeArgs() []string {
	args := make([]string, len(j.sizes))
	for i, size := range j.sizes {
		args[i] = strconv.Itoa(size)
	}
	return args
}

// results returns how many a run of j prints.
func (j job) results() int {
	if j.collective == "barrier" {
		return 1
	}
	return max(1, len(j.sizes), len(j.workloads))
}

// only returns j with the sizes of some of its columns.
func (j job) only(columns []int) job {
	if len(columns) < j.results() {
		j.sizes = pick(j.sizes, columns)
	}
	return j
}

func pick[T any](xs []T, indexes []int) (picked []T) {
	for _, i := range indexes {
		picked = append(picked, xs[i])
	}
	return picked
}

// jobs returns p's tables, along the axes that o gives in place of its own.
func (p part) jobs(o options) (all []job) {
	p.axes = axes{
		collectives: replace(p.collectives, o.collectives), transports: replace(p.transports, o.transports),
		workloads: replace(p.workloads, o.workloads), peers: replace(p.peers, o.peers),
		ranks: replace(p.ranks, o.ranks), sizes: replace(p.sizes, o.sizes),
	}
	if o.whole && p.mostRounds > 0 {
		o.rounds = min(o.rounds, p.mostRounds)
	}
	for _, collective := range replace(sum, p.collectives) {
		for _, world := range p.ranks {
			for _, transport := range replace(both[:1], p.transports) {
				all = append(all, job{p, o.limits, collective, transport, world})
			}
		}
	}
	return all
}

// replace returns the axis that a flag gives, unless the part has no such axis.
func replace[T any](own, given []T) []T {
	if own == nil || given == nil {
		return own
	}
	return given
}
