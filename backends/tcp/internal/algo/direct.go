package algo

import (
	"encoding/binary"
	"errors"
	"math/bits"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/kernel"
)

// Memory is each rank's arena: memory that the other ranks of its host can map.
type Memory interface {
	// Lend reports where buf lies in this rank's arena, if it does. Other ranks
	// may then read it until Reclaim, and with write they may write to it.
	Lend(buf []byte, write bool) (offset int, ok bool)

	// Reclaim ends a loan. After a failure others may still be at work: their
	// writes must no longer reach buf, nor may they see this rank's.
	Reclaim(buf []byte, failed bool)

	// Map returns the first size bytes of another rank's arena, in place of any
	// earlier result for that rank. If that cannot be had it returns nil, and the
	// earlier result stays. It returns an error only if the collective must end.
	Map(rank, size int) ([]byte, error)
}

// leastDirect is the length from which a call that only moves data saves more by one copy than it pays for another round.
const leastDirect = 16 << 10

// Arenas is one caller's view of its host's arenas.
type Arenas struct {
	Memory
	mapped map[int][]byte // by rank
	stuck  map[int]bool   // the ranks of whose arenas no more can be mapped
}

// view returns a rank's arena up to at least end, or nil if that cannot be had.
func (a *Arenas) view(rank, end int) ([]byte, error) {
	switch {
	case len(a.mapped[rank]) >= end:
		return a.mapped[rank], nil
	case a.stuck[rank]:
		return nil, nil
	case a.mapped == nil:
		a.mapped, a.stuck = make(map[int][]byte), make(map[int]bool)
	}
	arena, err := a.Map(rank, extentFor(end))
	if a.stuck[rank] = arena == nil; arena != nil {
		a.mapped[rank] = arena
	}
	return arena, err
}

func extentFor(end int) int { return max(64<<20, 1<<bits.Len(uint(end-1))) }

// direct is the state of collectives in the ranks' own buffers, with no copy on the way.
type direct struct {
	Arenas
	refused bool     // some rank could not map an arena
	extents []int    // how much of each rank's arena all the others have mapped
	offsets []byte   // by rank, a uint64: one more than the buffer's offset, or 0
	buffers [][]byte // by rank, during a call

	// These are by rank, in an alltoall.
	shown []bool
	left  [2][][]byte
}

func (d *direct) offset(rank int) int { return int(binary.LittleEndian.Uint64(d.offsets[8*rank:])) - 1 }

// mayBeDirect reports whether a call on buffers of n bytes should look whether they lie in the arenas.
func (g *Group) mayBeDirect(n int) bool {
	return g.direct.Memory != nil && g.size > 1 && n >= leastDirect
}

// tryDirect checks the digest, with every buffer's offset in its arena as the payload. If all have one, it
// has work do this rank's part of the call on all the buffers, which are by rank and equally long, and waits for
// the others to do theirs. write says whether they write to this one. A rank with a nil buf offers none.
func (g *Group) tryDirect(digest uint64, buf []byte, write bool, work func(buffers [][]byte)) (done bool, err error) {
	d := &g.direct
	d.offsets = kernel.Grow(&d.offsets, 8*g.size)
	clear(d.offsets)
	if offset, ok := d.Lend(buf, write); ok {
		defer func() { d.Reclaim(buf, err != nil && !errors.Is(err, driver.ErrDiffers)) }()
		binary.LittleEndian.PutUint64(d.offsets[8*g.rank:], uint64(offset)+1)
	}
	if err := g.exchange(digest, d.offsets, d.offsets, driver.Reduction{Type: driver.Uint64, Op: driver.BitOr}); err != nil {
		return false, err
	}
	for rank := range g.size {
		if d.offset(rank) < 0 {
			return false, nil
		}
	}
	if err := g.mapArenas(len(buf)); err != nil || d.refused {
		return false, err
	}
	for rank := range kernel.Grow(&d.buffers, g.size) {
		if d.buffers[rank] = buf; rank != g.rank {
			d.buffers[rank] = d.mapped[rank][d.offset(rank):][:len(buf)]
		}
	}
	work(d.buffers)
	clear(d.buffers)
	return true, g.Check(0)
}

// mapArenas extends the mappings to cover buffers of length n. All ranks extend
// at the same calls, and then agree on whether all could.
func (g *Group) mapArenas(n int) error {
	d := &g.direct
	if d.extents == nil {
		d.extents = make([]int, g.size)
	}
	extended, failed := false, byte(0)
	for rank := range g.size {
		end := d.offset(rank) + n
		if d.refused || end <= d.extents[rank] {
			continue
		}
		extended, d.extents[rank] = true, extentFor(end)
		if rank == g.rank {
			continue
		}
		if arena, err := d.view(rank, d.extents[rank]); err != nil {
			return err
		} else if arena == nil {
			failed = 1
		}
	}
	if !extended {
		return nil
	}
	anyFailed := []byte{failed}
	err := g.exchange(0, anyFailed, anyFailed, driver.Reduction{Type: driver.Uint8, Op: driver.BitOr})
	d.refused = anyFailed[0] != 0
	return err
}

// tileSize is how much of a buffer stays in L1 beside its inputs.
const tileSize = 8 << 10

// fold sets dst to the reduction of all buffers from start on. The order is the ring's for this
// rank's segment, or for a wide sum sumRaw's, and so are the bits. dst is at most a tile.
func (g *Group) fold(dst []byte, buffers [][]byte, start int, r driver.Reduction) {
	t := &g.all
	tile := func(distance int) []byte { return buffers[t.at(distance)][start:][:len(dst)] }
	if g.isWide(r) {
		terms := kernel.Grow(&g.terms, g.size)
		for distance := range g.size {
			terms[t.position(distance)] = tile(distance)
		}
		kernel.SumWide(r.Type, dst, terms, r.Scale)
		clear(terms)
		return
	}
	acc := tile(1)
	for distance := 2; distance < g.size; distance++ {
		partial := g.acc.Bytes(len(dst))
		kernel.Combine(r.Type, r.Op, partial, acc, tile(distance))
		acc = partial
	}
	kernel.Combine(r.Type, r.Op, dst, acc, tile(0))
	scale(r, dst)
}

// segment returns the bounds of the part of n bytes that this rank works on for all.
func (g *Group) segment(n int) (from, to int) {
	return cut(n, g.size, g.all.me), cut(n, g.size, g.all.me+1)
}

// spread copies a tile that begins at start to all other buffers than that of the given rank. result is as for kernel.Copy.
func spread(buffers [][]byte, but, start int, tile []byte, result int) {
	for rank, buf := range buffers {
		if rank != but {
			kernel.Copy(buf[start:], tile, result)
		}
	}
}

// allReduceInPlace reduces this rank's segment of all buffers and writes it to each.
func (g *Group) allReduceInPlace(buffers [][]byte, r driver.Reduction) {
	own := buffers[g.rank]
	from, to := g.segment(len(own))
	if g.size == 2 && r.Scale == 1 {
		theirs := buffers[1-g.rank][from:to]
		kernel.Combine2(r.Type, r.Op, own[from:to], theirs, theirs, own[from:to])
		return
	}
	for start := from; start < to; start += tileSize {
		tile := own[start:min(start+tileSize, to)]
		g.fold(tile, buffers, start, r)
		spread(buffers, g.rank, start, tile, 0) // fold has just cached those lines
	}
}

// reduceScatterInPlace sets dst to the reduction of all buffers from start on.
func (g *Group) reduceScatterInPlace(dst []byte, buffers [][]byte, start int, r driver.Reduction) {
	for offset := 0; offset < len(dst); offset += tileSize {
		g.fold(kernel.Window(dst, offset, tileSize), buffers, start+offset, r)
	}
}

// broadcastInPlace copies this rank's segment of root's buffer to all others, so that every rank shares the work.
func (g *Group) broadcastInPlace(buffers [][]byte, root int) {
	from, to := g.segment(len(buffers[root]))
	for start := from; start < to; start += pieceSize {
		spread(buffers, root, start, buffers[root][start:min(start+pieceSize, to)], len(buffers[root]))
	}
}

// allGatherInPlace fills dst's parts with those that the ranks' buffers are, or with whole holds in their places.
func (g *Group) allGatherInPlace(dst []byte, bounds []int, buffers [][]byte, whole bool) {
	for distance := range g.size {
		rank := g.all.at(distance)
		part := buffers[rank]
		if whole {
			part = part[bounds[rank]:bounds[rank+1]]
		}
		kernel.Copy(dst[bounds[rank]:], part, len(dst))
	}
}
