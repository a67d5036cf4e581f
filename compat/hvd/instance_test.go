package hvd_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/compat/hvd"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/tensor"
	"github.com/kolo-go/kolo/spawn"
)

func place(h *hvd.Instance) []int {
	return []int{h.Rank(), h.Size(), h.LocalRank(), h.LocalSize(), h.CrossRank(), h.CrossSize()}
}

func TestQueriesOnUnevenHosts(t *testing.T) {
	uneven := func(_ context.Context, n int) ([]distributed.ComputationModel, error) {
		return inproc.New(n, inproc.WithHosts("a", "b", "b", "b", "c", "c"))
	}
	want := [][]int{{0, 6, 0, 1, 0, 3}, {1, 6, 0, 3, 1, 3}, {2, 6, 1, 3, 0, 2}, {3, 6, 2, 3, 0, 1}, {4, 6, 0, 2, 2, 3}, {5, 6, 1, 2, 1, 2}}
	for rank, h := range job(t, uneven, 6) {
		assert.Equal(t, want[rank], place(h))
		assert.False(t, h.IsHomogeneous())
	}
}

func TestBeforeInitAndAfterShutdown(t *testing.T) {
	m := distributed.Serial()
	stopped, err := hvd.New(t.Context(), m)
	require.NoError(t, err)
	assert.Same(t, m, stopped.Model())
	require.NoError(t, stopped.Shutdown())
	assert.NoError(t, m.Barrier(t.Context()), "the caller's model stays open")
	assert.NoError(t, m.Close())

	for _, h := range []*hvd.Instance{hvd.Default(), stopped} {
		assert.False(t, h.IsInitialized() || h.IsHomogeneous() || h.GlooEnabled())
		assert.Nil(t, h.Model())
		assert.Equal(t, []int{-1, 0, -1, 0, -1, 0}, place(h))
		for _, err := range []error{
			failure(h.Allreduce(t.Context(), vector(1))), failure(h.Join(t.Context())), h.Barrier(t.Context()),
			failure(h.AddProcessSet(t.Context(), nil)), failure(h.RemoveProcessSet(t.Context(), nil)),
			failure(h.DistributedOptimizer(nil)), h.BroadcastParameters(t.Context(), nil, 0), failure(h.SyncBatchNorm(1)),
			h.StartTimeline(filepath.Join(t.TempDir(), "t"), false), h.StopTimeline(),
		} {
			assert.ErrorIs(t, err, hvd.ErrNotInitialized)
		}
		assert.NoError(t, h.Shutdown())
	}
	assert.ErrorIs(t, failure(hvd.New(t.Context(), nil)), distributed.ErrInvalid)
}

func TestTheDefaultInstanceOwnsOnlyAModelThatItMade(t *testing.T) {
	require.NoError(t, hvd.Init(t.Context()))
	made := hvd.Model()
	assert.Equal(t, []bool{true, false, false, false}, []bool{hvd.GlooBuilt(), hvd.MPIBuilt(), hvd.NCCLBuilt(), hvd.MPIEnabled()})
	assert.ErrorIs(t, failure(hvd.MPIThreadsSupported()), distributed.ErrUnsupported)
	require.NoError(t, hvd.Shutdown())
	assert.ErrorIs(t, made.Barrier(t.Context()), distributed.ErrClosed)

	given := world(t, onInproc, 1)[0]
	require.NoError(t, hvd.Init(t.Context(), hvd.WithModel(given), hvd.WithProcessSets(hvd.GlobalProcessSet())))
	assert.Same(t, given, hvd.Model())
	require.NoError(t, hvd.Shutdown())
	assert.NoError(t, given.Barrier(t.Context()))

	assert.ErrorIs(t, hvd.Init(t.Context(), hvd.WithModelOptions(distributed.WithBackend("none"))), distributed.ErrUnsupported)
	assert.False(t, hvd.IsInitialized())
}

func TestCommOutlivesAnOutsider(t *testing.T) {
	for name, open := range backends {
		t.Run(name, func(t *testing.T) {
			gone := make(chan struct{})
			each(t, world(t, open, 3), func(ctx context.Context, m distributed.ComputationModel) {
				h, err := hvd.New(ctx, m, hvd.WithComm(2, 0))
				if m.Rank() == 1 {
					assert.ErrorIs(t, err, distributed.ErrNotMember)
					assert.NoError(t, m.Close())
					close(gone)
				} else if r := (rank{h, t, ctx, h.Rank()}); assert.NoError(t, err) {
					<-gone
					assert.Equal(t, m.Rank()/2, r.me)
					assert.Equal(t, r.me == 1, r.add(1).Included())
					r.gives(vector(0, 2))(h.Allgather(ctx, vector(m.Rank())))
				}
				assert.NoError(t, h.Shutdown())
			})
		})
	}
}

func TestShutdownFailsThePeersPendingCalls(t *testing.T) {
	for name, open := range backends {
		t.Run(name, func(t *testing.T) {
			on(t, open, 2, func(r rank) {
				h := r.AllreduceAsync(vector(1), hvd.WithName(fmt.Sprint("only on ", r.me)))
				assert.NoError(t, r.Barrier(r.ctx))
				if r.me == 1 {
					assert.NoError(t, r.Shutdown())
					assert.ErrorIs(t, failure(hvd.Synchronize(r.ctx, h)), distributed.ErrClosed)
				} else if lost := new(distributed.PeerError); assert.ErrorAs(t, failure(hvd.Synchronize(r.ctx, h)), &lost) {
					assert.Equal(t, 1, lost.Rank)
				}
			})
		})
	}
}

// lives runs Init and Shutdown twice, through the package's functions, and describes what it saw.
var lives = spawn.Register("lives", func(ctx context.Context, timeline string) (seen []string, _ error) {
	last := hvd.NewProcessSet(2)
	life := func(n int) error {
		if err := errors.Join(hvd.Init(ctx, hvd.WithProcessSets(last)), hvd.Init(ctx)); err != nil {
			return err
		}
		rank, xs := hvd.Rank(), []float64{float64(n * hvd.Rank())}
		_, err1 := hvd.AllreduceInPlace(ctx, tensor.Of(xs), hvd.WithName(fmt.Sprint("life", n)), hvd.WithProcessSet(hvd.GlobalProcessSet()))
		word, err2 := hvd.BroadcastObject(ctx, fmt.Sprint("from ", rank), 1)
		ranks, err3 := hvd.AllgatherObject(ctx, rank)
		seen = append(seen, fmt.Sprintln(rank, hvd.Size(), hvd.GlooEnabled(), hvd.IsHomogeneous(), last.Included(), xs, word, ranks))
		err := errors.Join(err1, err2, err3, hvd.Shutdown())
		if rank == 0 && err == nil {
			err = os.Rename(timeline, fmt.Sprint(timeline, n))
		}
		return err
	}
	err := life(1)
	if err == nil {
		err = life(2)
	}
	return seen, err
})

func TestRealProcesses(t *testing.T) {
	timeline := filepath.Join(t.TempDir(), "timeline")
	seen, err := hvd.Run(t.Context(), lives, timeline, 3, spawn.WithEnv("HOROVOD_TIMELINE="+timeline, "HOROVOD_TIMELINE_MARK_CYCLES=1"))
	require.NoError(t, err)
	require.Len(t, seen, 3)
	for life := 1; life <= 2; life++ {
		for rank := range seen {
			assert.Equal(t, fmt.Sprintf("%d 3 true true %t [%d] from 1 [0 1 2]\n", rank, rank == 2, life), seen[rank][life-1])
		}
		names := traced(t, fmt.Sprint(timeline, life))
		assert.Subset(t, names, []string{fmt.Sprint("allreduce.life", life), "NEGOTIATE_ALLREDUCE", "MPI_ALLREDUCE", "CYCLE_START"})
		assert.NotContains(t, names, fmt.Sprint("allreduce.life", 3-life))
	}

	_, err = hvd.Run(t.Context(), lives, timeline, 3, spawn.WithEnv("HOROVOD_FUSION_THRESHOLD=64MB"))
	assert.ErrorContains(t, err, `HOROVOD_FUSION_THRESHOLD="64MB"`)
}
