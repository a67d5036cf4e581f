package optim_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/optim"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// Each of three ranks pulls w toward its own number, and w settles at their mean.
func Example() {
	err := inproc.Run(context.Background(), 3, func(ctx context.Context, m distributed.ComputationModel) error {
		e, err := async.New(ctx, m)
		if err != nil {
			return err
		}
		w, dw := []float32{5}, []float32{0}
		params := []optim.Param{{Name: "w", Value: tensor.Of(w), Grad: tensor.Of(dw)}}
		sgd, err := optim.NewSGD(params, optim.SGDConfig{LR: 0.5})
		if err != nil {
			return err
		}
		opt, err := optim.NewDistributed(e, sgd)
		if err != nil {
			return err
		}
		if err := optim.BroadcastParams(ctx, e, params, 0); err != nil {
			return err
		}
		for range 20 {
			dw[0] = w[0] - float32(m.Rank())
			if err := opt.Ready("w"); err != nil { // starts the reduction of dw
				return err
			}
			if err := opt.Step(ctx); err != nil {
				return err
			}
		}
		if m.Rank() == 0 {
			fmt.Printf("w = %.3f\n", w[0])
		}
		return e.Close()
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: w = 1.000
}
