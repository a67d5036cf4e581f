package algo

import "github.com/kolo-go/kolo/distributed/driver"

// operand is this rank's side of a reduction.
type operand struct {
	own []byte
	r   driver.Reduction
}

// swap sends out to one rank while it receives in from another. With an operand,
// in gets the combination of that and what arrives. An empty side needs no link.
func (g *Group) swap(to int, out []byte, from int, in []byte, with *operand) (err error) {
	var sink, source Link
	if len(out) > 0 {
		if sink, err = g.link(to); err != nil {
			return err
		}
	}
	if len(in) > 0 {
		if source, err = g.link(from); err != nil {
			return err
		}
	}
	const ahead = (depth - 1) * pieceSize
	for offset := -ahead; offset < len(in) || offset+ahead < len(out); offset += pieceSize {
		if err = sendPiece(sink, out, offset+ahead); err != nil {
			return err
		}
		switch {
		case offset < 0 || offset >= len(in):
		case with == nil:
			err = source.Recv(piece(in, offset))
		default:
			err = reduceFrom(source, piece(in, offset), piece(with.own, offset), with.r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Send sends buf over a link, for Recv to take.
func Send(l Link, buf []byte) error {
	for offset := 0; offset < len(buf); offset += pieceSize {
		if err := sendPiece(l, buf, offset); err != nil {
			return err
		}
	}
	return nil
}

// Recv fills buf with what Send sent.
func Recv(l Link, buf []byte) error {
	for offset := 0; offset < len(buf); offset += pieceSize {
		if err := l.Recv(piece(buf, offset)); err != nil {
			return err
		}
	}
	return nil
}

// AllToAll delivers send[r] into rank r's recv[this rank], one distance at a time. It has no check.
func (g *Group) AllToAll(recv, send [][]byte) error {
	for distance := 1; distance < g.size; distance++ {
		to, from := g.all.at(distance), g.all.at(-distance)
		if err := g.swap(to, send[to], from, recv[from], nil); err != nil {
			return err
		}
	}
	copy(recv[g.rank], send[g.rank])
	return nil
}

// AllGather fills buf, in which rank r's part lies between its bounds. It has no check.
func (g *Group) AllGather(buf []byte, bounds []int) error {
	if ringSuits(g.all, len(buf)) {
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
		if err := g.swap(to, out, from, in, nil); err != nil {
			return err
		}
		if err := g.swap(to, outWrapped, from, inWrapped, nil); err != nil {
			return err
		}
	}
	return nil
}
