package gputest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/gpu/libnccl"
	"github.com/kolo-go/kolo/internal/testutil/gputest"
)

func (r *rank) sum(n int) error {
	return r.q.AllReduce(must(r.Alloc(64)), n, libnccl.Int32, libnccl.Sum)
}

// rules are scripts that break one, on a machine with two GPUs.
var rules = map[string]struct {
	size   int
	want   string
	script script
}{
	"no context":             {1, "no current context", func(r *rank) { ok(r.SetCurrent(0)); must(r.Alloc(1)) }},
	"no context at init":     {1, "ncclCommInitRankConfig: no current context", func(r *rank) { ok(r.SetCurrent(0)); r.start() }},
	"another GPU's stream":   {1, "the stream is GPU 0's", func(r *rank) { r.use(1); must(r.StreamDone(r.q.Stream)) }},
	"another GPU's memory":   {1, "the memory is GPU 0's", func(r *rank) { p := must(r.Alloc(1)); r.use(1); ok(r.Fill(p, 0, 1, 0)) }},
	"another GPU's comm":     {1, "the communicator is GPU 0's", func(r *rank) { r.join(); r.use(1); ok(r.sum(1)) }},
	"released context":       {1, "has been released", func(r *rank) { releasePrimary(); must(r.Alloc(1)) }},
	"release before destroy": {1, "still has a communicator", func(r *rank) { r.join(); releasePrimary() }},

	"copy overruns":       {1, "5 bytes at offset 4 overrun an allocation of 8", func(r *rank) { ok(r.CopyToHost(make([]byte, 5), must(r.Alloc(8))+4, 0)) }},
	"collective overruns": {1, "68 bytes at offset 0 overrun", func(r *rank) { r.join(); ok(r.sum(17)) }},
	"use after free":      {1, "is freed", func(r *rank) { p := must(r.Alloc(8)); ok(r.Free(p)); ok(r.Fill(p, 0, 1, 0)) }},
	"double free":         {1, "not the start of a live allocation", func(r *rank) { p := must(r.Alloc(8)); ok(r.Free(p)); ok(r.Free(p)) }},
	"copy overlaps":       {1, "the ranges overlap", func(r *rank) { p := must(r.Alloc(8)); ok(r.CopyOnDevice(p, p+2, 4, 0)) }},
	"host memory for NCCL": {1, "not device memory", func(r *rank) {
		r.join()
		ok(r.q.Broadcast(cuda.Pointer(unsafe.Pointer(new(int64))), 8, 0))
	}},
	"not in place": {1, "not in place", func(r *rank) { r.join(); p := must(r.Alloc(8)); ok(r.q.AllGather(p, p+1, 4)) }},
	"misaligned":   {1, "not aligned", func(r *rank) { r.join(); ok(r.q.AllReduce(must(r.Alloc(8))+1, 1, libnccl.Int32, libnccl.Sum)) }},
	"dead stream":  {1, "stream has been destroyed", func(r *rank) { ok(r.DestroyStream(r.q.Stream)); must(r.StreamDone(r.q.Stream)) }},

	"group ends elsewhere": {1, "this thread has no open group", func(r *rank) {
		raw("ncclGroupStart")
		r.elsewhere(func() { raw("ncclGroupEnd") })
	}},
	"group goes on elsewhere": {1, "another has this communicator in its open group", func(r *rank) {
		r.join()
		raw("ncclGroupStart")
		ok(r.sum(1))
		r.elsewhere(func() { ok(r.sum(1)) })
	}},
	"polled elsewhere": {1, "wrong thread: ncclCommInitRankConfig is in progress", func(r *rank) { r.start(); r.elsewhere(r.settle) }},
	"concurrent": {2, "concurrent calls", func(r *rank) {
		r.startWith(func(c *config) { c.blocking = 1 })
		if r.me == 1 {
			return
		}
		go func() {
			for {
				must(r.q.Library.Ready(r.q.Comm))
			}
		}()
		r.split(0, 0) // blocks: rank 1 has left
	}},

	"init not polled":   {1, "ncclCommInitRankConfig is in progress", func(r *rank) { r.start(); ok(r.sum(1)) }},
	"launch not polled": {1, "ncclAllReduce is in progress", func(r *rank) { r.join(); ok(r.sum(1)); ok(r.sum(1)) }},
	"group not polled": {1, "cuStreamQuery: wrong order", func(r *rank) {
		r.join()
		ok(r.q.Group(func() error { return r.sum(1) }))
		must(r.StreamDone(r.q.Stream))
	}},
	"split not polled": {1, "ncclCommSplit is in progress", func(r *rank) {
		r.join()
		r.split(0, 0)
		ok(r.sum(1))
	}},
	"failed split with no color": {1, "crashes a rank with no color", func(r *rank) {
		r.join()
		ok(os.Setenv(gputest.FaultVariable, string(gputest.InitFails)))
		r.split(noColor, 0)
	}},
	"finalize not polled": {1, "ncclCommFinalize is in progress", func(r *rank) {
		r.join()
		ok(r.q.Library.Finalize(r.q.Comm))
		ok(r.q.Library.Destroy(r.q.Comm))
	}},
	"not finalized": {1, "without ncclCommFinalize", func(r *rank) { r.join(); ok(r.q.Library.Destroy(r.q.Comm)) }},
	"after abort":   {1, "used after ncclCommAbort", func(r *rank) { r.join(); ok(r.q.Library.Abort(r.q.Comm)); r.settle() }},
	"after destroy": {1, "used after ncclCommDestroy", func(r *rank) {
		r.join()
		r.finish(r.q.Library.Finalize(r.q.Comm))
		ok(r.q.Library.Destroy(r.q.Comm))
		ok(r.sum(1))
	}},
	"lone send to self": {1, "send to self", func(r *rank) { r.join(); ok(r.q.Send(must(r.Alloc(1)), 1, 0)) }},
	"destroyed op": {1, "not an op of this communicator", func(r *rank) {
		r.join()
		op := must(r.q.NewPreMulSum(libnccl.Int32, 2))
		ok(r.q.DestroyOp(op))
		ok(r.q.AllReduce(must(r.Alloc(4)), 1, libnccl.Int32, op))
	}},
	"thread of a failed init": {1, "this thread has an open group", func(r *rank) {
		ok(os.Setenv(gputest.FaultVariable, string(gputest.InitFails)))
		id := r.id()
		_, err := r.q.Library.Init(id, 0, 1)
		equal(fmt.Sprint(err), "ncclCommInitRankConfig: unhandled cuda error: the double was told to fail")
		must(r.q.Library.Init(id, 0, 1))
	}},
	"free behind a lost peer": {2, "cuMemFree_v2: blocked for 0 s", func(r *rank) {
		ok(os.Setenv("KOLO_DOUBLE_PATIENCE", "0"))
		if r.join(); r.me == 0 {
			ok(r.sum(1))
			r.settle()
			ok(r.Free(must(r.Alloc(1))))
		}
	}},

	"counts differ": {2, "ranks differ", func(r *rank) { r.join(); r.finish(r.sum(1 + r.me)) }},
	"ops differ":    {2, "ranks differ", func(r *rank) { r.join(); r.finish(r.q.AllReduce(must(r.Alloc(4)), 1, libnccl.Int32, libnccl.Op(r.me))) }},
	"roots differ":  {2, "ranks differ", func(r *rank) { r.join(); r.finish(r.q.Broadcast(must(r.Alloc(4)), 4, r.me)) }},
	"kinds differ": {2, "ncclBroadcast(count 4", func(r *rank) {
		if r.join(); r.me == 0 {
			r.finish(r.sum(1))
		} else {
			r.finish(r.q.Broadcast(must(r.Alloc(4)), 4, 0))
		}
	}},
	"message lengths differ": {2, "rank 0 sent 4 of type 1, and rank 1 expects 3", func(r *rank) {
		if r.join(); r.me == 0 {
			r.finish(r.q.Send(must(r.Alloc(4)), 4, 1))
		} else {
			r.finish(r.q.Recv(must(r.Alloc(4)), 3, 0))
		}
	}},
	"sizes differ":   {2, "ranks differ", func(r *rank) { r.size += r.me; r.start(); time.Sleep(time.Hour) }},
	"two on one GPU": {3, "are both on GPU 0", (*rank).join},

	"damaged id":     {1, "the id is not", func(r *rank) { id := r.id(); id.Bytes[127]++; must(r.q.Library.Init(id, 0, 1)) }},
	"config size":    {1, "size is 16", func(r *rank) { r.startWith(func(c *config) { c.size = 16 }) }},
	"config magic":   {1, "magic is 0", func(r *rank) { r.startWith(func(c *config) { c.magic = 0 }) }},
	"config version": {1, "version is 23203, with a size of 48", func(r *rank) { r.startWith(func(c *config) { c.version = 23203 }) }},
	"config zeros":   {1, "INT_MIN", func(r *rank) { r.startWith(func(c *config) { c.limits = [3]int32{} }) }},
}

func TestRules(t *testing.T) {
	for name, rule := range rules {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir() // not Env's, whose violations would fail this test
			output, passed := play(t, name, rule.size, append(gputest.Env(t, gputest.Machine{GPUs: 2}), "KOLO_DOUBLE_DIR="+dir))
			require.False(t, passed)
			require.Contains(t, output, "GPU double: ")
			require.Contains(t, output, rule.want)
			require.FileExists(t, filepath.Join(dir, "violations"))
		})
	}
}

// verdict records how a test would have ended.
type verdict struct {
	testing.TB
	errors *[]string
}

func (v verdict) Errorf(format string, args ...any) {
	*v.errors = append(*v.errors, fmt.Sprintf(format, args...))
}

func TestViolationFailsTheTest(t *testing.T) {
	gputest.Library(t)
	var errors []string
	t.Run("a test that ignores its ranks", func(t *testing.T) {
		play(t, "no context", 1, gputest.Env(verdict{t, &errors}, gputest.Machine{GPUs: 1}))
	})
	require.True(t, slices.ContainsFunc(errors, func(e string) bool { return strings.Contains(e, "no current context") }), errors)
}
