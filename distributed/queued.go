package distributed

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/kolo-go/kolo/internal/backend"
)

// OnStream queues a collective on a device's Buffers on a CUDA stream, where 0 is the default stream. The call
// returns once the ranks have agreed on it, without waiting for the GPU. Work that the stream is
// given later sees the result, and so does any later call of Kolo's on the same memory.
//
// A failure on the GPU is returned by [Synchronize], by the model's next call, or by a copy of the
// result. The stream goes on after one, so trust no result before Synchronize has returned nil.
//
// Ranks need not agree on this option. Buffers on the host ignore it, and a call that goes through the host waits.
func OnStream(stream uintptr) CallOption { return CallOption(backend.SetStream(stream)) }

// Synchronize waits for the calls that this rank has made with [OnStream] on m and its groups.
// It is local. If ctx ends first it gives them up, which breaks their models as giving up a collective does.
func Synchronize(ctx context.Context, m ComputationModel) error {
	core := coreOf(m)
	if err := core.begin(ctx, stateMessage); err != nil {
		core.unreported.Store(false)
		return core.explainFailure("Synchronize", err)
	}
	core.leave(-stateMessage)
	return core.awaitFamily(ctx)
}

func (m *model) awaitFamily(ctx context.Context) error {
	err := m.awaitQueued(ctx)
	if err != nil {
		m.unreported.Store(false)
	}
	for _, g := range m.groups() {
		if err == nil {
			err = g.awaitFamily(ctx)
		}
	}
	return err
}

// awaitQueued waits for m's own queued work, unless m is closed.
func (m *model) awaitQueued(ctx context.Context) error {
	if m.hooks.Queue == nil || !m.enterOpen() {
		return nil
	}
	defer m.leave(-stateMessage)
	err := m.hooks.Queue.Wait(ctx)
	if err == nil {
		return nil
	}
	c := call{kind: kindSynchronize}
	return m.wrap(&c, m.transferFailed(ctx, &c, err))
}

// A queuedCall marks memory on which a model may still have work.
type queuedCall struct {
	m      *model
	failed bool // it returned an error itself
}

// mark notes a call on the memory, in place of its model's earlier ones.
func (p *allocation) mark(call queuedCall) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queued = append(slices.DeleteFunc(slices.Clone(p.queued), func(other queuedCall) bool { return other.m == call.m || other.m.isGone() }), call)
}

// awaitCalls waits for the calls that are queued on the memory. One that has failed fails
// every reading, until the memory is written to or the call's model is closed.
func (p *allocation) awaitCalls(ctx context.Context, reading bool) error {
	p.mu.Lock()
	calls := p.queued
	p.mu.Unlock()
	for _, call := range calls {
		if err := call.m.awaitQueued(ctx); err != nil && reading && !call.failed {
			call.m.unreported.Store(false)
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(calls) > 0 && len(p.queued) > 0 && &calls[0] == &p.queued[0] {
		p.queued = nil
	}
	return nil
}

// lastWait is how long Close lets queued calls run. Other ranks need them to end theirs.
const lastWait = 30 * time.Second

// finishQueued is the part of Close that waits for calls made with OnStream. It leaves out a failure that has been returned.
func (m *model) finishQueued() error {
	if !m.unreported.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), lastWait, fmt.Errorf("Close waits %v for calls made with OnStream", lastWait))
	defer cancel()
	return m.awaitQueued(ctx)
}

// setStream reads the last OnStream, on which the ranks need not agree.
func (c *call) setStream(opts []CallOption) {
	for i := range opts {
		if o := (*backend.CallOption)(&opts[i]); o.Sets(backend.OnStream) {
			c.stream = new(o.Stream())
		}
	}
	c.OnStream = false
}

// allocations yields the device memory that a call uses.
func (c *call) allocations(yield func(*allocation) bool) {
	for _, on := range append([]*allocation{c.on, c.dst.on, c.fresh}, c.more...) {
		if on != nil && !yield(on) {
			return
		}
	}
}

// runOnDevice runs the body of a collective on device memory, after the work that is queued on that memory.
func (m *model) runOnDevice(ctx context.Context, c *call, body func() error) (err error) {
	q := m.hooks.Queue
	if q == nil {
		return m.runUnqueued(ctx, c, body)
	}
	if err := q.Begin(ctx, c.kind.String(), c.stream); err != nil {
		return err
	}
	defer q.End()
	followed := c.stream
	for on := range c.allocations {
		if err == nil && on.wrapped && (followed == nil || *followed != on.stream) {
			followed, err = &on.stream, q.Follow(on.stream)
		}
	}
	if err == nil {
		err = body()
	}
	if err == nil && c.stream == nil {
		err = q.Finish()
	}
	if err != nil || c.stream != nil {
		for on := range c.allocations {
			on.mark(queuedCall{m, err != nil})
		}
	}
	if err == nil && c.stream != nil {
		m.unreported.Store(true)
	}
	runtime.KeepAlive(c)
	return err
}

// runUnqueued is runOnDevice for a backend whose calls all wait.
func (m *model) runUnqueued(ctx context.Context, c *call, body func() error) (err error) {
	defer runtime.KeepAlive(c)
	if c.stream != nil {
		err = m.memory.Await(ctx, *c.stream)
	}
	for on := range c.allocations {
		if err == nil {
			err = on.ready(ctx, true)
		}
	}
	if err != nil {
		return err
	}
	return body()
}
