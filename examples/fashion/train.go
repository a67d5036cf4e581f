package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/context/checkpoints"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/metrics"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"

	"github.com/kolo-go/kolo/compat/gomlx"
	"github.com/kolo-go/kolo/distributed"
)

// timing is what one rank spent on training.
type timing struct {
	Steps                int
	CPU                  int // the one that it was pinned to, if it was
	Total, Communication time.Duration
}

func (t timing) step() time.Duration { return t.Total / time.Duration(t.Steps) }

func (t timing) share() float64 { return t.Communication.Seconds() / t.Total.Seconds() }

// fit trains the network, and has rank 0 print its accuracy on the test images.
func fit(ctx context.Context, m distributed.ComputationModel, training, test images, s settings) (spent timing, err error) {
	var config string
	if s.Measure {
		config = "parallelism=0,ops_sequential"
	}
	backend, err := simplego.New(config)
	if err != nil {
		return spent, err
	}
	defer backend.Finalize()
	vars := mlctx.New()
	vars.SetParam(mlctx.ParamInitialSeed, s.Seed)
	perEpoch := (len(training.labels)-1)/s.Batch + 1

	const epochParam = "steps_per_epoch" // a checkpoint replaces it by its own
	vars.SetParam(epochParam, perEpoch)

	var saver *checkpoints.Handler // whose Save does nothing while it is nil
	if s.Checkpoints != "" {
		if saver, err = gomlx.Checkpoints(ctx, m, vars, checkpoints.Build(vars).Dir(s.Checkpoints)); err != nil {
			return spent, err
		}
	}
	if saved := mlctx.GetParamOr(vars, epochParam, perEpoch); saved != perEpoch {
		return spent, fmt.Errorf("%w: an epoch has %d steps, and had %d in the checkpoint in %s: resume with that run's -batch and -data",
			distributed.ErrInvalid, perEpoch, saved, s.Checkpoints)
	}
	trainer, err := gomlx.NewTrainer(ctx, m, backend, vars,
		network(s.Rate, s.Epochs*perEpoch), losses.SparseCategoricalCrossEntropyLogits, optimizers.Adam().Done(),
		nil, []metrics.Interface{metrics.NewSparseCategoricalAccuracy("Accuracy", "acc")})
	if err != nil {
		return spent, err
	}
	loop := trainer.NewLoop()

	if s.Timeline != "" {
		stop, failed := record(ctx, m, trainer, s.Timeline)
		if failed != nil {
			return spent, failed
		}
		defer func() { err = errors.Join(err, stop()) }()
	}
	speaks := m.Rank() == 0 && !s.Measure
	if speaks {
		showProgress(loop, s.Epochs, perEpoch)
	}
	watch(loop, trainer, &spent)

	data := &batches{set: training, size: s.Batch}
	for epoch := loop.LoopStep / perEpoch; epoch < s.Epochs; epoch++ {
		data.order = rand.New(rand.NewPCG(uint64(s.Seed), uint64(epoch))).Perm(len(training.labels)) // alike on all ranks
		if _, err := loop.RunEpochs(trainer.Shard(data), 1); err != nil {
			return spent, err
		}
		if err := saver.Save(); err != nil {
			return spent, err
		}
	}
	if s.Measure {
		return spent, nil
	}

	data = &batches{set: test, size: s.Batch, order: make([]int, len(test.labels))}
	for i := range data.order {
		data.order[i] = i
	}
	results, err := trainer.Eval(trainer.Shard(data))
	if err != nil || !speaks {
		return spent, err
	}
	if spent.Steps > 0 {
		fmt.Printf("ranks: %d, a step: %v, communication: %.1f%%\n", m.WorldSize(), spent.step().Round(10*time.Microsecond), 100*spent.share())
	}
	fmt.Printf("accuracy: %.3f\n", tensors.ToScalar[float32](results[len(results)-1]))
	return spent, nil
}

// watch keeps spent up to date. It starts after the first step, which builds the graphs.
func watch(loop *train.Loop, trainer *gomlx.Trainer, spent *timing) {
	var (
		start  time.Time
		before time.Duration
	)
	loop.OnStep("timing", 0, func(*train.Loop, []*tensors.Tensor) error {
		if start.IsZero() {
			start, before = time.Now(), trainer.CommunicationTime()
		} else {
			*spent = timing{Steps: spent.Steps + 1, Total: time.Since(start), Communication: trainer.CommunicationTime() - before}
		}
		return nil
	})
}
