package idist_test

import (
	"context"
	"fmt"
	"io/fs"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/compat/idist"
	"github.com/kolo-go/kolo/distributed"
)

func TestOneRankFirstOrdersTheRanks(t *testing.T) {
	for _, c := range []struct {
		opts   []idist.Option
		chosen map[int]bool
	}{
		{nil, map[int]bool{0: true}},
		{[]idist.Option{idist.Rank(3)}, map[int]bool{3: true}},
		{[]idist.Option{idist.Rank(1), idist.Local()}, map[int]bool{2: true, 4: true}},
	} {
		var first, all atomic.Int64
		onRanks(t, uneven, func(ctx context.Context, d *idist.Dist) {
			require.NoError(t, d.OneRankFirst(ctx, func() error {
				if all.Add(1); c.chosen[d.GetRank()] {
					runtime.Gosched()
					first.Add(1)
				} else {
					assert.EqualValues(t, len(c.chosen), first.Load())
				}
				return nil
			}, c.opts...))
		})
		assert.EqualValues(t, len(uneven), all.Load())
	}
}

func TestOneRankOnly(t *testing.T) {
	var ran []int
	onRanks(t, uneven, func(ctx context.Context, d *idist.Dist) {
		note := func() error { ran = append(ran, d.GetRank()); return nil }
		require.NoError(t, d.OneRankOnly(ctx, note))
		require.NoError(t, d.OneRankOnly(ctx, note, idist.Rank(4), idist.WithBarrier()))
		assert.Equal(t, []int{0, 4}, ran)
	})
}

func TestAFailingChosenRankGivesTheOthersAnError(t *testing.T) {
	calls := map[string]func(context.Context, *idist.Dist, func() error) error{
		"first": func(ctx context.Context, d *idist.Dist, f func() error) error {
			return d.OneRankFirst(ctx, f, idist.Rank(2))
		},
		"only": func(ctx context.Context, d *idist.Dist, f func() error) error {
			return d.OneRankOnly(ctx, f, idist.Rank(2), idist.WithBarrier())
		},
	}
	missing := fmt.Errorf("no data: %w", fs.ErrNotExist)
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			onRanks(t, uneven, func(ctx context.Context, d *idist.Dist) {
				told := func(want string) error {
					err := call(ctx, d, func() error { t.Error("a rank ran after the failure"); return nil })
					var failure *idist.RankError
					require.ErrorAs(t, err, &failure)
					assert.Equal(t, 2, failure.Rank)
					assert.Contains(t, failure.Message, want)
					return err
				}
				if d.GetRank() != 2 {
					assert.ErrorIs(t, told("no data"), fs.ErrNotExist)
					assert.NotErrorIs(t, told("panic: boom"), fs.ErrNotExist)
					assert.Error(t, told("ended its goroutine"))
					assert.Error(t, told("ranks disagree"))
					return
				}
				assert.ErrorIs(t, call(ctx, d, func() error { return missing }), missing)
				assert.PanicsWithValue(t, "boom", func() { _ = call(ctx, d, func() error { panic("boom") }) })
				done := make(chan struct{})
				go func() {
					defer close(done)
					_ = call(ctx, d, func() error { runtime.Goexit(); return nil })
				}()
				<-done
				var mismatch *distributed.MismatchError
				assert.ErrorAs(t, call(ctx, d, func() error { return d.Barrier(ctx) }), &mismatch)
			})
		})
	}
}

func TestWithNoBarrierTheNextCallTellsOfTheFailure(t *testing.T) {
	err := inproc.Run(t.Context(), 3, func(ctx context.Context, m distributed.ComputationModel) error {
		d := idist.New(m)
		require.NoError(t, d.OneRankOnly(ctx, func() error { panic("boom") }))
		var lost *distributed.PeerError
		require.ErrorAs(t, d.Barrier(ctx), &lost)
		assert.Equal(t, 0, lost.Rank)
		return nil
	})
	assert.ErrorContains(t, err, "boom")
}

func TestBadChoices(t *testing.T) {
	onRanks(t, uneven, func(ctx context.Context, d *idist.Dist) {
		never := func() error { t.Error("the function ran"); return nil }
		odd := d.GetRank() == 3
		assert.ErrorContains(t, d.OneRankFirst(ctx, never, idist.Rank(2), idist.Local()), "no local rank 2 among the 2 on b")
		assert.ErrorContains(t, d.OneRankFirst(ctx, never, idist.Rank(pick(odd, 5, 0))), "no rank 5 among 5")
		assert.ErrorContains(t, d.OneRankFirst(ctx, never, idist.Rank(pick(odd, 3, 0))), "rank 3 called OneRankFirst(rank 3")
		assert.ErrorIs(t, d.OneRankFirst(ctx, pick(odd, nil, never)), distributed.ErrInvalid)
		assert.ErrorIs(t, d.OneRankOnly(ctx, never, idist.Rank(-1)), distributed.ErrInvalid)
	})
}
