package nccl_test

import (
	"context"
	"os"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/x448/float16"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/bench"
	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/testutil/gputest"
)

func TestNoTripToTheHost(t *testing.T) {
	onRanks(t, few, gpus(t, few), func() {
		ctx, m := t.Context(), start(t)
		zeros := func(typ distributed.Type, n int) distributed.Buffer { return must(distributed.NewBuffer(m, typ, n)) }
		reduces := func(typ distributed.Type, op distributed.Op, opts ...distributed.CallOption) {
			for _, n := range []int{6, 7} {
				staysOnDevice(t, func() {
					b := zeros(typ, n)
					require.NoError(t, distributed.AllReduceBuffer(ctx, m, b, op, opts...))
					require.NoError(t, distributed.ReduceBuffer(ctx, m, b, op, 1, opts...))
					must(distributed.ReduceScatterBuffer(ctx, m, b, op, opts...)).Free()
				})
			}
		}
		for typ := driver.Int8; typ <= driver.Bool; typ++ {
			staysOnDevice(t, func() {
				b, counts := zeros(typ, 3+m.Rank()), []int{m.Rank(), 3, 0}[:few]
				require.NoError(t, distributed.BroadcastBuffer(ctx, m, zeros(typ, 5), 1))
				must(distributed.ScatterBuffer(ctx, m, b, counts, 1))
				_, _, err := distributed.AllGatherBuffer(ctx, m, b)
				require.NoError(t, err)
				_, _, err = distributed.GatherBuffer(ctx, m, b, 0)
				require.NoError(t, err)
				_, _, err = distributed.AllToAllBuffer(ctx, m, b, counts)
				require.NoError(t, err)
				if m.Rank() == 0 {
					require.NoError(t, distributed.SendBuffer(ctx, m, b, 1))
				} else if m.Rank() == 1 {
					require.NoError(t, distributed.RecvBuffer(ctx, m, zeros(typ, 3), 0))
				}
			})
			for op := distributed.Sum; op <= distributed.BitAnd; op++ {
				lacked := typ == driver.Int16 || typ == driver.Uint16 || op == distributed.Adasum || op > distributed.Adasum && typ != driver.Bool
				if op == distributed.Average { // NCCL's can overflow
					lacked = typ.IsInteger() || typ.Size() == 2 && few == 3
				}
				dropsNaN := typ.IsFloat() && (op == distributed.Min || op == distributed.Max)
				if op.Takes(typ) && !lacked && !dropsNaN {
					reduces(typ, op)
				}
			}
			if typ.IsFloat() {
				reduces(typ, distributed.Sum, distributed.Prescale(0.5), distributed.Postscale(3))
			}
			if typ.IsFloat() && (typ.Size() > 2 || few != 3) {
				reduces(typ, distributed.Average, distributed.Prescale(0.5), distributed.Postscale(3))
			}
		}
		reduces(driver.Float32, distributed.Sum, distributed.Prescale(0.3))

		if !onRealGPUs { // the counters do see a trip
			b, before := upload(t, m, float16.Fromfloat32(1)), must(gputest.Count()).ToHost.Bytes
			require.NoError(t, distributed.AllReduceBuffer(ctx, m, b, distributed.Sum, distributed.Postscale(0.3)))
			require.Equal(t, before+2, must(gputest.Count()).ToHost.Bytes)
		}
	})
}

// The other library's work is still queued when each call starts.
func TestWrappedBuffer(t *testing.T) {
	onRanks(t, 2, gpus(t, 2), func() {
		const n = 1 << 16
		ctx, m := t.Context(), start(t)
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		other := must(cuda.Open(os.Getenv("KOLO_CUDA_LIBRARY")))
		require.NoError(t, other.SetCurrent(must(other.RetainPrimary(m.Device().Index))))
		memory, own := must(other.Alloc(n)), must(other.NewStream())
		for _, stream := range []cuda.Stream{own, 0} {
			b := must(distributed.WrapBuffer(m, driver.Uint8, uintptr(memory), n, uintptr(stream)))
			require.NoError(t, other.Fill(memory, byte(10+m.Rank()), n, stream))
			staysOnDevice(t, func() { require.NoError(t, distributed.AllReduceBuffer(ctx, m, b, distributed.Sum)) })

			got := make([]byte, n)
			require.NoError(t, other.CopyToHost(got, memory, stream))
			require.NoError(t, other.Synchronize(stream))
			require.Equal(t, slices.Repeat([]byte{21}, n), got)

			b.Free() // which leaves the owner's memory alone
			require.NoError(t, other.Fill(memory, 7, n, stream))
			require.Equal(t, slices.Repeat([]byte{7}, n), download[byte](t, b))
		}
		require.NoError(t, other.DestroyStream(own))
		require.NoError(t, other.Free(memory))
	})
}

func TestWrappedPerThreadStream(t *testing.T) {
	onRanks(t, 1, gpus(t, 1), func() {
		m := start(t)
		owned := upload(t, m, 7)
		defer owned.Free()
		b := must(distributed.WrapBuffer(m, distributed.TypeOf[int](), owned.Address(), 1, uintptr(cuda.PerThreadStream)))
		require.Equal(t, []int{7}, download[int](t, b))
	})
}

// NCCL before 2.29.7 misses the last elements of these lengths when one rank multiplies.
func TestLoneRankReachesTheLastElement(t *testing.T) {
	onRanks(t, 1, gpus(t, 1), func() {
		ctx, m := t.Context(), start(t)
		for _, n := range []int{4097, 1<<18 + 31} {
			b := upload(t, m, slices.Repeat([]float32{1}, n)...)
			require.NoError(t, distributed.AllReduceBuffer(ctx, m, b, distributed.Sum, distributed.Postscale(3)))
			want := slices.Repeat([]float32{3}, n)
			require.True(t, slices.Equal(want, download[float32](t, b)), "scaling %d elements", n)
			mean := must(distributed.ReduceScatterBuffer(ctx, m, b, distributed.Average))
			require.True(t, slices.Equal(want, download[float32](t, mean)), "averaging %d elements", n)
		}
	})
}

func TestMemoryRunsOut(t *testing.T) {
	onRanks(t, 1, gpus(t, 1), func() {
		m := start(t)
		_, err := distributed.NewBuffer(m, driver.Uint8, 1<<44)
		require.ErrorContains(t, err, "allocating "+strconv.Itoa(1<<44)+" bytes on cuda:")
		require.ErrorContains(t, err, "OUT_OF_MEMORY")
		usable(t, m)
	})
}

func TestCollectorFreesBuffers(t *testing.T) {
	onRanks(t, 1, double(t, gputest.Machine{GPUs: 1}), func() {
		b := upload(t, start(t), 1)
		require.EqualValues(t, 1, must(gputest.Count()).Allocations)
		runtime.KeepAlive(b)
		require.Eventually(t, func() bool {
			runtime.GC()
			return must(gputest.Count()).Allocations == 0
		}, time.Minute, time.Millisecond)
	})
}

// The benchmark checks its own results.
func TestBenchRunsOnTheDevice(t *testing.T) {
	onRanks(t, 2, double(t, gputest.Machine{GPUs: 2}), func() {
		m := start(t)
		measure := func(ctx context.Context, c bench.Config) {
			c.Type, c.Op, c.Budget = "float32", "sum", time.Millisecond
			before := must(gputest.Count()).Launches
			require.NoError(t, bench.Run(ctx, m, c, func(bench.Result) error { return nil }))
			after := must(gputest.Count())
			require.Equal(t, c.Collective != "barrier", after.Launches > before, c.Collective)
			require.Zero(t, after.Allocations)
		}
		for _, name := range bench.Collectives() {
			measure(t.Context(), bench.Config{Collective: name, Sizes: []int{0, 1000}})
		}
		measure(t.Context(), bench.Config{Collective: "allreduce", Workloads: []string{"small"}})
	})
}

// A long vector is copied in pieces, whether to the host for an operation that NCCL lacks, or on the GPU for a prescale.
func TestReductionsCopyInPieces(t *testing.T) {
	onRanks(t, 2, gpus(t, 2), func() {
		const n = 9<<20 + 1
		ctx, m := t.Context(), start(t)
		xs, want := make([]float32, n), make([]float32, n)
		for i := range xs {
			xs[i], want[i] = float32(i%1009*(m.Rank()+1)), float32(i%1009*6)
		}
		first, end := distributed.Share(m, n)
		for _, opts := range [][]distributed.CallOption{{distributed.Prescale(2)}, {distributed.Prescale(2), distributed.Manual()}} {
			b := upload(t, m, xs...)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			share := must(distributed.ReduceScatterBuffer(ctx, m, b, distributed.Sum, opts...))
			require.NoError(t, distributed.ReduceBuffer(ctx, m, b, distributed.Sum, 1, opts...))
			runtime.ReadMemStats(&after)
			require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(4*n/2), "bytes of the host's memory")
			require.True(t, slices.Equal(want[first:end], download[float32](t, share)))
			require.True(t, slices.Equal([][]float32{xs, want}[m.Rank()], download[float32](t, b)))
			share.Free()
			b.Free()
		}
	})
}
