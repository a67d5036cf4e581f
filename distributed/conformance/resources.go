package conformance

import (
	"bytes"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/sys/cputime"
)

func checkAlloc(r *rank) {
	r.step("Alloc of nothing")
	empty, free := distributed.Alloc[float32](r.m, 0)
	r.equal("the length", len(empty), 0)
	free()

	// Rank 0 alone holds one more, so the ranks' memory is laid out differently.
	spare, _ := distributed.Alloc[byte](r.m, choose(r.me == 0, medium, 0))
	kept := uint8s.noise(r, len(spare), 0, 0)
	copy(spare, kept)

	sum := float32s.by(distributed.Sum)
	var freed []float32
	for i, bytes := range []int{4, small, large, large, vast / 2} {
		n := float32s.count(bytes)
		r.step("Alloc of %d float32", n)
		xs, free := distributed.Alloc[float32](r.m, n+2)
		identical(r, "the new memory", xs, make([]float32, n+2))

		r.step("AllReduce on a part of %d float32 from Alloc", n+2)
		part := xs[r.me%3:][:n]
		if i%2 == 1 && r.me == r.size-1 {
			part = make([]float32, n)
		}
		copy(part, sum.input(r, n))
		r.ok(distributed.AllReduce(r.ctx, r.m, part, distributed.Sum))
		float32s.same(r, part, sum.result(r, n))

		r.step("Broadcast on %d float32 from Alloc", n)
		copy(part, float32s.noise(r, n, r.me, 0))
		r.ok(distributed.Broadcast(r.ctx, r.m, part, i%r.size))
		identical(r, "the result", part, float32s.noise(r, n, i%r.size, 0))
		clear(part)
		identical(r, "the memory around the part", xs, make([]float32, n+2))

		r.step("writing to memory after free")
		copy(xs, sum.input(r, n))
		free()
		free()
		clear(xs[:1])
		freed = xs
	}
	r.usable()
	identical(r, "memory that was not freed", spare, kept)

	r.step("touching memory from Alloc after Close")
	live, free := distributed.Alloc[byte](r.m, medium)
	r.ok(r.m.Close())
	identical(r, "memory that was not freed", spare, kept)
	clear(freed)
	free()
	clear(live)
	after, _ := distributed.Alloc[int64](r.m, 5)
	identical(r, "memory from a closed model", after, make([]int64, 5))
}

// held counts this process's goroutines, descriptors and mappings. Those that
// the system does not list count as zero.
func held() [3]int {
	descriptors, _ := os.ReadDir("/dev/fd")
	mappings, _ := os.ReadFile("/proc/self/maps")
	return [...]int{runtime.NumGoroutine(), len(descriptors), bytes.Count(mappings, []byte("\n"))}
}

func checkManyGroups(r *rank) {
	const groups, slack = 1000, 100
	cycle := func() {
		g := r.duplicate()
		g.usable()
		r.ok(g.m.Close())
	}
	cycle()
	before := held()
	for range groups {
		cycle()
	}
	r.step("counting what %d closed groups left behind", groups)
	r.ok(r.m.Barrier(r.ctx))
	// A backend may release things in the background, or leave them to the collector.
	for wait := time.Millisecond; ; wait *= 2 {
		after := held()
		if max(after[0]-before[0], after[1]-before[1], after[2]-before[2]) < slack {
			break
		}
		if wait > time.Second {
			r.failf("[goroutines descriptors mappings] went from %v to %v", before, after)
		}
		r.trial.progress.Add(1)
		runtime.GC()
		time.Sleep(wait)
	}
	r.ok(r.m.Barrier(r.ctx)) // closing the world sooner would hide a leak from the other rank
}

// checkIdleWait looks for one quiet wait among several: the runtime may be busy
// during some, but a backend that spins is busy in all.
func checkIdleWait(r *rank) {
	r.idleIn("a barrier", func() error { return r.m.Barrier(r.ctx) })
	if r.hasDevice() {
		b := must(distributed.NewBuffer(r.m, float32s.typ, 1))
		defer b.Free()
		r.idleIn("an AllReduceBuffer", func() error { return distributed.AllReduceBuffer(r.ctx, r.m, b, distributed.Sum) })
	}
}

func (r *rank) idleIn(name string, call func() error) {
	const wait, attempts = 100 * time.Millisecond, 10
	var used time.Duration
	for range attempts {
		r.step("waiting %v at %s", wait, name)
		start := must(cputime.Own())
		if r.me == 0 {
			time.Sleep(wait)
		}
		r.ok(call())
		most := must(distributed.AllReduceValue(r.ctx, r.m, int64(must(cputime.Own())-start), distributed.Max))
		used = time.Duration(most)
		if used < wait/10 {
			return
		}
	}
	r.failf("it took %v of processor time", used)
}

// scratchLimit is the memory that a rank may allocate in an allreduce of any length.
const scratchLimit = 32 << 20

func checkScratch(r *rank) { enormous(r, scratchLimit+scratchLimit/4) }

func checkHuge(r *rank) {
	xs := enormous(r, 1<<31+1<<20+1)
	r.step("Broadcast of %d bytes", len(xs))
	stretch := uint8s.noise(r, period<<10, 1, 0)
	if r.me == 1 {
		for chunk := range slices.Chunk(xs, len(stretch)) {
			copy(chunk, stretch)
		}
	}
	r.ok(distributed.Broadcast(r.ctx, r.m, xs, 1))
	repeats(r, xs, stretch)

	r.step("AllGatherInto of %d bytes", len(xs)-1)
	half := len(xs) / 2
	clear(xs[(1-r.me)*half:][:half])
	r.ok(distributed.AllGatherInto(r.ctx, r.m, xs[:2*half], xs[r.me*half:][:half]))
	repeats(r, xs, stretch)
}

// enormous checks a sum of n bytes, and the heap that it takes. It returns the buffer.
func enormous(r *rank, n int) []byte {
	sum := uint8s.by(distributed.Sum)
	r.step("AllReduce (%v) on %d elements", sum, n)
	xs := sum.input(r, n)
	var before, after runtime.MemStats
	r.ok(r.m.Barrier(r.ctx))
	runtime.ReadMemStats(&before)
	r.ok(r.m.Barrier(r.ctx))
	r.ok(distributed.AllReduce(r.ctx, r.m, xs, distributed.Sum))
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / uint64(r.trial.local); each > scratchLimit {
		r.failf("it allocated %d MiB a rank, want at most %d", each>>20, scratchLimit>>20)
	}
	repeats(r, xs, sum.result(r, period<<10))
	return xs
}

// repeats asserts that xs is a stretch over and over, without a second copy of it.
func repeats(r *rank, xs, stretch []byte) {
	for chunk := range slices.Chunk(xs, len(stretch)) {
		identical(r, "a stretch of the result", chunk, stretch[:len(chunk)])
	}
}
