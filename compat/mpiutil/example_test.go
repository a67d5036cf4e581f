package mpiutil_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/compat/mpiutil"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/tensor"
)

func Example() {
	err := inproc.Run(context.Background(), 4, func(ctx context.Context, m distributed.ComputationModel) error {
		c := mpiutil.New(m)
		rank := float32(c.Rank())
		weight, gradient := []float32{1 + rank, 2 + rank}, []float32{rank, 1}
		err := errors.Join(
			c.SyncVariables(ctx, []mpiutil.Variable{{Name: "w", Tensor: tensor.Of(weight)}}),
			c.GroupAllReduce(ctx, []mpiutil.Variable{{Name: "w", Tensor: tensor.Of(gradient)}}, mpiutil.GroupConfig{Mean: true}),
		)
		if c.Rank() == 3 {
			fmt.Println(weight, gradient)
		}
		return errors.Join(err, c.Close())
	})
	fmt.Println(err)
	// Output:
	// [1 2] [1.5 1]
	// <nil>
}
