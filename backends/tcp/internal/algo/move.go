package algo

import (
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/kernel"
)

// operand is this rank's side of a reduction.
type operand struct {
	own []byte
	r   driver.Reduction
}

// swap sends out to one rank while it receives in from another, in pieces of localPiece within a host.
// With an operand, in gets the combination of that and what arrives. An empty side needs no link.
func (g *Group) swap(localPiece, to int, out []byte, from int, in []byte, with *operand) error {
	sending, inPiece := g.pipelineTo(to, localPiece), g.pipelineTo(from, localPiece).piece
	first := kernel.Window(out, 0, sending.piece)
	carried, err := g.open(to, first)
	if carried {
		out = out[len(first):]
	}
	for sent, received := 0, 0; err == nil && (sent < len(out) || received < len(in)); {
		if sent < len(out) && (received >= len(in) || sent-received <= (sending.depth-1)*sending.piece) {
			err = g.passPiece(to, kernel.Window(out, sent, sending.piece))
			sent += sending.piece
			continue
		}
		var source Link
		switch source, err = g.link(from); {
		case err != nil:
		case with == nil:
			err = g.receive(source, kernel.Window(in, received, inPiece), len(in)+len(out))
		default:
			err = reduceFrom(source, kernel.Window(in, received, inPiece), kernel.Window(with.own, received, inPiece), with.r)
		}
		received += inPiece
	}
	return err
}

// receive fills a piece of a result of so many bytes, which this call does not read again.
func (g *Group) receive(l Link, piece []byte, result int) error {
	if g.direct.Memory == nil || result < kernel.LeastUncached {
		return l.Recv(piece)
	}
	in, err := l.Peek(len(piece))
	if err == nil {
		kernel.Copy(piece, in, result)
		l.Discard(len(piece))
	}
	return err
}

// ringPieces is how many pieces a link within a host holds. The receiver copies while the sender does, and need not be there.
const ringPieces = Window + 2

// Send sends buf over a link, for Recv to take. arenas is nil for a stream.
func Send(l Link, buf []byte, arenas *Arenas) error {
	if arenas.showsMessage(len(buf)) {
		shown, err := arenas.show(l, buf)
		if shown {
			shown, err = arenas.wasTaken(l, buf, err)
		}
		if shown || err != nil {
			return err
		}
	}
	return eachPiece(buf, arenas == nil, func(piece []byte) error { return l.Send(nil, piece) })
}

// Recv fills buf with what Send sent from a rank.
func Recv(l Link, buf []byte, from int, arenas *Arenas) error {
	if arenas.showsMessage(len(buf)) {
		if taken, err := arenas.take(l, buf, from, len(buf)); taken || err != nil {
			return err
		}
	}
	return eachPiece(buf, arenas == nil, l.Recv)
}

// overlappingPiece returns the piece for n bytes that go one way within a host.
func overlappingPiece(n int) int { return min(max((n/ringPieces+64)&^63, 8<<10), pieceSize) }

func eachPiece(buf []byte, stream bool, move func([]byte) error) (err error) {
	size := overlappingPiece(len(buf))
	if stream {
		size = longPiece
	}
	for offset := 0; offset < len(buf) && err == nil; offset += size {
		err = move(kernel.Window(buf, offset, size))
	}
	return err
}

// allPairsPiece returns the piece for a call that uses the links to all of a host's ranks. The
// more there are, the shorter it is, so that the buffers of all those links stay within about 12 MiB a rank.
func allPairsPiece(ranks int) int {
	switch {
	case ranks <= 16:
		return pieceSize
	case ranks <= 32:
		return 32 << 10
	}
	return 12<<10 - 64
}

// AllToAll delivers send[r] into rank r's recv[this rank]. It has no check. Short parts
// all leave at once, so that none waits for another, and the rest one distance at a time.
func (g *Group) AllToAll(recv, send [][]byte) error {
	const short = 8 << 10
	if g.direct.Memory != nil && max(longestOf(send), longestOf(recv)) >= leastDirect {
		var err error
		if recv, send, err = g.showParts(recv, send); err != nil {
			return err
		}
		defer clear(recv)
		defer clear(send)
	}
	piece := allPairsPiece(g.local.size())
	if piece < pieceSize && g.direct.Memory != nil {
		return g.allToAllInRounds(recv, send, piece)
	}
	for distance := 1; distance < g.size; distance++ {
		if to := g.all.at(distance); len(send[to]) <= short {
			if err := g.swap(piece, to, send[to], 0, nil, nil); err != nil {
				return err
			}
		}
	}
	for distance := 1; distance < g.size; distance++ {
		to, from := g.all.at(distance), g.all.at(-distance)
		out := send[to]
		if len(out) <= short {
			out = nil
		}
		if err := g.swap(piece, to, out, from, recv[from], nil); err != nil {
			return err
		}
	}
	kernel.Copy(recv[g.rank], send[g.rank], lengthOf(recv))
	return nil
}

// allToAllInRounds sends every rank a few short pieces, and then takes as many from each. One distance at
// a time, a rank would wait for its partner after every few, which is slow when ranks take turns on a core.
func (g *Group) allToAllInRounds(recv, send [][]byte, piece int) error {
	stride := leastDepth * piece
	for offset, longest := 0, max(longestOf(send), longestOf(recv)); offset < longest; offset += stride {
		for distance := 1; distance < g.size; distance++ {
			to := g.all.at(distance)
			if err := g.swap(piece, to, kernel.Window(send[to], offset, stride), 0, nil, nil); err != nil {
				return err
			}
		}
		for distance := 1; distance < g.size; distance++ {
			from := g.all.at(-distance)
			if err := g.swap(piece, 0, nil, from, kernel.Window(recv[from], offset, stride), nil); err != nil {
				return err
			}
		}
	}
	kernel.Copy(recv[g.rank], send[g.rank], lengthOf(recv))
	return nil
}

// CheckedAllToAll checks the digest, as Check does, and is AllToAll on equal
// parts, which lie end to end in src and in dst.
func (g *Group) CheckedAllToAll(digest uint64, dst, src []byte) error {
	defer g.forgetSegments()
	recv, send, n := kernel.Grow(&g.results, g.size), kernel.Grow(&g.segments, g.size), len(src)/g.size
	for r := range g.size {
		recv[r], send[r] = dst[r*n:][:n], src[r*n:][:n]
	}
	return g.checked(digest, func() error { return g.AllToAll(recv, send) })
}

// CheckedAllGather checks the digest, as Check does, and fills dst with every
// rank's src. Bounds cut dst into equal parts, and src may lie anywhere in it.
func (g *Group) CheckedAllGather(digest uint64, dst, src []byte, bounds []int) error {
	own := dst[bounds[g.rank]:bounds[g.rank+1]]
	inPlace := len(src) > 0 && &src[0] == &own[0]
	overlaps := !inPlace && kernel.Overlap(dst, src)
	byLinks := func() error {
		if !ringSuits(&g.all, len(dst)) || overlaps {
			if _, err := g.open(0, nil); err != nil {
				return err
			}
			copy(own, src)
			return g.gatherByLinks(dst, bounds)
		}
		segments := g.parts(dst, bounds)
		defer clear(segments)
		segments[g.all.me] = src
		if inPlace {
			own = nil
		}
		return g.ring(g.all, segments, segments, own, driver.Reduction{}, gathering)
	}
	if !g.mayBeDirect(len(src)) {
		return g.checked(digest, byLinks)
	}
	offered := src
	if overlaps { // this rank would write to what the others read
		offered = nil
	}
	if done, err := g.tryDirect(digest, offered, false, func(buffers [][]byte) { g.allGatherInPlace(dst, bounds, buffers, false) }); done || err != nil {
		return err
	}
	return byLinks()
}

// AllGather fills buf, in which rank r's part lies between its bounds. It has no check.
func (g *Group) AllGather(buf []byte, bounds []int) error {
	if g.mayBeDirect(len(buf) / g.size) {
		if done, err := g.tryDirect(0, buf, false, func(buffers [][]byte) { g.allGatherInPlace(buf, bounds, buffers, true) }); done || err != nil {
			return err
		}
	}
	return g.gatherByLinks(buf, bounds)
}

func (g *Group) gatherByLinks(buf []byte, bounds []int) error {
	if ringSuits(&g.all, len(buf)) {
		segments := g.parts(buf, bounds)
		defer clear(segments)
		return g.ring(g.all, segments, segments, nil, driver.Reduction{}, gathering)
	}
	// Bruck's algorithm, in place: a rank holds the parts from its own on, around
	// the end, and doubles them with those of the rank just beyond.
	n := g.size
	span := func(first, count int) (head, wrapped []byte) {
		end := first + count
		return buf[bounds[first]:bounds[min(end, n)]], buf[bounds[0]:bounds[max(end-n, 0)]]
	}
	for held := 1; held < n; held *= 2 {
		to, from, count := (g.rank-held+n)%n, (g.rank+held)%n, min(held, n-held)
		out, outWrapped := span(g.rank, count)
		in, inWrapped := span(from, count)
		if err := g.swap(pieceSize, to, out, from, in, nil); err != nil {
			return err
		}
		if err := g.swap(pieceSize, to, outWrapped, from, inWrapped, nil); err != nil {
			return err
		}
	}
	return nil
}
