package inproc_test

import (
	"context"
	"fmt"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
)

func ExampleRun() {
	err := inproc.Run(context.Background(), 4, func(ctx context.Context, m distributed.ComputationModel) error {
		sum, err := distributed.AllReduceValue(ctx, m, m.Rank(), distributed.Sum)
		if m.Rank() == 0 {
			fmt.Println("sum", sum, "over", m.NNodes(), "nodes")
		}
		return err
	}, inproc.WithHosts("a", "b", "a", "a"))
	fmt.Println(err)
	// Output:
	// sum 6 over 2 nodes
	// <nil>
}

func ExampleFailAt() {
	err := inproc.Run(context.Background(), 3, func(ctx context.Context, m distributed.ComputationModel) error {
		for range 10 {
			if err := m.Barrier(ctx); err != nil {
				return err
			}
		}
		return nil
	}, inproc.FailAt(1, 5))
	fmt.Println(err)
	// Output:
	// rank 1: kolo: Barrier on rank 1: injected failure at call 5
	// rank 0: kolo: Barrier on rank 0: lost rank 1 on localhost: injected failure at call 5
	// rank 2: kolo: Barrier on rank 2: lost rank 1 on localhost: injected failure at call 5
}
