// Command hello sums the ranks' numbers. Start it with: kolo run -np 4 ./hello
package main

import (
	"context"
	"fmt"
	"log"

	_ "github.com/kolo-go/kolo/backends/tcp"
	"github.com/kolo-go/kolo/distributed"
)

func main() {
	ctx := context.Background()
	m, err := distributed.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}

	xs := []int{1, m.Rank()}
	if err := distributed.AllReduce(ctx, m, xs, distributed.Sum); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("rank %d of %d has the sums %v\n", m.Rank(), m.WorldSize(), xs)

	if err := m.Close(); err != nil {
		log.Fatal(err)
	}
}
