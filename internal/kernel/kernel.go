// Package kernel holds the element loops of the collectives, over untyped
// buffers.
//
// The buffers of one call hold the same number of elements, at any alignment,
// and may be empty. An output may be exactly an input; any other overlap is
// undefined. Callers check types, ops and lengths first. No function allocates.
//
// On amd64 with AVX2 and F16C the loops run in assembly, unless the build has
// the noasm or purego tag. Each has a portable twin that gives the same bits on
// every architecture, counting all NaNs as one.
package kernel

//go:generate go run -C gen . -out ../avx2_amd64.s -stubs ../avx2_amd64.go -table ../table_amd64.go -pkg kernel

import (
	"math"

	"github.com/kolo-go/kolo/distributed/driver"
)

const (
	// vector is the bytes in one register: the unit of combine and scale loops.
	vector = 32

	// lanes is the elements in the unit of convert, dots and blend loops.
	lanes = 8

	// chunk bounds the bytes that one call of a loop takes from a buffer, since
	// assembly cannot be preempted. A longer buffer goes through the exported
	// function again for each chunk, whose stack check lets the scheduler in.
	chunk = 128 << 10

	// tile is the bytes that stay in L1 between a pass and its copy.
	tile = 4 << 10

	nTypes = driver.Bool + 1
	nOps   = driver.BitAnd + 1
)

// loops is one implementation of the kernels, indexed by element type.
type loops struct {
	name     string
	combine  [nTypes][nOps]func(dst, a, b []byte)
	combine2 [nTypes][nOps]func(dst, also, a, b []byte) // nil where there is none
	scale    [nTypes]func(dst, src []byte, f float64)
	convert  [nTypes][nTypes]func(dst, src []byte) // to, from
	dots     [nTypes]func(a, b []byte) (ab, aa, bb float64)
	blend    [nTypes]func(dst, a, b []byte, ca, cb float64)
}

var (
	// portable takes any length.
	portable = portableLoops()

	// best is the fastest that this CPU runs. It takes a whole number of units,
	// at least one, and leaves the tail to portable.
	best = bestLoops(portable)
)

// Name returns the instruction set in use: "avx2" or "portable".
func Name() string { return best.name }

// Combine sets dst to a op b, where op takes t and is neither Average nor
// Adasum. Integers wrap, Min and Max follow Go's min and max, and 16-bit floats
// are combined in float32 and rounded to nearest even.
func Combine(t driver.Type, op driver.Op, dst, a, b []byte) {
	for len(dst) > chunk {
		Combine(t, op, dst[:chunk], a, b)
		dst, a, b = dst[chunk:], a[chunk:], b[chunk:]
	}
	n := len(dst) &^ (vector - 1)
	if n > 0 {
		best.combine[t][op](writes(dst[:n]), reads(a[:n]), reads(b[:n]))
	}
	if n < len(dst) {
		portable.combine[t][op](dst[n:], a[n:], b[n:])
	}
}

// Combine2 is [Combine] with the result written to both dst and also.
func Combine2(t driver.Type, op driver.Op, dst, also, a, b []byte) {
	for len(dst) > chunk {
		Combine2(t, op, dst[:chunk], also, a, b)
		dst, also, a, b = dst[chunk:], also[chunk:], a[chunk:], b[chunk:]
	}
	n := 0
	if both := best.combine2[t][op]; both != nil && len(dst) >= vector {
		n = len(dst) &^ (vector - 1)
		both(writes(dst[:n]), writes(also[:n]), reads(a[:n]), reads(b[:n]))
	}
	for ; n < len(dst); n += tile {
		part := dst[n:min(n+tile, len(dst))]
		portable.combine[t][op](part, a[n:], b[n:])
		copy(also[n:], part)
	}
}

// Scale sets dst to src times f, for any type but Bool. Floats of up to 32 bits
// are multiplied in float32, by f rounded to float32, and the other types in
// float64. An integer result is truncated toward zero and wraps; NaN and the
// infinities give 0. A factor of 1 copies, so it keeps integers above 2^53 exact.
func Scale(t driver.Type, dst, src []byte, f float64) {
	if f == 1 {
		copy(dst, src)
		return
	}
	if math.IsNaN(f) {
		f = math.NaN() // the bfloat16 loop would round a long payload into a number
	}
	for len(dst) > chunk {
		Scale(t, dst[:chunk], src, f)
		dst, src = dst[chunk:], src[chunk:]
	}
	n := len(dst) &^ (vector - 1)
	if n > 0 {
		best.scale[t](writes(dst[:n]), reads(src[:n]), f)
	}
	if n < len(dst) {
		portable.scale[t](dst[n:], src[n:], f)
	}
}

// Convert sets dst, of float type to, from src, of float type from. Each value
// is rounded once, to nearest even, and NaN stays NaN.
func Convert(to driver.Type, dst []byte, from driver.Type, src []byte) {
	if to == from {
		copy(dst, src)
		return
	}
	const most = chunk / 8 // elements
	out, in := to.Size(), from.Size()
	for len(dst) > most*out {
		Convert(to, dst[:most*out], from, src[:most*in])
		dst, src = dst[most*out:], src[most*in:]
	}
	n, m := len(dst)&^(lanes*out-1), len(src)&^(lanes*in-1)
	if n*in != m*out {
		panic("kernel: Convert's buffers differ in element count")
	}
	if n > 0 {
		best.convert[to][from](writes(dst[:n]), reads(src[:m]))
	}
	if n < len(dst) {
		portable.convert[to][from](dst[n:], src[m:])
	}
}

// Dots returns the dot products a·b, a·a and b·b of two float buffers, with
// products and sums in float64.
//
// The order of the sums depends only on the type and the length. The buffers are
// cut every 128 KiB, and again before a tail of fewer than 8 elements. Within a
// piece, element i is added to lane i mod 8, and the lanes are folded in halves.
// The pieces are then added up, the tail to its own chunk first.
func Dots(t driver.Type, a, b []byte) (ab, aa, bb float64) {
	if len(a) > chunk {
		for n := 0; n < len(a); n += chunk {
			x, y, z := Dots(t, a[n:min(n+chunk, len(a))], b[n:])
			ab, aa, bb = ab+x, aa+y, bb+z
		}
		return ab, aa, bb
	}
	n := len(a) &^ (lanes*t.Size() - 1)
	if n > 0 {
		ab, aa, bb = best.dots[t](reads(a[:n]), reads(b[:n]))
	}
	if n < len(a) {
		x, y, z := portable.dots[t](a[n:], b[n:])
		ab, aa, bb = ab+x, aa+y, bb+z
	}
	return ab, aa, bb
}

// Blend sets dst to ca*a + cb*b for a float type. Both products and their sum
// are rounded to float64, and the sum is then rounded once to t.
func Blend(t driver.Type, dst, a, b []byte, ca, cb float64) {
	for len(dst) > chunk {
		Blend(t, dst[:chunk], a, b, ca, cb)
		dst, a, b = dst[chunk:], a[chunk:], b[chunk:]
	}
	n := len(dst) &^ (lanes*t.Size() - 1)
	if n > 0 {
		best.blend[t](writes(dst[:n]), reads(a[:n]), reads(b[:n]), ca, cb)
	}
	if n < len(dst) {
		portable.blend[t](dst[n:], a[n:], b[n:], ca, cb)
	}
}
