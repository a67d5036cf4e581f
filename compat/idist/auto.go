package idist

import (
	"context"
	"errors"
	"strconv"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/optim"
)

// AutoModel copies rank 0's parameters over the other ranks'. List buffers, such
// as running statistics, as parameters with no gradient.
func (d *Dist) AutoModel(ctx context.Context, params []optim.Param) error {
	e, err := d.startEngine(ctx, "AutoModel")
	if err == nil {
		err = optim.BroadcastParams(ctx, e, params, 0)
	}
	return wrap("AutoModel", err)
}

// AutoOptim wraps o in an optimizer that averages all ranks' gradients, and gives
// every rank the state of rank 0's. The result works until the instance is finalized.
func (d *Dist) AutoOptim(ctx context.Context, o optim.Optimizer, opts ...optim.Option) (*optim.Distributed, error) {
	const name = "AutoOptim"
	e, err := d.startEngine(ctx, name)
	if err != nil {
		return nil, wrap(name, err)
	}
	// Two optimizers may have parameters of the same name.
	d.mu.Lock()
	d.optimizers++
	prefix := optim.WithName("grad" + strconv.Itoa(d.optimizers))
	d.mu.Unlock()

	wrapped, err := optim.NewDistributed(e, o, append([]optim.Option{prefix}, opts...)...)
	if err = d.check(ctx, name, err); err == nil {
		err = optim.BroadcastState(ctx, e, wrapped, 0)
	}
	if err != nil {
		return nil, wrap(name, err)
	}
	return wrapped, nil
}

// Engine returns the engine behind AutoModel and AutoOptim, for Join, a timeline or
// named calls of the caller's own. It is nil before either has been called.
func (d *Dist) Engine() *async.Engine {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.engine
}

// startEngine is a collective on the model even once the engine runs, so that a
// rank in some other call gets a mismatch rather than waits.
func (d *Dist) startEngine(ctx context.Context, call string) (*async.Engine, error) {
	if err := d.check(ctx, call, nil); err != nil {
		return nil, err
	}
	if e := d.Engine(); e != nil {
		return e, nil
	}
	e, err := async.New(ctx, d.model)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, errors.Join(distributed.ErrClosed, e.Close())
	}
	d.engine = e
	return e, nil
}
