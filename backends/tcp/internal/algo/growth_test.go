package algo

import (
	"context"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/groups"
)

// fullSize adds the cases that take minutes and gigabytes.
var fullSize = os.Getenv("KOLO_TEST_FULL_SIZE") == "1"

// layout fills hosts in turn, so the last may have fewer ranks.
type layout struct{ ranks, perHost int }

var layouts = []layout{
	{2, 2}, {7, 7}, {16, 16}, {24, 4}, {33, 1}, {64, 8}, {65, 8}, {100, 8},
	{1017, 8}, {1023, 1}, {1024, 8}, {1024, 1024},
}

func (l layout) String() string { return fmt.Sprintf("%d ranks, %d a host", l.ranks, l.perHost) }

func (l layout) log() int { return bits.Len(uint(l.ranks - 1)) }

func (l layout) hosts() []string {
	hosts := make([]string, l.ranks)
	for r := range hosts {
		hosts[r] = fmt.Sprint(r / l.perHost)
	}
	return hosts
}

// onLayouts leaves those of over 100 ranks to the full size, unless they are named.
func onLayouts(t *testing.T, test func(t *testing.T, l layout, w *world), named ...layout) {
	for _, l := range layouts {
		if l.ranks <= 100 || fullSize || slices.Contains(named, l) {
			t.Run(l.String(), func(t *testing.T) { test(t, l, newWorld(t, l.hosts())) })
		}
	}
}

// collective is a call in which each rank gives xs, or a part of that length to each rank.
type collective struct {
	name     string
	peers    reach
	function func(ctx context.Context, m model, xs []float32) error
}

// reach says which ranks a call may link, beyond O(log n) for each.
type reach uint8

const (
	few reach = iota
	rootToAll
	allToAll
)

func failure[T any](_ T, err error) error { return err }

func closed(m model, err error) error {
	if err != nil {
		return err
	}
	return m.Close()
}

func forAll(m model, xs []float32) []float32 { return make([]float32, m.WorldSize()*len(xs)) }

func partsOf(m model, xs []float32) [][]float32 { return slices.Repeat([][]float32{xs}, m.WorldSize()) }

func allReduce(op distributed.Op, opts ...distributed.CallOption) func(context.Context, model, []float32) error {
	return func(ctx context.Context, m model, xs []float32) error {
		return distributed.AllReduce(ctx, m, xs, op, opts...)
	}
}

var collectives = []collective{
	{"Barrier", few, func(ctx context.Context, m model, _ []float32) error { return m.Barrier(ctx) }},
	{"AllReduce", few, allReduce(distributed.Sum)},
	{"AllReduce, Manual", few, allReduce(distributed.Sum, distributed.Manual())},
	{"AllReduce, Adasum", few, allReduce(distributed.Adasum)},
	{"AllReduceFunc", few, func(ctx context.Context, m model, xs []float32) error {
		return distributed.AllReduceFunc(ctx, m, xs, func(acc, next []float32) { copy(acc, next) })
	}},
	{"Reduce", few, func(ctx context.Context, m model, xs []float32) error {
		return distributed.Reduce(ctx, m, xs, distributed.Sum, 1)
	}},
	{"ReduceScatter", few, func(ctx context.Context, m model, xs []float32) error {
		return failure(distributed.ReduceScatter(ctx, m, forAll(m, xs), distributed.Sum))
	}},
	{"Broadcast", few, func(ctx context.Context, m model, xs []float32) error { return distributed.Broadcast(ctx, m, xs, 1) }},
	{"BroadcastObject", few, func(ctx context.Context, m model, xs []float32) error {
		return failure(distributed.BroadcastObject(ctx, m, xs, 1))
	}},
	{"AllGatherInto", few, func(ctx context.Context, m model, xs []float32) error {
		return distributed.AllGatherInto(ctx, m, forAll(m, xs), xs)
	}},
	{"AllGather", few, func(ctx context.Context, m model, xs []float32) error {
		return failure(distributed.AllGather(ctx, m, xs))
	}},
	{"NewGroup", few, func(ctx context.Context, m model, _ []float32) error {
		return closed(m.NewGroup(ctx, groups.Range(0, 2)))
	}},
	{"Split", few, func(ctx context.Context, m model, _ []float32) error { return closed(m.Split(ctx, m.Rank()/8)) }},
	{"Gather", rootToAll, func(ctx context.Context, m model, xs []float32) error {
		return failure(distributed.Gather(ctx, m, xs, 1))
	}},
	{"Scatter", rootToAll, func(ctx context.Context, m model, xs []float32) error {
		return failure(distributed.Scatter(ctx, m, partsOf(m, xs), 1))
	}},
	{"AllToAllInto", allToAll, func(ctx context.Context, m model, xs []float32) error {
		return distributed.AllToAllInto(ctx, m, forAll(m, xs), forAll(m, xs))
	}},
	{"AllToAll", allToAll, func(ctx context.Context, m model, xs []float32) error {
		return failure(distributed.AllToAll(ctx, m, partsOf(m, xs)))
	}},
}

// call returns the bill for one call on vectors of the given size.
func (w *world) call(function func(context.Context, model, []float32) error, size int) bill {
	vectors := make([][]float32, len(w.models))
	for r := range vectors {
		vectors[r] = make([]float32, size/4)
	}
	return w.count(func() {
		w.each(func(ctx context.Context, m model) error { return function(ctx, m, vectors[m.Rank()]) })
	})
}

func TestGrowthOfSmallCalls(t *testing.T) {
	onLayouts(t, func(t *testing.T, l layout, w *world) {
		linked := make([]int, l.ranks) // by all calls so far
		for _, c := range collectives {
			if c.peers == allToAll && l.ranks > 100 && !fullSize {
				continue
			}
			b := w.call(c.function, 8)
			for r, rank := range b.ranks {
				linked[r] += rank.links
			}
			t.Logf("%-18s %4d rounds, %5d messages moved, %6d bytes sent, %4d links so far",
				c.name, b.most(rounds), b.most(messagesMoved), b.most(bytesSent), slices.Max(linked))
			assert.LessOrEqual(t, b.most(rounds), 2*l.log()+6, "rounds of %s", c.name)
			if c.peers == few {
				assert.LessOrEqual(t, b.most(messagesMoved), 6*l.log()+2, "messages of %s", c.name)
				assert.LessOrEqual(t, slices.Max(linked), 3*l.log(), "links after %s", c.name)
			}
		}
	}, layout{1024, 8})
}

func TestGrowthOfALargeAllReduce(t *testing.T) {
	size := 1 << 20
	if fullSize {
		size = 4 << 20
	}
	onLayouts(t, func(t *testing.T, l layout, w *world) {
		b := w.call(allReduce(distributed.Sum), size)
		times := float64(b.most(bytesSent)) / float64(size)
		t.Logf("%d MiB: %.3f times its size, %d rounds, %d links", size>>20, times, b.most(rounds), b.most(links))
		assert.Less(t, times, 2.1)
		assert.LessOrEqual(t, b.most(links), 3*l.log())
	})
}

const aboutTen = 12.0

// assertTenfold compares the bills of some work and of ten times as much, and returns the steepest ratio.
func assertTenfold(t *testing.T, what string, one, ten bill, limit float64) (steepest float64) {
	t.Helper()
	for measure, counts := range map[string][2]int{
		"messages":        {one.total(messagesMoved), ten.total(messagesMoved)},
		"bytes":           {one.total(bytesSent), ten.total(bytesSent)},
		"allocations":     {one.allocations, ten.allocations},
		"allocated bytes": {one.allocated, ten.allocated},
	} {
		ratio := float64(counts[1]) / float64(counts[0])
		assert.LessOrEqual(t, ratio, limit, "%s: %s went from %d to %d", what, measure, counts[0], counts[1])
		steepest = max(steepest, ratio)
	}
	return steepest
}

func TestGrowthWithBytes(t *testing.T) {
	for _, l := range []layout{{5, 5}, {6, 2}} {
		w := newWorld(t, l.hosts())
		for _, c := range collectives {
			var last bill
			steepest := 0.0
			for size := 8; size <= 800_000; size *= 10 {
				// The first call makes the links and the scratch memory, which the collector may take back at any time.
				calls := []bill{w.call(c.function, size), w.call(c.function, size), w.call(c.function, size), w.call(c.function, size)}
				b := slices.MinFunc(calls[1:], func(a, b bill) int { return a.allocated - b.allocated })
				if size > 8 {
					steepest = max(steepest, assertTenfold(t, fmt.Sprintf("%s of %d bytes on %v", c.name, size, l), last, b, aboutTen))
				}
				last = b
			}
			t.Logf("%v: %-18s at most %.1f times", l, c.name, steepest)
		}
	}
}

func TestGrowthWithGroups(t *testing.T) {
	w := newWorld(t, layout{6, 2}.hosts())
	use := func(count int) bill {
		return w.count(func() {
			w.each(func(ctx context.Context, m model) (err error) {
				open := make([]model, count)
				for i := range open {
					if open[i], err = m.Split(ctx, (m.Rank()+i)%6/3); err != nil {
						return err
					}
				}
				for _, g := range open {
					if err := closed(g, distributed.AllReduce(ctx, g, []float32{1}, distributed.Sum)); err != nil {
						return err
					}
				}
				return nil
			})
		})
	}
	use(1)
	t.Logf("at most %.1f times", assertTenfold(t, "1,000 groups", use(100), use(1000), aboutTen))
}
