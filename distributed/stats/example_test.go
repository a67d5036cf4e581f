package stats_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/stats"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// Ranks weigh by how many values they have, and may have none.
func ExampleGlobal() {
	shards := [][]float32{{1, 2, 3, 4}, {5}, {}}
	err := inproc.Run(context.Background(), 3, func(ctx context.Context, m distributed.ComputationModel) error {
		moments, err := stats.Global(ctx, m, tensor.Of(shards[m.Rank()]))
		if m.Rank() == 0 {
			fmt.Printf("count %d, mean %.2f, variance %.2f\n", moments.Count, moments.Mean, moments.Variance())
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: count 5, mean [3.00], variance [2.00]
}
