package gomlx_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/context/checkpoints"
	"github.com/gomlx/gomlx/pkg/ml/layers"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/metrics"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/compat/gomlx"
	"github.com/kolo-go/kolo/distributed"
)

// rows yields one batch for each span of a seeded table, and then end, or io.EOF.
type rows struct {
	spans [][2]int
	end   error
	next  int
}

func (r *rows) Name() string { return "rows" }
func (r *rows) Reset()       { r.next = 0 }
func (r *rows) Yield() (spec any, inputs, labels []*tensors.Tensor, err error) {
	if r.next == len(r.spans) {
		if r.end != nil {
			return nil, nil, nil, r.end
		}
		return nil, nil, nil, io.EOF
	}
	var x, y [][]float32
	for i := r.spans[r.next][0]; i < r.spans[r.next][1]; i++ {
		g := rand.New(rand.NewPCG(1, uint64(i)))
		a, b := 2*g.Float32()-1, 2*g.Float32()-1
		x, y = append(x, []float32{a, b}), append(y, []float32{a*b + a})
	}
	r.next++
	return nil, []*tensors.Tensor{tensors.FromValue(x)}, []*tensors.Tensor{tensors.FromValue(y)}, nil
}

// model also keeps a running mean of its input, and bounds its gain after each update.
func model(vars *mlctx.Context, _ any, x []*graph.Node) []*graph.Node {
	g := x[0].Graph()
	mean := vars.VariableWithValue("mean", float32(0)).SetTrainable(false)
	gain := vars.VariableWithValue("gain", float32(0.5))
	if vars.IsTraining(g) {
		mean.SetValueGraph(graph.MulScalar(graph.Add(mean.ValueGraph(g), graph.ReduceAllMean(x[0])), 0.5))
		train.AddPerStepUpdateGraphFn(vars, g, func(_ *mlctx.Context, g *graph.Graph) {
			gain.SetValueGraph(graph.MinScalar(gain.ValueGraph(g), 0.5))
		})
	}
	h := graph.Tanh(layers.Dense(vars.In("a"), x[0], true, 4))
	return []*graph.Node{graph.Mul(layers.Dense(vars.In("b"), h, true, 1), gain.ValueGraph(g))}
}

func sgd() optimizers.Interface  { return optimizers.StochasticGradientDescent() }
func adam() optimizers.Interface { return optimizers.Adam().Done() }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// seeded gives each rank other first weights, which rank 0's must replace.
func seeded(rank int) *mlctx.Context {
	vars := mlctx.New()
	vars.SetParam(mlctx.ParamInitialSeed, int64(1+rank))
	return vars
}

func values(vars *mlctx.Context) (all []float32) {
	for _, name := range []string{"/mean", "/gain", "/a/dense/weights", "/a/dense/biases", "/b/dense/weights", "/b/dense/biases"} {
		all = append(all, tensors.MustCopyFlatData[float32](vars.GetVariableByScopeAndName(mlctx.SplitScope(name)).MustValue())...)
	}
	return all
}

// trainMetrics are a mean over rows and one over batches. The trainer adds moving averages.
func trainMetrics() []metrics.Interface {
	miss := func(_ *mlctx.Context, labels, predictions []*graph.Node) *graph.Node {
		return graph.ReduceAllMean(graph.Abs(graph.Sub(labels[0], predictions[0])))
	}
	return []metrics.Interface{
		metrics.NewMeanMetric("by rows", "r", "error", miss, nil),
		metrics.NewMeanMetric("by batches", "b", "error", miss, nil).WithDynamicBatch(false),
	}
}

func scalars(results []*tensors.Tensor) (all []float32) {
	for _, result := range results {
		all = append(all, tensors.ToScalar[float32](result))
	}
	return all
}

func start(ctx context.Context, m distributed.ComputationModel, vars *mlctx.Context, o optimizers.Interface) *gomlx.Trainer {
	return must(gomlx.NewTrainer(ctx, m, must(simplego.New("")), vars, model, losses.MeanSquaredError, o, trainMetrics(), nil))
}

func onRanks(t *testing.T, n int, f func(ctx context.Context, m distributed.ComputationModel)) {
	require.NoError(t, inproc.Run(t.Context(), n, func(ctx context.Context, m distributed.ComputationModel) error {
		f(ctx, m)
		return nil
	}))
}

func TestRanksMatchOneTrainer(t *testing.T) {
	even, short := [][2]int{{0, 16}, {16, 32}}, [][2]int{{0, 16}, {16, 17}}
	for name, c := range map[string]struct {
		ranks, every int
		optimizer    func() optimizers.Interface
		spans        [][2]int
		own          [][][2]int
	}{
		"SGD":           {2, 1, sgd, even, nil},
		"Adam":          {2, 1, adam, even, nil},
		"short batch":   {3, 1, adam, short, nil},
		"short first":   {3, 1, adam, [][2]int{{0, 1}, {1, 17}}, nil},
		"accumulation":  {2, 4, adam, short, nil},
		"uneven shards": {2, 1, adam, even, [][][2]int{{{0, 5}}, {{5, 16}, {16, 32}}}},
	} {
		t.Run(name, func(t *testing.T) {
			want := seeded(0)
			stock := train.NewTrainer(must(simplego.New("")), want.Checked(false), model, losses.MeanSquaredError, c.optimizer(), trainMetrics(), nil)
			if c.every > 1 {
				require.NoError(t, stock.AccumulateGradients(c.every))
			}
			results := scalars(must(train.NewLoop(stock).RunEpochs(&rows{spans: c.spans}, 100)))
			evaluated := must(stock.Eval(&rows{spans: c.spans}))[0].Value()
			wanted := values(want)
			onRanks(t, c.ranks, func(ctx context.Context, m distributed.ComputationModel) {
				vars := seeded(m.Rank())
				trainer := start(ctx, m, vars, c.optimizer())
				require.NoError(t, trainer.AccumulateGradients(c.every))
				ds := trainer.Shard(&rows{spans: c.spans})
				if c.own != nil {
					ds = trainer.Presharded(&rows{spans: c.own[m.Rank()]})
				}
				require.InDeltaSlice(t, results, scalars(must(trainer.NewLoop().RunEpochs(ds, 100))), 1e-5)
				require.EqualValues(t, 200/c.every, trainer.GlobalStep())
				require.InDeltaSlice(t, wanted, values(vars), 1e-5)
				require.InDelta(t, evaluated, must(trainer.Eval(ds))[0].Value(), 1e-5)
			})
		})
	}
}

func TestResumeFromRankZerosCheckpoint(t *testing.T) {
	run := func(dirs [2]string, epochs int) (got [2][]float32) {
		onRanks(t, 2, func(ctx context.Context, m distributed.ComputationModel) {
			vars := seeded(m.Rank())
			saver := must(gomlx.Checkpoints(ctx, m, vars, checkpoints.Build(vars).Dir(dirs[m.Rank()])))
			require.Equal(t, m.Rank() == 0, saver != nil)
			trainer := start(ctx, m, vars, adam())
			must(trainer.NewLoop().RunEpochs(trainer.Shard(&rows{spans: [][2]int{{0, 8}}}), epochs))
			require.NoError(t, saver.Save())
			got[m.Rank()] = values(vars)
		})
		return got
	}
	dirs := [2]string{t.TempDir(), t.TempDir()}
	run(dirs, 5)
	require.Equal(t, run([2]string{t.TempDir(), t.TempDir()}, 10), run(dirs, 5))
}

func TestHalvesAverageAsFloats(t *testing.T) {
	for _, dtype := range []dtypes.DType{dtypes.Float16, dtypes.BFloat16} {
		onRanks(t, 2, func(ctx context.Context, m distributed.ComputationModel) {
			vars := mlctx.New()
			w := vars.VariableWithValue("w", tensors.FromShape(shapes.Make(dtype)))
			product := func(_ *mlctx.Context, _ any, x []*graph.Node) []*graph.Node {
				return []*graph.Node{graph.Mul(x[0], graph.ConvertDType(w.ValueGraph(x[0].Graph()), dtypes.Float32))}
			}
			loss := func(_, predictions []*graph.Node) *graph.Node { return predictions[0] }
			o := optimizers.StochasticGradientDescent().WithLearningRate(1)
			trainer := must(gomlx.NewTrainer(ctx, m, must(simplego.New("")), vars, product, loss, o, nil, nil))
			must(trainer.TrainStep(nil, []*tensors.Tensor{tensors.FromScalar([]float32{-1, 6}[m.Rank()])}, nil))
			require.Equal(t, float32(-2.5), w.MustValue().Value().(interface{ Float32() float32 }).Float32())
		})
	}
}

func TestErrorsReachAllRanks(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, m distributed.ComputationModel) {
		trainer, rank := start(ctx, m, seeded(0), sgd()), m.Rank()
		fails := func(loop *train.Loop, ds train.Dataset, text string) {
			_, err := loop.RunEpochs(ds, 1)
			require.ErrorContains(t, err, text)
		}
		one := [][2]int{{0, 4}}
		fails(train.NewLoop(trainer.Trainer), &rows{spans: one}, "cannot train alone")
		trainer = start(ctx, m, seeded(0), sgd())
		loop := trainer.NewLoop()
		fails(loop, &rows{spans: one}, "Shard or Presharded")
		fails(loop, trainer.Shard(&rows{spans: [][2]int{{rank, rank + 4}}}), "different batches")
		fails(loop, trainer.Presharded(&rows{spans: one[:rank]}), "rank 0's dataset has no batch")
		fails(loop, trainer.Shard(&rows{spans: one, end: []error{nil, errors.New("bad sector")}[rank]}), "bad sector")

		shard := trainer.WithMaxExecutors(9).Shard(&rows{spans: [][2]int{{0, 4}, {4, 8}}})
		_, err := trainer.Trainer.Eval(shard)
		require.ErrorContains(t, err, "the dataset without Shard")
	})
}
