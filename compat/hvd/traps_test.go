package hvd_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kolo-go/kolo/compat/hvd"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// Each of these hangs or crashes Horovod. Here the job stays usable.

func TestOneNameForDifferentCollectives(t *testing.T) {
	everywhere(t, 3, func(r rank) {
		r.mismatch(failure(pick(r, 1, r.Allgather, r.Allreduce)(r.ctx, vector(1), hvd.WithName("x"))), "kind", 1)
	})
}

func TestBadSplitsOnOneRank(t *testing.T) {
	everywhere(t, 3, func(r rank) {
		for _, bad := range [][]int{{1, 1, 2}, {3}, {4, -1, 0}} {
			_, _, err := r.Alltoall(r.ctx, vector(1, 2, 3), pick(r, 2, bad, []int{1, 1, 1}))
			r.mismatch(err, "arguments", 2)
			assert.ErrorContains(t, err, "splits")
		}
	})
}

func TestUnnamedCallAfterOneInAProcessSet(t *testing.T) {
	everywhere(t, 3, func(r rank) {
		if set := r.add(0, 2); set.Included() {
			r.gives(vector(2))(r.Allreduce(r.ctx, vector(1), sum, hvd.WithProcessSet(set)))
		}
		r.gives(vector(3))(r.Allreduce(r.ctx, vector(1), sum))
	})
}

func TestAlltoallOfAScalarOrANegativeSplit(t *testing.T) {
	everywhere(t, 2, func(r rank) {
		_, _, err := r.Alltoall(r.ctx, tensor.Scalar(new(1.0)), nil)
		assert.ErrorIs(t, err, distributed.ErrInvalid)
		_, _, err = r.Alltoall(r.ctx, vector(1, 2), []int{3, -1})
		assert.ErrorIs(t, err, distributed.ErrInvalid)
	})
}

func TestBarrierWhileAPeerHasJoined(t *testing.T) {
	everywhere(t, 2, func(r rank) {
		if r.me == 1 {
			assert.NoError(t, r.Barrier(r.ctx))
		}
		assert.Equal(t, 1, r.join())
		assert.NoError(t, r.Barrier(r.ctx))
	})
}

func TestProcessSetOfARankThatDoesNotExist(t *testing.T) {
	everywhere(t, 2, func(r rank) {
		assert.ErrorIs(t, failure(r.AddProcessSet(r.ctx, hvd.NewProcessSet(0, 2))), distributed.ErrInvalid)
		assert.ErrorIs(t, failure(hvd.New(r.ctx, r.Model(), hvd.WithProcessSets(hvd.NewProcessSet(0, 2)))), distributed.ErrInvalid)
	})
}

func TestCachedAllgatherWhileAPeerHasJoined(t *testing.T) {
	everywhere(t, 2, func(r rank) {
		for range 2 {
			r.gives(vector(0, 1))(r.Allgather(r.ctx, vector(r.me), hvd.WithName("g")))
		}
		if r.me == 1 {
			r.gives(vector(1))(r.Allgather(r.ctx, vector(r.me), hvd.WithName("g")))
		}
		assert.Equal(t, 1, r.join())
	})
}
