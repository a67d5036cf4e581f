package conformance

import (
	"slices"

	"github.com/kolo-go/kolo/distributed"
)

// checkAllocMoves makes the calls that have an input and an output on memory from Alloc: on all ranks, and then on all but the last.
func checkAllocMoves(r *rank) {
	e, n := float32s, float32s.count(medium)
	for _, allocates := range []bool{true, r.me < r.size-1} {
		src, freeSrc := e.memory(r, r.size*n, allocates)
		dst, freeDst := e.memory(r, r.size*n, allocates)
		fromEach := func(to int) []float32 {
			return slices.Concat(parts(r, func(from int) []float32 { return e.noise(r, n, from, to) })...)
		}

		r.step("AllGatherInto on %d float32 from Alloc", n)
		copy(src, e.noise(r, n, r.me, 0))
		r.ok(distributed.AllGatherInto(r.ctx, r.m, dst, src[:n]))
		identical(r, "the result", dst, fromEach(0))

		r.step("AllToAllInto on %d float32 for each rank from Alloc", n)
		for to := range r.size {
			copy(src[to*n:], e.noise(r, n, r.me, to))
		}
		r.ok(distributed.AllToAllInto(r.ctx, r.m, dst, src))
		clear(src) // which no rank may be reading any more
		identical(r, "the result", dst, fromEach(r.me))

		r.step("ReduceScatterInto on %d float32 for each rank from Alloc", n)
		sum := e.by(distributed.Sum)
		copy(src, sum.input(r, len(src)))
		r.ok(distributed.ReduceScatterInto(r.ctx, r.m, dst[:n], src, distributed.Sum))
		clear(src)
		e.same(r, dst[:n], sum.result(r, len(src))[r.me*n:][:n])
		freeSrc()
		freeDst()
	}
}
