package main

import (
	"context"
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/optimize"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/examples/internal/optdigits"
)

// features counts the pixels and the bias.
const features = optdigits.Pixels + 1

// fit minimizes the mean loss over all ranks' shards, which may be uneven or empty.
func fit(ctx context.Context, m distributed.ComputationModel, shard []optdigits.Row, penalty float64) (*optimize.Result, error) {
	total, err := distributed.AllReduceValue(ctx, m, len(shard), distributed.Sum)
	if err != nil {
		return nil, err
	}
	if m.Rank() != 0 {
		penalty = 0 // it counts once in the sum
	}
	return minimize(ctx, m, logistic(shard, total, penalty), make([]float64, features))
}

// logistic is the part that some of total rows have in the mean loss, plus an L2 penalty.
func logistic(rows []optdigits.Row, total int, penalty float64) term {
	inputs := signed(rows)
	return func(gradient, weights []float64) float64 {
		loss := penalty / 2 * floats.Dot(weights, weights)
		floats.AddScaled(gradient, penalty, weights)
		for _, x := range inputs {
			margin := floats.Dot(weights, x)
			loss += (max(-margin, 0) + math.Log1p(math.Exp(-math.Abs(margin)))) / float64(total)
			floats.AddScaled(gradient, -1/(1+math.Exp(margin))/float64(total), x)
		}
		return loss
	}
}

// signed returns each row's features, negated for an even digit, so that a positive
// product with the weights is a right answer.
func signed(rows []optdigits.Row) [][]float64 {
	inputs := make([][]float64, len(rows))
	for i, row := range rows {
		sign := float64(2*(row.Digit%2) - 1)
		for _, pixel := range row.Image {
			inputs[i] = append(inputs[i], sign*float64(pixel))
		}
		inputs[i] = append(inputs[i], sign)
	}
	return inputs
}

func accuracy(weights []float64, rows []optdigits.Row) float64 {
	correct := 0
	for _, x := range signed(rows) {
		if floats.Dot(weights, x) > 0 {
			correct++
		}
	}
	return float64(correct) / float64(len(rows))
}
