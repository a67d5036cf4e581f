// Package kernel holds the element loops of the collectives and optimizers, over untyped
// buffers.
//
// The buffers of one call hold the same number of elements, at any alignment,
// and may be empty. An output may be exactly an input; any other overlap is
// undefined. Callers check types, ops and lengths first. No function allocates.
//
// On arm64, and amd64 with AVX2 and F16C, the loops run in assembly unless the build has
// the noasm or purego tag. Each has a portable twin that gives the same bits on
// every architecture, counting all NaNs as one.
package kernel

//go:generate go run -C gen . -out ../avx2_amd64.s -go ../avx2_amd64.go
//go:generate go run -C gen ./neon -out ../neon_arm64.s -go ../neon_arm64.go

import (
	"math"
	"unsafe"

	"github.com/kolo-go/kolo/distributed/driver"
)

const (
	// lanes is the elements in one step of the convert, dots and blend loops.
	lanes = 8

	// chunk bounds the bytes that one call of a loop takes from a buffer, since
	// assembly cannot be preempted. A longer buffer goes through the exported
	// function again for each chunk, whose stack check lets the scheduler in.
	chunk = 128 << 10

	// tile is the bytes that stay in L1 between a pass and its copy.
	tile = 4 << 10

	nTypes = driver.Complex128 + 1
	nOps   = driver.BitXor + 1
)

type ptr = unsafe.Pointer

// loops is one implementation of the kernels, indexed by element type. A loop's
// n is the bytes in its first buffer, at most a chunk. Loops take bare pointers
// so that every argument travels in a register.
type loops struct {
	name     string
	combine  [nTypes][nOps]func(dst, a, b ptr, n int)
	combine2 [nTypes][nOps]func(dst, also, a, b ptr, n int)
	scale    [nTypes]func(dst, src ptr, n int, f float64)
	sumWide  [nTypes]func(dst, terms ptr, n, from, count int, f float32)

	// In assembly these take whole steps only, and leave the tail to portable.
	convert [nTypes][nTypes]func(dst, src ptr, n int) // to, from
	dots    [nTypes]func(a, b ptr, n int) (ab, aa, bb float64)
	blend   [nTypes]func(dst, a, b ptr, n int, ca, cb float64)
	adam    [nTypes]adamLoop
	sgd     [nTypes]sgdLoop
	finite  func(src ptr, n int, exponent uint64) bool

	copyUncached func(dst, src ptr, n int) // nil if there is no such loop
}

var (
	portable = portableLoops()
	best     = bestLoops(portable) // the fastest that this CPU runs
)

// Combine sets dst to a op b, where op takes t and is neither Average nor
// Adasum. Integers wrap, Min and Max follow Go's min and max, and 16-bit floats
// are combined in float32 and rounded to nearest even.
func Combine(t driver.Type, op driver.Op, dst, a, b []byte) {
	n := len(dst)
	if n <= chunk {
		best.combine[t][op](writes(dst), reads(a[:n]), reads(b[:n]), n)
		return
	}
	for i := 0; i < n; i += chunk {
		Combine(t, op, chunkAt(dst, i), a[i:], b[i:])
	}
}

func chunkAt(b []byte, i int) []byte { return b[i:min(i+chunk, len(b))] }

// Combine2 is [Combine] with the result written to both dst and also.
func Combine2(t driver.Type, op driver.Op, dst, also, a, b []byte) {
	n := len(dst)
	if n <= chunk {
		best.combine2[t][op](writes(dst), writes(also[:n]), reads(a[:n]), reads(b[:n]), n)
		return
	}
	for i := 0; i < n; i += chunk {
		Combine2(t, op, chunkAt(dst, i), also[i:], a[i:], b[i:])
	}
}

// Scale sets dst to src times f, for any type but Bool. Floats of up to 32 bits
// are multiplied in float32, by f rounded to float32, and the other types in
// float64. An integer result is truncated toward zero and wraps; NaN and the
// infinities give 0. Each part of a complex number is scaled as a float.
// A factor of 1 copies, so it keeps integers above 2^53 exact.
func Scale(t driver.Type, dst, src []byte, f float64) {
	if f == 1 {
		copy(dst, src)
		return
	}
	if math.IsNaN(f) {
		f = math.NaN() // the bfloat16 loop would round a long payload into a number
	}
	n := len(dst)
	if n <= chunk {
		best.scale[Real(t)](writes(dst), reads(src[:n]), n, f)
		return
	}
	for i := 0; i < n; i += chunk {
		Scale(t, chunkAt(dst, i), src[i:], f)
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
	count := len(dst) / out
	if count > most {
		for i := 0; i < count; i += most {
			Convert(to, dst[i*out:min(i+most, count)*out], from, src[i*in:])
		}
		return
	}
	n := count &^ (lanes - 1)
	if n > 0 {
		best.convert[to][from](writes(dst[:n*out]), reads(src[:n*in]), n*out)
	}
	if n < count {
		portable.convert[to][from](writes(dst[n*out:]), reads(src[n*in:count*in]), (count-n)*out)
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
		for i := 0; i < len(a); i += chunk {
			x, y, z := Dots(t, chunkAt(a, i), b[i:])
			ab, aa, bb = ab+x, aa+y, bb+z
		}
		return ab, aa, bb
	}
	n := len(a) &^ (lanes*t.Size() - 1)
	if n > 0 {
		ab, aa, bb = best.dots[t](reads(a[:n]), reads(b[:n]), n)
	}
	if n < len(a) {
		x, y, z := portable.dots[t](reads(a[n:]), reads(b[n:len(a)]), len(a)-n)
		ab, aa, bb = ab+x, aa+y, bb+z
	}
	return ab, aa, bb
}

// Blend sets dst to ca*a + cb*b for a float type. Both products and their sum
// are rounded to float64, and the sum is then rounded once to t.
func Blend(t driver.Type, dst, a, b []byte, ca, cb float64) {
	end := len(dst)
	if end > chunk {
		for i := 0; i < end; i += chunk {
			Blend(t, chunkAt(dst, i), a[i:], b[i:], ca, cb)
		}
		return
	}
	n := end &^ (lanes*t.Size() - 1)
	if n > 0 {
		best.blend[t](writes(dst[:n]), reads(a[:n]), reads(b[:n]), n, ca, cb)
	}
	if n < end {
		portable.blend[t](writes(dst[n:]), reads(a[n:end]), reads(b[n:end]), end-n, ca, cb)
	}
}
