package hvd_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kolo-go/kolo/compat/hvd"
	"github.com/kolo-go/kolo/distributed"
)

func (r rank) removes(set *hvd.ProcessSet) bool {
	r.t.Helper()
	removed, err := r.RemoveProcessSet(r.ctx, set)
	assert.NoError(r.t, err)
	return removed
}

func TestProcessSetLifeCycle(t *testing.T) {
	everywhere(t, 3, func(r rank) {
		describe := func(s *hvd.ProcessSet) []any { return []any{s.ID(), s.Size(), s.Rank(), s.Included(), s.Ranks()} }
		unregistered := []any{-1, 0, -1, false, []int{0, 2}}
		assert.Equal(t, []any{0, 3, r.me, true, []int{0, 1, 2}}, describe(r.GlobalProcessSet()))

		ends := hvd.NewProcessSet(2, 0)
		assert.Equal(t, unregistered, describe(ends))
		assert.ErrorContains(t, r.Barrier(r.ctx, hvd.WithProcessSet(ends)), "not registered")
		assert.False(t, r.removes(ends))
		assert.NoError(t, failure(r.AddProcessSet(r.ctx, ends)))
		assert.Equal(t, []any{1, 2, []int{0, -1, 1}[r.me], r.me != 1, []int{0, 2}}, describe(ends))
		assert.ErrorIs(t, r.Barrier(r.ctx, hvd.WithProcessSet(ends)), pick(r, 1, distributed.ErrNotMember, nil))
		assert.Equal(t, 2, r.add(1).ID())

		for _, bad := range []*hvd.ProcessSet{
			ends, r.GlobalProcessSet(), hvd.NewProcessSet(0, 2), hvd.NewProcessSet(0, 1, 2), hvd.NewProcessSet(), hvd.NewProcessSet(0, 0), nil,
		} {
			assert.ErrorIs(t, failure(r.AddProcessSet(r.ctx, bad)), distributed.ErrInvalid, bad)
		}

		assert.False(t, r.removes(r.GlobalProcessSet()))
		assert.False(t, r.removes(nil))
		assert.True(t, r.removes(ends))
		assert.False(t, r.removes(ends))
		assert.Equal(t, unregistered, describe(ends))
		assert.Equal(t, 1, r.add(0, 1).ID())
	})
}

func TestRanksThatDisagreeOnProcessSets(t *testing.T) {
	everywhere(t, 3, func(r rank) {
		a, b := r.add(0, 1), r.add(1, 2)
		r.mismatch(failure(r.AddProcessSet(r.ctx, hvd.NewProcessSet(pick(r, 2, 1, 0)))), "ranks", 2)
		r.mismatch(failure(r.AddProcessSet(r.ctx, hvd.NewProcessSet(pick(r, 2, 9, 0)))), "ranks", 2)
		r.mismatch(failure(r.RemoveProcessSet(r.ctx, pick(r, 0, a, b))), "ranks", 0)
		r.mismatch(failure(r.RemoveProcessSet(r.ctx, pick(r, 0, hvd.NewProcessSet(1, 2), b))), "ranks", 0)
		if r.me == 1 {
			r.mismatch(failure(r.RemoveProcessSet(r.ctx, a)), "kind", 1)
		} else {
			r.mismatch(failure(r.AddProcessSet(r.ctx, hvd.NewProcessSet(0))), "kind", 1)
		}
		assert.Equal(t, []int{1, 2}, []int{a.ID(), b.ID()})

		sets := pick(r, 0, nil, []*hvd.ProcessSet{hvd.NewProcessSet(0)})
		r.mismatch(failure(hvd.New(r.ctx, r.Model(), hvd.WithProcessSets(sets...))), "ranks", 0)
	})
}

func TestAddingAProcessSetWhileAPeerHasJoined(t *testing.T) {
	everywhere(t, 2, func(r rank) {
		if r.me == 0 {
			assert.ErrorIs(t, failure(r.AddProcessSet(r.ctx, hvd.NewProcessSet(0))), distributed.ErrUnsupported)
		}
		r.join()
	})
}

func TestRemovingAProcessSetFailsItsPendingCalls(t *testing.T) {
	everywhere(t, 3, func(r rank) {
		set := r.add(0, 1)
		if r.me != 0 {
			assert.True(t, r.removes(set))
			return
		}
		h := r.AllreduceAsync(vector(1), hvd.WithProcessSet(set))
		assert.True(t, r.removes(set))
		assert.Error(t, failure(hvd.Synchronize(r.ctx, h)))
	})
}

func TestAProcessSetServesOneInstanceAtATime(t *testing.T) {
	each(t, world(t, onInproc, 2), func(ctx context.Context, m distributed.ComputationModel) {
		set := hvd.NewProcessSet(1)
		for range 2 {
			h, err := hvd.New(ctx, m, hvd.WithProcessSets(set))
			assert.NoError(t, err)
			assert.Equal(t, 1, set.ID())
			other, err := hvd.New(ctx, m)
			assert.NoError(t, err)
			assert.ErrorContains(t, failure(other.AddProcessSet(ctx, set)), "another instance")
			assert.ErrorContains(t, other.Barrier(ctx, hvd.WithProcessSet(set)), "another instance")
			assert.NoError(t, other.Shutdown())
			assert.NoError(t, h.Shutdown())
			assert.Equal(t, -1, set.ID())
		}
	})
}
