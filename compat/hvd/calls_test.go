package hvd_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kolo-go/kolo/compat/hvd"
	"github.com/kolo-go/kolo/distributed"
)

func TestPollAndSynchronize(t *testing.T) {
	everywhere(t, 2, func(r rank) {
		if r.me == 1 {
			assert.NoError(t, r.Barrier(r.ctx))
		}
		h := r.AllreduceAsync(vector(float32(r.me)), hvd.WithName("x"))
		if r.me == 0 {
			assert.False(t, hvd.Poll(h))
			assert.NoError(t, r.Barrier(r.ctx))
		}
		for range 2 {
			r.gives(vector[float32](0.5))(hvd.Synchronize(r.ctx, h))
			assert.True(t, hvd.Poll(h))
		}
		assert.ErrorIs(t, failure(hvd.Synchronize[hvd.Tensor](r.ctx, nil)), distributed.ErrInvalid)
	})
}

func TestABadArgumentOnOneRankFailsAll(t *testing.T) {
	everywhere(t, 3, func(r rank) {
		x := vector[float32](1)
		for reason, err := range map[string]error{
			"does not take WithOp":        failure(r.Allgather(r.ctx, x, pick(r, 1, sum, hvd.Option{}))),
			"does not take WithNumGroups": failure(r.Allreduce(r.ctx, x, pick(r, 1, hvd.WithNumGroups(2), hvd.Option{}))),
			"Compression(9) is unknown":   failure(r.Allreduce(r.ctx, x, hvd.WithCompression(pick(r, 1, 9, hvd.CompressionNone)))),
			"the root, rank 3, is not in": failure(r.Broadcast(r.ctx, x, pick(r, 1, 3, 0))),
			"the root, rank -1, is not":   failure(hvd.BroadcastObjectOn(r.ctx, r.Instance, "", pick(r, 1, -1, 0))),
		} {
			r.mismatch(err, "arguments", 1)
			assert.ErrorContains(t, err, reason)
		}
		assert.ErrorContains(t, failure(r.Allreduce(r.ctx, pick(r, 1, hvd.Tensor{}, x))), "the zero value")
	})
}

func TestBF16AndMixedGroups(t *testing.T) {
	on(t, onInproc, 2, func(r rank) {
		ts := []hvd.Tensor{vector[float32](1e-8, 1.001), vector[int32](1001)}
		got, err := r.GroupedAllreduce(r.ctx, ts, sum, hvd.WithCompression(hvd.CompressionBF16))
		if assert.NoError(t, err) {
			r.same(vector(2*distributed.NewBFloat16(1e-8).Float32(), 2), got[0])
			r.same(vector[int32](2002), got[1])
		}
		r.same(vector[float32](1e-8, 1.001), ts[0])
		r.same(vector[int32](1001), ts[1])
		got, err = r.GroupedAllreduce(r.ctx, nil)
		assert.NoError(t, err)
		assert.Empty(t, got)
	})
}

func TestObjects(t *testing.T) {
	type checkpoint struct {
		Epoch int
		Notes map[string]string
	}
	everywhere(t, 3, func(r rank) {
		pending := r.AllreduceAsync(vector(1), sum, hvd.WithName("pending"))
		want := checkpoint{7, map[string]string{"é": "ü"}}
		got, err := hvd.BroadcastObjectOn(r.ctx, r.Instance, pick(r, 2, want, checkpoint{Epoch: -1}), 2)
		assert.NoError(t, err)
		assert.Equal(t, want, got)
		r.gives(vector(3))(hvd.Synchronize(r.ctx, pending))

		empty, err := hvd.AllgatherObjectOn(r.ctx, r.Instance, struct{}{})
		assert.NoError(t, err)
		assert.Len(t, empty, 3)

		if set := r.add(1, 2); set.Included() {
			root, err := hvd.BroadcastObjectOn(r.ctx, r.Instance, r.me, 1, hvd.WithProcessSet(set))
			assert.NoError(t, err)
			assert.Equal(t, 1, root)
			all, err := hvd.AllgatherObjectOn(r.ctx, r.Instance, r.me, hvd.WithProcessSet(set))
			assert.NoError(t, err)
			assert.Equal(t, []int{1, 2}, all)
		}
	})
}

func TestObjectsThatDisagree(t *testing.T) {
	everywhere(t, 3, func(r rank) {
		r.mismatch(failure(hvd.BroadcastObjectOn(r.ctx, r.Instance, 0, pick(r, 2, 1, 0))), "tag", 2)
		if r.me == 1 {
			r.mismatch(failure(hvd.AllgatherObjectOn(r.ctx, r.Instance, 1.0)), "tag", 1)
		} else {
			r.mismatch(failure(hvd.AllgatherObjectOn(r.ctx, r.Instance, 1)), "tag", 1)
		}
		r.mismatch(failure(hvd.BroadcastObjectOn(r.ctx, r.Instance, any(func() {}), 0)), "arguments", 0)
		assert.ErrorIs(t, failure(hvd.AllgatherObjectOn(r.ctx, r.Instance, struct{ hidden int }{1})), distributed.ErrInvalid)
	})
}

func TestObjectsUnderJoin(t *testing.T) {
	everywhere(t, 3, func(r rank) {
		if r.me != 0 {
			all, err := hvd.AllgatherObjectOn(r.ctx, r.Instance, r.me)
			assert.NoError(t, err)
			assert.Equal(t, []int{1, 2}, all)
			root, err := hvd.BroadcastObjectOn(r.ctx, r.Instance, r.me, 2)
			assert.NoError(t, err)
			assert.Equal(t, 2, root)
			assert.ErrorIs(t, failure(hvd.BroadcastObjectOn(r.ctx, r.Instance, r.me, 0)), distributed.ErrUnsupported)
		}
		r.join()
	})
}

func TestSparseAllreduce(t *testing.T) {
	on(t, onInproc, 3, func(r rank) {
		reduce := func(height int, row int64, values hvd.Tensor, opts ...hvd.Option) (hvd.Tensor, error) {
			s, err := hvd.Synchronize(r.ctx, r.SparseAllreduceAsync(hvd.SparseTensor{Shape: []int{height}, Rows: []int64{row}, Values: values}, opts...))
			return s.Values, err
		}
		r.gives(vector[float32](0, 1.0/3, 2.0/3))(reduce(4, 3, vector(int32(r.me))))
		r.gives(vector(5.0/3, 5.0/3, 5.0/3))(reduce(4, 3, vector(5.0))) // 5 * (1/3) is one bit less
		assert.ErrorContains(t, failure(reduce(4, 3, vector(1), hvd.WithOp(hvd.Max))), "takes Sum or Average")
		assert.ErrorContains(t, failure(reduce(4, 4, vector(1))), "has no row 4")
		assert.ErrorContains(t, failure(reduce(4, 3, vector(1, 2))), "are not 1 rows")
		assert.ErrorIs(t, failure(reduce(4, 3, vector(true))), distributed.ErrInvalid)
		r.mismatch(failure(reduce(pick(r, 0, 5, 4), 3, vector(1))), "tag", 0)
		r.mismatch(failure(reduce(4, 3, vector(1), pick(r, 0, sum, hvd.Option{}))), "op", 0)
	})
}
