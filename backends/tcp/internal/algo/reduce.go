package algo

import (
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/kernel"
)

// ringSegment is the segment size from which a ring's n steps cost less than its
// even load and its pipeline gain.
const ringSegment = 32 << 10

// ringSuits reports whether a ring is the faster way to reduce so many bytes within a team.
func ringSuits(t *team, bytes int) bool { return t.size() <= 3 || bytes >= t.size()*ringSegment }

func scale(r driver.Reduction, buf []byte) {
	if r.Scale != 1 {
		kernel.Scale(r.Type, buf, buf, r.Scale)
	}
}

// AllReduce checks the digest, as Check does, and sets dst to the reduction of
// every src. dst is either src or apart from it, as each rank likes. The first
// step that touches a part of the vector reads src, and the later ones dst.
func (g *Group) AllReduce(digest uint64, dst, src []byte, r driver.Reduction) error {
	if g.isWide(r) {
		return g.allReduceWide(digest, dst, src, r)
	}
	if len(src) <= g.piggybackLimit || g.size == 1 {
		err := g.exchange(digest, dst, src, r)
		if err == nil {
			scale(r, dst)
		}
		return err
	}
	if g.direct.Memory != nil && ringSuits(&g.all, len(src)) {
		if done, err := g.tryAllReduceDirect(digest, dst, src, r); done || err != nil {
			return err
		}
		return g.allReduceAmong(g.all, dst, src, r)
	}
	return g.checked(digest, func() error {
		switch {
		case g.oneHost():
			return g.allReduceAmong(g.all, dst, src, r)
		case g.ringsThroughAll(len(src)):
			return g.allReduceRing(g.all, dst, src, r)
		}
		return g.allReduceByHost(dst, src, r)
	})
}

// tryAllReduceDirect offers no buffer if src is not dst, as the others would read this rank's input from there.
func (g *Group) tryAllReduceDirect(digest uint64, dst, src []byte, r driver.Reduction) (done bool, err error) {
	if &dst[0] != &src[0] {
		dst = nil
	}
	return g.tryDirect(digest, dst, true, func(buffers [][]byte) { g.allReduceInPlace(buffers, r) })
}

// allReduceAmong is an allreduce within one team, by the algorithm that suits its length.
func (g *Group) allReduceAmong(t team, dst, src []byte, r driver.Reduction) error {
	if !ringSuits(&t, len(src)) {
		return g.halveAndDouble(t, dst, src, r)
	}
	return g.allReduceRing(t, dst, src, r)
}

func (g *Group) allReduceRing(t team, dst, src []byte, r driver.Reduction) error {
	defer g.forgetSegments()
	results, segments := g.split(t, dst, src, t.size())
	return g.ring(t, results, segments, results[t.me], r, reducing|gathering)
}

// allReduceByHost reduces within the host into a segment for each rail, across
// hosts in each rail, and gathers within the host. A host sends 2(h-1)/h of the
// vector, however many ranks it has.
func (g *Group) allReduceByHost(dst, src []byte, r driver.Reduction) error {
	if g.local.size() == 1 {
		return g.allReduceAmong(g.cross, dst, src, r)
	}
	defer g.forgetSegments()
	unscaled := driver.Reduction{Type: r.Type, Op: r.Op, Scale: 1}
	results, segments := g.split(g.local, dst, src, g.rails)
	own := results[g.local.me]
	if err := g.ring(g.local, nil, segments, own, unscaled, reducing); err != nil {
		return err
	}
	if g.cross.size() > 0 {
		if err := g.allReduceAmong(g.cross, own, own, r); err != nil {
			return err
		}
	}
	results, _ = g.split(g.local, dst, src, g.rails) // the cross team used the same scratch
	return g.ring(g.local, results, results, nil, unscaled, gathering)
}

// halveAndDouble is Rabenseifner's allreduce: in each step a rank gives half of
// what it still holds to a partner, and then the steps are undone to gather.
// The team has at least two members.
func (g *Group) halveAndDouble(t team, dst, src []byte, r driver.Reduction) error {
	c := coreOf(t)
	if c.extras > 0 {
		return g.halveAround(t, t.size(), dst, src, r)
	}
	return g.halve(c, 1, dst, src, r)
}

// halveAround halves for a team of any size, with an even load. A rank holds that
// many segments from its own on, around the end, and gives the far half of them
// to the member at which that half starts.
func (g *Group) halveAround(t team, held int, dst, src []byte, r driver.Reduction) error {
	if held == 1 {
		scale(r, t.span(dst, 1, 0, 1)[0])
		return nil
	}
	if err := g.giveHalf(t, held, dst, src, 1, r); err != nil {
		return err
	}
	if held%2 == 1 && held == t.size() { // the segment that sat this step out
		copy(t.span(dst, 1, held/2, 1)[0], t.span(src, 1, held/2, 1)[0])
	}
	if err := g.halveAround(t, (held+1)/2, dst, dst, r); err != nil {
		return err
	}
	return g.takeHalf(t, held, dst)
}

// span returns count segments from an offset after this rank's: those up to the
// end, and those around it. buf has width bytes for each byte of the vector.
func (t *team) span(buf []byte, width, offset, count int) [2][]byte {
	n, first := t.size(), t.position(offset)
	start := func(segment int) int { return width * cut(len(buf)/width, n, segment) }
	return [2][]byte{buf[start(first):start(first+count)], buf[:start(max(first+count-n, 0))]}
}

// giveHalf gives away the far half of the held segments of src, and combines as many into dst.
func (g *Group) giveHalf(t team, held int, dst, src []byte, width int, r driver.Reduction) error {
	keep, count := (held+1)/2, held/2
	kept, own, give := t.span(dst, width, 0, count), t.span(src, width, 0, count), t.span(src, width, keep, count)
	for i := range kept {
		if err := g.swap(pieceSize, t.at(keep), give[i], t.at(-keep), kept[i], &operand{own[i], r}); err != nil {
			return err
		}
	}
	return nil
}

// takeHalf undoes giveHalf, with finished segments.
func (g *Group) takeHalf(t team, held int, dst []byte) error {
	keep, count := (held+1)/2, held/2
	kept, given := t.span(dst, 1, 0, count), t.span(dst, 1, keep, count)
	for i := range kept {
		if err := g.swap(pieceSize, t.at(-keep), kept[i], t.at(keep), given[i], nil); err != nil {
			return err
		}
	}
	return nil
}

// halve is halveAndDouble for a team whose size is a power of two, from the step of one bit on.
func (g *Group) halve(c core, bit int, dst, src []byte, r driver.Reduction) error {
	if bit == c.members {
		scale(r, dst)
		return nil
	}
	halves := func(buf []byte) (keep, give []byte) {
		middle := cut(len(buf), 2, 1)
		if c.index()&bit != 0 {
			return buf[middle:], buf[:middle]
		}
		return buf[:middle], buf[middle:]
	}
	keep, give := halves(src)
	kept, given := halves(dst)
	partner := c.partner(bit)
	if err := g.swap(pieceSize, partner, give, partner, kept, &operand{keep, r}); err != nil {
		return err
	}
	if err := g.halve(c, 2*bit, kept, kept, r); err != nil {
		return err
	}
	return g.swap(pieceSize, partner, kept, partner, given, nil)
}

// ReduceScatter checks the digest, as Check does, and sets dst to the reduction
// of this rank's part of every src.
func (g *Group) ReduceScatter(digest uint64, dst, src []byte, bounds []int, r driver.Reduction) error {
	const short = 256 << 10
	if len(src) <= min(g.piggybackLimit, 8<<10) || !ringSuits(&g.all, len(src)) && len(src) <= short {
		work := g.work.Bytes(len(src))
		err := g.AllReduce(digest, work, src, r)
		if err == nil {
			copy(dst, work[bounds[g.rank]:])
		}
		return err
	}
	segments := g.parts(src, bounds)
	defer clear(segments)
	byRing := func() error {
		if g.isWide(r) {
			return g.reduceScatterWide(dst, segments, r)
		}
		return g.ring(g.all, nil, segments, dst, r, reducing)
	}
	// The ring shares out the work of a long part, as that of a reduce, which here would be one rank's.
	if longest, _ := kernel.Longest(bounds); !g.mayBeDirect(len(src)) || longest > 2*len(src)/g.size || g.isWide(r) && !g.sumsRaw() {
		return g.checked(digest, byRing)
	}
	done, err := g.tryDirect(digest, src, false, func(buffers [][]byte) { g.reduceScatterInPlace(dst, buffers, bounds[g.rank], r) })
	if done || err != nil {
		return err
	}
	return byRing()
}
