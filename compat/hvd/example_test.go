package hvd_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/compat/hvd"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/optim"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// Started by itself the program is one rank. Under "kolo run -np 4" it is four.
func Example() {
	ctx := context.Background()
	if err := hvd.Init(ctx); err != nil {
		fmt.Println(err)
		return
	}
	defer hvd.Shutdown() //nolint:errcheck // it can only report on a timeline, and there is none

	loss := []float32{0.25}
	if _, err := hvd.AllreduceInPlace(ctx, tensor.Of(loss), hvd.WithName("loss")); err != nil {
		fmt.Println(err)
		return
	}
	fmt.Printf("rank %d of %d: mean loss %v\n", hvd.Rank(), hvd.Size(), loss[0])
	// Output: rank 0 of 1: mean loss 0.25
}

// Four ranks in one process fit a weight to targets of 0, 1, 2 and 3.
func ExampleNew() {
	err := inproc.Run(context.Background(), 4, func(ctx context.Context, m distributed.ComputationModel) (err error) {
		h, err := hvd.New(ctx, m)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, h.Shutdown()) }()

		w, dw := []float64{float64(10 * h.Rank())}, []float64{0}
		params := []hvd.Param{{Name: "w", Value: tensor.Of(w), Grad: tensor.Of(dw)}}
		sgd, err := optim.NewSGD(params, optim.SGDConfig{LR: 0.25})
		if err != nil {
			return err
		}
		opt, err := h.DistributedOptimizer(sgd)
		if err != nil {
			return err
		}
		if err := h.BroadcastParameters(ctx, params, 0); err != nil {
			return err
		}
		for range 20 {
			dw[0] = 2 * (w[0] - float64(h.Rank()))
			if err := opt.Step(ctx); err != nil {
				return err
			}
		}
		if h.Rank() == 0 {
			fmt.Printf("w = %.3f\n", w[0])
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// w = 1.500
	// <nil>
}
