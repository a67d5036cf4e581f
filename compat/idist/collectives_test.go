package idist_test

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/compat/idist"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/tensor"
)

func TestAllReduceAgainstALoop(t *testing.T) {
	input := func(rank int) []int64 {
		random, xs := rand.New(rand.NewPCG(1, uint64(rank))), make([]int64, 6)
		for i := range xs {
			xs[i] = random.Int64()>>4 - 1<<58
		}
		return xs
	}
	add := func(a, b int64) int64 { return a + b }
	for name, combine := range map[string]func(a, b int64) int64{
		"SUM": add, "AVERAGE": add,
		"MIN":     func(a, b int64) int64 { return min(a, b) },
		"MAX":     func(a, b int64) int64 { return max(a, b) },
		"PRODUCT": func(a, b int64) int64 { return a * b },
		"AND":     func(a, b int64) int64 { return a & b },
		"OR":      func(a, b int64) int64 { return a | b },
	} {
		want := input(0)
		for i := range want {
			for rank := 1; rank < len(uneven); rank++ {
				want[i] = combine(want[i], input(rank)[i])
			}
			want[i] /= pick(name == "AVERAGE", int64(len(uneven)), 1)
		}
		onRanks(t, uneven, func(ctx context.Context, d *idist.Dist) {
			op, xs := pick(name == "SUM", idist.Option{}, idist.Op(name)), input(d.GetRank())
			is(t, tensor.Of(want, 2, 3))(d.AllReduce(ctx, tensor.Of(xs, 2, 3), op))
			assert.Equal(t, input(d.GetRank()), xs)
			gives(t, want[0])(idist.AllReduceValue(ctx, xs[0], op, idist.On(d)))
			is(t, tensor.Of(want))(d.AllReduce(ctx, tensor.Of(xs), op, idist.InPlace()))
			assert.Equal(t, want, xs)
		})
	}
}

func TestAdasumAndTheManualRoute(t *testing.T) {
	onRanks(t, uneven[:2], func(ctx context.Context, d *idist.Dist) {
		xs := make([]float64, 2)
		xs[d.GetRank()] = 3
		is(t, tensor.Of([]float64{3, 3}))(d.AllReduce(ctx, tensor.Of(xs), idist.Op("ADASUM")))

		// Ranks that differ on the route would get a mismatch.
		for i, op := range []distributed.Op{distributed.Min, distributed.Max, distributed.Product} {
			name, want := []string{"MIN", "MAX", "PRODUCT"}[i], []int{2, 3, 6}[i]
			if d.GetRank() == 0 {
				gives(t, want)(idist.AllReduceValue(ctx, 2, idist.Op(name), idist.On(d)))
			} else {
				gives(t, want)(distributed.AllReduceValue(ctx, d.Model(), 3, op, distributed.Manual()))
			}
		}
	})
}

func TestAllGather(t *testing.T) {
	onRanks(t, uneven[:3], func(ctx context.Context, d *idist.Dist) {
		rank := d.GetRank()
		x := int32(rank)
		is(t, tensor.Of([]int32{0, 1, 2}))(d.AllGather(ctx, tensor.Scalar(&x)))
		is(t, tensor.Of([]int32{1, 1, 2, 2, 2, 2}, 3, 2))(d.AllGather(ctx, tensor.Of(slices.Repeat([]int32{x}, 2*rank), rank, 2)))
		is(t, tensor.Of([]int32{}, 3, 0))(d.AllGather(ctx, tensor.Of([]int32{}, rank, 0)))

		want := []tensor.Tensor{tensor.Of([]int8{1, 2, 3, 4, 5, 6}, 3, 2), tensor.Of([]int8{}, 0, 4), tensor.Scalar(new(int8(7)))}
		parts, err := d.AllGatherTensorsWithShapes(ctx, want[rank], [][]int{{3, 2}, {0, 4}, {}})
		require.Len(t, parts, 3)
		for r := range want {
			is(t, want[r])(parts[r], err)
		}
	})
}

func exact[T any](t *testing.T, values ...T) {
	t.Helper()
	onRanks(t, uneven[:len(values)], func(ctx context.Context, d *idist.Dist) {
		own := values[d.GetRank()]
		gives(t, values)(idist.AllGatherValue(ctx, own, idist.On(d)))
		gives(t, values[0])(idist.BroadcastValue(ctx, own, idist.On(d)))
		gives(t, values[1])(idist.BroadcastValue(ctx, own, idist.Src(1), idist.On(d)))
		gives[any](t, values[1])(idist.BroadcastValue(ctx, pick[any](d.GetRank() == 1, own, nil), idist.Src(1), idist.SafeMode(), idist.On(d)))
	})
}

func TestValuesArriveExact(t *testing.T) {
	exact(t, "коло 🎉", strings.Repeat("圆圈", 2000), "")
	exact(t, 0.1, math.Nextafter(1, 2), math.MaxFloat64)
	exact[int64](t, 1<<53+1, math.MinInt64+1)
	exact(t, map[string]any{"é": 1}, map[string]any{"lr": 0.1, "tags": []any{"x"}})
}

func TestBroadcast(t *testing.T) {
	onRanks(t, uneven, func(ctx context.Context, d *idist.Dist) {
		rank := d.GetRank()
		xs := []float64{float64(rank), 0.1}
		is(t, tensor.Of([]float64{0, 0.1}))(d.Broadcast(ctx, tensor.Of(xs)))
		assert.Equal(t, []float64{float64(rank), 0.1}, xs)
		require.NoError(t, second(d.Broadcast(ctx, tensor.Of(xs), idist.Src(3), idist.InPlace())))
		assert.Equal(t, []float64{3, 0.1}, xs)

		for _, want := range []tensor.Tensor{tensor.Of([]int16{1, 2, 3, 4}, 1, 2, 2), tensor.Scalar(new(true))} {
			own := pick(rank == 4, want, pick(rank == 1, tensor.Of(xs), tensor.Tensor{}))
			is(t, want)(d.Broadcast(ctx, own, idist.Src(4), idist.SafeMode()))
		}
	})
}

func TestGroupsOnEveryCall(t *testing.T) {
	onRanks(t, uneven, func(ctx context.Context, d *idist.Dist) {
		rank, on := d.GetRank(), idist.On(d)
		g, err := d.NewGroup(ctx, 4, 1, 3)
		require.NoError(t, err)
		member := slices.Contains(g.Ranks(), rank)
		assert.Equal(t, rank == 1 || rank >= 3, g.Included())
		own := tensor.Of([]int{rank})
		for _, in := range []idist.Option{idist.In(g), idist.InRanks(1, 3, 4)} {
			is(t, pick(member, tensor.Of([]int{8}), own))(d.AllReduce(ctx, own, in))
			is(t, pick(member, tensor.Of([]int{1, 3, 4}), own))(d.AllGather(ctx, own, in))
			is(t, pick(member, tensor.Of([]int{3}), own))(d.Broadcast(ctx, own, in, idist.Src(3), idist.SafeMode()))
			gives(t, pick(member, 12, rank))(idist.AllReduceValue(ctx, rank, in, on, idist.Op("PRODUCT")))
			gives(t, pick(member, []int{1, 3, 4}, []int{rank}))(idist.AllGatherValue(ctx, rank, in, on))
			gives(t, pick(member, 4, rank))(idist.BroadcastValue(ctx, rank, in, on, idist.Src(4)))
			parts, err := d.AllGatherTensorsWithShapes(ctx, own, [][]int{{1}, {1}, {1}}, in)
			require.NoError(t, err)
			assert.Len(t, parts, pick(member, 3, 1))
			require.NoError(t, d.Barrier(ctx, in))
		}
		if member { // outsiders need not call, and the group names its instance
			gives(t, 8)(idist.AllReduceValue(ctx, rank, idist.In(g)))
			assert.ErrorContains(t, second(d.Broadcast(ctx, own, idist.In(g))), "source 0 is not among")
		}
	})
}

func TestARankListMakesOneGroup(t *testing.T) {
	const calls = 50
	// Each call is a check and a reduction, and the first also makes the group.
	require.NoError(t, inproc.Run(t.Context(), 2, func(ctx context.Context, m distributed.ComputationModel) error {
		d := idist.New(m)
		for range calls {
			gives(t, 2)(idist.AllReduceValue(ctx, 1, idist.On(d), idist.InRanks(1, 0)))
		}
		g, err := d.NewGroup(ctx, 0, 1)
		require.NoError(t, err)
		require.NoError(t, d.Finalize())
		assert.ErrorIs(t, g.Model().Barrier(ctx), distributed.ErrClosed)
		assert.ErrorIs(t, d.Barrier(ctx), distributed.ErrClosed)
		return nil
	}, inproc.FailAt(0, 2*calls+2)))
}

func TestABadRankLeavesNoneWaiting(t *testing.T) {
	six, broken := tensor.Of(make([]float32, 6), 2, 3), tensor.Of([]float32{1}, 2)
	shapes := [][]int{{2, 3}, {2, 3}, {2, 3}}
	for want, call := range map[string]func(ctx context.Context, d *idist.Dist, odd bool) error{
		"shape [3 2]": func(ctx context.Context, d *idist.Dist, odd bool) error {
			return second(d.AllReduce(ctx, pick(odd, six.Reshape(3, 2), six)))
		},
		"rows of shape [2]": func(ctx context.Context, d *idist.Dist, odd bool) error {
			return second(d.AllGather(ctx, pick(odd, six.Reshape(3, 2), six)))
		},
		"shape [6]": func(ctx context.Context, d *idist.Dist, odd bool) error {
			return second(d.Broadcast(ctx, pick(odd, six.Reshape(6), six)))
		},
		"is none of SUM": func(ctx context.Context, d *idist.Dist, odd bool) error {
			return second(idist.AllReduceValue(ctx, 1, idist.On(d), idist.Op(pick(odd, "sum", "SUM"))))
		},
		"does not fit 1 elements": func(ctx context.Context, d *idist.Dist, odd bool) error {
			return second(d.AllGather(ctx, pick(odd, broken, six)))
		},
		"is listed as [2 3]": func(ctx context.Context, d *idist.Dist, odd bool) error {
			return second(d.AllGatherTensorsWithShapes(ctx, pick(odd, six.Reshape(6), six), shapes))
		},
		"2 shapes for 3 ranks": func(ctx context.Context, d *idist.Dist, odd bool) error {
			return second(d.AllGatherTensorsWithShapes(ctx, six, pick(odd, shapes[:2], shapes)))
		},
		"is the zero value": func(ctx context.Context, d *idist.Dist, _ bool) error {
			return second(d.Broadcast(ctx, tensor.Tensor{}, idist.Src(1), idist.SafeMode()))
		},
		"value is nil": func(ctx context.Context, d *idist.Dist, _ bool) error {
			return second(idist.BroadcastValue[any](ctx, nil, idist.On(d), idist.SafeMode()))
		},
		"root 7": func(ctx context.Context, d *idist.Dist, odd bool) error {
			return second(d.Broadcast(ctx, six, idist.Src(pick(odd, 7, 0))))
		},
		"does not take the option Src": func(ctx context.Context, d *idist.Dist, odd bool) error {
			return d.Barrier(ctx, pick(odd, idist.Src(0), idist.Option{}))
		},
		"ranks [1 2]": func(ctx context.Context, d *idist.Dist, odd bool) error {
			require.NoError(t, d.Barrier(ctx, idist.InRanks(0, 1)))
			require.NoError(t, d.Barrier(ctx, idist.InRanks(1, 2)))
			return d.Barrier(ctx, pick(odd, idist.InRanks(1, 2), idist.InRanks(0, 1)))
		},
		"9": func(ctx context.Context, d *idist.Dist, odd bool) error {
			return second(d.NewGroup(ctx, 0, pick(odd, 9, 1)))
		},
	} {
		t.Run(want, func(t *testing.T) {
			onRanks(t, uneven[:3], func(ctx context.Context, d *idist.Dist) {
				assert.ErrorContains(t, call(ctx, d, d.GetRank() == 1), want)
			})
		})
	}
}
