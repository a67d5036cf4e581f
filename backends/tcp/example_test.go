package tcp_test

import (
	"context"
	"fmt"
	"log"

	_ "github.com/kolo-go/kolo/backends/tcp"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/spawn"
)

var addRanks = spawn.Register("add ranks", func(ctx context.Context, _ struct{}) (string, error) {
	m, err := distributed.Init(ctx)
	if err != nil {
		return "", err
	}
	defer m.Close() //nolint:errcheck // the collective has reported by then
	sum, err := distributed.AllReduceValue(ctx, m, m.Rank(), distributed.Sum)
	return fmt.Sprint("the sum on ", m.Backend(), " is ", sum), err
})

// Under a launcher, Init picks tcp. The launcher here is package spawn, so main begins with spawn.Main.
func Example() {
	results, err := addRanks.Run(context.Background(), 3, struct{}{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(results[0].Value)
	// Output: the sum on tcp is 3
}
