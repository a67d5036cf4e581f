package hvd

import (
	"context"

	"github.com/kolo-go/kolo/distributed/stats"
)

// BatchNorm is the statistics of a batch normalization layer whose batch is spread
// over the ranks. The program applies them, with its own weight and bias. The
// embedded value holds Eps, Momentum and the running statistics, and its Eval is
// the forward pass outside training. A BatchNorm is for one goroutine at a time.
type BatchNorm struct {
	stats.BatchNorm
	h    *Instance
	opts []Option
}

// SyncBatchNorm returns a layer with PyTorch's defaults. It takes [WithProcessSet],
// and [WithName], without which layers match by the order of their calls.
func (h *Instance) SyncBatchNorm(numFeatures int, opts ...Option) (*BatchNorm, error) {
	c, err := h.local("SyncBatchNorm", opts, kwName)
	if err != nil {
		return nil, err
	}
	layer, err := stats.NewBatchNorm(numFeatures)
	if err != nil {
		return nil, err
	}
	return &BatchNorm{*layer, h, []Option{WithName(c.name), WithProcessSet(c.processSet)}}, nil
}

// Forward returns what to normalize x by in training, and updates the running
// statistics. The shape of x is rows, features and any further dimensions. Ranks
// weigh by their number of rows, which may be 0.
func (b *BatchNorm) Forward(ctx context.Context, x Tensor) (stats.Norm, error) {
	batch, err := submit(b.h, b.opts, moving, func(c *call) *Handle[stats.Moments] {
		return stats.GlobalAsync(c.engine, c.subName("forward"), x)
	}).Wait(ctx)
	if err != nil {
		return stats.Norm{}, err
	}
	return b.Train(batch)
}

// Backward returns the sums from which the gradients follow, given what
// [BatchNorm.Forward] returned for x and the gradient dy of the output.
func (b *BatchNorm) Backward(ctx context.Context, norm stats.Norm, x, dy Tensor) (stats.Sums, error) {
	return submit(b.h, b.opts, moving, func(c *call) *Handle[stats.Sums] {
		return norm.BackwardAsync(c.engine, c.subName("backward"), x, dy)
	}).Wait(ctx)
}

// subName gives each pass a name of its own, so that both stay in the cache.
func (c *call) subName(pass string) string {
	if c.name == "" {
		return ""
	}
	return c.name + "." + pass
}
