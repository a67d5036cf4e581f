package main

import (
	"testing"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	"github.com/stretchr/testify/assert"
)

func TestProductHasTheStockGradients(t *testing.T) {
	gradients := func(multiply func(x, w *graph.Node) *graph.Node) []*tensors.Tensor {
		return graph.MustNewExec(simplego.GetBackend(), func(x, w *graph.Node) []*graph.Node {
			return graph.Gradient(graph.ReduceAllSum(graph.Square(multiply(x, w))), x, w)
		}).MustExec([][]float32{{1, 2, 3}, {-4, 5, 0}}, [][]float32{{1, 0, 2, -1}, {3, 1, 0, 2}, {-2, 4, 1, 1}})
	}
	want, got := gradients(graph.MatMul), gradients(product)
	assert.Equal(t, want[0].Value(), got[0].Value())
	assert.Equal(t, want[1].Value(), got[1].Value())
}
