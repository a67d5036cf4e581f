package rabit_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kolo-go/kolo/compat/rabit"
	"github.com/kolo-go/kolo/spawn"
)

var addUp = spawn.Register("add up", func(ctx context.Context, args []string) (total int, err error) {
	if _, err := rabit.Init(ctx, args); err != nil {
		return 0, err
	}
	version, err := rabit.LoadCheckPoint(ctx, &total)
	for ; err == nil && version < 3; version++ {
		xs := []int{rabit.GetRank() + 1}
		if err = rabit.Allreduce(ctx, xs, rabit.Sum, nil); err == nil {
			total += xs[0]
			err = rabit.CheckPoint(ctx, &total)
		}
	}
	if err != nil {
		return 0, err
	}
	return total, rabit.Finalize(ctx)
})

// The mock kills rank 1 in version 2. It starts again, and takes the total from rank 0's memory.
// The launcher is package spawn, so main begins with spawn.Main.
func Example() {
	results, err := addUp.Run(context.Background(), 2, []string{"mock=1,2,0,0"}, spawn.WithMaxRespawns(1))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(results[0].Value, results[1].Value)
	// Output: 9 9
}
