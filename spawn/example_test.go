package spawn_test

import (
	"context"
	"fmt"
	"log"
	"os"

	_ "github.com/kolo-go/kolo/backends/tcp"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/spawn"
)

// A function is registered in a package-level variable, and main begins with spawn.Main.
var sumBelow = spawn.Register("sum below", func(ctx context.Context, n int) (int, error) {
	m, err := distributed.Init(ctx)
	if err != nil {
		return 0, err
	}
	defer m.Close() //nolint:errcheck // the collective has reported by then
	sum := 0
	for i := m.Rank(); i < n; i += m.WorldSize() {
		sum += i
	}
	return distributed.AllReduceValue(ctx, m, sum, distributed.Sum)
})

func ExampleFunc_Run() {
	results, err := sumBelow.Run(context.Background(), 3, 100)
	if err != nil {
		log.Fatal(err)
	}
	for rank, r := range results {
		fmt.Println("rank", rank, "returned", r.Value)
	}
	// Output:
	// rank 0 returned 4950
	// rank 1 returned 4950
	// rank 2 returned 4950
}

func ExampleCommand() {
	argv := []string{"sh", "-c", "echo rank $KOLO_RANK of $KOLO_WORLD_SIZE"}
	if err := spawn.Command(context.Background(), 2, argv, spawn.WithOutput(os.Stdout, os.Stderr)); err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// [0]<stdout>:rank 0 of 2
	// [1]<stdout>:rank 1 of 2
}
