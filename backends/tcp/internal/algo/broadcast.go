package algo

import (
	"math/bits"
	"slices"

	"github.com/kolo-go/kolo/distributed/driver"
)

// CheckedBroadcast checks the digest, as Check does, and copies root's buf to all.
func (g *Group) CheckedBroadcast(digest uint64, buf []byte, root int) error {
	if len(buf) <= g.piggybackLimit {
		var payload []byte
		if g.rank == root {
			payload = buf
		}
		return g.exchange(digest, buf, payload, driver.Reduction{})
	}
	if !g.mayBeDirect(len(buf)) {
		return g.checked(digest, func() error { return g.passDown(buf, root) })
	}
	if done, err := g.tryDirect(digest, buf, true, func(buffers [][]byte) { g.broadcastInPlace(buffers, root) }); done || err != nil {
		return err
	}
	return g.passDown(buf, root)
}

// Broadcast is CheckedBroadcast for ranks that are known to agree.
func (g *Group) Broadcast(buf []byte, root int) error {
	if g.mayBeDirect(len(buf)) {
		return g.CheckedBroadcast(0, buf, root)
	}
	return g.passDown(buf, root)
}

// passDown copies root's buf to all, piece by piece down a tree.
// The tree is binomial, for the fewest steps, until there are pieces enough to
// fill a chain, in which no rank sends more than it receives.
func (g *Group) passDown(buf []byte, root int) error {
	t, n := g.all, g.size
	fromRoot := (t.me - slices.Index(t.ranks, root) + n) % n // counted from the root
	// The parent is up ranks back, and the children each power of two below fan ahead.
	up, fan := 1, 2
	if len(buf)*(bits.Len(uint(n-1))-1) < (n-2)*t.piece {
		up = fromRoot & -fromRoot
		fan = up
		if fromRoot == 0 {
			fan = 1 << bits.Len(uint(n-1))
		}
	}
	piece := t.piece
	if g.direct.Memory != nil {
		piece = overlappingPiece(len(buf))
	}
	for part := range slices.Chunk(buf, piece) {
		if fromRoot > 0 {
			if err := g.recvPiece(t.at(-up), part); err != nil {
				return err
			}
		}
		for down := fan / 2; down > 0; down /= 2 {
			if fromRoot+down >= n {
				continue
			}
			if err := g.passPiece(t.at(down), part); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g *Group) recvPiece(from int, part []byte) error {
	if _, err := g.open(from, nil); err != nil {
		return err
	}
	l, err := g.link(from)
	if err != nil {
		return err
	}
	return l.Recv(part)
}

func (g *Group) passPiece(to int, part []byte) error {
	if sent, err := g.open(to, part); sent || err != nil {
		return err
	}
	l, err := g.link(to)
	if err != nil {
		return err
	}
	return l.Send(nil, part)
}
