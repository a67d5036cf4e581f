package distributed_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
)

// The two keep their pieces in different places. The lengths put the end of a
// part just before, at and just after the end of a piece.
func TestAdasumInPlaceGivesTheBitsOfReduceScatter(t *testing.T) {
	const piece = 32 << 10 // float32s
	for _, size := range []int{1, 2, 3, 5} {
		for _, n := range []int{size*piece - 1, size * piece, size*piece + 1, 2*size*piece + 1, 5 * size * piece / 2} {
			require.NoError(t, inproc.Run(t.Context(), size, func(ctx context.Context, m distributed.ComputationModel) error {
				xs, source := make([]float32, n), rand.New(rand.NewPCG(1, uint64(m.Rank())))
				for i := range xs {
					xs[i] = source.Float32()
				}
				share, err := distributed.ReduceScatter(ctx, m, xs, distributed.Adasum, distributed.Prescale(0.3))
				if err == nil {
					err = distributed.AllReduce(ctx, m, xs, distributed.Adasum, distributed.Prescale(0.3))
				}
				first, end := distributed.Share(m, n)
				assert.True(t, slices.Equal(share, xs[first:end]), "%d elements on %d ranks", n, size)
				return err
			}))
		}
	}
}
