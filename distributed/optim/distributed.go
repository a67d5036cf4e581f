package optim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/tensor"
	"github.com/kolo-go/kolo/internal/coord/replica"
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
// Ranks must hold the same weights. They are compared at the first step and every 100 after it, and
// a difference is a [*distributed.DriftError] on all ranks: see [WithDriftCheck]. A parameter that
// no rank has marked ready, and whose gradient is zeros on all, is left alone.
//
// A rank that runs out of data calls [async.Engine.Join] between steps, which
// returns with the last rank's parameters and optimizer state on all ranks.
type Distributed struct {
	wrapper
	replica *replica.Replica
	buckets []*bucket

	synchronized bool      // the gradients hold a reduction that no step has used
	unused       []*member // in that reduction
	warned       bool
}

// NewDistributed wraps an optimizer. It does not communicate.
func NewDistributed(e *async.Engine, inner Optimizer, opts ...Option) (*Distributed, error) {
	d := new(Distributed)
	if err := d.wrap(e, inner, opts); err != nil {
		return nil, err
	}
	if err := d.plan(); err != nil {
		return nil, err
	}
	d.makeWires(replica.GroupOf(e))
	d.bind(e)
	d.reset()
	return d, nil
}

// bind gives the optimizer its name on an engine, and has that engine's Join bring it up to date.
func (d *Distributed) bind(e *async.Engine) {
	d.takeName(e, "grad", d.names...)
	for _, b := range d.buckets {
		b.name = d.name + b.suffix
	}
	d.replica = &replica.Replica{Copy: d.copyFrom}
	replica.Of(e).Add(d.callName("optimizer"), strings.Join(d.names, " "), d.replica)
}

// copyFrom gives all ranks root's parameters and state, at the end of a Join in which some missed steps.
func (d *Distributed) copyFrom(ctx context.Context, root int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.synchronized, d.drift = false, driftCheck{}
	if err := BroadcastParams(ctx, d.engine, d.inner.Params(), root); err != nil {
		return err
	}
	return BroadcastState(ctx, d.engine, d.inner, root)
}

// Op returns how the gradients are combined.
func (d *Distributed) Op() distributed.Op { return d.op }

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
	if e != d.engine {
		d.bind(e)
	}
	d.reset()
	d.synchronized = false
	return d.zeroGrad()
}

// Ready notes that a backward pass has added its part to a parameter's gradient.
// After a step's last pass it starts the reduction and returns. The gradient
// then belongs to the engine until Step or Synchronize returns.
func (d *Distributed) Ready(name string) error {
	if err := d.ready(name); err != nil {
		return err
	}
	return d.endBackward()
}

func (d *Distributed) ready(name string) error {
	m, err := d.member(name)
	if err != nil {
		return err
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	b := m.bucket
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := d.countPass(m); err != nil {
		return err
	}
	if wasMarked := d.marked.Swap(true); !wasMarked && !d.checksInStep() {
		d.beginCheck()
	}
	if m.left > 0 {
		return nil
	}
	b.waiting--
	if b.waiting == 0 && d.op != distributed.Adasum {
		b.start(d.engine, d.op)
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
	d.synchronized = d.synchronized && d.marked.Load()
	return d.zeroGrad()
}

// Synchronize returns once every gradient holds the reduction of all ranks'.
// One that was marked too seldom, or never, is reduced as it stands. After an error
// the gradients are undefined, and the next step starts afresh.
//
// Under Adasum it does nothing, since gradients are not reduced.
func (d *Distributed) Synchronize(ctx context.Context) error {
	if d.op == distributed.Adasum {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.synchronize(ctx)
}

func (d *Distributed) synchronize(ctx context.Context) error {
	reduced, err := d.stillReduced(ctx)
	if len(reduced) == len(d.members) {
		return nil
	}
	// Those that need no reduction may be grouped with some that do, so they go along and are put back.
	kept := make([]tensor.Tensor, len(reduced))
	for i, m := range reduced {
		kept[i], m.marked = m.Grad.Clone(), m.used
		err = cmp.Or(err, kept[i].Err())
	}
	if !d.checksInStep() {
		err = cmp.Or(err, d.checkWeights(ctx))
	}
	err = d.reduce(ctx, err)
	for i, m := range reduced {
		err = cmp.Or(err, m.Grad.CopyFrom(kept[i]))
	}
	if err == nil {
		err = d.findUnused(ctx)
	}
	d.synchronized = err == nil
	return err
}

// Step synchronizes, and then updates the parameters unless that failed. After
// Synchronize it reduces only gradients that are new: those that
// were marked ready since, or that differ between ranks. [Distributed.StepSynchronized]
// saves the pass over them that finds this out.
func (d *Distributed) Step(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.op == distributed.Adasum {
		return d.adasum(ctx)
	}
	if err := d.synchronize(ctx); err != nil {
		return err
	}
	return d.step(ctx)
}

func (d *Distributed) step(ctx context.Context) error {
	d.synchronized = false
	if d.checksInStep() {
		if err := d.checkWeights(ctx); err != nil {
			return err
		}
	}
	if d.maxNorm > 0 {
		var err error
		if d.norm, err = ClipGradNorm(d.inner.Params(), d.maxNorm); err != nil {
			return err
		}
	}
	return d.updateAlone()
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
	return d.step(context.Background()) // which communicates only in the first step on a device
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
// error, so that the engine holds no tensor when it returns. If this rank has already
// failed, with err, it refuses the remaining calls instead, which tells the other ranks why.
func (d *Distributed) reduce(ctx context.Context, err error) error {
	d.replica.Updated()
	for _, b := range d.buckets {
		switch {
		case b.handle != nil:
		case err != nil:
			b.handle = async.Refuse[[]tensor.Tensor](d.engine, b.name, err)
		default:
			b.start(d.engine, d.op)
		}
	}
	for _, b := range d.buckets {
		err = cmp.Or(err, d.finish(ctx, b))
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
