package optim_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/optim"
	"github.com/kolo-go/kolo/distributed/tensor"
)

func TestRebindDropsTheStepUnderWay(t *testing.T) {
	engines := make(chan *async.Engine, 3)
	for _, n := range []int{2, 1} {
		models, err := inproc.New(n)
		require.NoError(t, err)
		started := make(chan *async.Engine)
		for _, m := range models {
			go func() {
				e, err := async.New(t.Context(), m)
				assert.NoError(t, err)
				t.Cleanup(func() { _, _ = e.Close(), m.Close() })
				started <- e
			}()
		}
		for range n {
			engines <- <-started
		}
	}
	old, _, alone := <-engines, <-engines, <-engines

	w, dw := []float64{0}, []float64{5}
	sgd, err := optim.NewSGD([]optim.Param{{Name: "w", Value: tensor.Of(w), Grad: tensor.Of(dw)}}, optim.SGDConfig{LR: 1})
	require.NoError(t, err)
	d, err := optim.NewDistributed(old, sgd)
	require.NoError(t, err)
	require.NoError(t, d.Ready("w"))
	assert.ErrorIs(t, d.Rebind(alone), optim.ErrPending)
	assert.ErrorIs(t, d.Rebind(nil), distributed.ErrInvalid)

	require.NoError(t, old.Close())
	require.NoError(t, d.Rebind(alone))
	dw[0] += 2
	require.NoError(t, d.Ready("w"))
	require.NoError(t, d.Step(t.Context()))
	assert.Equal(t, []float64{-2}, w)
}
