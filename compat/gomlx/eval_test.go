package gomlx_test

import (
	"context"
	"testing"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
)

// Ranks have other seeds, so only rank 0's variables give the stock trainer's results.
func TestEvaluatingBeforeTraining(t *testing.T) {
	data := func() *rows { return &rows{spans: [][2]int{{0, 16}}} }
	for name, c := range map[string]struct {
		spans [][2]int
		alone bool
	}{
		"all ranks":              {[][2]int{{0, 7}}, false},
		"one rank has no rows":   {[][2]int{{0, 1}}, false},
		"one rank starts late":   {[][2]int{{0, 1}, {1, 9}}, false},
		"rank 0 evaluates alone": {[][2]int{{0, 7}}, true},
	} {
		t.Run(name, func(t *testing.T) {
			want := seeded(0)
			stock := train.NewTrainer(must(simplego.New("")), want.Checked(false), model, losses.MeanSquaredError, adam(), nil, nil)
			first := scalars(must(stock.Eval(&rows{spans: c.spans})))
			must(train.NewLoop(stock).RunEpochs(data(), 5))
			wanted := values(want)
			onRanks(t, 2, func(ctx context.Context, m distributed.ComputationModel) {
				vars := seeded(m.Rank())
				trainer := start(ctx, m, vars, adam())
				if !c.alone {
					require.InDeltaSlice(t, first, scalars(must(trainer.Eval(trainer.Shard(&rows{spans: c.spans})))), 1e-6)
				} else if m.Rank() == 0 {
					require.Equal(t, first, scalars(must(trainer.Trainer.Eval(&rows{spans: c.spans}))))
				}
				must(trainer.NewLoop().RunEpochs(trainer.Shard(data()), 5))
				require.InDeltaSlice(t, wanted, values(vars), 1e-5)
			})
		})
	}
}
