package distributed_test

import (
	"testing"

	"github.com/kolo-go/kolo/distributed"
)

// BenchmarkCall is what this package adds to a backend's time.
func BenchmarkCall(b *testing.B) {
	for name, step := range map[string]int{"same": 0, "alternating": 1} {
		b.Run(name, func(b *testing.B) {
			ctx, m, xs := b.Context(), distributed.Serial(), make([]float32, 2)
			for i := 0; b.Loop(); i ^= step {
				if err := distributed.AllReduce(ctx, m, xs[i:], distributed.Sum); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
