package nccl_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/tensor"
	"github.com/kolo-go/kolo/internal/testutil/gputest"
	"github.com/kolo-go/kolo/spawn"
)

// A trainer has the buffers of a data-parallel step: some gradients are averaged whole, and one is sharded.
type trainer struct {
	m              distributed.ComputationModel
	gradients      []distributed.Buffer
	sharded, share distributed.Buffer
	counts         []int
}

func newTrainer(m distributed.ComputationModel) *trainer {
	zeros := func(n int) distributed.Buffer {
		return must(distributed.NewBuffer(m, distributed.TypeOf[float32](), n))
	}
	tr := &trainer{m: m, sharded: zeros(64 * m.WorldSize()), share: zeros(64), counts: make([]int, m.WorldSize())}
	for i := range 8 {
		tr.gradients = append(tr.gradients, zeros(100*(i+1)))
	}
	return tr
}

func (tr *trainer) fill(x float32) (err error) {
	for _, b := range append(tr.gradients, tr.sharded) {
		err = errors.Join(err, distributed.CopyBuffer(b, distributed.BufferOf(slices.Repeat([]float32{x}, b.Len()))))
	}
	return err
}

func (tr *trainer) step(ctx context.Context, opts ...distributed.CallOption) error {
	var errs []error
	for _, g := range tr.gradients {
		errs = append(errs, distributed.AllReduceBuffer(ctx, tr.m, g, distributed.Average, opts...))
	}
	_, err := distributed.ReduceScatterBuffer(ctx, tr.m, tr.sharded, distributed.Sum,
		append(slices.Clip(opts), distributed.Prescale(0.5), distributed.IntoBuffer(tr.share, nil))...)
	_, _, gathered := distributed.AllGatherBuffer(ctx, tr.m, tr.share, append(slices.Clip(opts), distributed.IntoBuffer(tr.sharded, tr.counts))...)
	return errors.Join(append(errs, err, gathered)...)
}

func (tr *trainer) check(t *testing.T, want float32) {
	for _, b := range append(tr.gradients, tr.sharded) {
		require.Equal(t, slices.Repeat([]float32{want}, b.Len()), download[float32](t, b))
	}
}

// inEachOrder runs a test on two ranks, in their world and in a group that numbers them the other way round.
func inEachOrder(t *testing.T, env []string, test func(m distributed.ComputationModel)) {
	onRanks(t, 2, env, func() {
		m := start(t)
		test(m)
		test(must(m.Split(t.Context(), 0, distributed.GroupKey(-m.Rank()))))
	})
}

func TestCallsOnAStream(t *testing.T) {
	inEachOrder(t, gpus(t, 2), func(m distributed.ComputationModel) {
		tr, other := newTrainer(m), otherLibrary(t, m)
		for _, stream := range []uintptr{uintptr(other.stream), 0, 2} {
			require.NoError(t, tr.fill(float32(2*m.Rank()+1)))
			require.NoError(t, tr.step(t.Context(), distributed.OnStream(stream)))
			if stream != 0 { // a copy waits by itself
				require.NoError(t, distributed.Synchronize(t.Context(), m))
			}
			tr.check(t, 2)
		}
	})
}

// The call comes between the other library's own work on the stream, with no wait by the host. Ranks need not agree on the option.
func TestACallKeepsItsPlaceOnTheStream(t *testing.T) {
	onRanks(t, 2, gpus(t, 2), func() {
		const n = 1 << 16
		m := start(t)
		other, producer := otherLibrary(t, m), otherLibrary(t, m)
		memory, got := must(other.Alloc(n)), make([]byte, n)
		for _, from := range []library{other, producer} {
			for _, op := range []distributed.Op{distributed.Sum, distributed.BitXor} { // the second goes through the host
				b := must(distributed.WrapBuffer(m, distributed.TypeOf[uint8](), uintptr(memory), n, uintptr(from.stream)))
				require.NoError(t, from.Fill(memory, byte(1+m.Rank()), n, from.stream))
				opts := []distributed.CallOption{distributed.OnStream(uintptr(other.stream))}[m.Rank():]
				require.NoError(t, distributed.AllReduceBuffer(t.Context(), m, b, op, opts...))
				require.NoError(t, other.CopyToHost(got, memory, other.stream))
				require.NoError(t, other.Synchronize(other.stream))
				require.True(t, slices.Equal(slices.Repeat([]byte{3}, n), got), op)
			}
		}
		require.NoError(t, other.Free(memory))
	})
}

// The stream is busy throughout, so a step that waited for it would not end.
func TestASteadyStepNeitherAllocatesNorWaits(t *testing.T) {
	inEachOrder(t, double(t, gputest.Machine{GPUs: 2}), func(m distributed.ComputationModel) {
		tr, other := newTrainer(m), otherLibrary(t, m)
		onStream := distributed.OnStream(uintptr(other.stream))
		require.NoError(t, tr.step(t.Context(), onStream))
		require.NoError(t, tr.fill(float32(2*m.Rank()+1)))

		letGo, before := other.hold(t), must(gputest.Count())
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		for range 3 {
			require.NoError(t, tr.step(ctx, onStream))
		}
		after := must(gputest.Count())
		assert.Equal(t, before.Allocated, after.Allocated)
		assert.Equal(t, before.Waits, after.Waits)
		assert.Equal(t, before.ToHost, after.ToHost)
		letGo()
		require.NoError(t, distributed.Synchronize(ctx, m))
		tr.check(t, 2)
	})
}

func TestTheEngineGroupsWithNoCopy(t *testing.T) {
	onRanks(t, 2, double(t, gputest.Machine{GPUs: 2}), func() {
		m := start(t)
		e, tr := engine(t, m), newTrainer(m)
		var tensors []tensor.Tensor
		for _, b := range append(tr.gradients, tr.sharded) {
			tensors = append(tensors, tensor.OfBuffer(b, []int{b.Len()}))
		}
		require.NoError(t, tr.fill(float32(2*m.Rank()+1)))
		before := must(gputest.Count())
		must(e.GroupedAllReduce("all", tensors, distributed.Sum, distributed.Postscale(0.5)).Wait(t.Context()))
		after := must(gputest.Count())
		assert.Equal(t, before.Allocated, after.Allocated)
		assert.Equal(t, before.OnDevice, after.OnDevice)
		assert.Equal(t, before.Launches+2, after.Launches, "one for the sums, and one for the scales")
		tr.check(t, 2)

		// These go through the host together.
		require.NoError(t, tr.fill(float32(m.Rank())))
		must(e.GroupedAllReduce("largest", tensors, distributed.Max).Wait(t.Context()))
		tr.check(t, 1)
	})
}

func TestOnStreamIsOnlyForCollectivesOnBuffers(t *testing.T) {
	onRanks(t, 1, gpus(t, 1), func() {
		ctx, m, onStream := t.Context(), start(t), distributed.OnStream(0)
		b := upload(t, m, 1)
		_, named := engine(t, m).AllReduce("x", tensor.OfBuffer(b, []int{1}), distributed.Sum, onStream).Wait(ctx)
		for _, err := range []error{named, distributed.SendBuffer(ctx, m, b, 0, onStream), distributed.AllReduce(ctx, m, []int{1}, distributed.Sum, onStream)} {
			require.ErrorIs(t, err, distributed.ErrInvalid)
			require.ErrorContains(t, err, "takes no OnStream")
		}
		require.NoError(t, distributed.AllReduceBuffer(ctx, m, distributed.BufferOf([]int{1}), distributed.Sum, onStream))
	})
}

// Rank 1's kernel never runs, and then it dies. Rank 0 has returned from its call by then.
func TestAFailureOnAStreamSurfaces(t *testing.T) {
	for name, ask := range map[string]func(*testing.T, distributed.ComputationModel, distributed.Buffer) error{
		"Synchronize": func(t *testing.T, m distributed.ComputationModel, _ distributed.Buffer) error {
			return distributed.Synchronize(t.Context(), m)
		},
		"copy": func(_ *testing.T, _ distributed.ComputationModel, b distributed.Buffer) error {
			return distributed.CopyBuffer(distributed.BufferOf([]int{0}), b)
		},
		"Close": func(_ *testing.T, m distributed.ComputationModel, _ distributed.Buffer) error { return m.Close() },
		"the_next_call": func(t *testing.T, m distributed.ComputationModel, b distributed.Buffer) error {
			other := otherLibrary(t, m)
			require.NoError(t, other.Synchronize(0)) // which only the kernel's abort can end
			return distributed.AllReduceBuffer(t.Context(), m, b, distributed.Sum)
		},
	} {
		t.Run(name, func(t *testing.T) {
			if !isRank {
				out, err := launch(t, 2, double(t, gputest.Machine{GPUs: 2}))
				var failed *spawn.RankError
				require.ErrorAs(t, err, &failed, out)
				require.Equal(t, 1, failed.Rank, out)
				require.Equal(t, 1, passes(out, t.Name()), out)
				return
			}
			m := start(t)
			usable(t, m)
			b, me := upload(t, m, 1), m.Rank()
			if me == 1 {
				t.Setenv(gputest.FaultVariable, string(gputest.Stalls))
			}
			require.NoError(t, distributed.AllReduceBuffer(t.Context(), m, b, distributed.Sum, distributed.OnStream(0)))
			if require.NoError(t, m.Barrier(t.Context())); me == 1 {
				time.Sleep(50 * time.Millisecond)
				require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
			}
			requireLost(t, ask(t, m, b), 1, "it died")
			require.NoError(t, b.Zero(), "the memory can be used again")
		})
	}
}

// A later call of another model's on the same buffer hides nothing.
func TestAbortedWorkNeverPassesForDone(t *testing.T) {
	onRanks(t, 1, double(t, gputest.Machine{GPUs: 1}), func() {
		ctx, m := t.Context(), start(t)
		first, second, unasked, other := whole(t, m), whole(t, m), whole(t, m), otherLibrary(t, m)
		b, got := upload(t, m, 1), distributed.BufferOf([]int{0})
		usable(t, m)
		letGo := other.hold(t)
		for _, g := range []distributed.ComputationModel{first, second, unasked} {
			require.NoError(t, distributed.AllReduceBuffer(ctx, g, b, distributed.Sum, distributed.OnStream(uintptr(other.stream))))
		}
		first.Abort(errLate)
		unasked.Abort(errLate)
		letGo()
		require.ErrorIs(t, unasked.Close(), errLate)
		for range 2 {
			require.ErrorIs(t, distributed.CopyBuffer(got, b), errLate)
			require.ErrorIs(t, distributed.Synchronize(ctx, m), errLate)
		}
		require.NoError(t, first.Close())
		require.NoError(t, distributed.CopyBuffer(got, b))
		require.NoError(t, distributed.Synchronize(ctx, m))
	})
}

// One goroutine's wait keeps no other from queueing, and a second wrap of the memory sees the results.
func TestAWaitHoldsUpNoQueuedCall(t *testing.T) {
	onRanks(t, 2, double(t, gputest.Machine{GPUs: 2}), func() {
		m := start(t)
		owned, other := upload(t, m, 1), otherLibrary(t, m)
		wrap := func() distributed.Buffer { return must(distributed.WrapBuffer(m, owned.Type(), owned.Address(), 1, 0)) }
		reduce := func() {
			require.NoError(t, distributed.AllReduceBuffer(t.Context(), m, wrap(), distributed.Sum, distributed.OnStream(uintptr(other.stream))))
		}
		usable(t, m)
		letGo, waited := other.hold(t), make(chan error)
		reduce()
		go func() { waited <- distributed.Synchronize(t.Context(), m) }()
		time.Sleep(20 * time.Millisecond)
		reduce()
		time.AfterFunc(20*time.Millisecond, letGo)
		require.Equal(t, []int{4}, download[int](t, wrap()))
		require.NoError(t, <-waited)
		owned.Free()
	})
}

func TestCloseLetsQueuedCallsEnd(t *testing.T) {
	onRanks(t, 2, gpus(t, 2), func() {
		m := start(t)
		b := upload(t, m, 1+m.Rank())
		require.NoError(t, distributed.AllReduceBuffer(t.Context(), m, b, distributed.Sum, distributed.OnStream(0)))
		require.NoError(t, m.Close())
		require.Equal(t, []int{3}, download[int](t, b))
	})
}

// BenchmarkTrainingStep counts one rank's calls into CUDA and NCCL on the double, in a step of ten collectives.
func BenchmarkTrainingStep(b *testing.B) {
	gputest.Setenv(b, gputest.Machine{GPUs: 1})
	m := must(distributed.Init(b.Context(), distributed.WithBackend("nccl")))
	defer m.Close() //nolint:errcheck // every call has reported
	tr := newTrainer(m)
	for _, opts := range [][]distributed.CallOption{{distributed.OnStream(0)}, nil} {
		b.Run(fmt.Sprint("onStream=", opts != nil), func(b *testing.B) {
			require.NoError(b, errors.Join(tr.step(b.Context(), opts...), distributed.Synchronize(b.Context(), m)))
			before := must(gputest.Count())
			for b.Loop() {
				require.NoError(b, errors.Join(tr.step(b.Context(), opts...), distributed.Synchronize(b.Context(), m)))
			}
			after := must(gputest.Count())
			b.ReportMetric(float64(after.Calls-before.Calls)/float64(b.N), "calls/op")
			b.ReportMetric(float64(after.Launches-before.Launches)/float64(b.N), "launches/op")
			b.ReportMetric(float64(after.Allocated-before.Allocated)/float64(b.N), "gpu-allocs/op")
		})
	}
}
