package distributed

import (
	"context"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/kernel"
)

// AllReduceFunc is [AllReduce] by the caller's own function, which folds next
// into acc. It is applied in rank order, so it need be neither commutative nor
// associative, but it must give the same result on every rank. It is called on
// matching chunks of the vectors, cut between rows if [RowLen] is given, and
// must not keep them.
func AllReduceFunc[T Element](ctx context.Context, m ComputationModel, xs []T, combine func(acc, next []T), opts ...CallOption) error {
	return AllReduceFuncInto(ctx, m, xs, xs, combine, opts...)
}

// AllReduceFuncInto is [AllReduceFunc] into dst, under the rules of [AllReduceInto].
func AllReduceFuncInto[T Element](ctx context.Context, m ComputationModel, dst, src []T, combine func(acc, next []T), opts ...CallOption) error {
	core, b := coreOf(m), BufferOf(src)
	var c call
	c.describe(kindAllReduceFunc, b.typ, opts)
	c.setCount(b.Len())
	if checkInto(&c, dst, src); combine == nil {
		c.reject("the function is nil")
	}
	return core.collective(ctx, &c, func() error {
		if err := core.agree(ctx, &c); err != nil || len(src) == 0 {
			return err
		}
		row := c.rowLen << b.shift()
		return core.stream(ctx, b.data, nil, max(1, core.pieceSize()/row)*row, func(offset int, pieces [][]byte) {
			for _, next := range pieces[1:] {
				combine(view[T](pieces[0]), view[T](next))
			}
			copy(view[byte](dst)[offset:], pieces[0])
		})
	})
}

// stream shows visit this rank's part of every rank's src, at most size bytes at
// a time: pieces[r] is a copy of rank r's bytes at the offset within the part.
// The part lies between this rank's bounds, or is all of src if bounds is nil.
func (m *model) stream(ctx context.Context, src []byte, bounds []int, size int, visit func(offset int, pieces [][]byte)) error {
	own, longest := src, len(src)
	if bounds != nil {
		own, longest = src[bounds[m.rank]:bounds[m.rank+1]], 0
		for r := range m.size {
			longest = max(longest, bounds[r+1]-bounds[r])
		}
	}
	pieces := grow(&m.scratch.parts, m.size)
	for offset := 0; offset < longest; offset += size {
		piece := window(own, offset, size)
		n := len(piece)
		all := grow(&m.scratch.pieces, n*m.size)
		for r := range pieces {
			pieces[r] = all[r*n : (r+1)*n]
		}
		var err error
		if bounds == nil {
			copy(pieces[m.rank], piece)
			err = m.conn.AllGather(ctx, all, m.equalBounds(n))
		} else {
			send := m.piecesAt(src, bounds, offset, size)
			err = m.allToAll(ctx, pieces, send)
			clear(send)
		}
		if err != nil {
			return err
		}
		if n > 0 {
			visit(offset, pieces)
		}
	}
	return nil
}

// piecesAt returns the piece at an offset in each rank's part of src. The caller
// clears the list, which is scratch memory.
func (m *model) piecesAt(src []byte, bounds []int, offset, size int) [][]byte {
	pieces := grow(&m.scratch.send, m.size)
	for r := range pieces {
		pieces[r] = window(src[bounds[r]:bounds[r+1]], offset, size)
	}
	return pieces
}

// folding describes a manual reduction.
type folding struct {
	typ      Type
	op       Op
	prescale float64
	widen    bool // sum in float32, and round once
}

func foldOf(c *call, op Op) folding {
	half := c.typ == driver.Float16 || c.typ == driver.BFloat16
	return folding{typ: c.typ, op: op, prescale: c.prescale, widen: c.manual && half && op == Sum}
}

// fold is the manual reduction of this rank's part of src, as in stream, into dst.
func (m *model) fold(ctx context.Context, f folding, dst, src []byte, bounds []int) error {
	return m.stream(ctx, src, bounds, m.pieceSize(), func(offset int, pieces [][]byte) {
		scaleAll(f.typ, pieces, f.prescale)
		n := len(pieces[0])
		out := dst[offset : offset+n]
		if !f.widen {
			copy(out, pieces[0])
			for _, next := range pieces[1:] {
				kernel.Combine(f.typ, f.op, out, out, next)
			}
			return
		}
		wide := grow(&m.scratch.wide, 4*n)
		acc, term := wide[:2*n], wide[2*n:]
		kernel.Convert(driver.Float32, acc, f.typ, pieces[0])
		for _, next := range pieces[1:] {
			kernel.Convert(driver.Float32, term, f.typ, next)
			kernel.Combine(driver.Float32, f.op, acc, acc, term)
		}
		kernel.Convert(f.typ, out, driver.Float32, acc)
	})
}

func scaleAll(t Type, pieces [][]byte, factor float64) {
	if factor != 1 {
		for _, piece := range pieces {
			kernel.Scale(t, piece, piece, factor)
		}
	}
}
