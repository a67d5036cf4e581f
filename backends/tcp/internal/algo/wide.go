package algo

import (
	"slices"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/kernel"
)

// A sum of 16-bit floats is wide: it is taken in float32 and rounded once, so a
// partial sum cannot travel in 16 bits. There are two ways to take one.
//
//   - Raw: each rank sends every segment of its input straight to that segment's
//     owner. That is as many bytes as a ring, over a link between every two ranks.
//   - Widened: partial sums travel as float32, and finished ones in 16 bits. That is
//     1.5 times the bytes, over the links that any other sum uses.

const (
	mostRaw = 16      // the largest group that links every two ranks for a sum
	column  = 4 << 20 // how much of a vector is widened at a time

	// rawSum is the exchange's op for a wide sum whose payloads are the ranks' raw
	// terms, end to end. Up to mostTerms ranks, those are no longer than partial sums.
	rawSum    = driver.Average
	mostTerms = 4
)

var sumFloat32 = driver.Reduction{Type: driver.Float32, Op: driver.Sum, Scale: 1}

// isWide reports whether r needs this file. Any algorithm rounds a plain sum of two only once.
func (g *Group) isWide(r driver.Reduction) bool {
	return kernel.IsHalf(r.Type) && r.Op == driver.Sum && (g.size > 2 || g.size == 2 && r.Scale != 1)
}

func (g *Group) oneHost() bool { return g.local.size() == g.size }

// sumsRaw reports whether the raw way suits the layout. Several ranks of one
// host would each send their own parts to the other hosts.
func (g *Group) sumsRaw() bool {
	return g.size <= mostRaw && (g.oneHost() || g.cross.size() == g.size)
}

func (g *Group) allReduceWide(digest uint64, dst, src []byte, r driver.Reduction) error {
	// Between more than two hosts, piggybacking would add bytes.
	switch piggybacks := len(src) <= g.piggybackLimit && (g.size == 2 || g.oneHost()); {
	case piggybacks && g.size <= mostTerms:
		return g.exchange(digest, dst, src, driver.Reduction{Type: r.Type, Op: rawSum, Scale: r.Scale})
	case piggybacks:
		sums := g.widen(r, src)
		err := g.exchange(digest, sums, sums, sumFloat32)
		if err == nil {
			kernel.Narrow(r.Type, dst, sums, r.Scale)
		}
		return err
	case !g.sumsRaw():
		return g.checked(digest, func() error { return g.allReduceWidened(dst, src, r) })
	}
	defer g.forgetSegments()
	results, segments := g.split(g.all, dst, src, g.size)
	sum := func() error { return g.sumRaw(results, segments, results[g.all.me], r) }
	if g.direct.Memory == nil || !ringSuits(&g.all, len(src)) {
		return g.checked(digest, sum)
	}
	if done, err := g.tryAllReduceDirect(digest, dst, src, r); done || err != nil {
		return err
	}
	return sum()
}

// joinTerms is a step of a rawSum: it returns the terms of both payloads in rank
// order or, from the last step, their sum in buf.
func (g *Group) joinTerms(s *step, r driver.Reduction, buf, own, theirs []byte) []byte {
	payloads := [2][]byte{own, theirs}
	if s.peer < g.rank {
		payloads = [2][]byte{theirs, own}
	}
	if !s.last { // then each is one rank's term
		return append(append(g.sums.Bytes(2 * len(buf))[:0], payloads[0]...), payloads[1]...)
	}
	terms := kernel.Grow(&g.terms, mostTerms)[:0]
	for _, payload := range payloads {
		for ; len(payload) > 0; payload = payload[len(buf):] {
			terms = append(terms, payload[:len(buf)])
		}
	}
	kernel.SumWide(r.Type, buf, terms, r.Scale)
	clear(terms)
	return buf
}

// sumRaw leaves the sum of this rank's segment in result and, unless results is
// nil, every other segment's in its place there. While a rank sums the pieces at one offset,
// its pieces up to a lead further on are on their way, and so are the sums from as far back.
func (g *Group) sumRaw(results, segments [][]byte, result []byte, r driver.Reduction) error {
	t, size, longest := g.all, pieceSize, longestOf(segments)
	if g.size == 2 || t.depth > leastDepth {
		size = t.piece
	}
	lead := max((t.depth-1)/2/(g.size-1), 1) * size
	partner := g.steps[0].peer
	carried, err := g.open(partner, kernel.Window(segments[slices.Index(t.ranks, partner)], 0, size))
	for offset := -lead; err == nil && offset < longest+lead; offset += size {
		for distance := 1; err == nil && distance < g.size; distance++ {
			if offset > -lead || !carried || t.at(distance) != partner {
				err = g.sendTo(t.at(distance), kernel.Window(segments[t.position(distance)], offset+lead, size))
			}
		}
		if offset < 0 {
			continue
		}
		sum := kernel.Window(result, offset, size)
		if err == nil && len(sum) > 0 {
			err = g.sumPieces(sum, kernel.Window(segments[t.me], offset, size), r)
		}
		for distance := 1; err == nil && results != nil && distance < g.size; distance++ {
			err = g.sendTo(t.at(distance), sum)
		}
		for distance := 1; err == nil && results != nil && offset >= lead && distance < g.size; distance++ {
			if into := kernel.Window(results[t.position(-distance)], offset-lead, size); len(into) > 0 {
				err = g.recvPiece(t.at(-distance), into)
			}
		}
	}
	return err
}

// sendTo sends one message, unless it is empty.
func (g *Group) sendTo(rank int, message []byte) error {
	if len(message) == 0 {
		return nil
	}
	return g.passPiece(rank, message)
}

// sumPieces sums own with the next piece from every other rank, in the team's order.
func (g *Group) sumPieces(dst, own []byte, r driver.Reduction) error {
	terms := kernel.Grow(&g.terms, g.size)
	defer clear(terms)
	for i, rank := range g.all.ranks {
		terms[i] = own
		if rank == g.rank {
			continue
		}
		l, err := g.link(rank)
		if err == nil {
			terms[i], err = l.Peek(len(own))
		}
		if err != nil {
			return err
		}
	}
	kernel.SumWide(r.Type, dst, terms, r.Scale)
	for _, rank := range g.all.ranks {
		if rank != g.rank {
			g.links[rank].Discard(len(own))
		}
	}
	return nil
}

// widen returns src as float32, in scratch memory.
func (g *Group) widen(r driver.Reduction, src []byte) []byte {
	sums := g.sums.Bytes(2 * len(src))
	kernel.Widen(r.Type, sums, src)
	return sums
}

// allReduceWidened takes the routes of any other allreduce, a column at a time.
func (g *Group) allReduceWidened(dst, src []byte, r driver.Reduction) error {
	defer g.forgetSegments()
	for offset := 0; offset < len(src); offset += column {
		out := kernel.Window(dst, offset, column)
		sums := g.widen(r, kernel.Window(src, offset, column))
		var err error
		switch {
		case g.oneHost():
			err = g.finishAmong(g.all, out, sums, r)
		case g.ringsThroughAll(len(out)):
			err = g.finishRing(g.all, out, sums, r)
		default:
			err = g.finishByHost(out, sums, r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// splitWidened is split for dst, and for its sums at the same elements.
func (g *Group) splitWidened(t team, dst, sums []byte, n int) (results, segments [][]byte) {
	results, segments = g.split(t, dst, dst, n)
	for i := range segments {
		segments[i] = sums[2*cut(len(dst), n, i) : 2*cut(len(dst), n, i+1)]
	}
	return results, segments
}

// finishByHost is allReduceByHost from this rank's sums, which it ruins.
func (g *Group) finishByHost(dst, sums []byte, r driver.Reduction) error {
	results, segments := g.splitWidened(g.local, dst, sums, g.rails)
	result, own := results[g.local.me], segments[g.local.me]
	if err := g.ring(g.local, nil, segments, own, sumFloat32, reducing); err != nil {
		return err
	}
	if g.cross.size() > 0 && len(own) > 0 {
		if err := g.finishAmong(g.cross, result, own, r); err != nil {
			return err
		}
	}
	results, _ = g.split(g.local, dst, dst, g.rails) // the cross team used the same scratch
	return g.ring(g.local, results, results, nil, r, gathering)
}

// finishAmong is allReduceAmong from this rank's sums, which it ruins. The team has at least two members.
func (g *Group) finishAmong(t team, dst, sums []byte, r driver.Reduction) error {
	if !ringSuits(&t, len(dst)) {
		return g.halveWidened(t, t.size(), dst, sums, r)
	}
	return g.finishRing(t, dst, sums, r)
}

func (g *Group) finishRing(t team, dst, sums []byte, r driver.Reduction) error {
	results, segments := g.splitWidened(t, dst, sums, t.size())
	if err := g.ring(t, nil, segments, segments[t.me], sumFloat32, reducing); err != nil {
		return err
	}
	kernel.Narrow(r.Type, results[t.me], segments[t.me], r.Scale)
	return g.ring(t, results, results, nil, r, gathering)
}

// halveWidened is halveAround from this rank's sums.
func (g *Group) halveWidened(t team, held int, dst, sums []byte, r driver.Reduction) error {
	if held == 1 {
		kernel.Narrow(r.Type, t.span(dst, 1, 0, 1)[0], t.span(sums, 2, 0, 1)[0], r.Scale)
		return nil
	}
	if err := g.giveHalf(t, held, sums, sums, 2, sumFloat32); err != nil {
		return err
	}
	if err := g.halveWidened(t, (held+1)/2, dst, sums, r); err != nil {
		return err
	}
	return g.takeHalf(t, held, dst)
}

// reduceScatterWide sets dst to the wide sum of this rank's segment.
func (g *Group) reduceScatterWide(dst []byte, segments [][]byte, r driver.Reduction) error {
	total, longest := lengthOf(segments), longestOf(segments)
	// The raw parts of a segment all come through its owner's network link, which
	// is slower than a widened ring if that segment is most of the vector.
	if g.sumsRaw() && (g.oneHost() || (g.size-1)*longest <= 2*total) {
		return g.sumRaw(nil, segments, dst, r)
	}
	size := max(column/g.size&^7, 8)
	sums, widened := g.sums.Bytes(2*min(total, size*g.size)), kernel.Grow(&g.terms, g.size)
	defer clear(widened)
	for offset := 0; offset < longest; offset += size {
		rest := sums
		for i, segment := range segments {
			part := kernel.Window(segment, offset, size)
			widened[i], rest = rest[:2*len(part)], rest[2*len(part):]
			kernel.Widen(r.Type, widened[i], part)
		}
		own := widened[g.all.me]
		if err := g.ring(g.all, nil, widened, own, sumFloat32, reducing); err != nil {
			return err
		}
		kernel.Narrow(r.Type, kernel.Window(dst, offset, size), own, r.Scale)
	}
	return nil
}
