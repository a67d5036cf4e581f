package algo

import (
	"encoding/binary"
	"errors"
	"math/bits"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/kernel"
)

// The exchange opens every collective. Its schedule depends on the layout alone,
// so ranks that disagree on anything else still meet in it. A frame is
//
//	digest uint64, payload length uint32, differs uint32, payload
//
// and "differs" sticks once two digests have differed. A short reduction or
// broadcast is piggybacked as the payload, and so costs no further round.
const headerSize = 16

// step is a turn with one peer: a send, a receive, or a send and then a receive.
type step struct {
	peer       int
	send, recv bool
	whole      bool // what is received includes this rank's own contribution
	last       bool // after this receive the outcome is known
}

// schedule is recursive doubling within the host and then across hosts, in each
// rail. Where some ranks are in no rail it is over all ranks, for an even load.
func (g *Group) schedule() []step {
	var steps []step
	if g.uneven {
		steps = doubling(nil, g.all)
	} else {
		steps = doubling(doubling(nil, g.local), g.cross)
	}
	for i := len(steps) - 1; i >= 0; i-- {
		if steps[i].recv {
			steps[i].last = true
			break
		}
	}
	return steps
}

// core is the largest power of two of a team's members. Each of the others, an extra,
// gives its input to the member before it at the start, and gets the result from it at the end.
type core struct {
	team
	members, extras int
}

func coreOf(t team) core {
	members := 1 << (bits.Len(uint(t.size())) - 1)
	return core{t, members, t.size() - members}
}

func (c *core) isExtra() bool  { return c.me < 2*c.extras && c.me%2 == 1 }
func (c *core) hasExtra() bool { return c.me < 2*c.extras && c.me%2 == 0 }

// index returns this rank's number among the members.
func (c *core) index() int { return c.me - min(c.me/2, c.extras) }

// partner returns the member whose number differs from this rank's in one bit.
func (c *core) partner(bit int) int {
	i := c.index() ^ bit
	return c.ranks[i+min(i, c.extras)]
}

// doubling appends this rank's steps of recursive doubling within a team.
func doubling(steps []step, t team) []step {
	if t.size() < 2 {
		return steps
	}
	c := coreOf(t)
	if c.isExtra() {
		return append(steps, step{peer: t.at(-1), send: true, recv: true, whole: true})
	}
	if c.hasExtra() {
		steps = append(steps, step{peer: t.at(1), recv: true})
	}
	for bit := 1; bit < c.members; bit *= 2 {
		steps = append(steps, step{peer: c.partner(bit), send: true, recv: true})
	}
	if c.hasExtra() {
		steps = append(steps, step{peer: t.at(1), send: true})
	}
	return steps
}

// ErrFrame reports a frame that no rank of this version sends.
var ErrFrame = errors.New("a peer sent a malformed frame")

func putHeader(head *[headerSize]byte, digest uint64, n int, differs uint32) {
	binary.LittleEndian.PutUint64(head[:], digest)
	binary.LittleEndian.PutUint64(head[8:], uint64(n)|uint64(differs)<<32)
}

// peekHeader returns the length of the next frame's payload, and whether all
// the ranks that it speaks for have the digest.
func peekHeader(l Link, digest uint64) (n int, same bool, err error) {
	head, err := l.Peek(headerSize)
	if err != nil {
		return 0, false, err
	}
	if n = int(binary.LittleEndian.Uint32(head[8:])); n > longPiece {
		return 0, false, ErrFrame
	}
	return n, binary.LittleEndian.Uint64(head) == digest && binary.LittleEndian.Uint32(head[12:]) == 0, nil
}

// exchange compares digests and, if all are equal, leaves the combined payloads
// in buf. A payload is buf, or as long and apart from it, or nil from a rank that
// does not contribute. With r.Op zero, only one rank contributes.
func (g *Group) exchange(digest uint64, buf, payload []byte, r driver.Reduction) error {
	if g.isHub {
		return g.exchangeAtHub(digest, buf, payload, r)
	}
	differs := uint32(0)
	for i := range g.steps {
		s := &g.steps[i]
		l, err := g.link(s.peer)
		if err != nil {
			return err
		}
		if s.send {
			putHeader(&g.head, digest, len(payload), differs)
			if err := l.Send(g.head[:], payload); err != nil {
				return err
			}
		}
		if !s.recv {
			continue
		}
		n, same, err := peekHeader(l, digest)
		if err != nil {
			return err
		}
		if !same {
			differs, payload = 1, nil
		}
		if differs == 0 && n != 0 && n != len(buf) && (r.Op != rawSum || s.whole || n != 2*len(buf)) {
			return ErrFrame
		}
		var frame []byte
		if n > 0 {
			if frame, err = l.Peek(headerSize + n); err != nil {
				return err
			}
		}
		if n > 0 && differs == 0 {
			dst := buf
			if !s.last {
				dst = g.acc.Bytes(n)
			}
			switch {
			case r.Op == rawSum && !s.whole:
				payload = g.joinTerms(s, r, buf, payload, frame[headerSize:])
			case r.Op != 0 && !s.whole:
				kernel.Combine(r.Type, r.Op, dst, payload, frame[headerSize:])
				payload = dst
			case r.Op != 0 || payload == nil:
				copy(dst, frame[headerSize:])
				payload = dst
			}
		}
		l.Discard(headerSize + n)
	}
	if differs != 0 {
		return driver.ErrDiffers
	}
	if len(payload) > 0 && &payload[0] != &buf[0] {
		copy(buf, payload)
	}
	return nil
}

// Check returns once all ranks have called a checking method, with
// driver.ErrDiffers unless they passed the same digest.
func (g *Group) Check(digest uint64) error {
	return g.exchange(digest, nil, nil, driver.Reduction{})
}
