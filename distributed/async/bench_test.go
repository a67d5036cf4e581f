package async_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// BenchmarkStep times the engine's own work for a step of named allreduces: on one rank nothing travels.
func BenchmarkStep(b *testing.B) {
	for _, n := range []int{1, 1000} {
		b.Run(fmt.Sprint("tensors=", n), func(b *testing.B) {
			ctx := b.Context()
			e, err := async.New(ctx, distributed.Serial())
			require.NoError(b, err)
			defer func() { require.NoError(b, e.Close()) }()
			names, tensors, handles := make([]string, n), make([]tensor.Tensor, n), make([]*async.Handle[tensor.Tensor], n)
			for i := range n {
				names[i], tensors[i] = fmt.Sprint("tensor", i), tensor.Of(make([]float32, 256))
			}
			b.ReportAllocs()
			for b.Loop() {
				for i, t := range tensors {
					handles[i] = e.AllReduce(names[i], t, distributed.Sum)
				}
				for _, h := range handles {
					if _, err := h.Wait(ctx); err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}
