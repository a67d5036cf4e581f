package algo

import (
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/kernel"
)

// Ranks that take turns on the cores pay for each round of the exchange with a turn. So theirs is a star: all
// send to one rank, the hub, and it answers. The hub combines in the order of recursive doubling, for the same bits.

// MostInStar is the most ranks that one hub serves.
const MostInStar = 16

// formStar replaces the steps, if the group suits a star.
func (g *Group) formStar() {
	if g.direct.Memory == nil || g.size <= 2 || g.size > MostInStar {
		return
	}
	if g.steps, g.isHub = nil, g.all.me == 0; !g.isHub {
		g.steps = []step{{peer: g.all.ranks[0], send: true, recv: true, whole: true, last: true}}
		return
	}
	for _, sending := range []bool{false, true} {
		for _, rank := range g.all.ranks[1:] {
			g.steps = append(g.steps, step{peer: rank, send: sending, recv: !sending})
		}
	}
}

// exchangeAtHub is exchange for the hub.
func (g *Group) exchangeAtHub(digest uint64, buf, payload []byte, r driver.Reduction) error {
	payloads, differs := kernel.Grow(&g.payloads, g.size), uint32(0)
	defer clear(payloads)
	payloads[0] = payload
	for i, rank := range g.all.ranks[1:] {
		l, err := g.link(rank)
		if err != nil {
			return err
		}
		n, same, err := peekHeader(l, digest)
		if err != nil {
			return err
		}
		if !same {
			differs = 1
		} else if n != 0 && n != len(buf) {
			return ErrFrame
		}
		frame, err := l.Peek(headerSize + n)
		if err != nil {
			return err
		}
		payloads[1+i] = frame[headerSize:]
	}
	var result []byte
	if differs == 0 {
		result = g.combineAll(buf, payloads, r)
	}
	for i, rank := range g.all.ranks[1:] {
		g.links[rank].Discard(headerSize + len(payloads[1+i]))
	}
	putHeader(&g.head, digest, len(result), differs)
	for _, rank := range g.all.ranks[1:] {
		if err := g.links[rank].Send(g.head[:], result); err != nil {
			return err
		}
	}
	if differs != 0 {
		return driver.ErrDiffers
	}
	return nil
}

// combineAll sets buf to the combination of the payloads, which are by position, and returns it unless there are none.
func (g *Group) combineAll(buf []byte, payloads [][]byte, r driver.Reduction) []byte {
	switch {
	case len(buf) == 0:
	case r.Op == rawSum:
		kernel.SumWide(r.Type, buf, payloads, r.Scale)
	case r.Op != 0:
		c := coreOf(g.all)
		copy(buf, c.fold(g.acc.Bytes(c.members*len(buf)), payloads, 0, c.members, r))
	default:
		for _, payload := range payloads {
			copy(buf, payload)
		}
	}
	return buf
}

// fold returns what count members from the first on hold after doubling among themselves. room has a payload's length for each member.
func (c *core) fold(room []byte, payloads [][]byte, first, count int, r driver.Reduction) []byte {
	var a, b []byte
	switch position := first + min(first, c.extras); {
	case count > 1:
		a, b = c.fold(room, payloads, first, count/2, r), c.fold(room, payloads, first+count/2, count/2, r)
	case first < c.extras:
		a, b = payloads[position], payloads[position+1]
	default:
		return payloads[position]
	}
	both := room[first*len(a):][:len(a)]
	kernel.Combine(r.Type, r.Op, both, a, b)
	return both
}
