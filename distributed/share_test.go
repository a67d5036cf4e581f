package distributed_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
)

func TestShareOf(t *testing.T) {
	models, err := inproc.New(3)
	require.NoError(t, err)
	pair := func(first, end int) [2]int { return [2]int{first, end} }
	want := map[int][2]int{-1: {}, 0: {0, 3}, 1: {3, 6}, 2: {6, 8}, 3: {}}
	for _, m := range models {
		for rank, share := range want {
			assert.Equal(t, share, pair(distributed.ShareOf(m, rank, 8)), "rank %d", rank)
		}
		assert.Equal(t, want[m.Rank()], pair(distributed.Share(m, 8)))
		assert.Zero(t, pair(distributed.ShareOf(m, 1, -8)))
		assert.NoError(t, m.Close())
	}
	assert.Zero(t, pair(distributed.ShareOf(nil, 0, 8)))
}
