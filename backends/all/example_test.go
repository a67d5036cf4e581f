package all_test

import (
	"fmt"

	_ "github.com/kolo-go/kolo/backends/all"
	"github.com/kolo-go/kolo/distributed"
)

func Example() {
	fmt.Println(distributed.Backends())
	// Output: [mpi nccl serial tcp]
}
