package gputest_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"github.com/x448/float16"

	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/gpu/libnccl"
	"github.com/kolo-go/kolo/internal/testutil/gputest"
)

// behaviours are scripts that keep the rules, on a machine with three GPUs, and panic at a wrong result.
var behaviours = map[string]struct {
	size   int
	script script
}{
	"memory":      {1, memory},
	"deferral":    {1, deferral},
	"arithmetic":  {3, arithmetic},
	"movement":    {3, movement},
	"split":       {3, split},
	"absent peer": {2, absentPeer},
	"init stalls": {1, func(r *rank) {
		ok(os.Setenv(gputest.FaultVariable, string(gputest.InitStalls)))
		equal(r.startWith(func(*config) {}), 7)
		for range 100 {
			equal(must(r.q.Library.Ready(r.q.Comm)), false)
		}
		ok(r.q.Library.Abort(r.q.Comm))
	}},
	"init hangs": {1, func(r *rank) {
		ok(os.Setenv(gputest.FaultVariable, string(gputest.InitHangs)))
		time.AfterFunc(100*time.Millisecond, func() { os.Exit(0) })
		r.start()
		panic("init returned")
	}},
	"remote error": {1, func(r *rank) {
		r.join()
		ok(os.Setenv(gputest.FaultVariable, string(gputest.RemoteError)))
		ok(r.sum(1))
		must(r.q.Library.Ready(r.q.Comm))
		_, err := r.q.Library.Ready(r.q.Comm)
		equal(err.(*libnccl.Error).Result, libnccl.RemoteError) //nolint:errorlint // anything else should panic
	}},
	"sharing allowed": {4, func(r *rank) { ok(os.Setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1")); r.join() }},
	"hosts differ":    {4, func(r *rank) { ok(os.Setenv("NCCL_HOSTID", strconv.Itoa(r.me))); r.join() }},
}

func TestBehaviours(t *testing.T) {
	for name, b := range behaviours {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output, passed := play(t, name, b.size, gputest.Env(t, gputest.Machine{GPUs: 3}))
			require.True(t, passed, output)
		})
	}
}

func equal[T any](got, want T) {
	if !reflect.DeepEqual(got, want) {
		panic(fmt.Sprintf("got %.200s, want %.200s", fmt.Sprint(got), fmt.Sprint(want)))
	}
}

func memory(r *rank) {
	p := must(r.Alloc(4))
	equal(slices.Contains(download[byte](r, p, 4), 0), false)
	ok(r.Fill(p+1, 7, 2, r.q.Stream))
	ok(r.CopyOnDevice(p, upload[byte](r, 5), 1, r.q.Stream))
	equal(download[byte](r, p, 3), []byte{5, 7, 7})
	ok(r.Free(p))
	counted := must(gputest.Count())
	equal(counted, gputest.Counters{
		Allocated: 2, Calls: 18, Waits: 5,
		ToDevice: gputest.Copies{Calls: 1, Bytes: 1}, ToHost: gputest.Copies{Calls: 2, Bytes: 7}, OnDevice: gputest.Copies{Calls: 1, Bytes: 1},
		Allocations: 1, Streams: 1,
	})

	p = must(r.Alloc(1))
	debug.SetPanicOnFault(true)
	defer func() { equal(recover().(interface{ Addr() uintptr }).Addr(), uintptr(p)) }()
	**(**byte)(unsafe.Pointer(&p)) = 1
}

func deferral(r *rank) {
	const portable = 1
	var pinned *byte
	call("cuMemHostAlloc", uintptr(unsafe.Pointer(&pinned)), 1, portable)
	host, p, other, event := unsafe.Slice(pinned, 1), upload[byte](r, 1), must(r.NewStream()), must(r.NewEvent())
	ok(r.Fill(p, 2, 1, other))
	host[0] = 0
	ok(r.CopyToHost(host, p, r.q.Stream))
	equal(must(r.StreamDone(r.q.Stream)), false)
	equal(host[0], 0)
	equal(must(r.StreamDone(r.q.Stream)), true)
	equal(host[0], 1) // nothing made it wait for the other stream

	ok(r.Record(event, other))
	ok(r.Fill(p, 3, 1, other))
	equal(must(r.EventDone(event)), false)
	call("cuStreamWaitEvent", uintptr(r.q.Stream), uintptr(event), 0)
	equal(download[byte](r, p, 1)[0], 2)
	equal(must(r.EventDone(event)), true)
	ok(r.DestroyEvent(event))
	call("cuMemFreeHost", uintptr(unsafe.Pointer(pinned)))
}

// reduces compares an allreduce of random elements with a loop, in which each input first goes through before.
func reduces[T comparable](r *rank, t libnccl.Type, op libnccl.Op, random func(*rand.Rand) T, before func(T) T, fold func(a, b T) T, after func(T) T) {
	const n = 20_000
	inputs := make([][]T, r.size)
	for i := range inputs {
		rng := rand.New(rand.NewPCG(uint64(i), uint64(t)))
		for range n {
			inputs[i] = append(inputs[i], random(rng))
		}
	}
	p := upload(r, inputs[r.me]...)
	r.finish(r.q.AllReduce(p, n, t, op))
	for i, got := range download[T](r, p, n) {
		if want := after(fold(fold(before(inputs[2][i]), before(inputs[1][i])), before(inputs[0][i]))); got != want {
			panic(fmt.Sprintf("type %d, op %d, element %d: got %v, want %v", t, op, i, got, want))
		}
	}
}

func same[T any](x T) T { return x }

func integers[T int8 | uint8 | int32 | uint32 | int64 | uint64](r *rank, t libnccl.Type) {
	random := func(rng *rand.Rand) T { return T(rng.Uint64()) }
	sum := func(a, b T) T { return a + b }
	reduces(r, t, libnccl.Sum, random, same, sum, same)
	reduces(r, t, libnccl.Product, random, same, func(a, b T) T { return a * b }, same)
	reduces(r, t, libnccl.Max, random, same, func(a, b T) T { return max(a, b) }, same)
	reduces(r, t, libnccl.Min, random, same, func(a, b T) T { return min(a, b) }, same)
	reduces(r, t, libnccl.Average, random, same, sum, func(x T) T { return x / 3 })
	reduces(r, t, must(r.q.NewPreMulSum(t, 5)), random, func(x T) T { return 5 * x }, sum, same)
}

func floats[T comparable](r *rank, t libnccl.Type, round func(float64) T, widen func(T) float64) {
	random := func(rng *rand.Rand) T { return round(math.Ldexp(rng.Float64()*2-1, rng.IntN(32)-22)) }
	by := func(f func(a, b float64) float64) func(a, b T) T {
		return func(a, b T) T { return round(f(widen(a), widen(b))) }
	}
	sum, product := by(func(a, b float64) float64 { return a + b }), by(func(a, b float64) float64 { return a * b })
	positive := func(rng *rand.Rand) T { return round(math.Abs(widen(random(rng))) + 0x1p-24) }
	reduces(r, t, libnccl.Sum, random, same, sum, same)
	reduces(r, t, libnccl.Product, positive, same, product, same)
	reduces(r, t, libnccl.Max, positive, same, by(math.Max), same)
	reduces(r, t, libnccl.Min, positive, same, by(math.Min), same)
	reduces(r, t, libnccl.Average, random, func(x T) T { return product(x, round(1.0/3)) }, sum, same)
}

func arithmetic(r *rank) {
	r.join()
	integers[int8](r, libnccl.Int8)
	integers[uint8](r, libnccl.Uint8)
	integers[int32](r, libnccl.Int32)
	integers[uint32](r, libnccl.Uint32)
	integers[int64](r, libnccl.Int64)
	integers[uint64](r, libnccl.Uint64)
	floats(r, libnccl.Float64, same, same)
	floats(r, libnccl.Float32, func(x float64) float32 { return float32(x) }, func(x float32) float64 { return float64(x) })
	floats(r, libnccl.Float16, func(x float64) float16.Float16 { return float16.Fromfloat32(float32(x)) },
		func(x float16.Float16) float64 { return float64(x.Float32()) })
	floats(r, libnccl.BFloat16, func(x float64) uint16 {
		fraction, exponent := math.Frexp(x)
		return uint16(math.Float32bits(float32(math.Ldexp(math.RoundToEven(fraction*256), exponent-8))) >> 16)
	}, func(x uint16) float64 { return float64(math.Float32frombits(uint32(x) << 16)) })

	p := upload(r, []float64{1, math.NaN(), 2}[r.me])
	r.finish(r.q.AllReduce(p, 1, libnccl.Float64, libnccl.Min))
	equal(download[float64](r, p, 1)[0], 1)
}

func movement(r *rank) {
	r.join()
	const n = 4 << 20
	me := byte(r.me)
	p := must(r.Alloc(3 * n))
	mine := p + cuda.Pointer(r.me*n)
	ok(r.Fill(mine, me, n, r.q.Stream))
	r.finish(r.q.AllGather(p, mine, n))
	equal(download[byte](r, p, 3*n), slices.Concat(make([]byte, n), slices.Repeat([]byte{1}, n), slices.Repeat([]byte{2}, n)))
	r.finish(r.q.ReduceScatter(mine, p, n, libnccl.Uint8, libnccl.Sum))
	equal(download[byte](r, mine, n), slices.Repeat([]byte{3 * me}, n))

	p = upload(r, me+1, me+10, 0)
	r.finish(r.q.Group(func() error {
		return cmp.Or(r.q.Broadcast(p, 1, 2), r.q.Reduce(p+2, p+1, 1, libnccl.Uint8, libnccl.Sum, 1))
	}))
	equal(download[byte](r, p, 3), []byte{3, me + 10, 33 * (me % 2)})

	src, dst := upload(r, 10*me, 10*me+1), must(r.Alloc(6))
	r.finish(r.q.Group(func() error {
		for i := range 6 { // two messages to each rank, this one included
			ok(r.q.Send(src+cuda.Pointer(i%2), 1, i/2))
			ok(r.q.Recv(dst+cuda.Pointer(i), 1, i/2))
		}
		return nil
	}))
	equal(download[byte](r, dst, 6), []byte{0, 1, 10, 11, 20, 21})
}

func split(r *rank) {
	r.join()
	child := r.split([]int{4, noColor, 4}[r.me], -r.me)
	equal(*child, 0)
	r.settle()
	r.finish(r.q.Library.Finalize(r.q.Comm))
	ok(r.q.Library.Destroy(r.q.Comm))
	equal(*child == 0, r.me == 1)
	if r.q.Comm = *child; r.me != 1 {
		p := must(r.Alloc(2))
		r.finish(r.q.AllGather(p, upload(r, byte(r.me)), 1))
		equal(download[byte](r, p, 2), []byte{2, 0})
	}
}

func absentPeer(r *rank) {
	if r.join(); r.me == 1 {
		return
	}
	ok(r.sum(1))
	r.settle()
	for range 100 {
		equal(must(r.StreamDone(r.q.Stream)), false)
		time.Sleep(time.Millisecond)
	}
	ok(r.q.Library.Abort(r.q.Comm))
	equal(must(r.StreamDone(r.q.Stream)), true)
	equal(must(gputest.Count()).Communicators, 0)
}

const noColor = -1

// splits keeps the results, which the double writes later.
var splits []*libnccl.Comm

func (r *rank) split(color, key int) *libnccl.Comm {
	child := new(libnccl.Comm)
	splits = append(splits, child)
	raw("ncclCommSplit", uintptr(r.q.Comm), uintptr(color), uintptr(key), uintptr(unsafe.Pointer(child)), 0)
	return child
}
