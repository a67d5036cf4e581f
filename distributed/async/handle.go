package async

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async/internal/negotiate"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// operation is a submitted call. Once it is queued only the goroutine with the turn
// touches it, until it has ended. A step makes thousands, so it is kept small.
type operation struct {
	engine  *Engine            // nil if it failed before it was queued
	request *negotiate.Request // shared with earlier calls that were the same
	name    *name

	tensors []tensor.Tensor // the inputs, each replaced by its result
	one     [1]tensor.Tensor
	left    int // tensors that have not been transferred; for Join, its result
	*details

	err  error
	done atomic.Pointer[chan struct{}] // nil until it has ended or somebody waits
}

// details are what a repeated allreduce does without.
type details struct {
	invalid   error                    // this rank's own reason, with its type
	rows      [][]int                  // for each tensor, the rows for each rank, and then from each
	inputs    []tensor.Tensor          // held while their addresses are claimed, where results replace them
	into      []distributed.CallOption // the destination of each tensor, or none
	refused   error                    // why a destination could not take its result
	inbox     objectInbox              // of a call on objects
	divisor   int                      // of a sparse Average
	submitted time.Time
}

var (
	noDetails = new(details)
	ended     = make(chan struct{})
)

func init() { close(ended) }

func (op *operation) end(err error) {
	op.err = err
	if waiting := op.done.Swap(&ended); waiting != nil {
		close(*waiting)
	}
}

// Handle stands for a call that was submitted. Its methods may be called from
// any goroutine, any number of times.
type Handle[T any] struct {
	op     *operation
	result func(*operation) (T, error)
}

// Done returns a channel that is closed when the call has ended, well or not.
func (h *Handle[T]) Done() <-chan struct{} {
	h.Poll()
	return h.op.ended()
}

func (op *operation) hasEnded() bool { return op.done.Load() == &ended }

// giveUp breaks the engine, since the context of a wait for the call has ended.
func (op *operation) giveUp(ctx context.Context) {
	op.engine.Abort(fmt.Errorf("gave up on %q: %w", op.request.Name, ctx.Err()))
}

func (op *operation) ended() <-chan struct{} {
	if op.done.Load() == nil {
		op.done.CompareAndSwap(nil, new(make(chan struct{})))
	}
	return *op.done.Load()
}

// Poll reports whether the call has ended.
func (h *Handle[T]) Poll() bool {
	if h.op.hasEnded() {
		return true
	}
	h.op.engine.hurry()
	return false
}

// Wait returns the call's result, once the engine no longer touches its tensors.
// As with any collective, giving up on the context breaks the engine and the other
// ranks are told. To stop waiting without that, select on [Handle.Done].
func (h *Handle[T]) Wait(ctx context.Context) (T, error) {
	if !h.op.hasEnded() {
		h.op.engine.waiters.await(cmp.Or(ctx, context.Background()), h.op)
	}
	if h.op.err != nil {
		return *new(T), h.op.err
	}
	return h.result(h.op)
}

// Then returns a handle on the same call whose result is f of h's. The first
// Wait on it runs f, unless the call failed.
func Then[T, U any](h *Handle[T], f func(T) (U, error)) *Handle[U] {
	once := sync.OnceValues(func() (U, error) {
		v, err := h.result(h.op)
		if err != nil {
			return *new(U), err
		}
		return f(v)
	})
	return &Handle[U]{h.op, func(*operation) (U, error) { return once() }}
}

// Failed returns a handle that has already ended with err, for a call that concerns no other rank.
func Failed[T any](err error) *Handle[T] {
	op := new(operation)
	op.end(err)
	return &Handle[T]{op, nothing[T]}
}

func nothing[T any](*operation) (zero T, _ error) { return zero, nil }
