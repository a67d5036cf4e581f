package algo

import (
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/kernel"
)

// ringSegment is the segment size from which a ring's n steps cost less than its
// even load and its pipeline gain.
const ringSegment = 32 << 10

func ringSuits(t team, bytes int) bool { return t.size() <= 3 || bytes >= t.size()*ringSegment }

func scale(r driver.Reduction, buf []byte) {
	if r.Scale != 1 {
		kernel.Scale(r.Type, buf, buf, r.Scale)
	}
}

// AllReduce checks the digest, as Check does, and sets dst to the reduction of
// every src. dst is either src or apart from it, as each rank likes. The first
// step that touches a part of the vector reads src, and the later ones dst.
func (g *Group) AllReduce(digest uint64, dst, src []byte, r driver.Reduction) error {
	if len(src) <= g.rideLimit || g.size == 1 {
		err := g.exchange(digest, dst, src, r)
		if err == nil {
			scale(r, dst)
		}
		return err
	}
	if g.direct.memory != nil && ringSuits(g.all, len(src)) {
		if done, err := g.tryDirect(digest, dst, src, r); done || err != nil {
			return err
		}
		return g.allReduceAmong(g.all, dst, src, r)
	}
	return g.checked(digest, func() error {
		// With uneven hosts the lanes' ranks would send up to three times the vector.
		if g.local.size() == g.size || g.uneven && ringSuits(g.all, len(src)) {
			return g.allReduceAmong(g.all, dst, src, r)
		}
		return g.allReduceByHost(dst, src, r)
	})
}

func (g *Group) allReduceAmong(t team, dst, src []byte, r driver.Reduction) error {
	if !ringSuits(t, len(src)) {
		return g.halveAndDouble(t, dst, src, r)
	}
	defer g.forgetSegments()
	results, segments := g.split(t, dst, src, t.size())
	return g.ring(t, results, segments, results[t.me], r, reducing|gathering)
}

// allReduceByHost reduces within the host into a segment for each lane, across
// hosts in each lane, and gathers within the host. A host sends 2(h-1)/h of the
// vector, however many ranks it has.
func (g *Group) allReduceByHost(dst, src []byte, r driver.Reduction) error {
	if g.local.size() == 1 {
		return g.allReduceAmong(g.cross, dst, src, r)
	}
	defer g.forgetSegments()
	unscaled := driver.Reduction{Type: r.Type, Op: r.Op, Scale: 1}
	results, segments := g.split(g.local, dst, src, g.lanes)
	own := results[g.local.me]
	if err := g.ring(g.local, nil, segments, own, unscaled, reducing); err != nil {
		return err
	}
	if g.cross.size() > 0 {
		if err := g.allReduceAmong(g.cross, own, own, r); err != nil {
			return err
		}
	}
	results, _ = g.split(g.local, dst, src, g.lanes) // the cross team used the same scratch
	return g.ring(g.local, results, results, nil, unscaled, gathering)
}

// halveAndDouble is Rabenseifner's allreduce: in each step a rank gives half of
// what it still holds to a partner, and then the steps are undone to gather.
// The team has at least two members.
func (g *Group) halveAndDouble(t team, dst, src []byte, r driver.Reduction) error {
	c := coreOf(t)
	if c.guests > 0 {
		return g.halveAround(t, t.size(), dst, src, r)
	}
	return g.halve(c, 1, dst, src, r)
}

// halveAround halves for a team of any size, with an even load. A rank holds that
// many segments from its own on, around the end, and gives the far half of them
// to the member at which that half starts.
func (g *Group) halveAround(t team, held int, dst, src []byte, r driver.Reduction) error {
	// span returns count segments from an offset: those up to the end, and those around it.
	span := func(buf []byte, offset, count int) [2][]byte {
		n, first := t.size(), t.position(offset)
		return [2][]byte{buf[cut(len(buf), n, first):cut(len(buf), n, first+count)], buf[:cut(len(buf), n, max(first+count-n, 0))]}
	}
	if held == 1 {
		scale(r, span(dst, 0, 1)[0])
		return nil
	}
	keep, count := (held+1)/2, held/2
	kept, given := span(dst, 0, count), span(dst, keep, count)
	own, give := span(src, 0, count), span(src, keep, count)
	for i := range kept {
		if err := g.swap(t.at(keep), give[i], t.at(-keep), kept[i], &operand{own[i], r}); err != nil {
			return err
		}
	}
	if keep > count && held == t.size() { // the segment that sat this step out
		copy(span(dst, count, 1)[0], span(src, count, 1)[0])
	}
	if err := g.halveAround(t, keep, dst, dst, r); err != nil {
		return err
	}
	for i := range kept {
		if err := g.swap(t.at(-keep), kept[i], t.at(keep), given[i], nil); err != nil {
			return err
		}
	}
	return nil
}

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
	if err := g.swap(partner, give, partner, kept, &operand{keep, r}); err != nil {
		return err
	}
	if err := g.halve(c, 2*bit, kept, kept, r); err != nil {
		return err
	}
	return g.swap(partner, kept, partner, given, nil)
}

// ReduceScatter checks the digest, as Check does, and sets dst to the reduction
// of this rank's part of every src.
func (g *Group) ReduceScatter(digest uint64, dst, src []byte, bounds []int, r driver.Reduction) error {
	const short = 256 << 10
	if len(src) <= min(g.rideLimit, 8<<10) || !ringSuits(g.all, len(src)) && len(src) <= short {
		work := grow(&g.work, len(src))
		err := g.AllReduce(digest, work, src, r)
		if err == nil {
			copy(dst, work[bounds[g.rank]:])
		}
		return err
	}
	segments := g.parts(src, bounds)
	defer clear(segments)
	return g.checked(digest, func() error { return g.ring(g.all, nil, segments, dst, r, reducing) })
}
