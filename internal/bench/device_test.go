package bench

import (
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/kolo-go/kolo/backends/nccl"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/testutil/gputest"
)

func TestDeviceIsWhatIsJudged(t *testing.T) {
	gputest.Setenv(t, gputest.Machine{GPUs: 1})
	m, err := distributed.Init(t.Context(), distributed.WithBackend("nccl"))
	require.NoError(t, err)
	defer func() { require.NoError(t, m.Close()) }()
	count := func() gputest.Counters {
		c, err := gputest.Count()
		require.NoError(t, err)
		return c
	}
	elem, _ := find("type", elements, "float32")
	for _, kind := range []collective{allReduce, reduceScatter, allGather, allToAll} {
		w, err := elem.prepare(m, call{kind: kind, op: distributed.Sum, count: 100, device: true})
		require.NoError(t, err)
		require.NoError(t, w.reset())
		if kind == allReduce {
			require.NoError(t, w.result.Zero())
		}
		require.Error(t, w.check(1), "before the call")

		require.NoError(t, w.call(t.Context())) // which starts the communicator
		require.NoError(t, w.finish(t.Context()))
		require.NoError(t, w.reset())
		before := count()
		require.NoError(t, w.call(t.Context()))
		after := count()
		require.Equal(t, []gputest.Copies{before.ToHost, before.ToDevice}, []gputest.Copies{after.ToHost, after.ToDevice})
		require.Equal(t, []int64{before.Allocated, before.Waits}, []int64{after.Allocated, after.Waits}, "allocations and waits of %v", kind)
		require.NoError(t, w.finish(t.Context()))
		require.NoError(t, w.check(1))
		w.release()
	}
}
