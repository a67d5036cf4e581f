package nccl

import (
	"context"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/gpu/libnccl"
	"github.com/kolo-go/kolo/internal/kernel"
)

// device is a conn's calls on device memory. Those that only move data count in
// bytes, and so take every type.
type device struct{ c *conn }

var types = map[driver.Type]libnccl.Type{
	driver.Int8: libnccl.Int8, driver.Int32: libnccl.Int32, driver.Int64: libnccl.Int64,
	driver.Uint8: libnccl.Uint8, driver.Uint32: libnccl.Uint32, driver.Uint64: libnccl.Uint64,
	driver.Float16: libnccl.Float16, driver.BFloat16: libnccl.BFloat16, driver.Float32: libnccl.Float32, driver.Float64: libnccl.Float64,
	driver.Bool: libnccl.Uint8,
}

var (
	ops = map[driver.Op]libnccl.Op{
		driver.Sum: libnccl.Sum, driver.Average: libnccl.Average, driver.Product: libnccl.Product, driver.Min: libnccl.Min, driver.Max: libnccl.Max,
	}
	boolOps = map[driver.Op]libnccl.Op{driver.Min: libnccl.Min, driver.BitAnd: libnccl.Min, driver.Max: libnccl.Max, driver.BitOr: libnccl.Max}
)

// native returns a reduction in NCCL's terms, if it has one.
func (d device) native(r driver.Reduction) (libnccl.Type, libnccl.Op, bool) {
	t, hasType := types[r.Type]
	op, hasOp := ops[r.Op]
	if r.Type == driver.Bool {
		op, hasOp = boolOps[r.Op]
	}
	if op == libnccl.Average && d.c.Topology().Size() == 1 { // a sum only copies, and so is safe at any length: see scaleBlock
		op = libnccl.Sum
	}
	dropsNaN := r.Type.IsFloat() && (op == libnccl.Min || op == libnccl.Max)
	return t, op, hasType && hasOp && r.Scale == 1 && !dropsNaN
}

func (d device) Reduces(r driver.Reduction) bool {
	_, _, ok := d.native(r)
	return ok
}

func (d device) launch(ctx context.Context, queue func(libnccl.Queue) error) error {
	return d.c.queue.launch(ctx, queue)
}

// launchOn is launch for work on a buffer that has the same length on all ranks. An empty one needs none.
func (d device) launchOn(ctx context.Context, buf []byte, queue func(libnccl.Queue) error) error {
	if len(buf) == 0 {
		return nil
	}
	return d.launch(ctx, queue)
}

// eachPart calls f, as one operation, on every rank's part that is not empty.
func eachPart(q libnccl.Queue, buf []byte, bounds []int, f func(rank int, part []byte) error) error {
	return q.Group(func() (err error) {
		for r := 0; r+1 < len(bounds) && err == nil; r++ {
			if bounds[r] < bounds[r+1] {
				err = f(r, buf[bounds[r]:bounds[r+1]])
			}
		}
		return err
	})
}

func (d device) Broadcast(ctx context.Context, buf []byte, root int) error {
	return d.launchOn(ctx, buf, func(q libnccl.Queue) error { return q.Broadcast(pointer(buf), len(buf), root) })
}

func (d device) AllGather(ctx context.Context, buf []byte, bounds []int) error {
	return d.launchOn(ctx, buf, func(q libnccl.Queue) error {
		if _, equal := kernel.Longest(bounds); equal {
			return q.AllGather(pointer(buf), pointer(buf[bounds[d.c.Rank()]:]), bounds[1])
		}
		return eachPart(q, buf, bounds, func(rank int, part []byte) error { return q.Broadcast(pointer(part), len(part), rank) })
	})
}

func (d device) AllReduce(ctx context.Context, buf []byte, r driver.Reduction) error {
	t, op, _ := d.native(r)
	return d.launchOn(ctx, buf, func(q libnccl.Queue) error { return q.AllReduce(pointer(buf), len(buf)/r.Type.Size(), t, op) })
}

func (d device) ReduceScatter(ctx context.Context, dst, src []byte, bounds []int, r driver.Reduction) error {
	t, op, _ := d.native(r)
	return d.launchOn(ctx, src, func(q libnccl.Queue) error {
		if _, equal := kernel.Longest(bounds); equal {
			return q.ReduceScatter(pointer(dst), pointer(src), len(dst)/r.Type.Size(), t, op)
		}
		return eachPart(q, src, bounds, func(rank int, part []byte) error {
			into := part // which only the root writes
			if rank == d.c.Rank() {
				into = dst
			}
			return q.Reduce(pointer(into), pointer(part), len(part)/r.Type.Size(), t, op, rank)
		})
	})
}

func (d device) AllToAll(ctx context.Context, recv, send [][]byte) error {
	return d.launch(ctx, func(q libnccl.Queue) error {
		return q.Group(func() (err error) {
			for r := 0; r < len(send) && err == nil; r++ {
				if len(send[r]) > 0 {
					err = q.Send(pointer(send[r]), len(send[r]), r)
				}
				if len(recv[r]) > 0 && err == nil {
					err = q.Recv(pointer(recv[r]), len(recv[r]), r)
				}
			}
			return err
		})
	})
}
