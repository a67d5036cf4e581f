package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/examples/internal/optdigits"
)

const (
	learningRate = 0.1
	momentum     = 0.9
)

// The fields of settings and outcome are exported because they travel between processes.
type settings struct {
	Epochs, Batch int
	Seed          uint64
}

type outcome struct {
	Weights  []float32
	Accuracy float64
}

var defaults = settings{Epochs: 20, Batch: 64, Seed: 1}

// fit trains a network on four fifths of the rows and tests it on the rest.
func fit(ctx context.Context, m distributed.ComputationModel, rows []optdigits.Row, s settings) (outcome, error) {
	trainRows, testRows := optdigits.Split(rows)
	say(m, "ranks: %d, backend: %s, training rows: %d, test rows: %d", m.WorldSize(), m.Backend(), len(trainRows), len(testRows))

	// Ranks that start alike and apply the same gradients stay alike.
	net := newNetwork()
	if m.Rank() == 0 {
		net.randomize(rand.New(rand.NewPCG(s.Seed, 0)))
	}
	if err := distributed.Broadcast(ctx, m, net, 0); err != nil {
		return outcome{}, err
	}
	if err := train(ctx, m, net, trainRows, s); err != nil {
		return outcome{}, err
	}

	correct := 0
	for _, row := range shard(m, testRows) {
		if net.predict(&row) == row.Digit {
			correct++
		}
	}
	correct, err := distributed.AllReduceValue(ctx, m, correct, distributed.Sum)
	if err != nil {
		return outcome{}, err
	}
	accuracy := float64(correct) / float64(len(testRows))
	say(m, "accuracy: %.3f", accuracy)
	return outcome{net, accuracy}, nil
}

// train runs gradient descent with momentum. The number of ranks changes only the rounding.
func train(ctx context.Context, m distributed.ComputationModel, net network, rows []optdigits.Row, s settings) error {
	gradient, velocity := newNetwork(), newNetwork()
	order := rand.New(rand.NewPCG(s.Seed, 1)) // every rank draws the same batches
	for epoch := range s.Epochs {
		order.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
		loss := 0.0
		for batch := range slices.Chunk(rows, s.Batch) {
			// Shards may be uneven, or empty. Dividing by their mean length, not by
			// this one's, gives every row the same weight in the average.
			weight := float32(m.WorldSize()) / float32(len(batch))
			clear(gradient)
			for _, row := range shard(m, batch) {
				loss += net.addGradient(gradient, &row, weight)
			}
			if err := distributed.AllReduce(ctx, m, gradient, distributed.Average); err != nil {
				return err
			}
			for i, g := range gradient {
				velocity[i] = momentum*velocity[i] + g
				net[i] -= learningRate * velocity[i]
			}
		}
		loss, err := distributed.AllReduceValue(ctx, m, loss, distributed.Sum)
		if err != nil {
			return err
		}
		say(m, "epoch %2d of %d: loss %.4f", epoch+1, s.Epochs, loss/float64(len(rows)))
	}
	return nil
}

// shard returns this rank's part of rows.
func shard(m distributed.ComputationModel, rows []optdigits.Row) []optdigits.Row {
	first, end := distributed.Share(m, len(rows))
	return rows[first:end]
}

// say prints a line on rank 0.
func say(m distributed.ComputationModel, format string, args ...any) {
	if m.Rank() == 0 {
		fmt.Printf(format+"\n", args...)
	}
}
