package tcp_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/testutil/tcptest"
)

// Rank 0 reduces in place. At the end it aborts, and so fails the others' call.
func TestAllReduceIntoMeetsAllReduceAndSparesSrc(t *testing.T) {
	const n = 100_000
	for _, hosts := range []string{"aaa", "aab"} {
		for _, check := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/check=%v", hosts, check), func(t *testing.T) {
				ctx := t.Context()
				models, err := tcptest.World(ctx, strings.Split(hosts, ""), distributed.WithCheck(check))
				require.NoError(t, err)
				ones, threes := slices.Repeat([]int32{1}, n), slices.Repeat([]int32{3}, n)
				var ranks, summed sync.WaitGroup
				summed.Add(len(models))
				for rank, m := range models {
					ranks.Go(func() {
						defer m.Close() //nolint:errcheck // it is broken on purpose
						src, dst := slices.Clone(ones), slices.Clone(ones)
						if rank == 0 {
							assert.NoError(t, distributed.AllReduce(ctx, m, dst, distributed.Sum))
						} else {
							clear(dst)
							assert.NoError(t, distributed.AllReduceInto(ctx, m, dst, src, distributed.Sum))
						}
						assert.True(t, slices.Equal(dst, threes), "the sum on rank %d", rank)
						summed.Done()
						summed.Wait()
						if rank == 0 {
							m.Abort(assert.AnError)
							return
						}
						assert.Error(t, distributed.AllReduceInto(ctx, m, dst, src, distributed.Sum))
						assert.True(t, slices.Equal(src, ones), "src on rank %d", rank)
						assert.True(t, slices.Equal(dst, threes), "rank %d copied src to dst", rank)
					})
				}
				ranks.Wait()
			})
		}
	}
}

// The receiver of the second message comes only once its Send has returned.
func TestLongMessagesFromAlloc(t *testing.T) {
	const n = 1 << 18
	sent := make(chan struct{})
	require.NoError(t, together(world(t, 2), func(m distributed.ComputationModel) error {
		xs, free := distributed.Alloc[int](m, n)
		defer free()
		for i := range 2 {
			if m.Rank() == 1 {
				if i == 1 {
					<-sent
				}
				assert.NoError(t, distributed.RecvInto(t.Context(), m, xs, 0))
				assert.True(t, slices.Equal(xs, slices.Repeat([]int{i + 1}, n)))
				continue
			}
			copy(xs, slices.Repeat([]int{i + 1}, n))
			assert.NoError(t, distributed.Send(t.Context(), m, xs, 1))
			if clear(xs); i == 1 {
				close(sent)
			}
		}
		return m.Barrier(t.Context())
	}))
}
