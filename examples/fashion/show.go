package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gomlx/gomlx/pkg/core/tensors"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/schollz/progressbar/v3"

	"github.com/kolo-go/kolo/compat/gomlx"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
)

// showProgress draws a bar on standard error for each epoch, with the loss over all ranks.
func showProgress(loop *train.Loop, epochs, perEpoch int) {
	var bar *progressbar.ProgressBar
	loop.OnStart("progress", 0, func(*train.Loop, train.Dataset) error {
		bar = progressbar.NewOptions(perEpoch, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowCount(),
			progressbar.OptionThrottle(250*time.Millisecond), progressbar.OptionOnCompletion(func() { fmt.Fprintln(os.Stderr) }))
		return nil
	})
	loop.OnStep("progress", 0, func(_ *train.Loop, results []*tensors.Tensor) error {
		const movingLoss = 1
		bar.Describe(fmt.Sprintf("epoch %d/%d, loss %.3f", loop.StartStep/perEpoch+1, epochs, tensors.ToScalar[float32](results[movingLoss])))
		return bar.Add(1)
	})
}

// record sends the trainer's gradients through an engine, whose timeline rank 0 writes to path.
func record(ctx context.Context, m distributed.ComputationModel, trainer *gomlx.Trainer, path string) (stop func() error, err error) {
	engine, err := async.New(ctx, m)
	if err != nil {
		return nil, err
	}
	trainer.UseEngine(engine)
	if m.Rank() != 0 {
		return engine.Close, nil
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("-timeline: %w", err), engine.Close())
	}
	timeline := async.NewTimeline(file, false)
	engine.SetTimeline(timeline)
	return func() error { return errors.Join(engine.Close(), timeline.Close(), file.Close()) }, nil
}
