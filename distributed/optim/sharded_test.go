package optim_test

import (
	"context"
	"math"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/optim"
	"github.com/kolo-go/kolo/distributed/tensor"
)

func (r rank) sharded(kind string, params []optim.Param, opts ...optim.Option) *optim.Sharded {
	return must(optim.NewSharded(r.e, must(recipes[kind].build(params)), opts...))
}

// The parameters span several rounds and both types, and go alone or in pieces. Ranks list them in other orders, and mark them from many goroutines.
func TestShardedAgainstASerialLoop(t *testing.T) {
	const steps, passes = 4, 2
	sizes := []int{3, 0, 100_003, 1, 200_001, 2}
	for kind, ranks := range map[string]int{"sgd": 2, "dampened": 5, "soft adam": 3} {
		want, wantNarrow := newNet[float64](sizes...), newNet[float32](5)
		serial := must(recipes[kind].build(mixed(want, wantNarrow)))
		// A gradient that is cheap to make, and differs by rank, step and element.
		gradient := func(rank, step, i, j int) float64 { return float64((rank*31+step*17+i*7+j)%23-11) / 8 }
		for step := range steps {
			for i, g := range want.g {
				for j := range g {
					g[j] = 0
					for rank := range ranks {
						g[j] += passes * gradient(rank, step, i, j) / float64(ranks)
					}
				}
			}
			wantNarrow.g[0][step] = 1
			require.NoError(t, serial.Step())
		}
		on(t, ranks, func(r rank) {
			n, narrow := newNet[float64](sizes...), newNet[float32](5)
			params := mixed(n, narrow)
			if r.me == 1 {
				slices.Reverse(params)
			}
			s := r.sharded(kind, params, optim.WithBackwardPasses(passes), optim.WithPredivide(2))
			for step := range steps {
				r.ok(s.ZeroGrad())
				copy(narrow.g[0], slices.Repeat([]float32{1}, step+1))
				for range passes * (step % 2) { // in the other steps it is reduced as it stands
					r.ok(s.Ready("narrow"))
				}
				var backward sync.WaitGroup
				for i, g := range n.g {
					backward.Go(func() {
						for range passes {
							for j := range g {
								g[j] += gradient(r.me, step, i, j)
							}
							assert.NoError(t, s.Ready(name(i)))
						}
					})
				}
				backward.Wait()
				assert.ErrorIs(t, s.Ready("p0"), optim.ErrTooManyPasses)
				assert.ErrorIs(t, s.ZeroGrad(), optim.ErrPending)
				r.ok(s.Step(r.ctx))
			}
			assert.True(t, slices.EqualFunc(slices.Concat(want.w...), slices.Concat(n.w...), func(a, b float64) bool { return math.Abs(a-b) < 1e-12 }), kind)
			assert.InDeltaSlice(t, wantNarrow.w[0], narrow.w[0], 1e-6)
		})
	}
}

func mixed(wide net[float64], narrow net[float32]) []optim.Param {
	return slices.Insert(wide.params(), 3, optim.Param{Name: "narrow", Value: tensor.Of(narrow.w[0]), Grad: tensor.Of(narrow.g[0])})
}

func TestShardedReducesDuringTheBackwardPass(t *testing.T) {
	on(t, 2, func(r rank) {
		s := r.sharded("sgd", newNet[float32](1<<16, 1<<19).params())
		r.ok(s.Step(r.ctx))
		before := r.e.Stats().Transfers
		r.ok(s.Ready("p1"))
		for r.e.Stats().Transfers < before+2 { // of 256 KiB for each rank
			r.ok(r.ctx.Err())
			runtime.Gosched()
		}
		r.ok(s.Step(r.ctx))
	})
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// The heap counts all that the optimizer and its transfers keep, and not only the slots.
func TestShardedHoldsAQuarterOfTheState(t *testing.T) {
	const ranks, weights = 4, 1 << 22
	const state = 2 * 4 * weights
	on(t, ranks, func(r rank) {
		heap := func() (bytes int) {
			must(r.e.Barrier("before").Wait(r.ctx))
			if r.me == 0 {
				bytes = liveHeap()
			}
			must(r.e.Barrier("after").Wait(r.ctx))
			return bytes
		}
		n := newNet[float32](weights-1001, 1000, 1)
		must(r.e.ReduceScatter("warm", tensor.Of(n.g[0][:1<<18]), distributed.Sum).Wait(r.ctx))
		before := heap()
		s := must(optim.NewSharded(r.e, must(optim.NewAdamW(n.params(), optim.AdamConfig{})), optim.WithClipNorm(1)))
		r.ok(s.Ready("p0"))
		r.ok(s.Step(r.ctx))
		if held := float64(heap()-before) / ranks / state; r.me == 0 {
			t.Logf("a rank holds %.3f of the state", held)
			assert.LessOrEqual(t, held, 0.3)
		}
		var inShards int
		for _, shard := range s.Shards() {
			inShards += len(shard.Data.Buffer().Bytes())
		}
		assert.InDelta(t, 0.25, float64(inShards)/state, 0.001)
	})
}

func TestShardedLeavesUnusedParametersAlone(t *testing.T) {
	// By step, what the ranks give the second parameter. Zeros are marked.
	given := [][]float64{nil, {1, 3}, nil, {0, 2}, {1, -1}, nil, {0, 0}, {2, 5}}
	for _, kind := range []string{"dampened", "tuned adam"} {
		on(t, 2, func(r rank) {
			n, want := net[float64]{[][]float64{{8}, {8, 8}}, [][]float64{{0}, {0, 0}}}, [][]float64{{8}, {8, 8}}
			s, steps := r.sharded(kind, n.params()), []reference{recipes[kind].reference(), recipes[kind].reference()}
			for _, gs := range given {
				r.ok(s.ZeroGrad())
				n.g[0][0] = 1
				steps[0](want[0], []float64{1})
				if gs != nil {
					if n.g[1][0] = gs[r.me]; r.me == 1 && gs[1] == 0 {
						r.ok(s.Ready("p1"))
					}
					steps[1](want[1], []float64{(gs[0] + gs[1]) / 2, 0})
				}
				r.ok(s.Step(r.ctx))
				near(t, want, n.w, 1e-12)
			}
		})
	}
}

func TestShardedRanksThatDisagree(t *testing.T) {
	on(t, 3, func(r rank) {
		odd := r.me / 2
		renamed := newNet[float32](2, 2).params()
		renamed[0].Name = []string{"p0", "a"}[odd]
		for _, c := range []struct {
			s    *optim.Sharded
			want string
		}{
			{r.sharded("adam", renamed), `"p0" is float32[2] in the group "default" on rank 0, and missing on rank 2`},
			{r.sharded("adam", newNet[float32](2, 2).params()[:1+odd]), `"p1" is missing on rank 0`},
			{r.sharded("adam", newNet[float32](2+odd, 3-odd).params()), `and float32[3] in the group "default" on rank 2`},
			{r.sharded([]string{"adam", "sgd"}[odd], newNet[float32](2).params()), "rank 2 has sgd"},
			{r.sharded("adam", newNet[float32](2).params(), optim.WithClipNorm(float64(odd))), "clip norm 1"},
			{r.sharded([]string{"adam", "soft adam"}[odd], newNet[float32](2).params()), "hyperparameters or step counts differ"},
		} {
			for range 2 {
				assert.ErrorContains(t, c.s.Step(r.ctx), c.want)
			}
		}
	})
}

func TestShardedRanksThatDriftApart(t *testing.T) {
	on(t, 2, func(r rank) {
		n := newNet[float64](2)
		sgd := must(optim.NewSGD(n.params(), optim.SGDConfig{LR: 1}))
		s := must(optim.NewSharded(r.e, sgd, optim.WithDriftCheck(2)))
		step := func() error {
			n.g[0][0], n.g[0][1] = 1, 1
			return s.Step(r.ctx)
		}
		for round, want := range []string{"start from different weights", "have drifted apart"} {
			n.w[0][0] += float64(r.me)
			var drift *distributed.DriftError
			err := step()
			assert.ErrorAs(t, err, &drift)
			assert.ErrorContains(t, err, want)
			r.ok(optim.BroadcastParams(r.ctx, r.e, n.params(), 0))
			r.ok(step())
			r.ok(step())
			assert.Equal(t, slices.Repeat([]float64{float64(-2 - 2*round)}, 2), n.w[0])
		}
		r.ok(sgd.SetLR(float64(r.me)))
		assert.ErrorContains(t, step(), "call SetLR and LoadState on all ranks alike")
		assert.Equal(t, []float64{-4, -4}, n.w[0])
	})
}

func TestShardedUnderJoin(t *testing.T) {
	for steps := range 2 {
		on(t, 2, func(r rank) {
			s := r.sharded("adam", newNet[float32](4).params())
			for range steps {
				r.ok(s.Step(r.ctx))
			}
			if r.me == 0 {
				r.ok(s.Ready("p0"))
				assert.ErrorIs(t, s.Step(r.ctx), distributed.ErrUnsupported)
			}
			must(r.e.Join(r.ctx))
		})
	}
}

func TestShardedGivesUpWithItsContext(t *testing.T) {
	on(t, 2, func(r rank) {
		s := r.sharded("adam", newNet[float32](4).params())
		r.ok(s.Step(r.ctx))
		if r.me == 1 {
			_, err := r.e.Barrier("never").Wait(r.ctx)
			var lost *distributed.PeerError
			assert.ErrorAs(t, err, &lost)
			return
		}
		ctx, cancel := context.WithCancel(r.ctx)
		cancel()
		r.ok(s.Ready("p0"))
		assert.ErrorIs(t, s.Step(ctx), context.Canceled)
	})
}

func TestWhatCannotBeSharded(t *testing.T) {
	on(t, 1, func(r rank) {
		adam := func() *optim.Adam { return must(optim.NewAdam(newNet[float32](2).params(), optim.AdamConfig{})) }
		for _, option := range []optim.Option{optim.WithOp(distributed.Adasum), optim.WithCompression(optim.BF16), optim.WithGroupCount(1)} {
			_, err := optim.NewSharded(r.e, adam(), option)
			assert.ErrorIs(t, err, distributed.ErrUnsupported)
		}
		taken, viewed := adam(), adam()
		must(optim.NewSharded(r.e, taken))
		viewed.Shards()
		for want, inner := range map[string]optim.Optimizer{
			"is nil": nil, "only SGD and Adam": counting{Adam: adam()}, "already sharded": taken, "has given out shards": viewed,
		} {
			_, err := optim.NewSharded(r.e, inner)
			assert.ErrorContains(t, err, want)
		}
		assert.ErrorContains(t, taken.Step(), "was given to NewSharded")
		assert.Nil(t, optim.ShardsOf(taken))
	})
}
