package distributed

import (
	"context"

	"github.com/kolo-go/kolo/internal/kernel"
)

// Scan replaces rank r's xs by the elementwise reduction of the xs of ranks 0 to r. They
// are combined in rank order, so the bits are those of [Manual] on every backend.
// It takes [Prescale] and [Postscale], and every operation but [Average] and [Adasum].
func Scan[T Element](ctx context.Context, m ComputationModel, xs []T, op Op, opts ...CallOption) error {
	return ScanBuffer(ctx, m, BufferOf(xs), op, opts...)
}

// ExclusiveScan is [Scan] over ranks 0 to r-1, so a [Sum] of lengths gives each rank its offset.
// Rank 0 gets the operation's identity, which is not scaled: 0 for Sum, 1 for Product, and
// the type's greatest value for Min and least for Max, which for floats are the infinities.
func ExclusiveScan[T Element](ctx context.Context, m ComputationModel, xs []T, op Op, opts ...CallOption) error {
	return ExclusiveScanBuffer(ctx, m, BufferOf(xs), op, opts...)
}

// ScanBuffer is [Scan] on a Buffer. One on a device goes through the host.
func ScanBuffer(ctx context.Context, m ComputationModel, b Buffer, op Op, opts ...CallOption) error {
	return coreOf(m).scanBuffer(ctx, kindScan, b, op, opts)
}

// ExclusiveScanBuffer is [ExclusiveScan] on a Buffer. One on a device goes through the host.
func ExclusiveScanBuffer(ctx context.Context, m ComputationModel, b Buffer, op Op, opts ...CallOption) error {
	return coreOf(m).scanBuffer(ctx, kindExclusiveScan, b, op, opts)
}

func (m *model) scanBuffer(ctx context.Context, k kind, b Buffer, op Op, opts []CallOption) error {
	var c call
	c.describeBuffer(m, k, b, opts)
	c.setCount(b.Len())
	if op == Average || op == Adasum {
		c.reject("%v does not take %v", k, op)
	}
	c.setOp(op)
	return m.collective(ctx, &c, func() error {
		if err := m.agree(ctx, &c); err != nil {
			return err
		}
		if b.on != nil {
			return m.throughHost([][]byte{b.data}, stageSize, func(host []byte) error { return m.scan(ctx, &c, host) })
		}
		return m.scan(ctx, &c, b.data)
	})
}

// shortScan is the length in bytes that is gathered among any number of ranks. One allgather
// takes a logarithmic number of rounds, and an all-to-all a message to every rank.
const shortScan = 4 << 10

// scan is either scan of host memory, after the agreement check.
func (m *model) scan(ctx context.Context, c *call, buf []byte) error {
	if m.allToAller != nil && len(buf) > max(shortScan, gatherLimit/m.size) {
		return m.scanShares(ctx, c, buf)
	}
	return m.stream(ctx, buf, nil, m.pieceSize(), func(offset int, pieces [][]byte) {
		m.prefixes(c, pieces[:m.rank+1])
		copy(buf[offset:], pieces[m.rank])
	})
}

// scanShares has each rank scan one share of all the vectors, a piece at a time, and
// hand the results back. A rank sends twice its vector, however many ranks there are.
func (m *model) scanShares(ctx context.Context, c *call, buf []byte) error {
	size, bounds := m.pieceSize(), m.shareBounds(len(buf)/c.typ.Size(), c.typ.Size())
	own, pieces := buf[bounds[m.rank]:bounds[m.rank+1]], kernel.Grow(&m.scratch.parts, m.size)
	for offset := 0; offset < bounds[1]; offset += size { // the first share is the longest
		n := len(kernel.Window(own, offset, size))
		all := m.scratch.pieces.Bytes(n * m.size)
		for r := range pieces {
			pieces[r] = all[r*n : (r+1)*n]
		}
		theirs := m.piecesAt(buf, bounds, offset, size)
		err := m.allToAll(ctx, pieces, theirs)
		if err == nil {
			m.prefixes(c, pieces)
			err = m.allToAll(ctx, theirs, pieces)
		}
		clear(theirs)
		if err != nil {
			return err
		}
	}
	return nil
}

// prefixes turns the inputs of the first ranks into their results. It may reorder the list.
func (m *model) prefixes(c *call, pieces [][]byte) {
	if c.kind == kindExclusiveScan { // the last input is not needed, so its memory takes rank 0's result
		last := pieces[len(pieces)-1]
		copy(pieces[1:], pieces)
		pieces[0], pieces = last, pieces[1:]
		kernel.Fill(c.typ, c.op, last)
	}
	if c.op == Sum && kernel.IsHalf(c.typ) {
		m.widePrefixes(c.typ, pieces, c.Postscale*c.Prescale)
		return
	}
	scaleAll(c.typ, pieces, c.Prescale)
	for r := 1; r < len(pieces); r++ {
		kernel.Combine(c.typ, c.op, pieces[r], pieces[r-1], pieces[r])
	}
	scaleAll(c.typ, pieces, c.Postscale)
}

// widePrefixes keeps a running sum of 16-bit floats in float32, and rounds each result once.
func (m *model) widePrefixes(t Type, pieces [][]byte, scale float64) {
	for r, piece := range pieces {
		room := m.scratch.firsts.Bytes(4 * len(piece)) // the same bytes each time
		sums, next := room[:len(room)/2], room[len(room)/2:]
		if r == 0 {
			kernel.Widen(t, sums, piece)
		} else {
			kernel.Widen(t, next, piece)
			kernel.Combine(TypeOf[float32](), Sum, sums, sums, next)
		}
		copy(next, sums)
		kernel.Narrow(t, piece, next, scale)
	}
}
