package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/kolo-go/kolo/compat/hvd"
	"github.com/kolo-go/kolo/distributed/optim"
	"github.com/kolo-go/kolo/distributed/tensor"
	"github.com/kolo-go/kolo/examples/internal/optdigits"
	"github.com/kolo-go/kolo/examples/internal/softmax"
)

const baseRate = 0.1 // the learning rate of one rank

// train is the life of one worker, whenever it was started.
func train(ctx context.Context) error {
	trainRows, testRows := optdigits.Split(optdigits.Load())
	if err := hvd.Init(ctx); err != nil {
		return err
	}
	defer hvd.Shutdown() //nolint:errcheck // every collective has reported by then

	const size = optdigits.Classes * (optdigits.Pixels + 1)
	model, gradient := make(softmax.Layer, size), make(softmax.Layer, size)
	params := []hvd.Param{{Name: "weights", Value: tensor.Of(model), Grad: tensor.Of(gradient)}}
	sgd, err := optim.NewSGD(params, optim.SGDConfig{LR: baseRate * float64(hvd.Size()), Momentum: 0.9})
	if err != nil {
		return err
	}
	optimizer, err := hvd.DistributedOptimizer(sgd)
	if err != nil {
		return err
	}
	sampler, err := hvd.ElasticSampler(len(trainRows), true, 0)
	if err != nil {
		return err
	}
	epoch := 1
	uses, inStep := make([]int32, len(trainRows)), make([]int32, len(trainRows)) // by row, to show that none is lost or repeated
	state, err := hvd.TorchState(params, optimizer, sampler.Attr("sampler"), hvd.Attr("epoch", &epoch), hvd.Attr("uses", &uses))
	if err != nil {
		return err
	}
	state.RegisterResetCallbacks(func(context.Context) error { return sgd.SetLR(baseRate * float64(hvd.Size())) })

	err = hvd.ElasticRun(ctx, state, func(ctx context.Context) error {
		say("ranks: %d, from row %d of epoch %d; rank 0 is process %d", hvd.Size(), sampler.StateDict().ProcessedNum, epoch, os.Getpid())
		for ; epoch <= *epochs; epoch++ {
			batches, err := sampler.Batches(*batch)
			if err != nil {
				return err
			}
			for i, b := range batches {
				if err := optimizer.ZeroGrad(); err != nil {
					return err
				}
				// Ranks may have uneven parts, or none. This gives every row the same weight in the average.
				weight := float32(hvd.Size()) / float32(b.Total)
				for _, row := range b.Indices {
					model.AddGradient(gradient, trainRows[row].Image[:], trainRows[row].Digit, weight)
				}
				if err := count(ctx, uses, inStep, b.Indices); err != nil {
					return err
				}
				disturb(epoch, i)
				if err := optimizer.Step(ctx); err != nil {
					return err
				}
				sampler.RecordBatch(i, *batch)
				if err := state.Commit(ctx); err != nil {
					return err
				}
				if *verbose {
					say("committed row %d of epoch %d on %d ranks", sampler.StateDict().ProcessedNum, epoch, hvd.Size())
				}
			}
			sampler.SetEpoch(epoch)
			say("epoch %2d of %d: %.3f of the training rows are right", epoch, *epochs, accuracy(model, trainRows))
		}
		return nil
	})
	if err != nil {
		return err
	}
	say("accuracy: %.3f", accuracy(model, testRows))
	if row := slices.IndexFunc(uses, func(n int32) bool { return int(n) != *epochs }); row >= 0 {
		return fmt.Errorf("row %d was counted %d times in %d epochs", row, uses[row], *epochs)
	}
	say("rows: every one of %d was counted once in each of %d epochs", len(uses), *epochs)
	return nil
}

// count adds one to the uses of the rows that any rank has in this step. inStep is scratch memory.
func count(ctx context.Context, uses, inStep []int32, own []int) error {
	clear(inStep)
	for _, row := range own {
		inStep[row]++
	}
	if _, err := hvd.AllreduceInPlace(ctx, tensor.Of(inStep), hvd.WithName("rows"), hvd.WithOp(hvd.Sum)); err != nil {
		return err
	}
	for row, n := range inStep {
		uses[row] += n
	}
	return nil
}

// disturb does what -pause and -crash ask for.
func disturb(epoch, step int) {
	time.Sleep(*pause)
	if epoch == *crash && step == 1 && os.Getenv("KOLO_RANK") == "0" {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
}

func say(format string, args ...any) {
	if hvd.Rank() == 0 {
		fmt.Printf(format+"\n", args...)
	}
}

func accuracy(model softmax.Layer, rows []optdigits.Row) float64 {
	correct := 0
	for i := range rows {
		if model.Predict(rows[i].Image[:]) == rows[i].Digit {
			correct++
		}
	}
	return float64(correct) / float64(len(rows))
}
