package tensor_test

import (
	"fmt"
	"log"

	"github.com/kolo-go/kolo/distributed/tensor"
)

// A tensor and its rows share the caller's memory.
func ExampleOf() {
	xs := []float32{1, 2, 3, 4, 5, 6}
	t := tensor.Of(xs, 3, 2)
	if err := t.Rows(1, 2).Zero(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(t, xs)
	// Output: float32[3 2] [1 2 0 0 5 6]
}
