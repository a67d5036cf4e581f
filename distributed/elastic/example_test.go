package elastic_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/elastic"
)

// In an elastic job, Run calls the function again after each change of workers,
// with w and step as last committed. Alone, it calls it once.
func ExampleRun() {
	w, step := []float64{0}, 0
	state, err := elastic.NewState(elastic.Slice("w", w), elastic.Value("step", &step))
	if err != nil {
		log.Fatal(err)
	}
	err = elastic.Run(context.Background(), state, func(ctx context.Context, m distributed.ComputationModel) error {
		for step < 20 {
			gradient, err := distributed.AllReduceValue(ctx, m, w[0]-3, distributed.Average)
			if err != nil {
				return err
			}
			w[0] -= 0.5 * gradient
			step++
			if err := state.Commit(ctx, m); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("w = %.3f after %d steps\n", w[0], step)
	// Output: w = 3.000 after 20 steps
}
