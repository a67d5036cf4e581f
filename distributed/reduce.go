package distributed

import (
	"context"

	"github.com/kolo-go/kolo/internal/kernel"
)

// AllReduce replaces xs, on every rank, by the elementwise reduction of all ranks' xs.
func AllReduce[T Element](ctx context.Context, m ComputationModel, xs []T, op Op, opts ...CallOption) error {
	core, data := coreOf(m), view[byte](xs) // a call of AllReduceBuffer would copy a Buffer, which shows in a short call
	var c call
	c.describe(kindAllReduce, TypeOf[T](), opts)
	c.setCount(len(xs))
	c.setOp(op)
	return core.collective(ctx, &c, func() error { return core.allReduce(ctx, &c, data, data) })
}

// AllReduceBuffer is [AllReduce] on a Buffer.
func AllReduceBuffer(ctx context.Context, m ComputationModel, b Buffer, op Op, opts ...CallOption) error {
	core := coreOf(m)
	var c call
	c.describeBuffer(core, kindAllReduce, b, opts)
	c.setCount(b.Len())
	c.setOp(op)
	return core.collective(ctx, &c, func() error {
		if b.on != nil {
			return core.allReduceOnDevice(ctx, &c, b.data)
		}
		return core.allReduce(ctx, &c, b.data, b.data)
	})
}

// AllReduceInto is [AllReduce] into dst, with the same bits, and other ranks may
// meet it with AllReduce. dst has the length of src. It may be src, and otherwise
// must not overlap it; src is then never written, even by a call that fails.
//
// The tcp backend reads src where it lies. Other backends, [Prescale], [Manual] and
// [Adasum] copy it to dst first, and dst may hold that copy after a [MismatchError].
func AllReduceInto[T Element](ctx context.Context, m ComputationModel, dst, src []T, op Op, opts ...CallOption) error {
	core, out, b := coreOf(m), view[byte](dst), BufferOf(src)
	var c call
	c.describeBuffer(core, kindAllReduce, b, opts)
	c.setCount(len(src))
	c.setOp(op)
	checkInto(&c, dst, src)
	return core.collective(ctx, &c, func() error { return core.allReduce(ctx, &c, out, b.data) })
}

// checkInto rejects a dst that cannot take the reduction of src.
func checkInto[T any](c *call, dst, src []T) {
	switch out, in := view[byte](dst), view[byte](src); {
	case len(dst) != len(src):
		c.reject("dst has %d elements, and src has %d", len(dst), len(src))
	case kernel.Overlap(out, in) && address(out) != address(in):
		c.reject("dst overlaps src, and is not the same slice")
	}
}

// Reduce replaces root's xs by the reduction of all ranks' xs. The others' are left alone.
func Reduce[T Element](ctx context.Context, m ComputationModel, xs []T, op Op, root int, opts ...CallOption) error {
	return ReduceBuffer(ctx, m, BufferOf(xs), op, root, opts...)
}

// ReduceBuffer is [Reduce] on a Buffer.
func ReduceBuffer(ctx context.Context, m ComputationModel, b Buffer, op Op, root int, opts ...CallOption) error {
	core := coreOf(m)
	var c call
	c.describeBuffer(core, kindReduce, b, opts)
	c.setCount(b.Len())
	c.setOp(op)
	c.setRoot(core, root)
	return core.collective(ctx, &c, func() error {
		bounds := kernel.Grow(&core.scratch.shares, core.size+1)
		for r := range bounds {
			bounds[r] = 0
			if r > root {
				bounds[r] = len(b.data)
			}
		}
		return core.reduceScatter(ctx, &c, b.data[:bounds[core.rank+1]-bounds[core.rank]], b.data, bounds)
	})
}

// Share returns which of n rows [ReduceScatter] gives to this rank: from first
// up to, but not including, end. The first n mod WorldSize ranks get one more than the rest.
func Share(m ComputationModel, n int) (first, end int) { return ShareOf(m, coreOf(m).rank, n) }

// ShareOf is [Share] for any rank of m, as when cutting the parts of an [AllToAll].
// A rank that m does not have gets no rows.
func ShareOf(m ComputationModel, rank, n int) (first, end int) {
	size := coreOf(m).size
	if rank < 0 || rank >= size || n < 0 {
		return 0, 0
	}
	return shareStart(n, size, rank), shareStart(n, size, rank+1)
}

func shareStart(n, size, rank int) int { return rank*(n/size) + min(rank, n%size) }

// shareBounds returns the bounds of every rank's share of n rows of rowSize bytes.
func (m *model) shareBounds(n, rowSize int) []int {
	bounds := kernel.Grow(&m.scratch.shares, m.size+1)
	for r := range bounds {
		bounds[r] = shareStart(n, m.size, r) * rowSize
	}
	return bounds
}

// ReduceScatter reduces all ranks' xs and returns this rank's [Share] of the
// result, counted in rows if [RowLen] is given. It leaves xs alone, and takes [Into].
func ReduceScatter[T Element](ctx context.Context, m ComputationModel, xs []T, op Op, opts ...CallOption) ([]T, error) {
	share, err := ReduceScatterBuffer(ctx, m, BufferOf(xs), op, opts...)
	return view[T](share.data), err
}

// ReduceScatterBuffer is [ReduceScatter] on a Buffer.
func ReduceScatterBuffer(ctx context.Context, m ComputationModel, b Buffer, op Op, opts ...CallOption) (Buffer, error) {
	core := coreOf(m)
	c := call{takesInto: true}
	own := c.describeReduceScatter(core, b, op, opts)
	c.setDestination(&basicElements[b.typ], opts).refuseList(&c)
	c.checkRoom(len(own))
	c.checkShareApart(c.dst.data[:min(len(own), len(c.dst.data))], b.data, own)
	data, on, err := c.resultMemory(len(own))
	if err != nil {
		c.reject("%w", err)
	}
	if err := core.reduceShares(ctx, &c, data, b); err != nil {
		c.dropResult(on)
		return Buffer{}, err
	}
	return Buffer{b.typ, data, on}, nil
}

// ReduceScatterInto is [ReduceScatter] into dst, which has the length of this
// rank's share. It may be that very part of xs, and otherwise must not overlap it.
func ReduceScatterInto[T Element](ctx context.Context, m ComputationModel, dst, xs []T, op Op, opts ...CallOption) error {
	core, out, b := coreOf(m), view[byte](dst), BufferOf(xs)
	var c call
	own := c.describeReduceScatter(core, b, op, opts)
	if len(out) != len(own) {
		c.reject("dst has %d elements, and this rank's share is %d", len(dst), len(own)>>b.shift())
	}
	c.checkShareApart(out, b.data, own)
	return core.reduceShares(ctx, &c, out, b)
}

// checkShareApart rejects a dst that overlaps the input, unless it is this rank's own share.
func (c *call) checkShareApart(dst, input, own []byte) {
	if kernel.Overlap(dst, input) && address(dst) != address(own) {
		c.reject("dst overlaps the input, and is not this rank's share of it")
	}
}

// describeReduceScatter also returns this rank's share of b.
func (c *call) describeReduceScatter(m *model, b Buffer, op Op, opts []CallOption) []byte {
	c.describeBuffer(m, kindReduceScatter, b, opts)
	c.setCount(b.Len())
	c.setOp(op)
	if c.invalid != nil {
		return nil
	}
	first, end := Share(m, c.count/c.RowLen)
	return b.data[(first*c.RowLen)<<b.shift() : (end*c.RowLen)<<b.shift()]
}

func (m *model) reduceShares(ctx context.Context, c *call, dst []byte, b Buffer) error {
	return m.collective(ctx, c, func() error {
		return m.reduceScatter(ctx, c, dst, b.data, m.shareBounds(c.count/c.RowLen, c.RowLen<<b.shift()))
	})
}
