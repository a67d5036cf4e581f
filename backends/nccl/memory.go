package nccl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/gpu/cuda"
)

func pointer(buf []byte) cuda.Pointer { return cuda.Pointer(unsafe.Pointer(unsafe.SliceData(buf))) }

// streamOf returns a caller's stream. Its per-thread stream would be another on Kolo's threads, but the default one waits for it.
func streamOf(stream uintptr) cuda.Stream {
	if cuda.Stream(stream) == cuda.PerThreadStream {
		return 0
	}
	return cuda.Stream(stream)
}

func (g *gpu) Device() driver.Device { return driver.Device{Kind: "cuda", Index: g.index} }

func (g *gpu) Alloc(n int) ([]byte, func(), error) {
	var p cuda.Pointer
	alloc := func(cuda.Stream) (err error) {
		p, err = g.cuda.Alloc(n)
		return err
	}
	err := g.do(alloc)
	if failure, ok := errors.AsType[*cuda.Error](err); ok && failure.Code == cuda.CodeOutOfMemory {
		g.free(true)
		err = g.do(alloc)
	}
	if err != nil {
		return nil, nil, err
	}
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&p)), n), func() { g.free(false, p) }, nil
}

// finish queues work on the copier's stream and waits for it, also if only a part was queued.
func (g *gpu) finish(queue func(cuda.Stream) error) error {
	return g.do(func(s cuda.Stream) error {
		return cmp.Or(queue(s), poll(nil, func() (bool, error) { return g.cuda.StreamDone(s) }))
	})
}

func (g *gpu) Copy(direction driver.Direction, dst, src [][]byte) error {
	defer runtime.KeepAlive([2][][]byte{dst, src})
	return g.finish(func(s cuda.Stream) (err error) {
		for i := 0; i < len(dst) && err == nil; i++ {
			switch to, from := dst[i], src[i]; {
			case len(to) == 0:
			case direction == driver.ToDevice:
				err = g.cuda.CopyToDevice(pointer(to), from, s)
			case direction == driver.ToHost:
				err = g.cuda.CopyToHost(to, pointer(from), s)
			default:
				err = g.move(pointer(to), pointer(from), len(to), s)
			}
		}
		return err
	})
}

// move copies between ranges that may overlap, which the driver's own copy must not.
func (g *gpu) move(dst, src cuda.Pointer, n int, s cuda.Stream) error {
	switch distance := int(max(dst, src) - min(dst, src)); {
	case distance == 0:
		return nil
	case distance >= n:
		return g.cuda.CopyOnDevice(dst, src, n, s)
	}
	spare, err := g.cuda.Alloc(n)
	if err != nil {
		return err
	}
	defer g.discard(false, spare)
	return cmp.Or(g.cuda.CopyOnDevice(spare, src, n, s), g.cuda.CopyOnDevice(dst, spare, n, s), g.cuda.Synchronize(s))
}

func (g *gpu) Zero(buf []byte) error {
	if len(buf) == 0 {
		return nil
	}
	return g.finish(func(s cuda.Stream) error { return g.cuda.Fill(pointer(buf), 0, len(buf), s) })
}

// markAfter records an event after a stream's work, and after calls made with OnStream, which may be on the same memory.
func (g *gpu) markAfter(mark cuda.Event, stream cuda.Stream) error {
	if err := g.cuda.Record(mark, stream); err != nil || g.unawaited.Load() == 0 {
		return err
	}
	both, err := g.cuda.NewStream()
	if err != nil {
		return err
	}
	return cmp.Or(g.cuda.StreamWait(both, mark), g.cuda.StreamWait(both, g.tail), g.cuda.Record(mark, both), g.cuda.DestroyStream(both))
}

// Await uses the copier only to look, so that other copies go on meanwhile.
func (g *gpu) Await(ctx context.Context, stream uintptr) error {
	g.retain()
	defer g.release()
	var mark cuda.Event
	var done bool
	look := func(cuda.Stream) (err error) {
		if mark == 0 {
			if mark, err = g.cuda.NewEvent(); err == nil {
				err = g.markAfter(mark, streamOf(stream))
			}
		}
		if err == nil {
			done, err = g.cuda.EventDone(mark)
		}
		if mark != 0 && (done || err != nil) {
			err = cmp.Or(err, g.cuda.DestroyEvent(mark))
		}
		return err
	}
	err := poll(ctx.Done(), func() (bool, error) {
		err := g.do(look)
		return done, err
	})
	if errors.Is(err, errStopped) {
		err = cmp.Or(ctx.Err(), g.do(func(cuda.Stream) error { return g.cuda.DestroyEvent(mark) }))
	}
	if err != nil {
		return fmt.Errorf("waiting for the buffer's stream %#x: %w", stream, err)
	}
	return nil
}
