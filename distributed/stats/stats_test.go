package stats_test

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/distributed/stats"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// rank makes the collective calls over its model, or over its engine if it has one.
type rank struct {
	ctx context.Context
	m   distributed.ComputationModel
	e   *async.Engine
}

func (r rank) global(x tensor.Tensor) (stats.Moments, error) {
	if r.e == nil {
		return stats.Global(r.ctx, r.m, x)
	}
	return stats.GlobalAsync(r.e, "forward", x).Wait(r.ctx)
}

func (r rank) backward(n stats.Norm, x, dy tensor.Tensor) (stats.Sums, error) {
	if r.e == nil {
		return n.Backward(r.ctx, r.m, x, dy)
	}
	return n.BackwardAsync(r.e, "backward", x, dy).Wait(r.ctx)
}

func bothWays(t *testing.T, n int, body func(r rank, me int)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, inproc.Run(ctx, n, func(ctx context.Context, m distributed.ComputationModel) error {
		e, err := async.New(ctx, m)
		if err != nil {
			return err
		}
		defer func() { assert.NoError(t, e.Close()) }()
		body(rank{ctx, m, nil}, m.Rank())
		body(rank{ctx, m, e}, m.Rank())
		return m.Barrier(ctx)
	}))
}

// sum is the serial loop: by channel, f over the indices from first to end of data shaped [rows, channels, inner].
func sum(channels, inner, first, end int, f func(i, c int) float64) []float64 {
	sums := make([]float64, channels)
	for i := first; i < end; i++ {
		sums[i/inner%channels] += f(i, i/inner%channels)
	}
	return sums
}

func TestBatchNormAgainstTheConcatenatedData(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for trial := range 24 {
		n, channels, inner := 1+trial%4, 1+random.IntN(4), []int{1, 7, 1500}[trial%3]
		typ := []distributed.Type{driver.Float64, driver.Float32, driver.BFloat16}[trial/8]
		bounds := []int{0}
		for rank := range n {
			bounds = append(bounds, bounds[rank]+random.IntN(3)*random.IntN(4))
		}
		bounds[n] += 2
		draw := func() (tensor.Tensor, []float64) {
			xs := make([]float64, bounds[n]*channels*inner)
			for i := range xs {
				xs[i] = random.NormFloat64() + float64(i/inner%5)
			}
			rounded := tensor.Of(xs, bounds[n], channels, inner).To(typ)
			require.NoError(t, tensor.Of(xs).CopyFrom(rounded))
			return rounded, xs
		}
		x, xs := draw()
		dy, dys := draw()
		count := float64(bounds[n] * inner)
		mean := sum(channels, inner, 0, len(xs), func(i, _ int) float64 { return xs[i] / count })
		variance := sum(channels, inner, 0, len(xs), func(i, c int) float64 { return (xs[i] - mean[c]) * (xs[i] - mean[c]) / count })
		plain := func(i, _ int) float64 { return dys[i] }
		centered := func(i, c int) float64 { return dys[i] * (xs[i] - mean[c]) }

		all := make([]stats.Moments, n)
		bothWays(t, n, func(r rank, me int) {
			first, end := bounds[me], bounds[me+1]
			batch, err := r.global(x.Rows(first, end))
			require.NoError(t, err)
			all[me] = batch
			assert.EqualValues(t, count, batch.Count)
			assert.InDeltaSlice(t, variance, batch.Variance(), 1e-11)

			layer, err := stats.NewBatchNorm(channels)
			require.NoError(t, err)
			norm, err := layer.Train(batch)
			require.NoError(t, err)
			assert.InDeltaSlice(t, mean, norm.Mean, 1e-11)
			for c, v := range variance {
				assert.InEpsilon(t, 1/math.Sqrt(v+1e-5), norm.InvStd[c], 1e-11)
				assert.InDelta(t, 0.1*mean[c], layer.RunningMean[c], 1e-11)
				assert.InDelta(t, 0.9+0.1*v*count/(count-1), layer.RunningVar[c], 1e-11)
			}

			sums, err := r.backward(norm, x.Rows(first, end), dy.Rows(first, end))
			require.NoError(t, err)
			assert.InDeltaSlice(t, sum(channels, inner, 0, len(xs), plain), sums.Dy, 1e-7)
			assert.InDeltaSlice(t, sum(channels, inner, 0, len(xs), centered), sums.DyXmu, 1e-7)
			first, end = first*channels*inner, end*channels*inner
			assert.InDeltaSlice(t, sum(channels, inner, first, end, plain), sums.GradBias, 1e-7)
			assert.InDeltaSlice(t, sum(channels, inner, first, end, func(i, c int) float64 {
				return centered(i, c) * norm.InvStd[c]
			}), sums.GradWeight, 1e-7)
		})
		assert.Equal(t, slices.Repeat(all[:1], n), all)
	}
}

func TestExtremes(t *testing.T) {
	inf, nan := math.Inf(1), math.NaN()
	for _, c := range []struct {
		parts          [3][]float64
		mean, variance float64
	}{
		{[3][]float64{{1e12 + 4, 1e12 + 7}, nil, {1e12 + 13, 1e12 + 16}}, 1e12 + 10, 22.5},
		{[3][]float64{nil, {1e200}, {1e200}}, 1e200, 0},
		{[3][]float64{{0.1, 0.1, 0.1}, {0.1}, nil}, 0.1, 0},
		{[3][]float64{}, 0, nan},
		{[3][]float64{{1}, {inf}, {2}}, inf, nan},
		{[3][]float64{{1}, {nan}, {2}}, nan, nan},
	} {
		bothWays(t, 3, func(r rank, me int) {
			got, err := r.global(tensor.Of(c.parts[me]))
			require.NoError(t, err)
			assert.InDeltaSlice(t, []float64{c.mean, c.variance}, append(got.Mean, got.Variance()...), 0, c)
		})
	}
}

func TestUnderJoin(t *testing.T) {
	bothWays(t, 2, func(r rank, me int) {
		if r.e == nil {
			return
		}
		if x := tensor.Of([]float32{1, 3}); me == 1 {
			got, err := r.global(x)
			require.NoError(t, err)
			assert.Equal(t, stats.Moments{Count: 2, Mean: []float64{2}, M2: []float64{2}}, got)
			sums, err := r.backward(stats.Norm{Mean: got.Mean, InvStd: []float64{1}}, x, x)
			require.NoError(t, err)
			assert.Equal(t, []float64{4, 2}, append(sums.Dy, sums.DyXmu...))
		}
		_, err := r.e.Join(r.ctx)
		assert.NoError(t, err)
	})
}

func TestOneBadRankFailsAll(t *testing.T) {
	good, norm := tensor.Of([]float32{1, 2}, 1, 2), stats.Norm{Mean: []float64{0, 0}, InvStd: []float64{1, 1}}
	bothWays(t, 3, func(r rank, me int) {
		for _, bad := range []tensor.Tensor{{}, tensor.Of([]int{1, 2}, 1, 2), good.Reshape(2, 1), tensor.Of([]float32{}, 1, 0)} {
			x := []tensor.Tensor{good, bad, good}[me]
			_, err := r.global(x)
			assert.Error(t, err)
			_, err = r.backward(norm, good, x)
			assert.Error(t, err)
		}
		got, err := r.global(good)
		require.NoError(t, err)
		assert.EqualValues(t, 3, got.Count)
	})
}

func TestMerge(t *testing.T) {
	one := stats.Moments{Count: 1, Mean: []float64{1}, M2: []float64{0}}
	got, err := stats.Merge(stats.Moments{}, one, stats.Moments{Count: 3, Mean: []float64{5}, M2: []float64{2}})
	require.NoError(t, err)
	assert.Equal(t, stats.Moments{Count: 4, Mean: []float64{4}, M2: []float64{14}}, got)
	assert.Equal(t, []float64{1}, one.Mean)
	for _, bad := range []stats.Moments{{Count: -1}, {Count: 1}, {Mean: []float64{1}}, {Mean: []float64{1, 2}, M2: []float64{1, 2}}} {
		_, err := stats.Merge(one, bad)
		assert.ErrorIs(t, err, distributed.ErrInvalid)
	}
}

func TestRunningStatistics(t *testing.T) {
	batch := func(count int64, mean, m2 float64) stats.Moments {
		return stats.Moments{Count: count, Mean: []float64{mean}, M2: []float64{m2}}
	}
	layer, err := stats.NewBatchNorm(1)
	require.NoError(t, err)
	layer.Cumulative, layer.Eps = true, 1
	for _, b := range []stats.Moments{batch(2, 1, 2), batch(3, 5, 8)} {
		_, err := layer.Train(b)
		require.NoError(t, err)
	}
	for _, bad := range []stats.Moments{batch(1, 9, 0), {Count: 2, Mean: []float64{1, 2}, M2: []float64{1, 2}}} {
		_, err := layer.Train(bad)
		assert.ErrorIs(t, err, distributed.ErrInvalid)
	}
	norm, err := layer.Eval()
	require.NoError(t, err)
	assert.Equal(t, stats.Norm{Mean: []float64{3}, InvStd: []float64{0.5}}, norm)

	var untracked stats.BatchNorm
	norm, err = untracked.Train(batch(2, 1, 8))
	require.NoError(t, err)
	assert.Equal(t, stats.Norm{Count: 2, Mean: []float64{1}, InvStd: []float64{0.5}}, norm)
	_, err = untracked.Eval()
	assert.ErrorContains(t, err, "no running statistics")

	for _, bad := range []stats.BatchNorm{{Eps: -1}, {Momentum: 2}, {RunningMean: []float64{0}}} {
		_, err := bad.Train(batch(2, 1, 8))
		assert.ErrorIs(t, err, distributed.ErrInvalid)
	}
	_, err = stats.NewBatchNorm(0)
	assert.ErrorIs(t, err, distributed.ErrInvalid)
}
