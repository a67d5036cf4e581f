package nccl

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/gpu/libnccl"
)

// deviceRef is one GPU, as two libraries see it.
type deviceRef struct {
	cuda  *cuda.Driver
	nccl  *libnccl.Library
	index int
}

// gpu is what all of this process's models on one GPU share. It keeps the
// primary context for good, as buffers may outlive every model.
type gpu struct {
	deviceRef
	context cuda.Context

	sequencer
	tail   cuda.Event // follows all that Kolo has queued; it lasts as long as the copier
	loaded sync.Map   // the kernels that have been launched

	scalerTurn chan struct{} // holds a token unless a call is looking for the scaler, or starting it
	unawaited  atomic.Int64  // the conns that have work queued for which no call waits

	mu      sync.Mutex
	users   int            // of the copier: open worlds, communicators' threads and running calls
	copier  chan task      // nil without users
	garbage []cuda.Pointer // freed while Kolo had work queued
	worlds  int
	scaler  *comm // of this rank alone; made by the first Scale
}

var gpus = struct {
	sync.Mutex
	all map[deviceRef]*gpu
}{all: make(map[deviceRef]*gpu)}

func gpuAt(p deviceRef) (*gpu, error) {
	gpus.Lock()
	defer gpus.Unlock()
	if gpus.all[p] == nil {
		context, err := p.cuda.RetainPrimary(p.index)
		if err != nil {
			return nil, fmt.Errorf("opening GPU %d: %w", p.index, err)
		}
		gpus.all[p] = &gpu{deviceRef: p, context: context, scalerTurn: make(chan struct{}, 1)}
		gpus.all[p].scalerTurn <- struct{}{}
	}
	return gpus.all[p], nil
}

// ownThread gives the calling goroutine a thread on the GPU's context, and a
// stream. The thread ends with the goroutine, and NCCL's state in it too.
func (g *gpu) ownThread() (cuda.Stream, error) {
	runtime.LockOSThread()
	if err := g.cuda.SetCurrent(g.context); err != nil {
		return 0, err
	}
	return g.cuda.NewStream()
}

// task is work for the copier, which is the thread for all that involves no communicator.
type task struct {
	run    func(cuda.Stream) error
	result chan error
}

// retain keeps the copier running until release.
func (g *gpu) retain() chan<- task {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.users++
	if g.users == 1 {
		g.copier = make(chan task)
		tail := make(chan cuda.Event)
		go g.serve(g.copier, tail)
		g.tail = <-tail
	}
	return g.copier
}

func (g *gpu) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.users--
	if g.users == 0 {
		close(g.copier)
		g.copier = nil
	}
}

func (g *gpu) serve(tasks <-chan task, made chan<- cuda.Event) {
	var tail cuda.Event
	stream, err := g.ownThread()
	if err == nil {
		defer g.cuda.DestroyStream(stream) //nolint:errcheck // nobody is left to tell
		tail, err = g.cuda.NewEvent()
	}
	made <- tail
	for t := range tasks {
		if err != nil {
			t.result <- err
		} else {
			t.result <- t.run(stream)
		}
	}
	if err == nil {
		_ = g.cuda.DestroyEvent(tail)
	}
}

// do runs f on the copier.
func (g *gpu) do(f func(cuda.Stream) error) error {
	t := task{f, make(chan error, 1)}
	g.retain() <- t
	defer g.release()
	return <-t.result
}

// discard frees memory, or keeps it as garbage while Kolo has work queued. Freeing waits for the
// whole GPU, and so for other ranks. With force it does so anyway. The caller has a thread of its own.
func (g *gpu) discard(force bool, memory ...cuda.Pointer) {
	idle, _ := g.cuda.EventDone(g.tail) // it fails only on a broken context, as Free does, which the next call reports
	g.mu.Lock()
	memory, g.garbage = append(g.garbage, memory...), nil
	if !idle && !force {
		memory, g.garbage = nil, memory
	}
	g.mu.Unlock()
	for _, p := range memory {
		_ = g.cuda.Free(p)
	}
}

// free is discard from any goroutine.
func (g *gpu) free(force bool, memory ...cuda.Pointer) {
	_ = g.do(func(cuda.Stream) error { // without a context there is nothing to free
		g.discard(force, memory...)
		return nil
	})
}

// collectLater looks at the garbage in the background, since some work has ended.
func (g *gpu) collectLater() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.garbage) > 0 {
		go g.free(false)
	}
}

// attach counts a world as open on the GPU, until detach.
func (g *gpu) attach() {
	g.retain()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.worlds++
}

// detach gives the last world the scaler to end, if there is one.
func (g *gpu) detach() (scaler *comm) {
	defer g.release()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.worlds--; g.worlds == 0 {
		scaler, g.scaler = g.scaler, nil
	}
	return scaler
}
