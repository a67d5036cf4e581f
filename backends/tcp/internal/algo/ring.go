package algo

import (
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/kernel"
)

// phases says which halves of a ring allreduce run.
type phases uint8

const (
	reducing  phases = 1 << iota // each segment goes round once, and ends reduced at its owner
	gathering                    // each segment goes round from its owner
)

// ring passes segments to the right around a team of n. In step s a rank handles
// the segment of the member s+1 steps to its left:
//
//	s = 0          send it
//	0 < s < n-1    receive, combine, send
//	s = n-1        its own: receive, combine into result, and send if gathering
//	n-1 < s        receive into its place in results, and send unless s = 2n-2
//
// So a segment is folded in ring order, from the member after its owner. The
// pieces at one offset go through all steps while they are in the cache, with
// depth offsets under way at once so that the links never idle. Only result and
// results are written, and they may be the segments themselves. When it only
// gathers, result is nil or gets a copy of this rank's segment.
func (g *Group) ring(t team, results, segments [][]byte, result []byte, r driver.Reduction, p phases) error {
	n := t.size()
	if n == 1 {
		copy(result, segments[0])
		if p&reducing != 0 {
			scale(r, result)
		}
		return nil
	}
	first, last, longest := 0, 2*n-2, longestOf(segments)
	if p&reducing == 0 {
		first = n - 1
	}
	if p&gathering == 0 {
		last = n - 1
	}
	if longest == 0 {
		return nil
	}
	firstOut, size := segments[t.position(-1-first)], t.piece
	sent, err := g.open(t.at(1), kernel.Window(firstOut, 0, size))
	if err != nil {
		return err
	}
	right, err := g.link(t.at(1))
	if err != nil {
		return err
	}
	left, err := g.link(t.at(-1))
	if err != nil {
		return err
	}

	stride := t.depth * size
	for offset := 0; offset < stride; offset += size {
		if offset == 0 && sent {
			continue
		}
		if err := sendPiece(right, firstOut, offset, size); err != nil {
			return err
		}
	}
	for base := 0; base < longest; base += stride {
		for s := first + 1; s <= last; s++ {
			position := t.position(-1 - s)
			segment := segments[position]
			if s >= n {
				segment = results[position]
			}
			for offset := base; offset < min(base+stride, longest); offset += size {
				own := kernel.Window(segment, offset, size)
				switch {
				case len(own) == 0:
				case s < n-1:
					err = reduceOnward(left, right, nil, own, r)
				case s == n-1:
					err = finishPiece(left, right, kernel.Window(result, offset, size), own, r, s < last)
				case s == last && p == gathering:
					err = g.receive(left, own, n*longest)
				default:
					if err = left.Recv(own); err == nil && s < last {
						err = right.Send(nil, own)
					}
				}
				if err == nil && s == last {
					if p == gathering {
						kernel.Copy(kernel.Window(result, offset, size), kernel.Window(firstOut, offset, size), n*longest)
					}
					err = sendPiece(right, firstOut, offset+stride, size)
				}
				if err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func sendPiece(l Link, b []byte, offset, size int) error {
	if offset >= len(b) {
		return nil
	}
	return l.Send(nil, kernel.Window(b, offset, size))
}

// reduceOnward combines the piece from the left with own, straight into a
// message to the right, and in the same pass into dst if there is one.
func reduceOnward(left, right Link, dst, own []byte, r driver.Reduction) error {
	in, err := left.Peek(len(own))
	if err != nil {
		return err
	}
	out, err := right.Reserve(len(own))
	if err != nil {
		return err
	}
	if dst == nil {
		kernel.Combine(r.Type, r.Op, out, in, own)
	} else {
		kernel.Combine2(r.Type, r.Op, dst, out, in, own)
	}
	left.Discard(len(own))
	return right.Commit()
}

// finishPiece completes a piece of this rank's own segment in dst.
func finishPiece(left, right Link, dst, own []byte, r driver.Reduction, onward bool) error {
	if onward && r.Scale == 1 {
		return reduceOnward(left, right, dst, own, r)
	}
	if err := reduceFrom(left, dst, own, r); err != nil {
		return err
	}
	scale(r, dst)
	if onward {
		return right.Send(nil, dst)
	}
	return nil
}

// reduceFrom combines the next piece on a link with own, into dst.
func reduceFrom(l Link, dst, own []byte, r driver.Reduction) error {
	in, err := l.Peek(len(own))
	if err == nil {
		kernel.Combine(r.Type, r.Op, dst, in, own)
		l.Discard(len(own))
	}
	return err
}
