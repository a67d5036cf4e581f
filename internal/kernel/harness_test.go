package kernel

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/kolo-go/kolo/distributed/driver"
)

const vector = 32 // bytes in an AVX2 register

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

// twins returns the portable loops and, where this machine has others, those.
func twins() []loops {
	if best.name == portable.name {
		return []loops{portable}
	}
	return []loops{portable, best}
}

// with runs f while the exported functions use l.
func with(l *loops, f func()) {
	defer func(old loops) { best = old }(best)
	best = *l
	f()
}

// guarded is a buffer between guard bytes.
type guarded struct {
	all, data []byte
	start     int
}

var guard = bytes.Repeat([]byte{0xa5}, 3*vector)

func newGuarded(content []byte, shift int) guarded {
	start := 2*vector + shift%vector
	all := bytes.Join([][]byte{guard[:start], content, guard}, nil)
	return guarded{all, all[start : start+len(content) : start+len(content)], start}
}

func (g guarded) intact() bool {
	return bytes.Equal(g.all[:g.start], guard[:g.start]) && bytes.Equal(g.all[g.start+len(g.data):], guard)
}

// An elementwise is a kernel call whose every output element depends on the
// input elements at the same place.
type elementwise struct {
	in, out driver.Type
	two     bool // it writes also
	call    func(dst, also, a, b []byte)
	want    func(x, y uint64) uint64
}

// The places that dst and also may be.
const (
	inA = iota
	inB
	ownDst
	ownAlso
)

var placements = [][2]int{
	{ownDst, ownAlso}, {inA, ownAlso}, {inB, ownAlso},
	{ownDst, inA}, {ownDst, inB}, {inA, inB}, {inB, inA},
}

// sample is inputs and the oracle's answer for them.
type sample struct{ a, b, want []byte }

func (e elementwise) sample(xs, ys []uint64) sample {
	want := make([]uint64, len(xs))
	for i := range want {
		want[i] = e.want(xs[i], ys[i])
	}
	return sample{pack(e.in, xs), pack(e.in, ys), pack(e.out, want)}
}

// run calls the kernel on a sample, and checks that it writes the answer to its
// outputs and nothing elsewhere. Each buffer's alignment follows from shift.
func (e elementwise) run(s sample, shift int, place [2]int) error {
	if e.in.Size() != e.out.Size() {
		place = placements[0]
	}
	stale := bytes.Repeat([]byte{0x5a}, len(s.want))
	before := [...][]byte{inA: s.a, inB: s.b, ownDst: stale, ownAlso: stale}
	var bufs [len(before)]guarded
	for i, content := range before {
		bufs[i] = newGuarded(content, shift*(2*i+1))
	}
	e.call(bufs[place[0]].data, bufs[place[1]].data, bufs[inA].data, bufs[inB].data)
	for i, buf := range bufs {
		output := i == place[0] || e.two && i == place[1]
		if !buf.intact() || !output && !bytes.Equal(buf.data, before[i]) {
			return fmt.Errorf("stray write in or around buffer %d", i)
		}
		if !output || bytes.Equal(buf.data, s.want) {
			continue
		}
		for j := range len(s.want) / e.out.Size() {
			if got, want := element(e.out, buf.data, j), element(e.out, s.want, j); !same(e.out, got, want) {
				return fmt.Errorf("buffer %d, element %d, from %#x and %#x: got %#x, want %#x",
					i, j, element(e.in, s.a, j), element(e.in, s.b, j), got, want)
			}
		}
	}
	return nil
}

// onTwins fails t if f fails with either implementation.
func onTwins(t *testing.T, f func() error) {
	t.Helper()
	for _, l := range twins() {
		var err error
		if with(&l, func() { err = f() }); err != nil {
			t.Fatalf("%s: %v", l.name, err)
		}
	}
}

// checkValues compares both twins with the oracle on the given elements.
func (e elementwise) checkValues(t *testing.T, xs, ys []uint64) {
	t.Helper()
	s := e.sample(xs, ys)
	onTwins(t, func() error { return e.run(s, 0, placements[0]) })
}

// checkShapes does so at every length through an unrolled round and its tails,
// at every alignment and placement, and past a chunk.
func (e elementwise) checkShapes(t *testing.T) {
	t.Helper()
	const period = 251 // elements; prime, so that a misplaced chunk shows
	r, in, out := seeded(), e.in.Size(), e.out.Size()
	s := e.sample(mixed(r, e.in, period), mixed(r, e.in, period))
	long := chunk/max(in, out) + period
	for _, b := range []*[]byte{&s.a, &s.b, &s.want} {
		*b = bytes.Repeat(*b, long/period+1)
	}
	unit := max(vector/in, lanes)
	type shape struct{ n, shift int }
	shapes := []shape{{long, 1}}
	for n := range 6*unit + 1 {
		shapes = append(shapes, shape{n, n})
	}
	for shift := range vector {
		shapes = append(shapes, shape{9*unit + 3, shift})
	}
	onTwins(t, func() error {
		e.call(nil, nil, nil, nil)
		for i, sh := range shapes {
			part := sample{s.a[:sh.n*in], s.b[:sh.n*in], s.want[:sh.n*out]}
			place := placements[i%len(placements)]
			if err := e.run(part, sh.shift, place); err != nil {
				return fmt.Errorf("%d elements, shift %d, outputs in %v: %w", sh.n, sh.shift, place, err)
			}
		}
		return nil
	})
}
