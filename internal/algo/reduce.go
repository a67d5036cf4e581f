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
		if g.local.size() == g.size {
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
	if c.isGuest() {
		if err := g.swap(t.at(-1), src, t.at(-1), nil, nil); err != nil {
			return err
		}
		return g.swap(t.at(-1), nil, t.at(-1), dst, nil)
	}
	if c.hasGuest() {
		if err := g.swap(t.at(1), nil, t.at(1), dst, &operand{src, r}); err != nil {
			return err
		}
		src = dst
	}
	if err := g.halve(c, 1, dst, src, r); err != nil || !c.hasGuest() {
		return err
	}
	return g.swap(t.at(1), dst, t.at(1), nil, nil)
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
