package async

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/kolo-go/kolo/distributed/tensor"
	"github.com/kolo-go/kolo/internal/negotiate"
)

// operation is a submitted call. Once it is queued only the engine's goroutine
// touches it, until done is closed.
type operation struct {
	engine    *Engine // nil if it failed before it was queued
	request   negotiate.Request
	invalid   error // this rank's own reason, with its type
	submitted time.Time

	tensors []tensor.Tensor // the inputs, each replaced by its result
	rows    [][]int         // for each tensor, the rows for each rank, and then from each
	left    int             // tensors that have not been transferred
	last    int             // the result of Join

	err  error
	done chan struct{}
}

// Handle stands for a call that was submitted. Its methods may be called from
// any goroutine, any number of times.
type Handle[T any] struct {
	op     *operation
	result func(*operation) (T, error)

	once  sync.Once
	value T
	err   error
}

// Done returns a channel that is closed when the call has ended, well or not.
func (h *Handle[T]) Done() <-chan struct{} { return h.op.done }

// Poll reports whether the call has ended.
func (h *Handle[T]) Poll() bool {
	select {
	case <-h.op.done:
		return true
	default:
		return false
	}
}

// Wait returns the call's result, once the engine no longer touches its tensors.
// As with any collective, giving up on the context breaks the engine and the other
// ranks are told. To stop waiting without that, select on [Handle.Done].
func (h *Handle[T]) Wait(ctx context.Context) (T, error) {
	if ctx != nil && !h.Poll() {
		select {
		case <-h.op.done:
		case <-ctx.Done():
			h.op.engine.Abort(fmt.Errorf("gave up on %q: %w", h.op.request.Name, ctx.Err()))
		}
	}
	<-h.op.done
	h.once.Do(func() {
		if h.err = h.op.err; h.err == nil {
			h.value, h.err = h.result(h.op)
		}
	})
	return h.value, h.err
}

// Then returns a handle on the same call whose result is f of h's. The first
// Wait on it runs f, unless the call failed.
func Then[T, U any](h *Handle[T], f func(T) (U, error)) *Handle[U] {
	return &Handle[U]{op: h.op, result: func(*operation) (U, error) {
		v, err := h.Wait(context.Background())
		if err != nil {
			return *new(U), err
		}
		return f(v)
	}}
}

// Failed returns a handle that has already ended with err, for a call that concerns no other rank.
func Failed[T any](err error) *Handle[T] {
	op := &operation{err: err, done: make(chan struct{})}
	close(op.done)
	return &Handle[T]{op: op, result: nothing[T]}
}

func nothing[T any](*operation) (zero T, _ error) { return zero, nil }
