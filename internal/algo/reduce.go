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

// AllReduce checks the digest, as Check does, and reduces buf in place.
func (g *Group) AllReduce(digest uint64, buf []byte, r driver.Reduction) error {
	if len(buf) <= g.rideLimit || g.size == 1 {
		err := g.exchange(digest, buf, true, r)
		if err == nil {
			scale(r, buf)
		}
		return err
	}
	if g.direct.memory != nil && ringSuits(g.all, len(buf)) {
		if done, err := g.tryDirect(digest, buf, r); done || err != nil {
			return err
		}
	} else if err := g.Check(digest); err != nil {
		return err
	}
	if g.local.size() == g.size {
		return g.allReduceAmong(g.all, buf, r)
	}
	return g.allReduceByHost(buf, r)
}

func (g *Group) allReduceAmong(t team, buf []byte, r driver.Reduction) error {
	if !ringSuits(t, len(buf)) {
		return g.halveAndDouble(t, buf, r)
	}
	segments := g.split(t, buf, t.size())
	defer clear(segments)
	return g.ring(t, segments, segments[t.me], r, reducing|gathering)
}

// allReduceByHost reduces within the host into a segment for each lane, across
// hosts in each lane, and gathers within the host. A host sends 2(h-1)/h of the
// vector, however many ranks it has.
func (g *Group) allReduceByHost(buf []byte, r driver.Reduction) error {
	defer func() { clear(g.segments) }()
	unscaled := driver.Reduction{Type: r.Type, Op: r.Op, Scale: 1}
	segments := g.split(g.local, buf, g.lanes)
	own := segments[g.local.me]
	if err := g.ring(g.local, segments, own, unscaled, reducing); err != nil {
		return err
	}
	if g.cross.size() > 0 {
		if err := g.allReduceAmong(g.cross, own, r); err != nil {
			return err
		}
	}
	return g.ring(g.local, g.split(g.local, buf, g.lanes), own, unscaled, gathering)
}

// halveAndDouble is Rabenseifner's allreduce: in each step a rank gives half of
// what it still holds to a partner, and then the steps are undone to gather.
func (g *Group) halveAndDouble(t team, buf []byte, r driver.Reduction) error {
	c := coreOf(t)
	if c.isGuest() {
		if err := g.swap(t.at(-1), buf, t.at(-1), nil, nil); err != nil {
			return err
		}
		return g.swap(t.at(-1), nil, t.at(-1), buf, nil)
	}
	if c.hasGuest() {
		if err := g.swap(t.at(1), nil, t.at(1), buf, &r); err != nil {
			return err
		}
	}
	if err := g.halve(c, 1, buf, &r); err != nil || !c.hasGuest() {
		return err
	}
	return g.swap(t.at(1), buf, t.at(1), nil, nil)
}

func (g *Group) halve(c core, bit int, buf []byte, r *driver.Reduction) error {
	if bit == c.members {
		scale(*r, buf)
		return nil
	}
	keep, give := buf[:cut(len(buf), 2, 1)], buf[cut(len(buf), 2, 1):]
	if c.index()&bit != 0 {
		keep, give = give, keep
	}
	partner := c.partner(bit)
	if err := g.swap(partner, give, partner, keep, r); err != nil {
		return err
	}
	if err := g.halve(c, 2*bit, keep, r); err != nil {
		return err
	}
	return g.swap(partner, keep, partner, give, nil)
}

// ReduceScatter sets dst to the reduction of this rank's part of every src. It has no check.
func (g *Group) ReduceScatter(dst, src []byte, bounds []int, r driver.Reduction) error {
	const short = 256 << 10
	if !ringSuits(g.all, len(src)) && len(src) <= short {
		work := grow(&g.work, len(src))
		copy(work, src)
		err := g.AllReduce(0, work, r)
		copy(dst, work[bounds[g.rank]:])
		return err
	}
	segments := g.parts(src, bounds)
	defer clear(segments)
	return g.ring(g.all, segments, dst, r, reducing)
}
