package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/kolo-go/kolo/distributed"
)

const (
	byTable  = "table"
	byColumn = "column"

	learningRate = 0.3
	reportEvery  = 50
)

// The streams of random numbers that one seed gives.
const (
	clickStream = iota
	denseStream
	columnStreams // one for each column of each table
)

// The fields of settings are exported because they travel between processes.
type settings struct {
	Split             string
	Tables            sizes
	Dim, Steps, Batch int
	Seed              uint64
}

var defaults = settings{Split: byTable, Tables: sizes{2000, 500, 100, 30, 10, 4}, Dim: 8, Steps: 500, Batch: 128, Seed: 1}

// train returns each step's loss, and reports to out on rank 0. No sample comes twice,
// so every loss is on data that the network has not seen.
func train(ctx context.Context, m distributed.ComputationModel, s settings, out io.Writer) ([]float64, error) {
	net, err := newNetwork[float32](ctx, m, s)
	if err != nil {
		return nil, err
	}
	if m.Rank() != 0 {
		out = io.Discard
	}
	fmt.Fprintf(out, "ranks: %d, backend: %s, split: by %s, data: generated clicks\n", m.WorldSize(), m.Backend(), s.Split)
	for rank, pieces := range net.embeddings.pieces {
		fmt.Fprintf(out, "rank %d holds %s\n", rank, describe(pieces))
	}

	clicks := rand.New(rand.NewPCG(s.Seed, clickStream)) // every rank draws the same batches
	var losses []float64
	for reported := 0; len(losses) < s.Steps; {
		loss, err := net.step(ctx, generate[float32](clicks, s.Tables, s.Batch), learningRate)
		if err != nil {
			return nil, fmt.Errorf("step %d: %w", len(losses)+1, err)
		}
		losses = append(losses, loss)
		if done := len(losses); done%reportEvery == 0 || done == s.Steps {
			fmt.Fprintf(out, "steps %3d to %3d: mean loss %.4f\n", reported+1, done, mean(losses[reported:]))
			reported = done
		}
	}
	return losses, nil
}

type network[T float] struct {
	m          distributed.ComputationModel
	embeddings *embeddings[T]
	dense      *dense[T]
}

func newNetwork[T float](ctx context.Context, m distributed.ComputationModel, s settings) (network[T], error) {
	e, err := newEmbeddings[T](m, s)
	if err != nil {
		return network[T]{}, err
	}
	d := newDense[T](s)
	return network[T]{m, e, d}, distributed.Broadcast(ctx, m, d.weights, 0)
}

// step returns the batch's mean loss, and moves all weights down its gradient.
func (n network[T]) step(ctx context.Context, batch []sample[T], rate T) (float64, error) {
	vectors, err := n.embeddings.lookUp(ctx, batch)
	if err != nil {
		return 0, err
	}

	// Every sample counts as 1/len(batch) wherever it is, so uneven shares simply add up.
	scale, loss := 1/float64(len(batch)), 0.0
	first, end := distributed.Share(n.m, len(batch))
	gradients := make([][][]T, end-first)
	clear(n.dense.gradient)
	for i, s := range batch[first:end] {
		var own float64
		own, gradients[i] = n.dense.learn(s, vectors[i], scale)
		loss += scale * own
	}

	if err := n.embeddings.update(ctx, batch, gradients, rate); err != nil {
		return 0, err
	}
	if err := distributed.AllReduce(ctx, n.m, n.dense.gradient, distributed.Sum); err != nil {
		return 0, err
	}
	addScaled(n.dense.weights, -rate, n.dense.gradient)
	return distributed.AllReduceValue(ctx, n.m, loss, distributed.Sum)
}

// describe words one rank's pieces, which all have the same columns.
func describe(pieces []piece) string {
	if len(pieces) == 0 || pieces[0].width() == 0 {
		return "no embeddings"
	}
	var tables []int
	for _, p := range pieces {
		tables = append(tables, p.table)
	}
	return fmt.Sprintf("columns %d to %d of tables %v", pieces[0].first, pieces[0].end-1, tables)
}

func mean(xs []float64) (m float64) {
	for _, x := range xs {
		m += x / float64(len(xs))
	}
	return m
}
