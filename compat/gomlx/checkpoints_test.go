package gomlx_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/context/checkpoints"
	"github.com/gomlx/gomlx/pkg/ml/layers"
	"github.com/gomlx/gomlx/pkg/ml/layers/batchnorm"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/compat/gomlx"
	"github.com/kolo-go/kolo/distributed"
)

func TestResumeWithDropoutAndBatchNormalization(t *testing.T) {
	noisy := func(vars *mlctx.Context, spec any, x []*graph.Node) []*graph.Node {
		normal := batchnorm.New(vars, x[0], -1).UseBackendInference(false).Done()
		return model(vars, spec, []*graph.Node{layers.DropoutStatic(vars, normal, 0.2)})
	}
	dir := t.TempDir()
	for run := 1; run <= 2; run++ {
		var learned, means [2][]float32
		var streams [2][]uint64
		onRanks(t, 2, func(ctx context.Context, m distributed.ComputationModel) {
			vars := seeded(m.Rank())
			saver := must(gomlx.Checkpoints(ctx, m, vars, checkpoints.Build(vars).Dir(dir)))
			trainer := must(gomlx.NewTrainer(ctx, m, must(simplego.New("")), vars, noisy, losses.MeanSquaredError, adam(), nil, nil))
			must(trainer.NewLoop().RunEpochs(trainer.Shard(twoBatches()), 1))
			require.EqualValues(t, 2*run, trainer.GlobalStep())
			require.NoError(t, saver.Save())
			learned[m.Rank()] = values(vars)
			means[m.Rank()] = tensors.MustCopyFlatData[float32](vars.In(batchnorm.BatchNormalizationScopeName).GetVariable("mean").MustValue())
			streams[m.Rank()] = tensors.MustCopyFlatData[uint64](vars.GetVariable(mlctx.RNGStateVariableName).MustValue())
		})
		require.Equal(t, learned[0], learned[1])
		require.Equal(t, means[0], means[1])
		require.NotEqual(t, streams[0], streams[1])
	}
}

func TestTheAdviceOnADamagedCheckpointWorks(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 1, func(ctx context.Context, m distributed.ComputationModel) {
		vars := seeded(0)
		saver := must(gomlx.Checkpoints(ctx, m, vars, checkpoints.Build(vars).Dir(dir).Keep(2)))
		trainer := start(ctx, m, vars, adam())
		for range 2 {
			must(trainer.NewLoop().RunEpochs(trainer.Shard(twoBatches()), 1))
			require.NoError(t, saver.Save())
		}
	})
	newest := must(filepath.Glob(filepath.Join(dir, "*.bin")))[1]
	require.NoError(t, os.Truncate(newest, 100))
	onRanks(t, 2, func(ctx context.Context, m distributed.ComputationModel) {
		vars := seeded(0)
		_, err := gomlx.Checkpoints(ctx, m, vars, checkpoints.Build(vars).Dir(dir))
		require.ErrorContains(t, err, "move its two files away")
	})
	require.NoError(t, os.Remove(newest))
	require.NoError(t, os.Remove(strings.TrimSuffix(newest, "bin")+"json"))
	onRanks(t, 2, func(ctx context.Context, m distributed.ComputationModel) {
		vars := seeded(0)
		must(gomlx.Checkpoints(ctx, m, vars, checkpoints.Build(vars).Dir(dir)))
		require.EqualValues(t, 2, start(ctx, m, vars, adam()).GlobalStep())
	})
}
