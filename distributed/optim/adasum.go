package optim

import (
	"cmp"
	"context"

	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/tensor"
	"github.com/kolo-go/kolo/internal/kernel"
)

// adasum steps alone, and replaces this rank's change in each weight by the
// combination of all ranks' changes. On an error the weights are put back, but
// the optimizer's own state has taken the step.
func (d *Distributed) adasum(ctx context.Context) (err error) {
	for _, m := range d.members {
		if err := m.before.CopyFrom(m.Value); err != nil {
			return err
		}
	}
	if err = d.inner.Step(); err != nil {
		for _, b := range d.buckets {
			b.handle = async.Refuse[[]tensor.Tensor](d.engine, b.name, err)
		}
	}
	for _, m := range d.members {
		addTo(m.Value, m.before, -1)
	}
	err = cmp.Or(err, d.reduce(ctx))
	for _, m := range d.members {
		if err == nil {
			addTo(m.Value, m.before, 1)
		} else {
			_ = m.Value.CopyFrom(m.before) // the reverse copy worked
		}
	}
	return err
}

// addTo adds sign times src to dst. It is the wrapper's only arithmetic, and needs host memory.
func addTo(dst, src tensor.Tensor, sign float64) {
	kernel.Blend(dst.Type(), dst.Buffer().Bytes(), dst.Buffer().Bytes(), src.Buffer().Bytes(), 1, sign)
}
