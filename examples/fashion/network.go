package main

import (
	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/layers/activations"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"
)

const (
	hidden    = 64
	meanPixel = 73 // of the training images
)

// network returns a model with one hidden layer, whose learning rate falls to zero over so many steps.
func network(rate float64, steps int) train.ModelFn {
	return func(vars *mlctx.Context, _ any, inputs []*graph.Node) []*graph.Node {
		if g := inputs[0].Graph(); vars.IsTraining(g) {
			done := graph.ConvertDType(optimizers.GetGlobalStepVar(vars).ValueGraph(g), dtypes.Float32)
			left := graph.OneMinus(graph.DivScalar(done, float64(steps)))
			optimizers.LearningRateVar(vars, dtypes.Float32, rate).SetValueGraph(graph.MulScalar(left, rate))
		}
		x := graph.MulScalar(graph.AddScalar(graph.ConvertDType(inputs[0], dtypes.Float32), -meanPixel), 1.0/255)
		x = activations.Relu(dense(vars.In("hidden"), x, hidden))
		return []*graph.Node{dense(vars.In("logits"), x, classes)}
	}
}

// dense is layers.Dense, with the faster gradient of product.
func dense(vars *mlctx.Context, x *graph.Node, width int) *graph.Node {
	weights := vars.VariableWithShape("weights", shapes.Make(x.DType(), x.Shape().Dim(1), width))
	biases := vars.VariableWithValue("biases", [][]float32{make([]float32, width)})
	return graph.Add(product(x, weights.ValueGraph(x.Graph())), biases.ValueGraph(x.Graph()))
}

// product multiplies two matrices, and has matrix products as its gradients. GoMLX's own are
// sums over a tensor of rows × inputs × outputs, which XLA optimizes away and simplego computes.
func product(x, w *graph.Node) *graph.Node {
	var dy *graph.Node // the backward pass reaches the result before the factors
	y := graph.Einsum("bi,io->bo",
		graph.IdentityWithCustomGradient(x, func(_, _ *graph.Node) *graph.Node { return graph.Einsum("bo,io->bi", dy, w) }),
		graph.IdentityWithCustomGradient(w, func(_, _ *graph.Node) *graph.Node { return graph.Einsum("bi,bo->io", x, dy) }))
	return graph.IdentityWithCustomGradient(y, func(_, v *graph.Node) *graph.Node {
		dy = v
		return v
	})
}
