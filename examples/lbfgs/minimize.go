package main

import (
	"cmp"
	"context"
	"slices"

	"gonum.org/v1/gonum/optimize"

	"github.com/kolo-go/kolo/distributed"
)

// tolerance ends the search once no element of the gradient is larger.
const tolerance = 1e-6

// A term returns one rank's part of the objective at x, and adds its gradient to gradient.
type term func(gradient, x []float64) float64

// minimize finds the least sum of all ranks' terms. They pass the same start.
func minimize(ctx context.Context, m distributed.ComputationModel, own term, start []float64) (*optimize.Result, error) {
	var (
		sums   = make([]float64, 1+len(start)) // the value and then the gradient
		at     []float64                       // where sums is from
		failed error
	)
	// gonum asks for the value and the gradient apart, and one allreduce serves both.
	evaluate := func(x []float64) []float64 {
		if failed == nil && !slices.Equal(x, at) {
			at = append(at[:0], x...)
			clear(sums)
			sums[0] = own(sums[1:], x)
			failed = distributed.AllReduce(ctx, m, sums, distributed.Sum)
		}
		return sums
	}
	result, err := optimize.Minimize(optimize.Problem{
		Func: func(x []float64) float64 { return evaluate(x)[0] },
		Grad: func(gradient, x []float64) { copy(gradient, evaluate(x)[1:]) },
		// Those two cannot return an error, but gonum calls this after each evaluation.
		Status: func() (optimize.Status, error) { return optimize.NotTerminated, failed },
	}, start, &optimize.Settings{GradientThreshold: tolerance}, &optimize.LBFGS{})
	if err := cmp.Or(failed, err); err != nil {
		return nil, err
	}
	return result, nil
}
