package mpiutil_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/compat/mpiutil"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/tensor"
	"github.com/kolo-go/kolo/spawn"
)

func TestMain(m *testing.M) {
	spawn.Main()
	goleak.VerifyTestMain(m)
}

var uneven = []string{"a", "b", "a", "a", "c", "b"}

// onRanks runs f on every rank, and then checks that the model is still usable.
func onRanks(t *testing.T, f func(ctx context.Context, c *mpiutil.Comm)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, inproc.Run(ctx, len(uneven), func(ctx context.Context, m distributed.ComputationModel) error {
		c := mpiutil.New(m)
		f(ctx, c)
		return errors.Join(m.Barrier(ctx), c.Close(), m.Barrier(ctx))
	}, inproc.WithHosts(uneven...)))
}

func second[T any](_ T, err error) error { return err }

func pick[T any](odd bool, a, b T) T {
	if odd {
		return a
	}
	return b
}

func named(name string, t tensor.Tensor) mpiutil.Variable {
	return mpiutil.Variable{Name: name, Tensor: t}
}

func TestQueries(t *testing.T) {
	want := [][]int{{0, 3, 0}, {0, 2, 1}, {1, 3, 0}, {2, 3, 0}, {0, 1, 2}, {1, 2, 1}}
	onRanks(t, func(_ context.Context, c *mpiutil.Comm) {
		assert.Equal(t, want[c.Rank()], []int{c.LocalRank(), c.LocalSize(), c.NodeRank()})
		assert.Equal(t, []int{6, 3}, []int{c.Size(), c.NNodes()})
		seed, err := c.Seed(7)
		require.NoError(t, err)
		assert.Equal(t, []int64{7, 100010, 200013, 300016, 400019, 500022}[c.Rank()], seed)
	})
}

// mixed returns a rank's variables by name. They come to 76 bytes.
func mixed(rank int) map[string]tensor.Tensor {
	return map[string]tensor.Tensor{
		"flags": tensor.Of([]bool{rank == 0, rank == 3, true}),
		"step":  tensor.Scalar(new(1<<60 + int64(rank))),
		"w":     tensor.Of([]float64{math.Copysign(0, float64(rank-1)), 0.1, 2, 3, 4, float64(rank)}, 2, 3),
		"none":  tensor.Of([]float32{}),
		"é":     tensor.Of(bytes.Repeat([]byte{byte(200 + rank)}, 17)),
	}
}

// list is in a random order, which differs between ranks.
func list(tensors map[string]tensor.Tensor) (vars []mpiutil.Variable) {
	for name, t := range tensors {
		vars = append(vars, named(name, t))
	}
	return vars
}

func TestVariablesArriveExact(t *testing.T) {
	for _, opts := range [][]mpiutil.Option{nil, {mpiutil.Limit(1)}, {mpiutil.Limit(13)}, {mpiutil.Limit(60)}} {
		onRanks(t, func(ctx context.Context, c *mpiutil.Comm) {
			own := mixed(c.Rank())
			require.NoError(t, c.SyncVariables(ctx, list(own), opts...))
			assert.Equal(t, mixed(0), own)

			own = mixed(c.Rank())
			require.NoError(t, c.BroadcastTensors(ctx, own, 3, opts...))
			assert.Equal(t, mixed(3), own)

			for _, call := range []func(context.Context, []mpiutil.Variable, func(mpiutil.Variable) error, ...mpiutil.Option) error{c.InitFromRoot, c.InitBySum} {
				own = mixed(5)
				fill := func(v mpiutil.Variable) error { return v.Tensor.CopyFrom(mixed(0)[v.Name]) }
				require.NoError(t, call(ctx, list(own), pick(c.Rank() == 0, fill, nil), opts...))
				assert.Equal(t, mixed(0), own)
			}
			require.NoError(t, c.SyncVariables(ctx, nil, opts...))
		})
	}
}

func TestChunksKeepToTheLimit(t *testing.T) {
	// After the check come 3+8, 20, 20, 8, and 17 bytes at a limit of 20.
	for limit, chunks := range map[int]int{20: 5, 76: 1, 75: 2} {
		sync := func(ctx context.Context, m distributed.ComputationModel) error {
			return mpiutil.New(m).SyncVariables(ctx, list(mixed(m.Rank())), mpiutil.Limit(limit))
		}
		assert.ErrorIs(t, inproc.Run(t.Context(), 2, sync, inproc.FailAt(0, chunks)), inproc.ErrInjected)
		assert.NoError(t, inproc.Run(t.Context(), 2, sync, inproc.FailAt(0, chunks+1)))
	}
}

func TestReadFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "vocab")
	require.NoError(t, os.WriteFile(path, []byte("коло\xff"), 0o600))
	onRanks(t, func(ctx context.Context, c *mpiutil.Comm) {
		data, err := c.ReadFile(ctx, pick(c.Rank() == 0, path, "elsewhere"))
		require.NoError(t, err)
		assert.Equal(t, "коло\xff", string(data))

		_, err = c.ReadFile(ctx, pick(c.Rank() == 0, path+".gone", path))
		assert.ErrorIs(t, err, fs.ErrNotExist)
		assert.ErrorContains(t, err, "vocab.gone")
	})
}

func TestAFailingInitializer(t *testing.T) {
	onRanks(t, func(ctx context.Context, c *mpiutil.Comm) {
		own := mixed(c.Rank())
		assert.ErrorContains(t, c.InitBySum(ctx, list(own), func(mpiutil.Variable) error { return errors.New("singular") }), "singular")
		panicking := func() error { return c.InitFromRoot(ctx, list(own), func(mpiutil.Variable) error { panic("boom") }) }
		if c.Rank() == 0 {
			assert.PanicsWithValue(t, "boom", func() { _ = panicking() })
		} else {
			var failure *mpiutil.RankError
			require.ErrorAs(t, panicking(), &failure)
			assert.Equal(t, "rank 0 failed: panic: boom", failure.Error())
		}
		assert.Equal(t, mixed(c.Rank()), own)
	})
}

func TestMapFlat(t *testing.T) {
	input := func(f float32) []tensor.Tensor {
		return []tensor.Tensor{
			tensor.Of([]float32{f, 2 * f}, 2, 1), tensor.Scalar(new(3 * f)), tensor.Of([]float32{4 * f, 5 * f, 6 * f, 7 * f}), tensor.Of([]float32{8 * f}),
		}
	}
	onRanks(t, func(ctx context.Context, c *mpiutil.Comm) {
		own, lengths := input(float32(c.Rank())), []int{}
		sum := func(ctx context.Context, flat tensor.Tensor) (tensor.Tensor, error) {
			lengths = append(lengths, flat.Len())
			return c.AllReduceSum(ctx, flat)
		}
		whole, err1 := c.MapFlat(ctx, sum, own)
		chunked, err2 := c.MapFlatChunked(ctx, sum, own, mpiutil.Limit(12))
		mean, err3 := c.MapFlatChunked(ctx, c.AllReduceMean, own)
		require.NoError(t, errors.Join(err1, err2, err3))
		assert.Equal(t, []int{8, 3, 4, 1}, lengths)
		assert.Equal(t, input(15), whole)
		assert.Equal(t, input(15), chunked)
		assert.Equal(t, input(2.5), mean)
		assert.Equal(t, input(float32(c.Rank())), own)
	})
}

func TestStats(t *testing.T) {
	onRanks(t, func(ctx context.Context, c *mpiutil.Comm) {
		rank := float64(c.Rank())
		s := mpiutil.JoinStats(mpiutil.NewStats(map[string]float64{"loss": rank, "acc": 2 * rank}), mpiutil.NewStats(map[string]float64{"kl": -rank}))
		assert.Equal(t, []string{"acc", "kl", "loss"}, s.Keys())
		assert.Equal(t, map[string]float64{"acc": 1, "kl": 2, "loss": 3}, s.WithFlat([]float64{1, 2, 3}).Map())
		assert.ErrorContains(t, s.WithFlat(nil).Err(), "0 values for 3 keys")
		sum, err := c.ReduceStats(ctx, s, distributed.Sum)
		require.NoError(t, err)
		assert.Equal(t, []float64{30, -15, 15}, sum.Flat())

		var log bytes.Buffer
		for step := 1; step < 8; step++ {
			require.NoError(t, c.LogStats(ctx, slog.New(slog.NewTextHandler(&log, nil)), step, 3, s))
		}
		assert.Equal(t, pick(c.Rank() == 0, 2, 0), strings.Count(log.String(), "\n"))
		assert.Equal(t, c.Rank() == 0, strings.Contains(log.String(), "step=6 acc=5 kl=-2.5 loss=2.5"))
	})
}

func TestMeanVarianceAgainstALoop(t *testing.T) {
	data := func(rank int) (xs []float64) {
		for i := range 2 * rank {
			xs = append(xs, 1e9+float64(i*i-rank))
		}
		return xs
	}
	var all []float64
	for rank := range uneven {
		all = append(all, data(rank)...)
	}
	var wantMean, wantVariance float64
	for _, x := range all {
		wantMean += x
	}
	wantMean /= float64(len(all))
	for _, x := range all {
		wantVariance += (x - wantMean) * (x - wantMean) / float64(len(all))
	}
	onRanks(t, func(ctx context.Context, c *mpiutil.Comm) {
		mean, variance, err := c.MeanVariance(ctx, tensor.Of(data(c.Rank()), c.Rank(), 2))
		require.NoError(t, err)
		assert.InDeltaSlice(t, []float64{wantMean, wantVariance}, []float64{mean, variance}, 1e-5)
		_, _, err = c.MeanVariance(ctx, tensor.Of([]float32{}))
		assert.ErrorContains(t, err, "no rank has any data")
	})
}

func TestABadRankLeavesNoneWaiting(t *testing.T) {
	six := func() tensor.Tensor { return tensor.Of(make([]float32, 6), 2, 3) }
	vars := func(names ...string) (all []mpiutil.Variable) {
		for _, name := range names {
			all = append(all, named(name, six()))
		}
		return all
	}
	loss := mpiutil.NewStats(map[string]float64{"loss": 1})
	onRanks(t, func(ctx context.Context, c *mpiutil.Comm) {
		odd := c.Rank() == 2
		mapping := func(bad mpiutil.FlatFunc) error {
			return second(c.MapFlatChunked(ctx, pick(odd, bad, c.AllReduceSum), []tensor.Tensor{six(), six()}, mpiutil.Limit(1)))
		}
		_, _, moments := c.MeanVariance(ctx, pick(odd, tensor.Of([]int{1}), six()))
		for _, got := range []struct {
			want string
			err  error
		}{
			{"not floats", moments},
			{`"a" is given twice`, c.SyncVariables(ctx, vars("a", pick(odd, "a", "b")))},
			{`rank 2 called SyncVariables(..., "c" float32[2 3])`, c.SyncVariables(ctx, vars("a", pick(odd, "c", "b")))},
			{"limit is 0 bytes", c.SyncVariables(ctx, vars("a"), mpiutil.Limit(pick(odd, 0, 8)))},
			{"limit 9", c.SyncVariables(ctx, vars("a"), mpiutil.Limit(pick(odd, 9, 8)))},
			{`"w" float32[3 2]`, c.BroadcastTensors(ctx, map[string]tensor.Tensor{"w": pick(odd, six().Reshape(3, 2), six())}, 0)},
			{`"flags" bool[3]`, c.BroadcastTensors(ctx, pick(odd, nil, mixed(0)), 0)},
			{"root 6 is outside", c.BroadcastTensors(ctx, nil, pick(odd, 6, 0))},
			{"initializer is nil", c.InitFromRoot(ctx, vars("a"), nil)},
			{"float32[6]", second(c.AllReduceSum(ctx, pick(odd, six().Reshape(6), six())))},
			{"zero value", second(c.AllReduceMean(ctx, pick(odd, tensor.Tensor{}, six())))},
			{"tensor 1 is int64", second(c.MapFlat(ctx, c.AllReduceSum, []tensor.Tensor{six(), pick(odd, tensor.Of([]int64{1}), six())}))},
			{"function is nil", mapping(nil)},
			{"out of luck", mapping(func(context.Context, tensor.Tensor) (tensor.Tensor, error) { return six(), errors.New("out of luck") })},
			{"1 elements for 6", mapping(func(ctx context.Context, flat tensor.Tensor) (tensor.Tensor, error) {
				return flat.Rows(0, 1), second(c.AllReduceSum(ctx, flat))
			})},
			{`"loss" is given twice`, second(c.ReduceStats(ctx, mpiutil.JoinStats(loss, pick(odd, loss, mpiutil.Stats{})), distributed.Sum))},
			{"rank 2 called ReduceStats(nothing more)", second(c.ReduceStats(ctx, pick(odd, mpiutil.Stats{}, loss), distributed.Sum))},
			{"interval is 0", c.LogStats(ctx, nil, 4, pick(odd, 0, 2), loss)},
			{"3 comms", c.GroupAllReduce(ctx, vars("a"), mpiutil.GroupConfig{Comms: pick(odd, 3, 0)})},
			{"communicators is -1", c.GroupAllReduce(ctx, vars("a"), mpiutil.GroupConfig{Comms: pick(odd, -1, 0)})},
			{"not floats", c.GroupAllReduce(ctx, pick(odd, list(mixed(0)), vars("a")), mpiutil.GroupConfig{})},
		} {
			assert.ErrorContains(t, got.err, got.want)
		}
	})
}

var job = spawn.Register("job", func(ctx context.Context, _ struct{}) (string, error) {
	if err := mpiutil.Init(ctx); err != nil {
		return "", err
	}
	w, a, b := []int{10 + mpiutil.Rank()}, slices.Repeat([]float32{1}, 100_000), []float64{float64(mpiutil.Rank())}
	config := mpiutil.GroupConfig{Buckets: [][]string{{"a"}, nil}, PreReduce: true}
	err := errors.Join(
		mpiutil.SyncVariables(ctx, []mpiutil.Variable{named("w", tensor.Of(w))}),
		mpiutil.GroupAllReduce(ctx, []mpiutil.Variable{named("a", tensor.Of(a)), named("b", tensor.Of(b))}, config),
	)
	return fmt.Sprint(w, slices.Compact(a), b, mpiutil.NNodes()), errors.Join(err, mpiutil.Finalize())
})

func TestRealProcesses(t *testing.T) {
	results, err := job.Run(t.Context(), 4, struct{}{}, spawn.WithRankEnv(func(rank int) []string { return []string{"KOLO_HOST=" + uneven[rank]} }))
	require.NoError(t, err)
	for _, r := range results {
		assert.Equal(t, "[10] [4] [6] 2", r.Value)
	}
}

func TestTheDefaultComm(t *testing.T) {
	ctx, m := t.Context(), distributed.Serial()
	assert.Equal(t, -1, mpiutil.Rank())
	assert.ErrorIs(t, second(mpiutil.Seed(1)), mpiutil.ErrNotInitialized)
	assert.ErrorIs(t, mpiutil.SyncVariables(ctx, nil), mpiutil.ErrNotInitialized)

	require.NoError(t, mpiutil.Adopt(m))
	c := mpiutil.Default()
	assert.ErrorContains(t, mpiutil.Init(ctx), "already initialized")
	require.NoError(t, errors.Join(mpiutil.Finalize(), mpiutil.Finalize(), m.Barrier(ctx)))
	assert.ErrorIs(t, c.SyncVariables(ctx, nil), distributed.ErrClosed)

	require.NoError(t, mpiutil.Init(ctx))
	m = mpiutil.Model()
	require.NoError(t, mpiutil.Finalize())
	assert.ErrorIs(t, m.Barrier(ctx), distributed.ErrClosed)
}
