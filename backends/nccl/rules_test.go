package nccl_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/x448/float16"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/tensor"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/testutil/gputest"
)

// These tests hold the backend to what NCCL and CUDA ask of their callers.

// library is another user of the rank's GPU, on the calling goroutine's thread.
type library struct {
	*cuda.Driver
	stream cuda.Stream
}

func otherLibrary(t *testing.T, m distributed.ComputationModel) library {
	runtime.LockOSThread()
	driver := must(cuda.Open(os.Getenv("KOLO_CUDA_LIBRARY")))
	require.NoError(t, driver.SetCurrent(must(driver.RetainPrimary(m.Device().Index))))
	l := library{driver, must(driver.NewStream())}
	t.Cleanup(func() {
		require.NoError(t, l.DestroyStream(l.stream))
		runtime.UnlockOSThread()
	})
	return l
}

// hold starts a kernel of the library's that runs until letGo.
func (l library) hold(t *testing.T) (letGo func()) {
	require.NoError(t, gputest.Hold(uintptr(l.stream)))
	return func() { require.NoError(t, gputest.LetGo()) }
}

func whole(t *testing.T, m distributed.ComputationModel) distributed.ComputationModel {
	return must(m.NewGroup(t.Context(), groups.Range(0, m.WorldSize())))
}

// In each run, goroutines use groups, engines and messages at once, in an order that differs between the ranks.
func TestConcurrentCallsLaunchInOneOrder(t *testing.T) {
	runs := map[bool]uint64{false: 20, true: 200}[inCI && !race || onRealGPUs]
	onRanks(t, few, gpus(t, few), func() {
		ctx, m := t.Context(), start(t)
		me, n := m.Rank(), m.WorldSize()
		models := []distributed.ComputationModel{m, whole(t, m), must(m.NewGroup(ctx, groups.Of(0, 1))), must(m.NewGroup(ctx, groups.Of(n-2, n-1)))}
		engines, post := []*async.Engine{engine(t, m), engine(t, m)}, whole(t, m)
		for seed := range runs {
			shared, own := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, uint64(1+me)))
			var calls []func()
			add := func(call func(b distributed.Buffer) (want float32, err error)) {
				length := 1 + shared.IntN(300)
				b := upload(t, m, slices.Repeat([]float32{float32(me + 1)}, length)...)
				calls = append(calls, func() {
					defer b.Free()
					if want, err := call(b); assert.NoError(t, err, "seed %d", seed) {
						assert.Equal(t, slices.Repeat([]float32{want}, length), download[float32](t, b), "seed %d", seed)
					}
				})
			}
			for i, g := range models {
				first := []int{0, 0, 0, n - 2}[i]
				add(func(b distributed.Buffer) (float32, error) {
					if g.Rank() < 0 {
						return float32(me + 1), nil
					}
					size := g.WorldSize()
					return float32(size * (2*first + size + 1)), distributed.AllReduceBuffer(ctx, g, b, distributed.Sum, distributed.Prescale(2))
				})
			}
			for _, e := range engines {
				for name := range 1 + shared.IntN(3) {
					add(func(b distributed.Buffer) (float32, error) {
						_, err := e.AllReduce(fmt.Sprint(seed, name), tensor.OfBuffer(b, []int{b.Len()}), distributed.Sum).Wait(ctx)
						return float32(n * (n + 1) / 2), err
					})
				}
			}
			length, step := 1+shared.IntN(300), 1+shared.IntN(n-1)
			out, in := upload(t, m, slices.Repeat([]int{me}, length)...), upload(t, m, make([]int, length)...)
			calls = append(calls,
				func() { assert.NoError(t, distributed.SendBuffer(ctx, post, out, (me+step)%n)) },
				func() { assert.NoError(t, distributed.RecvBuffer(ctx, post, in, (me+n-step)%n)) })
			var running sync.WaitGroup
			for _, i := range own.Perm(len(calls)) {
				pause := time.Duration(own.IntN(300)) * time.Microsecond
				running.Go(func() {
					time.Sleep(pause)
					calls[i]()
				})
			}
			running.Wait()
			require.False(t, t.Failed())
			require.Equal(t, slices.Repeat([]int{(me + n - step) % n}, length), download[int](t, in))
			out.Free()
			in.Free()
		}
	})
}

// A free, a destroy and an abort each wait for another library's kernel, and the world's calls go on.
func TestWaitsForOtherKernelsHoldUpNoCall(t *testing.T) {
	onRanks(t, 2, double(t, gputest.Machine{GPUs: 2}), func() {
		m := start(t)
		closed, aborted := whole(t, m), whole(t, m)
		for _, g := range []distributed.ComputationModel{m, closed, aborted} {
			usable(t, g)
		}
		b, spare := upload(t, m, 1), upload(t, m, 1)
		require.NoError(t, m.Barrier(t.Context()))
		letGo := otherLibrary(t, m).hold(t)
		var freeing sync.WaitGroup
		defer freeing.Wait()
		defer letGo()
		for before := must(gputest.Count()).Waits; must(gputest.Count()).Waits == before; time.Sleep(10 * time.Millisecond) {
			freeing.Go(spare.Free)
		}
		aborted.Abort(errLate)
		require.NoError(t, closed.Close())
		require.NoError(t, aborted.Close())
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		require.NoError(t, distributed.AllReduceBuffer(ctx, m, b, distributed.Sum))
	})
}

// Rank 0's kernel waits for a rank whose own never runs. A first launch on another
// group has to wait for it, and must not keep the abort that would end it from coming.
func TestAnAbortGoesAheadOfAFirstLaunch(t *testing.T) {
	onRanks(t, 2, double(t, gputest.Machine{GPUs: 2}), func() {
		m := start(t)
		pair, alone := whole(t, m), must(m.NewGroup(t.Context(), groups.Of(0)))
		if usable(t, pair); m.Rank() == 0 {
			usable(t, alone)
		}
		b, other := upload(t, m, 1), upload(t, m, float32(1))
		require.NoError(t, m.Barrier(t.Context()))
		ctx, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		if m.Rank() == 1 {
			t.Setenv(gputest.FaultVariable, string(gputest.Stalls))
			requireLost(t, distributed.AllReduceBuffer(ctx, pair, b, distributed.Sum), 0, "gave up")
			return
		}
		launched := must(gputest.Count()).Launches
		var waiting sync.WaitGroup
		waiting.Go(func() {
			assert.ErrorIs(t, distributed.AllReduceBuffer(ctx, pair, b, distributed.Sum), context.Canceled)
		})
		for must(gputest.Count()).Launches == launched {
			time.Sleep(time.Millisecond)
		}
		time.AfterFunc(200*time.Millisecond, giveUp)
		require.NoError(t, distributed.AllReduceBuffer(t.Context(), alone, other, distributed.Product))
		waiting.Wait()
	})
}

// The rank outside the group goes on, and no communicator is left.
func TestAGroupThatNCCLCannotStart(t *testing.T) {
	onRanks(t, 3, double(t, gputest.Machine{GPUs: 3}), func() {
		m := start(t)
		usable(t, m)
		t.Setenv(gputest.FaultVariable, string(gputest.InitFails))
		g := must(m.NewGroup(t.Context(), groups.Of(0, 1)))
		if g.Rank() >= 0 {
			require.ErrorContains(t, distributed.AllReduceBuffer(t.Context(), g, upload(t, m, 1), distributed.Sum), "the double was told to fail")
		}
		usable(t, m)
	})
}

func TestAFailedInitLeavesNoHandle(t *testing.T) {
	onRanks(t, 1, double(t, gputest.Machine{GPUs: 1, Fault: gputest.InitFails}), func() {
		require.ErrorContains(t, firstUse(t), "ncclCommInitRankConfig")
		released(t)
	})
}

func TestTwoSlicesOfOneGPUAreNamed(t *testing.T) {
	onRanks(t, 2, double(t, gputest.Machine{GPUs: 2, MIG: true}), func() {
		err := refused(t)
		require.ErrorIs(t, err, distributed.ErrInvalid)
		require.Regexp(t, "ranks 0, 1 on .* have MIG slices of one GPU, at 0000:00:00.0", err.Error())
	})
}

func TestNCCLsLogReachesAPipe(t *testing.T) {
	out := onRanks(t, 1, append(gpus(t, 1), "NCCL_DEBUG=INFO"), func() { usable(t, start(t)) })
	if !isRank {
		require.Contains(t, out, "NCCL INFO")
	}
}

func TestTheNumbersAreTheHosts(t *testing.T) {
	onRanks(t, few, gpus(t, few), func() {
		ctx, m := t.Context(), start(t)
		check := func(t *testing.T, b distributed.Buffer, op distributed.Op) {
			host, got := must(distributed.Buffer{}.New(b.Type(), b.Len())), must(distributed.Buffer{}.New(b.Type(), b.Len()))
			require.NoError(t, distributed.CopyBuffer(host, b))
			require.NoError(t, distributed.AllReduceBuffer(ctx, m, host, op))
			require.NoError(t, distributed.AllReduceBuffer(ctx, m, b, op))
			require.NoError(t, distributed.CopyBuffer(got, b))
			assert.Equal(t, host.Bytes(), got.Bytes())
		}
		t.Run("NaN", func(t *testing.T) {
			xs := []float64{1, 2, 3}
			xs[m.Rank()] = math.NaN()
			for _, op := range []distributed.Op{distributed.Min, distributed.Max} {
				b := upload(t, m, xs...)
				require.NoError(t, distributed.AllReduceBuffer(ctx, m, b, op))
				assert.False(t, slices.ContainsFunc(download[float64](t, b)[:few], func(x float64) bool { return !math.IsNaN(x) }), op)
			}
		})
		t.Run("integers", func(t *testing.T) {
			b := upload[uint8](t, m, 200)
			check(t, b, distributed.Average)
			assert.Equal(t, []uint8{200}, download[uint8](t, b))
		})
		t.Run("halves", func(t *testing.T) {
			var xs []float16.Float16
			for i := range 100 {
				xs = append(xs, float16.Fromfloat32(float32(1000+i)))
			}
			b := upload(t, m, xs...)
			check(t, b, distributed.Average)
			assert.Equal(t, xs, download[float16.Float16](t, b))
		})
	})
}

func TestACommunicatorIsMadeAtItsFirstUse(t *testing.T) {
	onRanks(t, 2, double(t, gputest.Machine{GPUs: 2}), func() {
		m := start(t)
		g := whole(t, m)
		must(engine(t, m).AllReduce("host", tensor.Of([]int{1}), distributed.Sum).Wait(t.Context()))
		require.Zero(t, must(gputest.Count()).Started)
		usable(t, g)
		usable(t, g)
		require.EqualValues(t, 1, must(gputest.Count()).Started)
	})
}

// Rank 1's kernel never runs, and it gives up. Its abort ends rank 0's kernel, with a wrong result.
func TestAnAbortedKernelGivesItsPeersNoResult(t *testing.T) {
	for name, call := range map[string]func(context.Context, distributed.ComputationModel, distributed.Buffer) error{
		"blocking": func(ctx context.Context, m distributed.ComputationModel, b distributed.Buffer) error {
			return distributed.AllReduceBuffer(ctx, m, b, distributed.Sum)
		},
		"queued": func(ctx context.Context, m distributed.ComputationModel, b distributed.Buffer) error {
			return cmp.Or(distributed.AllReduceBuffer(ctx, m, b, distributed.Sum, distributed.OnStream(0)), distributed.Synchronize(ctx, m))
		},
		"message": func(ctx context.Context, m distributed.ComputationModel, b distributed.Buffer) error {
			if m.Rank() == 1 {
				return distributed.SendBuffer(ctx, m, b, 0)
			}
			return distributed.RecvBuffer(ctx, m, b, 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onRanks(t, 2, double(t, gputest.Machine{GPUs: 2}), func() {
				m := start(t)
				b := upload(t, m, 1)
				require.NoError(t, call(t.Context(), m, b))
				require.NoError(t, m.Barrier(t.Context()))
				if m.Rank() == 0 {
					requireLost(t, call(t.Context(), m, b), 1, "gave up")
					return
				}
				t.Setenv(gputest.FaultVariable, string(gputest.Stalls))
				ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
				defer cancel()
				require.ErrorIs(t, call(ctx, m, b), context.DeadlineExceeded)
			})
		})
	}
}

func TestTheScalersStartHasTheCallsDeadline(t *testing.T) {
	onRanks(t, 1, double(t, gputest.Machine{GPUs: 1}), func() {
		m := start(t)
		usable(t, m)
		t.Setenv(gputest.FaultVariable, string(gputest.InitStalls))
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		err := distributed.AllReduceBuffer(ctx, m, upload(t, m, 1.0), distributed.Sum, distributed.Postscale(2))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "gave up on AllReduce")
	})
}
