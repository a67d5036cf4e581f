package distributed_test

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/groups"
)

// scripted is a world of one whose calls do what a test says.
type scripted struct {
	gather          func(ctx context.Context) error
	split           func() *scripted
	aborted, closed atomic.Bool
}

func (*scripted) Rank() int                                    { return 0 }
func (*scripted) Topology() groups.Topology                    { return groups.NewTopology([]string{"a"}) }
func (*scripted) Broadcast(context.Context, []byte, int) error { return nil }

func (s *scripted) Abort(error) {
	s.aborted.Store(true)
	runtime.Gosched() // a real one takes time, in which others run
}

func (s *scripted) Split(context.Context, groups.Set) (driver.Conn, error) { return s.split(), nil }

func (s *scripted) AllGather(ctx context.Context, _ []byte, _ []int) error {
	if s.gather == nil {
		return nil
	}
	return s.gather(ctx)
}

func (s *scripted) Close() error {
	s.closed.Store(true)
	return nil
}

func modelOver(t *testing.T, conn *scripted) distributed.ComputationModel {
	t.Helper()
	m, err := distributed.New(conn, "scripted")
	require.NoError(t, err)
	return m
}

// An errgroup cancels its context with the first error, which may be another model's loss.
func TestGivingUpBecauseOfAnotherModelsLossTellsThePeers(t *testing.T) {
	loss := &distributed.PeerError{Rank: 5, Host: "b", Err: errors.New("it died")}
	ctx, cancel := context.WithCancelCause(t.Context())
	conn := &scripted{gather: func(ctx context.Context) error {
		cancel(loss)
		return ctx.Err()
	}}
	err := modelOver(t, conn).Barrier(ctx)
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, loss)
	assert.True(t, conn.aborted.Load())
}

func TestAnAbortReachesAGroupThatIsBeingMade(t *testing.T) {
	cause, parent, child := errors.New("enough"), new(scripted), new(scripted)
	m := modelOver(t, parent)
	parent.split = func() *scripted {
		m.Abort(cause)
		return child
	}
	g, err := m.NewGroup(t.Context(), groups.Of(0))
	require.NoError(t, err)
	require.ErrorIs(t, g.Barrier(t.Context()), cause)
	assert.True(t, child.aborted.Load())
}

func TestAParentOutlivesAGroupWhoseCallIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resume := make(chan struct{})
		child := &scripted{gather: func(context.Context) error {
			<-resume
			return nil
		}}
		parent := &scripted{split: func() *scripted { return child }}
		m := modelOver(t, parent)
		g, err := m.NewGroup(t.Context(), groups.Of(0))
		require.NoError(t, err)
		go func() { _ = g.Barrier(t.Context()) }()
		synctest.Wait()

		assert.ErrorContains(t, m.Close(), "did not return")
		synctest.Wait()
		assert.False(t, parent.closed.Load(), "the group's connection still uses it")
		assert.True(t, parent.aborted.Load(), "the other ranks must not wait meanwhile")
		close(resume)
		synctest.Wait()
		assert.True(t, child.closed.Load())
		assert.True(t, parent.closed.Load())
	})
}

// A caller that closes as soon as it sees the failure must not get ahead of the Abort, or peers would hear of a clean end.
func TestAnAbortIsNotOvertakenByClose(t *testing.T) {
	cause := errors.New("enough")
	for round := range 5000 {
		child := new(scripted)
		parent := &scripted{split: func() *scripted { return child }}
		m := modelOver(t, parent)
		_, err := m.NewGroup(t.Context(), groups.Of(0))
		require.NoError(t, err)
		done := make(chan struct{})
		go func() {
			defer close(done)
			m.Abort(cause)
		}()
		for m.Barrier(t.Context()) == nil {
			runtime.Gosched()
		}
		require.NoError(t, m.Close())
		<-done
		require.True(t, parent.aborted.Load() && child.aborted.Load(), "round %d", round)
	}
}
