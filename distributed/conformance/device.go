package conformance

import (
	"math"

	"github.com/kolo-go/kolo/distributed"
)

// The checks whose names start with Device use buffers from NewBuffer. Where a
// model has no device those are on the host, and the checks are kept short.

func (r *rank) hasDevice() bool { return r.m.Device() != distributed.Device{} }

// bulk returns how many bytes a long buffer has.
func (r *rank) bulk() int { return choose(r.hasDevice(), large, small) }

// upload returns a copy of xs on the model's device, at an odd offset between
// guards, and a function that asserts that the guards are intact and frees it.
func (e element[T]) upload(r *rank, xs []T) (b distributed.Buffer, done func()) {
	host, intact := e.withGuards(r, xs)
	all := must(distributed.NewBuffer(r.m, e.typ, len(host)))
	r.ok(distributed.CopyBuffer(all, distributed.BufferOf(host)))
	b = must(all.Slice(guardLen, guardLen+len(xs)))
	return b, func() {
		intact(e.download(r, all))
		all.Free()
	}
}

// download returns the elements of a buffer that should be on the model's device.
func (e element[T]) download(r *rank, b distributed.Buffer) []T {
	r.equal("the buffer's device", b.Device(), r.m.Device())
	xs := make([]T, b.Len())
	r.ok(distributed.CopyBuffer(distributed.BufferOf(xs), b))
	return xs
}

// take is download for a result, which it frees.
func (e element[T]) take(r *rank, b distributed.Buffer) []T {
	defer b.Free()
	return e.download(r, b)
}

func checkDeviceMemory(r *rank) {
	for _, n := range []int{0, 1, int32s.count(r.bulk())} {
		r.step("NewBuffer of %d int32", n)
		b := must(distributed.NewBuffer(r.m, int32s.typ, n))
		identical(r, "the new memory", int32s.take(r, b), make([]int32, n))
	}

	r.step("copies within a buffer")
	want := int32s.noise(r, 100, r.me, 0)
	b, done := int32s.upload(r, want)
	part := func(first, n int) distributed.Buffer { return must(b.Slice(first, first+n)) }
	for _, c := range []struct{ to, from, n int }{{0, 50, 50}, {3, 0, 60}, {10, 11, 89}, {7, 7, 9}, {5, 9, 0}} {
		r.ok(distributed.CopyBuffer(part(c.to, c.n), part(c.from, c.n)))
		copy(want[c.to:], want[c.from:][:c.n])
	}
	r.ok(part(20, 5).Zero())
	clear(want[20:25])

	r.note("a buffer after Close")
	r.ok(r.m.Close())
	identical(r, "the buffer", int32s.download(r, b), want)
	done()
}

func checkDeviceOps(r *rank) {
	checkComplexOnDevice(r)
	checkIntoOnDevice(r)
	for _, e := range elements {
		e.everyOpOnDevice(r)
	}
	for _, n := range []int{0, 1, r.size - 1, r.size, 3 * r.size, float32s.count(r.bulk())} {
		float32s.by(distributed.Sum).onDevice(r, n, 1)
		int16s.by(distributed.Sum).onDevice(r, n, 1)
	}
	int64s.by(distributed.Average).onDevice(r, r.size+1, 3)
}

func (e element[T]) everyOpOnDevice(r *rank) {
	for i, op := range e.ops() {
		if c := e.by(op); (i+int(e.typ))%4 == 0 {
			c.onDevice(r, choose(i%2 == 0, 5*r.size, e.count(tiny)), 1)
		} else {
			c.allReduceOnDevice(r, e.count(tiny))
		}
	}
	e.onExtremes(r, reduction[T].allReduceOnDevice)
}

// checkDeviceScaling has factors that a 16-bit float can hold, and factors that it cannot.
func checkDeviceScaling(r *rank) {
	float16s.scalingOnDevice(r)
	bfloat16s.scalingOnDevice(r)
	float32s.scalingOnDevice(r)
	float64s.scalingOnDevice(r)
	int32s.scalingOnDevice(r)
	for _, n := range []int{0, 1, 2 * r.size, float32s.count(r.bulk())} {
		float32s.by(distributed.Sum).scaled(2, 0.3).onDevice(r, n, 1)
	}
	float64s.by(distributed.Min).scaled(-0.3, 0.7).onDevice(r, 9, 1)
	float32s.by(distributed.Sum).scaled(1, 0).allReduceOnDevice(r, 9)
}

func (e element[T]) scalingOnDevice(r *rank) {
	n := e.count(tiny)
	e.by(distributed.Sum).on(e.modest).scaled(choose(e.typ.IsFloat(), 0.5, 0.7), 1.3).allReduceOnDevice(r, n)
	e.by(distributed.Average).on(e.modest).scaled(1, 1.75).allReduceOnDevice(r, n)
	e.by(distributed.Max).on(choose(e.typ.IsFloat(), e.rough, e.modest)).scaled(0.7, 3).allReduceOnDevice(r, n)
}

// checkDeviceFallbacks has what no device's library does, and so must have the host's bits.
func checkDeviceFallbacks(r *rank) {
	float16s.by(distributed.Sum).on(float16s.rough).manually().onDevice(r, float16s.count(small), 1)
	float32s.by(distributed.Average).on(float32s.rough).manually().scaled(0.3, 0.7).onDevice(r, float32s.count(tiny), 1)
	if r.hasDevice() && r.size == 2 { // more than goes through the host at a time
		int64s.by(distributed.BitOr).onDevice(r, int64s.count(3*vast/2), 1)
	}

	for _, n := range []int{0, 1, float32s.count(small)} {
		r.step("Adasum of %d float32 on the device", n)
		want := tile(n, func(i int) float32 { return float32s.rough(mix(r.seed, r.me, i), 0, 0) })
		b, done := float32s.upload(r, want)
		wantShare := must(distributed.ReduceScatter(r.ctx, r.m, want, distributed.Adasum))
		r.ok(distributed.AllReduce(r.ctx, r.m, want, distributed.Adasum))
		share := must(distributed.ReduceScatterBuffer(r.ctx, r.m, b, distributed.Adasum))
		r.ok(distributed.AllReduceBuffer(r.ctx, r.m, b, distributed.Adasum))
		identical(r, "the share, beside that of a slice,", float32s.take(r, share), wantShare)
		identical(r, "the result, beside that of a slice,", float32s.download(r, b), want)
		done()
	}
}

// sameOnDevice compares with the serial loop's result. A device's own Average may scale each input first.
func (c reduction[T]) sameOnDevice(r *rank, got, want []T) {
	native := r.hasDevice() && c.typ.IsFloat() && !c.manual
	switch {
	case native && c.op == distributed.Average && r.size&(r.size-1) != 0 && !c.isHalf():
		var largest float64
		for i := range period * r.size {
			largest = max(largest, math.Abs(c.toFloat(c.at(r, i/period, i%period))))
		}
		c.near(r, got, want, math.Ldexp(float64(r.size+4)*largest*math.Abs(c.prescale*c.postscale), -c.precision))
	default:
		c.same(r, got, want)
	}
}

func (c reduction[T]) allReduceOnDevice(r *rank, n int) {
	r.step("AllReduceBuffer (%v) on %d elements on the device", c, n)
	b, done := c.upload(r, c.input(r, n))
	r.ok(distributed.AllReduceBuffer(r.ctx, r.m, b, c.op, c.options()...))
	got := c.download(r, b)
	c.sameOnDevice(r, got, c.result(r, n))
	if c.op == distributed.Average && c.typ.IsFloat() {
		sameOnAllRanks(r, got)
	}
	done()
}

// onDevice checks all three reducing calls on rows of rowLen.
func (c reduction[T]) onDevice(r *rank, rows, rowLen int) {
	n := rows * rowLen
	c.allReduceOnDevice(r, n)

	r.step("ReduceScatterBuffer (%v) on %d rows of %d on the device", c, rows, rowLen)
	input, want := c.input(r, n), c.result(r, n)
	b, done := c.upload(r, input)
	got := must(distributed.ReduceScatterBuffer(r.ctx, r.m, b, c.op, c.options(distributed.RowLen(rowLen))...))
	first, end := share(r, rows)
	c.sameOnDevice(r, c.take(r, got), want[first*rowLen:end*rowLen])

	root := r.someRoot()
	r.note("ReduceBuffer (%v) on %d elements on the device to rank %d", c, n, root)
	r.ok(distributed.ReduceBuffer(r.ctx, r.m, b, c.op, root, c.options()...))
	if after := c.download(r, b); r.me == root {
		c.sameOnDevice(r, after, want)
	} else {
		identical(r, "the input", after, input)
	}
	done()
}
