package main

import (
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

// elem is an element type, named as in package driver.
type elem struct {
	name string
	size int
}

var (
	f16    = elem{"Float16", 2}
	bf16   = elem{"BFloat16", 2}
	f32    = elem{"Float32", 4}
	f64    = elem{"Float64", 8}
	floats = []elem{f16, bf16, f32, f64}
)

const (
	vector = 32 // bytes in a register
	lanes  = 8  // elements in a step of convert, dots and blend

	nearestEven = operand.U8(0) // VCVTPS2PH's rounding
	unordered   = operand.U8(3) // VCMPPS's test for NaN
	oddWords    = operand.U8(0xaa)
)

// A function that returns a function here first writes the constants that the
// latter needs, so call it outside the loop.

// widened returns code that loads 32 bytes of t, as one register if t is
// computed in its own width and as two of float32 if not. The order of the lanes
// is whatever is cheapest, and narrowed undoes it.
func (t elem) widened() func(operand.Op) []vec {
	switch t {
	case f16:
		return func(m operand.Op) []vec {
			if v, ok := m.(vec); ok { // one element in every lane
				both := do(asm.VCVTPH2PS, v.AsX())
				return []vec{both, both}
			}
			return []vec{do(asm.VCVTPH2PS, m), do(asm.VCVTPH2PS, at(m.(operand.Mem), lanes))}
		}
	case bf16:
		high := splat(4, 0xffff0000)
		return func(m operand.Op) []vec {
			x := load(m)
			return []vec{do(asm.VPSLLD, operand.U8(16), x), do2(asm.VPAND, high, x)}
		}
	}
	return func(m operand.Op) []vec { return []vec{load(m)} }
}

// narrowed returns code that rounds what widened gave back to t, as registers to
// be stored side by side. For bfloat16 a NaN's low 16 bits must be 0, as they
// are after arithmetic on bfloat16 values.
func (t elem) narrowed() func([]vec) []operand.Op {
	switch t {
	case f16:
		return func(v []vec) []operand.Op { return []operand.Op{toFloat16(v[0]), toFloat16(v[1])} }
	case bf16:
		one, belowHalf := splat(2, 1), splat(2, 0x7ffe)
		return func(v []vec) []operand.Op {
			even, odd, kept, lost := v[0], v[1], asm.YMM(), asm.YMM()
			asm.VPBLENDW(oddWords, odd, do(asm.VPSRLD, operand.U8(16), even), kept)
			asm.VPBLENDW(oddWords, do(asm.VPSLLD, operand.U8(16), odd), even, lost)
			// Round up if lost, with kept's last bit to break a tie, exceeds
			// 0x8000. The top bit of the average is the carry of adding 0x7fff.
			average := do(asm.VPAVGW, belowHalf, do2(asm.VPOR, do2(asm.VPAND, one, kept), lost))
			return []operand.Op{do(asm.VPADDW, do(asm.VPSRLW, operand.U8(15), average), kept)}
		}
	}
	return func(v []vec) []operand.Op { return []operand.Op{v[0]} }
}

func toFloat16(v vec) operand.Op {
	out := asm.XMM()
	asm.VCVTPS2PH(nearestEven, v, out)
	return out
}

// singles loads 8 elements of t, which is not float64, in order as float32.
func (t elem) singles(m operand.Mem) vec {
	switch t {
	case f16:
		return do(asm.VCVTPH2PS, m)
	case bf16:
		return do(asm.VPSLLD, operand.U8(16), do(asm.VPMOVZXWD, m))
	}
	return load(m)
}

// doubles loads 8 elements of t in order as float64.
func (t elem) doubles(m operand.Mem) [2]vec {
	switch t {
	case f64:
		return [2]vec{load(m), load(at(m, 4))}
	case f32:
		return [2]vec{do(asm.VCVTPS2PD, m), do(asm.VCVTPS2PD, at(m, 4))}
	}
	v := t.singles(m)
	return [2]vec{do(asm.VCVTPS2PD, v.AsX()), do(asm.VCVTPS2PD, upper(v))}
}

func upper(v vec) vec {
	out := asm.XMM()
	asm.VEXTRACTF128(operand.U8(1), v, out)
	return out
}

// fromSingles returns code that rounds 8 float32 values to t, which is not
// float64. It takes any NaN.
func (t elem) fromSingles() func(vec) []operand.Op {
	switch t {
	case f16:
		return func(v vec) []operand.Op { return []operand.Op{toFloat16(v)} }
	case bf16:
		one, belowHalf := splat(4, 1), splat(4, 0x7fff)
		return func(v vec) []operand.Op {
			last := do2(asm.VPAND, one, do(asm.VPSRLD, operand.U8(16), v))
			rounded := do(asm.VPADDD, last, do(asm.VPADDD, belowHalf, v))
			rounded = do2(asm.VPOR, do(asm.VCMPPS, unordered, v, v), rounded) // all ones is a NaN
			words, out := do(asm.VPSRLD, operand.U8(16), rounded), asm.XMM()
			asm.VPACKUSDW(upper(words), words.AsX(), out)
			return []operand.Op{out}
		}
	}
	return func(v vec) []operand.Op { return []operand.Op{v} }
}

// fromDoubles returns code that rounds 8 float64 values to t, once.
func (t elem) fromDoubles() func([2]vec) []operand.Op {
	if t == f64 {
		return func(v [2]vec) []operand.Op { return []operand.Op{v[0], v[1]} }
	}
	toSingle := func(v vec) vec {
		out := asm.YMM()
		asm.VCVTPD2PSY(v, out.AsX())
		return out
	}
	if t == f32 {
		return func(v [2]vec) []operand.Op { return []operand.Op{toSingle(v[0]).AsX(), toSingle(v[1]).AsX()} }
	}
	oddBits, narrow := splat(8, 1<<39-1), t.fromSingles()
	roundToOdd := func(v vec) vec { // as in package kernel
		sticky := do(asm.VPADDQ, oddBits, do2(asm.VPAND, oddBits, v))
		return toSingle(do2(asm.VPANDN, do2(asm.VPOR, sticky, v), oddBits))
	}
	return func(v [2]vec) []operand.Op {
		both := asm.YMM()
		asm.VINSERTF128(operand.U8(1), roundToOdd(v[1]).AsX(), roundToOdd(v[0]), both)
		return narrow(both)
	}
}

// arithmetic holds the instructions of the width in which a type is computed.
type arithmetic struct{ add, sub, mul, min, max func(...operand.Op) }

func (t elem) arithmetic() arithmetic {
	if t == f64 {
		return arithmetic{asm.VADDPD, asm.VSUBPD, asm.VMULPD, asm.VMINPD, asm.VMAXPD}
	}
	return arithmetic{asm.VADDPS, asm.VSUBPS, asm.VMULPS, asm.VMINPS, asm.VMAXPS}
}

func scale(t elem) {
	name := "scale" + t.name
	enter(name, "scale", t.name)
	k := begin(name, "dst, src", ", f float64)")
	dst, src := k.buffer("dst", t.size), k.buffer("src", t.size)
	f := t.coefficient("f")
	widen, narrow := t.widened(), t.narrowed()
	k.lanewise([]operand.Mem{dst}, []operand.Mem{src}, func(in []operand.Op) []operand.Op {
		v := widen(in[0])
		for j := range v {
			v[j] = do(t.arithmetic().mul, f, v[j])
		}
		return narrow(v)
	})
	end()
}

func convert(to, from elem) {
	name := "convert" + from.name + "To" + to.name
	enter(name, "convert", to.name, from.name)
	k := begin(name, "dst, src", ")")
	dst, src := k.buffer("dst", to.size), k.buffer("src", from.size)
	var code func(m operand.Mem) []operand.Op
	if to == f64 || from == f64 {
		narrow := to.fromDoubles()
		code = func(m operand.Mem) []operand.Op { return narrow(from.doubles(m)) }
	} else {
		narrow := to.fromSingles()
		code = func(m operand.Mem) []operand.Op { return narrow(from.singles(m)) }
	}
	k.loop(lanes, 4, func(i int) func() { return stores(code(at(src, i)), at(dst, i)) })
	end()
}

// dots keeps the order of sums that kernel.Dots documents.
func dots(t elem) {
	name := "dots" + t.name
	enter(name, "dots", t.name)
	k := begin(name, "a, b", ") (ab, aa, bb float64)")
	a, b := k.buffer("a", t.size), k.buffer("b", t.size)
	var sums [3][2]vec
	for i := range sums {
		sums[i] = [2]vec{splat(8, 0), splat(8, 0)}
	}
	k.loop(lanes, 1, func(int) func() {
		xs, ys := t.doubles(a), t.doubles(b)
		for half, x := range xs {
			y := ys[half]
			for i, factors := range [][2]vec{{x, y}, {x, x}, {y, y}} {
				asm.VADDPD(do(asm.VMULPD, factors[0], factors[1]), sums[i][half], sums[i][half])
			}
		}
		return func() {}
	})
	for i, s := range sums {
		four, two := do(asm.VADDPD, s[1], s[0]), asm.XMM()
		asm.VADDPD(upper(four), four.AsX(), two)
		asm.VHADDPD(two, two, two)
		asm.VMOVSD(two, address(asm.ReturnIndex(i)))
	}
	end()
}

func blend(t elem) {
	name := "blend" + t.name
	enter(name, "blend", t.name)
	k := begin(name, "dst, a, b", ", ca, cb float64)")
	dst, a, b := k.buffer("dst", t.size), k.buffer("a", t.size), k.buffer("b", t.size)
	ca := do(asm.VBROADCASTSD, address(asm.Param("ca")))
	cb := do(asm.VBROADCASTSD, address(asm.Param("cb")))
	narrow := t.fromDoubles()
	k.loop(lanes, 2, func(i int) func() {
		x, y := t.doubles(at(a, i)), t.doubles(at(b, i))
		for j := range x {
			x[j] = do(asm.VADDPD, do(asm.VMULPD, cb, y[j]), do(asm.VMULPD, ca, x[j]))
		}
		return stores(narrow(x), at(dst, i))
	})
	end()
}
