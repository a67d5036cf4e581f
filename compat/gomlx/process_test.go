package gomlx_test

import (
	"context"
	"errors"
	"testing"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/stretchr/testify/require"

	_ "github.com/kolo-go/kolo/backends/tcp"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/spawn"
)

func TestMain(m *testing.M) {
	spawn.Main()
	m.Run()
}

// trace takes 200 steps, and returns the values of the variables after each.
func trace(loop *train.Loop, ds train.Dataset) (all []float32, err error) {
	vars := loop.Trainer.Context()
	loop.OnStep("trace", 0, func(*train.Loop, []*tensors.Tensor) error {
		all = append(all, values(vars)...)
		return nil
	})
	_, err = loop.RunEpochs(ds, 100)
	return all, err
}

func twoBatches() train.Dataset { return &rows{spans: [][2]int{{0, 16}, {16, 32}}} }

var traced = spawn.Register("traced", func(ctx context.Context, _ struct{}) ([]float32, error) {
	m, err := distributed.Init(ctx)
	if err != nil {
		return nil, err
	}
	trainer := start(ctx, m, seeded(m.Rank()), adam())
	all, err := trace(trainer.NewLoop(), trainer.Shard(twoBatches()))
	return all, errors.Join(err, m.Close())
})

func TestProcessesMatchOneTrainerAtEveryStep(t *testing.T) {
	vars := seeded(0)
	stock := train.NewTrainer(must(simplego.New("")), vars, model, losses.MeanSquaredError, adam(), nil, nil)
	want := must(trace(train.NewLoop(stock), twoBatches()))
	require.Len(t, want, 200*len(values(vars)))

	results, err := traced.Run(t.Context(), 2, struct{}{}, spawn.WithOutput(nil, t.Output()), spawn.WithEnv("GORACE=atexit_sleep_ms=0"))
	require.NoError(t, err)
	require.Equal(t, results[0].Value, results[1].Value, "both ranks have the same bits")
	require.InDeltaSlice(t, want, results[0].Value, 1e-5)
}
