package optim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
)

// Calls out of turn. They change nothing. Test for them with [errors.Is].
var (
	// ErrTooManyPasses reports a gradient that was marked ready too often in one step.
	ErrTooManyPasses = errors.New("marked ready more often than there are backward passes per step")
	// ErrPending reports ZeroGrad between Ready and Step or Synchronize, or Rebind during a reduction.
	ErrPending = errors.New("gradients were marked ready, and Step or Synchronize has not been called")
	// ErrNotSynchronized reports StepSynchronized on gradients that Synchronize has not reduced.
	ErrNotSynchronized = errors.New("the gradients have not been synchronized")
)

// Distributed is Horovod's DistributedOptimizer: it combines all ranks' gradients,
// each rank weighing the same, before its [Optimizer] steps. Its methods may be
// called from any goroutine.
//
// A rank that runs out of data calls [async.Engine.Join] between steps, and counts
// as zeros from then on. Its weights fall behind, so broadcast from the rank that
// Join returns.
type Distributed struct {
	config
	engine  *async.Engine
	inner   Optimizer
	byName  map[string]*member // nil for a frozen parameter
	members []*member
	buckets []*bucket

	mu           sync.RWMutex // Ready alone shares it
	marked       atomic.Bool  // since the last reduction
	synchronized bool         // the gradients hold a reduction that no step has used
	warned       bool
}

// NewDistributed wraps an optimizer. It does not communicate.
func NewDistributed(e *async.Engine, inner Optimizer, opts ...Option) (*Distributed, error) {
	if e == nil || inner == nil {
		return nil, invalid("the engine or the optimizer is nil")
	}
	c, err := configure(opts)
	if err != nil {
		return nil, err
	}
	all := inner.Params()
	params, err := trained(all)
	if err != nil {
		return nil, err
	}
	d := &Distributed{config: c, engine: e, inner: inner, byName: make(map[string]*member, len(all))}
	for _, p := range all {
		d.byName[p.Name] = nil
	}
	for _, p := range params {
		if err := distributed.ReadCallOptions().Validate(p.Grad.Type(), c.op); err != nil {
			return nil, fmt.Errorf("kolo: optimizer: %w", err)
		}
		m := &member{Param: p, input: p.Grad}
		if c.op == distributed.Adasum {
			m.input, m.before = p.Value, p.Value.Clone()
		}
		d.byName[p.Name], d.members = m, append(d.members, m)
	}
	if err := d.plan(d.members); err != nil {
		return nil, err
	}
	d.reset()
	return d, nil
}

// Optimizer returns the optimizer that was wrapped.
func (d *Distributed) Optimizer() Optimizer { return d.inner }

// Rebind moves the optimizer to another engine, such as a new generation's in
// elastic training. Close the old one first. The step under way is dropped, and
// its gradients are zeroed. It does not communicate.
func (d *Distributed) Rebind(e *async.Engine) error {
	if e == nil {
		return invalid("the engine is nil")
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, b := range d.buckets {
		if b.handle != nil && !b.handle.Poll() {
			return fmt.Errorf("kolo: optimizer: Rebind: %w", ErrPending)
		}
	}
	d.engine = e
	d.reset()
	return d.zeroGrad()
}

// Ready notes that a backward pass has added its part to a parameter's gradient.
// After a step's last pass it starts the reduction and returns. The gradient
// then belongs to the engine until Step or Synchronize returns.
func (d *Distributed) Ready(name string) error {
	m := d.byName[name]
	if m == nil {
		return invalid("no parameter named %q has a gradient", name)
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	b := m.bucket
	b.mu.Lock()
	defer b.mu.Unlock()
	if m.left == 0 {
		return fmt.Errorf("kolo: optimizer: %q: %w (%d)", name, ErrTooManyPasses, d.passes)
	}
	d.marked.Store(true)
	if m.left--; m.left == 0 {
		if b.waiting--; b.waiting == 0 && d.op != distributed.Adasum {
			b.start(d.engine, d.op)
		}
	}
	return nil
}

// SetBackwardPasses changes [WithBackwardPasses]. Gradients that still wait for
// a pass start counting again.
func (d *Distributed) SetBackwardPasses(n int) error {
	if err := checkPasses(n); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.passes = n
	for _, m := range d.members {
		if m.left > 0 {
			m.left = n
		}
	}
	return nil
}

// ZeroGrad sets every gradient to zero, or returns [ErrPending].
func (d *Distributed) ZeroGrad() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.marked.Load() {
		return fmt.Errorf("kolo: optimizer: ZeroGrad: %w", ErrPending)
	}
	return d.zeroGrad()
}

func (d *Distributed) zeroGrad() error {
	d.synchronized = false
	for _, m := range d.members {
		if err := m.Grad.Zero(); err != nil {
			return err
		}
	}
	return nil
}

// Synchronize returns once every gradient holds the reduction of all ranks'.
// One that was marked too seldom, or never, is reduced as it stands: after
// ZeroGrad, an unused parameter counts as zeros. After an error the gradients
// are undefined, and the next step starts afresh.
//
// Under Adasum it does nothing, since gradients are not reduced.
func (d *Distributed) Synchronize(ctx context.Context) error {
	if d.op == distributed.Adasum {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.reduce(ctx)
	d.synchronized = err == nil
	return err
}

// Step synchronizes, and then updates the parameters unless that failed. After
// Synchronize it reduces a second time, as Horovod does, and logs a warning:
// call [Distributed.StepSynchronized] instead.
func (d *Distributed) Step(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.op == distributed.Adasum {
		return d.adasum(ctx)
	}
	if d.synchronized && !d.marked.Load() && !d.warned {
		d.warned = true
		cmp.Or(d.logger, slog.Default()).Warn("kolo: Step after Synchronize reduces the gradients twice; use StepSynchronized")
	}
	d.synchronized = false
	if err := d.reduce(ctx); err != nil {
		return err
	}
	return d.inner.Step()
}

// StepSynchronized updates the parameters from the gradients that Synchronize
// left, which the caller may have clipped since. It is Horovod's step under
// skip_synchronize, and like that is not supported with Adasum.
func (d *Distributed) StepSynchronized() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.op == distributed.Adasum:
		return fmt.Errorf("kolo: optimizer: %w: Adasum reduces during Step, which cannot skip that", distributed.ErrUnsupported)
	case !d.synchronized || d.marked.Load():
		return fmt.Errorf("kolo: optimizer: %w", ErrNotSynchronized)
	}
	d.synchronized = false
	return d.inner.Step()
}

// State returns the state of the optimizer that was wrapped.
func (d *Distributed) State() State {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.inner.State()
}

// LoadState loads the state of the optimizer that was wrapped.
func (d *Distributed) LoadState(s State) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.inner.LoadState(s)
}

// reduce starts what has not started, and waits for all of it even after an
// error, so that the engine holds no tensor when it returns.
func (d *Distributed) reduce(ctx context.Context) (err error) {
	for _, b := range d.buckets {
		if b.handle == nil {
			b.start(d.engine, d.op)
		}
	}
	for _, b := range d.buckets {
		err = cmp.Or(err, b.finish(ctx))
	}
	d.reset()
	return err
}

func (d *Distributed) reset() {
	d.marked.Store(false)
	for _, b := range d.buckets {
		b.reset(d.passes)
	}
}
