package mpi_test

import (
	"context"
	"fmt"
	"log"

	_ "github.com/kolo-go/kolo/backends/mpi"
	"github.com/kolo-go/kolo/distributed"
)

// Under mpirun -n 4 this program runs on that MPI and counts 4. Alone it is serial, and loads no library.
func Example() {
	ctx := context.Background()
	m, err := distributed.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}
	count, err := distributed.AllReduceValue(ctx, m, 1, distributed.Sum)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(m.Backend(), "counts", count)
	if err := m.Close(); err != nil { // this finalizes MPI
		log.Fatal(err)
	}
	// Output: serial counts 1
}
