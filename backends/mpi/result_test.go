package mpi_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/x448/float16"

	"github.com/kolo-go/kolo/backends/mpi/internal/libmpi"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/groups"
)

// TestOneJob holds the tests that can share a launch.
func TestOneJob(t *testing.T) {
	onRanks(t, 2, func() {
		t.Run("Traps", testTraps)
		t.Run("ErrorsReturn", testErrorsReturn)
		for i, name := range []string{"ThroughMPI", "ThroughThePool"} {
			option := distributed.WithSharedMemory(i == 1)
			t.Run(name+"/Chunks", func(t *testing.T) { testChunks(t, start(t, option)) })
			t.Run(name+"/FrozenRank", func(t *testing.T) { testFrozenRank(t, start(t, option)) })
		}
		t.Run("GivingUpAtAnyTime", testGivingUpAtAnyTime)
		t.Run("NoAllocation", testNoAllocation)
		t.Run("NamedHosts", func(t *testing.T) {
			host := []string{"a", "b"}[start(t).Rank()]
			m := start(t, distributed.WithHost(host))
			require.Equal(t, []any{2, host}, []any{m.NNodes(), m.Topology().Host(m.Rank())})
			for range 10 { // past the exchange at which one node gets a mailbox
				usable(t, m)
			}
			testChunks(t, m)
		})
	}, retained)
}

// reduces asserts the result of rank 0's a and rank 1's b, on vectors that are piggybacked on the check, go through MPI, and go through the pool.
func reduces[T distributed.Element](t *testing.T, m distributed.ComputationModel, op distributed.Op, a, b T, right func(T) bool) {
	t.Helper()
	for _, n := range []int{256, 1 << 13, 1 << 17} {
		xs := slices.Repeat([]T{[]T{a, b}[m.Rank()]}, n)
		share, err := distributed.ReduceScatter(t.Context(), m, xs, op)
		require.NoError(t, err)
		require.NoError(t, distributed.AllReduce(t.Context(), m, xs, op))
		for _, x := range append(xs, share...) {
			if !right(x) {
				t.Fatalf("%v of %d %T, %v and %v, gave %v", op, n, x, a, b, x)
			}
		}
	}
}

func is[T comparable](want T) func(T) bool { return func(got T) bool { return got == want } }

func testTraps(t *testing.T) {
	for _, check := range []bool{true, false} {
		m := start(t, distributed.WithCheck(check))
		reduces(t, m, distributed.Sum, 200, 200, is[uint8](144))
		reduces(t, m, distributed.Sum, 100, 100, is[int8](-56))
		reduces(t, m, distributed.Sum, 60000, 60000, is[uint16](54464))
		reduces(t, m, distributed.Sum, 30000, 30000, is[int16](-5536))
		reduces(t, m, distributed.Max, 1, 200, is[uint8](200))
		reduces(t, m, distributed.Max, 1, 1<<31, is[uint32](1<<31))
		reduces(t, m, distributed.Min, 1<<63, 1, is[uint64](1))
		reduces(t, m, distributed.Sum, float16.Fromfloat32(1.5), float16.Fromfloat32(2), is(float16.Fromfloat32(3.5)))
		reduces(t, m, distributed.Sum, 0x3fc0, 0x4000, is[distributed.BFloat16](0x4060)) // the same three
		if check {
			for _, op := range []distributed.Op{distributed.Min, distributed.Max} {
				reduces(t, m, op, math.NaN(), 1, math.IsNaN)
				reduces(t, m, op, 1, math.NaN(), math.IsNaN)
			}
		}
	}
}

func testErrorsReturn(t *testing.T) {
	m := start(t)
	lib, err := libmpi.Load(os.Getenv("KOLO_MPI_LIBRARY"))
	require.NoError(t, err)
	err = lib.Request().Run(lib.World, &libmpi.Collective{Kind: libmpi.Bcast, Recv: []byte{1}, Root: 9}, true)
	require.Regexp(t, `^MPI_Bcast failed with code \d+: .*(?i:invalid)`, err)
	usable(t, m)
}

const chunksLen = 17<<20/4 + 1

type chunks struct {
	inputs          [2][]uint32
	sum, most, room []uint32
}

// chunksData is made once for all runs of testChunks, as fresh memory costs more than the calls.
var chunksData = sync.OnceValue(func() (d chunks) {
	const n = chunksLen
	d = chunks{[2][]uint32{make([]uint32, n), make([]uint32, n)}, make([]uint32, n), make([]uint32, n), make([]uint32, 2*n)}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range n {
		a, b := random.Uint32(), random.Uint32()
		d.inputs[0][i], d.inputs[1][i], d.sum[i], d.most[i] = a, b, a+b, max(a, b)
	}
	return d
})

// testChunks makes calls of more than one transfer, against serial loops.
func testChunks(t *testing.T, m distributed.ComputationModel) {
	if race {
		t.Skip("it is slow, and adds no goroutine")
	}
	const n = chunksLen
	ctx, me, data := context.WithoutCancel(t.Context()), m.Rank(), chunksData()
	inputs, sum, most, own := data.inputs, data.sum, data.most, data.inputs[me]
	xs, long := data.room[:n:n], data.room
	// same asserts that got is the wanted parts, end to end.
	same := func(what string, err error, got []uint32, want ...[]uint32) {
		require.NoError(t, err, what)
		for _, part := range want {
			require.GreaterOrEqual(t, len(got), len(part), what)
			require.True(t, bytes.Equal(distributed.BufferOf(got[:len(part)]).Bytes(), distributed.BufferOf(part).Bytes()), what)
			got = got[len(part):]
		}
		require.Zero(t, len(got), what)
	}
	first, end := distributed.Share(m, n)
	for _, op := range []distributed.Op{distributed.Sum, distributed.Max} {
		want := map[distributed.Op][]uint32{distributed.Sum: sum, distributed.Max: most}[op]
		copy(xs, own)
		same("AllReduce", distributed.AllReduce(ctx, m, xs, op), xs, want)
		copy(xs, own)
		same("ReduceScatterInto", distributed.ReduceScatterInto(ctx, m, xs[first:end], xs, op), xs, own[:first], want[first:end], own[end:])
		for root := range 2 {
			copy(xs, own)
			same("Reduce", distributed.Reduce(ctx, m, xs, op, root), xs, map[bool][]uint32{true: want, false: own}[me == root])
		}
	}
	copy(xs, own)
	same("Broadcast", distributed.Broadcast(ctx, m, xs, 1), xs, inputs[1])
	parts, err := distributed.AllGather(ctx, m, own[:n-me*n/2])
	require.NoError(t, err)
	require.Equal(t, 2, len(parts))
	same("AllGather", err, parts[0], inputs[0])
	same("AllGather", err, parts[1], inputs[1][:n-n/2])
	clear(long) // more than a transfer between nodes
	same("a long AllGatherInto", distributed.AllGatherInto(ctx, m, long, own), long, inputs[0], inputs[1])
	for inPlace := range 3 { // on rank 0, on rank 1, on neither
		const each = 100_000
		src := own[:each]
		if clear(xs); me == inPlace {
			src = xs[each/2:][:copy(xs[each/2:], src)]
		}
		same("AllGatherInto", distributed.AllGatherInto(ctx, m, xs[:2*each], src), xs[:2*each], inputs[0][:each], inputs[1][:each])
	}
	parts, err = distributed.AllToAll(ctx, m, [][]uint32{own[:9], own})
	same("AllToAll", err, parts[1-me], inputs[1-me][:[]int{9, n}[me]])
	const half = n / 2
	same("AllToAllInto", distributed.AllToAllInto(ctx, m, xs[:2*half], own[:2*half]), xs[:2*half],
		inputs[0][me*half:][:half], inputs[1][me*half:][:half])
	if me == 0 {
		require.NoError(t, distributed.Send(ctx, m, own, 1))
	} else {
		same("RecvInto", distributed.RecvInto(ctx, m, xs, 0), xs, inputs[0])
	}
}

// testGivingUpAtAnyTime has rank 0 break off a stream of calls. Rank 1, whose
// context cannot end, must never be left inside a blocking call.
func testGivingUpAtAnyTime(t *testing.T) {
	world, forever := start(t), context.WithoutCancel(t.Context())
	random := rand.New(rand.NewPCG(3, 4))
	for round := range 120 {
		xs := make([]int32, []int{20_000, 200_000}[round/90]) // for MPI, and for the pool
		m, err := world.NewGroup(forever, groups.Range(0, 2))
		require.NoError(t, err)
		ctx, cancel := forever, func() {}
		if wait := time.Duration(random.IntN(2000)) * time.Microsecond; m.Rank() == 0 && round%2 == 0 {
			ctx, cancel = context.WithTimeout(ctx, wait)
		} else if m.Rank() == 0 {
			time.AfterFunc(wait, func() { m.Abort(context.DeadlineExceeded) })
		}
		for err == nil {
			switch {
			case round%3 > 0:
				err = distributed.AllReduce(ctx, m, xs, distributed.Sum)
			case m.Rank() == round/6%2:
				err = distributed.Send(ctx, m, xs, 1-m.Rank())
			default:
				err = distributed.RecvInto(ctx, m, xs, 1-m.Rank())
			}
		}
		if cancel(); m.Rank() == 0 {
			m.Abort(err) // a receive that had matched nothing has not broken it
		}
		if lost, ok := errors.AsType[*distributed.PeerError](err); m.Rank() == 1 {
			require.True(t, ok && lost.Rank == 0, err)
		}
		require.ErrorContains(t, err, "deadline exceeded")
		for i := range xs {
			xs[i] = int32(round)
		}
		require.NoError(t, m.Close())
		usable(t, world)
		require.Equal(t, [2]int32{int32(round), int32(round)}, [2]int32{slices.Min(xs), slices.Max(xs)}, "the buffer after the call")
	}
}

// testFrozenRank stops rank 1 within a long call, which without a pool is nearly always within a transfer.
func testFrozenRank(t *testing.T, m distributed.ComputationModel) {
	side := start(t)
	pids, err := distributed.AllGatherValue(t.Context(), m, os.Getpid())
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if m.Rank() == 0 {
		time.AfterFunc(50*time.Millisecond, func() {
			_ = syscall.Kill(pids[1], syscall.SIGSTOP) // SIGCONT reports a bad id
			cancel()
		})
	}
	for xs := make([]int32, 1<<20); err == nil; {
		err = distributed.AllReduce(ctx, m, xs, distributed.Sum)
	}
	if m.Rank() == 0 {
		require.NoError(t, syscall.Kill(pids[1], syscall.SIGCONT))
		require.ErrorIs(t, err, context.Canceled)
	} else {
		require.ErrorContains(t, err, "lost rank 0")
	}
	usable(t, side)
}

func testNoAllocation(t *testing.T) {
	if race {
		t.Skip("the race detector allocates")
	}
	m := start(t)
	for _, ctx := range []context.Context{t.Context(), context.Background()} { // WithoutCancel would allocate in Value
		for _, n := range []int{2, 10_000, 40_000} {
			xs, halves, out := make([]float32, n), make([]distributed.BFloat16, n), make([]float32, 2*n)
			var err error
			allocations := testing.AllocsPerRun(50, func() {
				err = errors.Join(err,
					distributed.AllReduce(ctx, m, xs, distributed.Average),
					distributed.AllReduce(ctx, m, halves, distributed.Sum),
					distributed.Broadcast(ctx, m, xs, 1),
					distributed.AllGatherInto(ctx, m, out, xs),
					distributed.ReduceScatterInto(ctx, m, xs, out, distributed.Sum),
					distributed.AllToAllInto(ctx, m, out[:n], xs),
					m.Barrier(ctx))
			})
			require.NoError(t, err)
			require.Zero(t, allocations, "%d elements", n)

			// A long message goes as a copy if its receiver has not come yet, or has waited so long that it sleeps.
			// So the sender is a little behind, and tries until the scheduler lets the receiver answer in time.
			const lead = time.Millisecond
			for try, seenNone, allHave := 0, false, false; !allHave; try++ {
				require.Less(t, try, 500, "each message of %d elements allocates", n)
				allocations = testing.AllocsPerRun(1, func() {
					if m.Rank() == 0 {
						time.Sleep(lead)
						err = errors.Join(err, distributed.Send(ctx, m, xs, 1))
					} else {
						err = errors.Join(err, distributed.RecvInto(ctx, m, xs, 0))
					}
				})
				require.NoError(t, err)
				seenNone = seenNone || allocations == 0
				allHave, err = distributed.AllReduceValue(ctx, m, seenNone, distributed.Min)
			}
		}
	}
}

// MPICH can be told to treat every rank as a node of its own.
func TestNodesAreMPIs(t *testing.T) {
	waits(t)
	if isRank {
		m := start(t)
		require.Equal(t, []int{2, 0, m.Rank()}, []int{m.NNodes(), m.LocalRank(), m.NodeRank()})
		return
	}
	find(t, "mpirun.mpich").run(t, 2, "MPIR_CVAR_NOLOCAL=1")
}
