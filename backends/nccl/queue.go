package nccl

import (
	"cmp"
	"context"
	"slices"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/gpu/libnccl"
	"github.com/kolo-go/kolo/internal/kernel"
)

// queue is a conn's [backend.DeviceQueue]. But for Wait, it belongs to the running collective.
type queue struct {
	*gpu
	c *conn

	ctx    context.Context // nil between collectives
	stream *cuda.Stream    // the caller's, or nil
	group  *group          // nil outside Group
	spare  []scratch

	confirms bool // all ranks wait for the collective, and then tell each other that their kernels have ended well
}

// group is the calls that a Group has collected.
type group struct {
	launches []func(libnccl.Queue) error

	scaled [][]byte
	t      driver.Type
	bits   uint64
}

type scratch struct {
	buf  []byte
	free func()
}

func (q *queue) Begin(ctx context.Context, name string, stream *uintptr) error {
	if err := q.c.collectives.failure(); err != nil {
		return err
	}
	q.c.doing.Store(&name)
	if q.ctx, q.stream = ctx, nil; stream != nil {
		q.stream = new(streamOf(*stream))
	}
	return nil
}

func (q *queue) Finish() error { return q.finish(q.ctx) }

func (q *queue) finish(ctx context.Context) error {
	if err := q.Wait(ctx); err != nil || !q.confirms {
		return err
	}
	q.confirms = false
	return q.c.Check(ctx, 0)
}

func (q *queue) End() {
	q.ctx, q.stream, q.confirms = nil, nil, false
	q.c.doing.Store(nil)
	q.c.watch()
}

func (q *queue) Wait(ctx context.Context) error { return q.c.collectives.wait(ctx, q.c.fault) }

// enqueue queues work in the turn that settle agrees on. Outside Begin and End it also waits for it.
func (q *queue) enqueue(ctx context.Context, settle func(*stamp) error, work func(libnccl.Queue) error) error {
	err := q.c.collectives.submit(ctx, q.c.fault, settle, q.stream, work)
	if err == nil && q.ctx == nil {
		err = q.finish(ctx)
	}
	return err
}

// launch queues a collective of NCCL's.
func (q *queue) launch(ctx context.Context, work func(libnccl.Queue) error) error {
	if q.group != nil {
		q.group.launches = append(q.group.launches, work)
		return nil
	}
	settle, err := q.c.meet(ctx)
	if err != nil {
		return err
	}
	return q.enqueue(ctx, settle, work)
}

func (q *queue) Follow(stream uintptr) error {
	return q.enqueue(q.ctx, nil, func(on libnccl.Queue) error {
		// The stream waits for the tail already, which is about to move on.
		return cmp.Or(q.cuda.Record(q.tail, streamOf(stream)), q.cuda.StreamWait(on.Stream, q.tail))
	})
}

func (q *queue) Group(f func() error) error {
	g := new(group)
	q.group = g
	err := f()
	switch q.group = nil; {
	case err != nil:
		return err
	case g.scaled != nil:
		return q.scale(g.t, g.bits, g.scaled...)
	case g.launches == nil:
		return nil
	case len(g.launches) == 1:
		return q.launch(q.ctx, g.launches[0])
	}
	return q.launch(q.ctx, func(on libnccl.Queue) error {
		return on.Group(func() (err error) {
			for i := 0; i < len(g.launches) && err == nil; i++ {
				err = g.launches[i](on)
			}
			return err
		})
	})
}

func (q *queue) Scale(t driver.Type, buf []byte, f float64) (done bool, err error) {
	bits, exact := scalar(t, f)
	switch g := q.group; {
	case !exact || len(buf) == 0:
	case g != nil:
		g.scaled, g.t, g.bits = append(g.scaled, buf), t, bits
	default:
		err = q.scale(t, bits, buf)
	}
	return exact, err
}

func (q *queue) scale(t driver.Type, bits uint64, bufs ...[]byte) error {
	ctx, cancel := q.c.world.starting(q.ctx)
	defer cancel()
	scaler, err := q.startScaler(ctx, q.c.fault)
	if err != nil {
		return err
	}
	return q.enqueue(q.ctx, nil, scaler.scaling(t, bits, bufs...))
}

func (q *queue) Copy(direction driver.Direction, dst, src [][]byte) error {
	queued := direction == driver.WithinDevice
	for i := range dst {
		queued = queued && (pointer(dst[i]) == pointer(src[i]) || !kernel.Overlap(dst[i], src[i]))
	}
	err := q.enqueue(q.ctx, nil, func(on libnccl.Queue) (err error) {
		for i := 0; i < len(dst) && queued && err == nil; i++ {
			if len(dst[i]) > 0 {
				err = q.move(pointer(dst[i]), pointer(src[i]), len(dst[i]), on.Stream)
			}
		}
		return err
	})
	if err != nil || queued {
		return err
	}
	if err := q.Wait(q.ctx); err != nil { // for all that came before on the stream
		return err
	}
	return q.gpu.Copy(direction, dst, src)
}

// Alloc keeps what it has given for later collectives. Their work comes after this one's, so it is free at once.
func (q *queue) Alloc(n int) (buf []byte, free func(), err error) {
	var s scratch
	if last := len(q.spare) - 1; last >= 0 {
		s, q.spare = q.spare[last], q.spare[:last]
	}
	if len(s.buf) < n {
		if s.free != nil {
			s.free()
		}
		if s.buf, s.free, err = q.gpu.Alloc(n); err != nil {
			return nil, nil, err
		}
	}
	return s.buf[:n], func() { q.spare = append(q.spare, s) }, nil
}

func (q *queue) close() {
	for _, s := range slices.Backward(q.spare) {
		s.free()
	}
}
