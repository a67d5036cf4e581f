package spawn

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
)

// sum adds x over the ranks. Given 0, rank 1 fails instead.
var sum = Register("sum", func(ctx context.Context, x int) (_ int, err error) {
	m, err := distributed.Init(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	if x == 0 && m.Rank() == 1 {
		return 0, errOwn
	}
	xs := []int{x}
	err = distributed.AllReduce(ctx, m, xs, distributed.Sum)
	return xs[0], err
})

func TestJobsAtOnceStayApart(t *testing.T) {
	var jobs sync.WaitGroup
	for x := 1; x <= 20; x++ {
		jobs.Go(func() {
			results, err := sum.Run(t.Context(), 2, x)
			assert.NoError(t, err)
			assert.Equal(t, []int{2 * x, 2 * x}, values(results))
		})
	}
	jobs.Wait()
}

func Test64Ranks(t *testing.T) {
	results, err := sum.Run(t.Context(), 64, 1)
	require.NoError(t, err)
	assert.Equal(t, slices.Repeat([]int{64}, 64), values(results))
}

func TestPeersOfAFailedRankNameIt(t *testing.T) {
	results, err := sum.Run(t.Context(), 3, 0, patient)
	assert.Equal(t, 1, blamed(t, err).Rank)
	assert.ErrorIs(t, err, errOwn)
	for _, rank := range []int{0, 2} {
		var peer *distributed.PeerError
		require.ErrorAs(t, results[rank].Err, &peer)
		assert.Equal(t, 1, peer.Rank)
	}
}

func BenchmarkJobOf64(b *testing.B) {
	for b.Loop() {
		_, err := sum.Run(b.Context(), 64, 1)
		require.NoError(b, err)
	}
}
