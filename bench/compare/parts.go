package main

import (
	"fmt"
	"math"
	"slices"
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

// axes span a part's tables. Flags replace those that a part has.
type axes struct {
	collectives, transports, workloads, peers []string
	ranks, sizes                              []int
}

// A part is one section of the results.
type part struct {
	name, title string
	axes
	field     func(*workshop, job) []contender
	against   string // what the ratios are over, if not the fastest peer
	onRequest bool   // whether a full run leaves it out
}

var (
	both      = []string{shm, sockets}
	sum       = []string{"allreduce"}
	openMPIs  = []string{"openmpi", "openmpi5"}
	libraries = []string{"openmpi", "openmpi5", "mpich", "mpich5", "gloo"}
	mainSizes = []int{8, kib, 64 * kib, mib, 16 * mib, 64 * mib}
)

var parts = []part{
	{name: "allreduce", title: "Allreduce", field: koloAndPeers,
		axes: axes{collectives: sum, transports: both, ranks: []int{2}, sizes: mainSizes, peers: libraries}},
	{name: "collectives", title: "Other collectives", field: koloAndPeers,
		axes: axes{collectives: []string{"allgather", "broadcast", "reducescatter", "alltoall", "barrier"},
			transports: both, ranks: []int{2}, sizes: mainSizes[2:], peers: libraries}},
	{name: "crowded", title: "4 and 8 ranks", field: koloAndPeers,
		axes: axes{collectives: sum, transports: both, ranks: []int{4, 8}, sizes: mainSizes[:5], peers: openMPIs}},
	{name: "kernels", title: "Other types and operations", field: kernels, against: "float32 sum",
		axes: axes{transports: both[:1], ranks: []int{2}, sizes: mainSizes[:5]}},
	{name: "between", title: "Sizes in between", field: koloAndPeers,
		axes: axes{collectives: sum, transports: both, ranks: []int{2}, peers: libraries,
			sizes: []int{100, 5000, 20_000, 200_000, 3000 * kib, 24 * mib}}},
	{name: "three", title: "3 ranks", field: koloAndPeers,
		axes: axes{collectives: sum, transports: both, ranks: []int{3}, sizes: mainSizes[:5], peers: openMPIs}},
	{name: "links", title: fmt.Sprintf("Hosts on links of %d Mbit/s", linkMbit), field: limitedLinks, against: "ring's bound",
		axes: axes{ranks: []int{4}, sizes: []int{4 * mib, 8 * mib}}},
	{name: "horovod", title: "Named allreduces", field: koloAndPeers,
		axes: axes{transports: both[:1], ranks: []int{2}, workloads: []string{"small", "many", "resnet50"}, peers: []string{"horovod"}}},
	{name: "backend", title: "The MPI backend", field: koloOnPeers, onRequest: true,
		axes: axes{collectives: sum, transports: both, ranks: []int{2}, sizes: mainSizes, peers: []string{"openmpi", "mpich"}}},
	{name: "backend-others", title: "The MPI backend's other calls", field: koloOnPeers, onRequest: true,
		axes: axes{collectives: []string{"allgather", "broadcast", "reducescatter", "alltoall", "sendrecv"}, transports: both[:1],
			ranks: []int{2}, sizes: []int{8, mib, 16 * mib, 64 * mib}, peers: []string{"openmpi", "mpich"}}},
	{name: "start", title: "Start, barrier and exit", field: koloAndPeers, onRequest: true,
		axes: axes{ranks: []int{3}, peers: []string{"openmpi"}}},
}

// job is what one table measures.
type job struct {
	part
	collective, transport string
	world, rounds         int
	budget, timeout       time.Duration
}

// starts reports whether j times whole jobs rather than calls.
func (j job) starts() bool { return j.name == "start" }

func (j job) String() string {
	var words []string
	if j.collectives != nil {
		words = append(words, j.collective)
	}
	if j.transports != nil {
		words = append(words, map[string]string{shm: "shared memory", sockets: "sockets"}[j.transport])
	}
	text := strings.Join(append(words, fmt.Sprint(j.world, " ranks")), ", ")
	return strings.ToUpper(text[:1]) + text[1:]
}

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

// jobs returns p's tables, along the axes that o gives in place of its own.
func (p part) jobs(o options) (all []job) {
	p.axes = axes{
		collectives: replace(p.collectives, o.collectives), transports: replace(p.transports, o.transports),
		workloads: replace(p.workloads, o.workloads), peers: replace(p.peers, o.peers),
		ranks: replace(p.ranks, o.ranks), sizes: replace(p.sizes, o.sizes),
	}
	for _, collective := range replace(sum, p.collectives) {
		for _, world := range p.ranks {
			for _, transport := range replace(both[:1], p.transports) {
				all = append(all, job{p, collective, transport, world, o.rounds, o.budget, o.timeout})
			}
		}
	}
	return all
}

func replace[T any](own, given []T) []T {
	if own == nil || given == nil {
		return own
	}
	return given
}

// target returns the highest ratio that Kolo aims for at a size, or 0 if it has no aim there.
func (j job) target(alloc bool, size int) float64 {
	// Sizes are rounded down to whole elements in each rank's part.
	large := size > 64*kib-4*j.world
	switch {
	case j.sizes == nil:
		return 0
	case j.collective != "allreduce":
		if large || j.collective == "barrier" {
			return 1.1
		}
		return 0
	case j.world > 2 && large:
		return 1
	case j.world > 2:
		return 2
	case j.transport == sockets:
		return curve(size, 1, 1, 1, 1, 0.95, 0.75)
	case alloc:
		return curve(size, 1, 1, 0.25, 0.25, 0.25, 0.2)
	}
	return curve(size, 1, 1, 0.6, 0.85, 0.6, 0.35)
}

// curve joins values at mainSizes by straight lines over the logarithm of the size.
func curve(size int, values ...float64) float64 {
	i, exact := slices.BinarySearch(mainSizes, size)
	if exact || i == 0 || i == len(mainSizes) {
		return values[min(i, len(values)-1)]
	}
	below, above := float64(mainSizes[i-1]), float64(mainSizes[i])
	return values[i-1] + (values[i]-values[i-1])*math.Log(float64(size)/below)/math.Log(above/below)
}
