package async_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// Ranks join with their last step still pending, while names fall out of the cache.
func TestJoinWithCallsPending(t *testing.T) {
	const n, names = 3, 6
	for _, capacity := range []int{2, names} {
		everywhere(t, n, func(r rank) {
			for epoch := range 8 {
				steps := rand.New(rand.NewPCG(uint64(epoch), 0)).Perm(n + 1)[:n]
				order := rand.New(rand.NewPCG(uint64(epoch), uint64(1+r.me)))
				pending, want := map[int]*async.Handle[tensor.Tensor]{}, 0
				check := func() {
					for i, h := range pending {
						holds(r, wait(r, h), []int{want * (i + 1)})
					}
				}
				for step := range steps[r.me] {
					check()
					want = 0
					for rank, count := range steps {
						if step < count {
							want += 1 << rank
						}
					}
					for _, i := range order.Perm(names) {
						pending[i] = r.AllReduce(fmt.Sprint("t", i), vector((i+1)<<r.me), distributed.Sum)
					}
				}
				_, err := r.Join(r.ctx)
				assert.NoError(t, err)
				for _, h := range pending {
					assert.True(t, h.Poll())
				}
				check()
			}
		}, async.WithCacheCapacity(capacity))
	}
}
