package optim_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/optim"
)

func TestResume(t *testing.T) {
	for kind, other := range map[string]string{"dampened": "nesterov", "nesterov": "sgd", "sgd": "nesterov", "adam": "tuned adam"} {
		for _, rootSteps := range []int{0, 3} {
			on(t, 3, func(r rank) {
				want, got := newNet[float32](lengths...), newNet[float32](lengths...)
				unbroken, err := recipes[kind].build(want.params())
				r.ok(err)
				train(t, unbroken, want, 0, 6)

				// The others have other hyperparameters. Rank 1 has no state, and rank 2 a stale one.
				o, err := recipes[[]string{kind, other, other}[r.me]].build(got.params())
				r.ok(err)
				train(t, o, got, 0, []int{rootSteps, 0, 1}[r.me])
				d, err := optim.NewDistributed(r.e, o)
				r.ok(err)
				params := o.Params()
				if r.me == 1 {
					slices.Reverse(params)
				}
				r.ok(optim.BroadcastParams(r.ctx, r.e, params, 0))
				r.ok(optim.BroadcastState(r.ctx, r.e, d, 0))
				train(t, o, got, rootSteps, 6)
				assert.Equal(t, want.w, got.w, kind)
				assert.Equal(t, unbroken.State(), d.State(), kind)
			})
		}
	}
}

func TestBadBroadcasts(t *testing.T) {
	on(t, 2, func(r rank) {
		var mismatch *distributed.MismatchError
		n := net[float64]{[][]float64{{float64(r.me)}}, [][]float64{{0}}}
		renamed := n.params()
		renamed[0].Name = name(r.me)
		assert.ErrorAs(t, optim.BroadcastParams(r.ctx, r.e, renamed, 0), &mismatch)
		assert.ErrorAs(t, optim.BroadcastParams(r.ctx, r.e, n.params()[:r.me], 0), &mismatch)
		assert.ErrorAs(t, optim.BroadcastParams(r.ctx, r.e, newNet[float64](1+r.me).params(), 0), &mismatch)
		assert.ErrorIs(t, optim.BroadcastParams(r.ctx, r.e, n.params(), 2), distributed.ErrInvalid)
		assert.Equal(t, []float64{float64(r.me)}, n.w[0])
		r.ok(optim.BroadcastParams(r.ctx, r.e, nil, 0))

		o, err := recipes[[]string{"sgd", "adam"}[r.me]].build(n.params())
		r.ok(err)
		assert.ErrorAs(t, optim.BroadcastState(r.ctx, r.e, o, r.me), &mismatch)
		assert.ErrorContains(t, optim.BroadcastState(r.ctx, r.e, []optim.Stateful{o, nil}[r.me], 0), "the optimizer is nil")
		// The root must hear of it too, or it would train on and wait for a rank that has stopped.
		assert.ErrorContains(t, optim.BroadcastState(r.ctx, r.e, o, 0), `the state of "sgd" into "adam"`)
		r.ok(optim.BroadcastParams(r.ctx, r.e, n.params(), 0))
	})
}
