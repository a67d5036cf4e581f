package gomlx_test

import (
	"context"
	"fmt"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/graph"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/datasets"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/compat/gomlx"
	"github.com/kolo-go/kolo/distributed"
)

func line(vars *mlctx.Context, _ any, x []*graph.Node) []*graph.Node {
	return []*graph.Node{graph.Mul(x[0], vars.VariableWithValue("slope", 0.0).ValueGraph(x[0].Graph()))}
}

// Two ranks fit the slope of y = 3x, with two rows each.
func Example() {
	err := inproc.Run(context.Background(), 2, func(ctx context.Context, m distributed.ComputationModel) error {
		backend, err := simplego.New("")
		if err != nil {
			return err
		}
		data, err := datasets.InMemoryFromData(backend, "line", []any{[][]float64{{1}, {2}, {3}, {4}}}, []any{[][]float64{{3}, {6}, {9}, {12}}})
		if err != nil {
			return err
		}
		vars := mlctx.New()
		trainer, err := gomlx.NewTrainer(ctx, m, backend, vars, line, losses.MeanSquaredError, optimizers.StochasticGradientDescent(), nil, nil)
		if err != nil {
			return err
		}
		_, err = trainer.NewLoop().RunEpochs(trainer.Shard(data.BatchSize(4, false)), 20)
		if err == nil && m.Rank() == 0 {
			fmt.Printf("slope: %.2f\n", vars.GetVariable("slope").MustValue().Value())
		}
		return err
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: slope: 3.00
}

// GoMLX's Shuffle cannot be seeded, so each rank takes its own rows and shuffles those.
func ExampleTrainer_Presharded() {
	x, y := [][]float64{{1}, {2}, {3}, {4}, {2}}, [][]float64{{3}, {6}, {9}, {12}, {6}}
	err := inproc.Run(context.Background(), 2, func(ctx context.Context, m distributed.ComputationModel) error {
		backend, err := simplego.New("")
		if err != nil {
			return err
		}
		first, end := distributed.Share(m, len(x))
		data, err := datasets.InMemoryFromData(backend, "line", []any{x[first:end]}, []any{y[first:end]})
		if err != nil {
			return err
		}
		vars := mlctx.New()
		trainer, err := gomlx.NewTrainer(ctx, m, backend, vars, line, losses.MeanSquaredError, optimizers.StochasticGradientDescent(), nil, nil)
		if err != nil {
			return err
		}
		_, err = trainer.NewLoop().RunEpochs(trainer.Presharded(data.Shuffle().BatchSize(2, false)), 50)
		if err == nil && m.Rank() == 0 {
			fmt.Printf("slope: %.2f\n", vars.GetVariable("slope").MustValue().Value())
		}
		return err
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: slope: 3.00
}
