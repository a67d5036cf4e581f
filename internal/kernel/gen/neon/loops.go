package main

import "fmt"

const lanes = 8 // elements in a step of convert, dots and blend

func scale(t elem) {
	begin("scale"+t.name, "(dst, src ptr, n int, f float64)")
	enter("scale", t.name)
	wide, given := t.computed(), splat(8, address("f"))
	f, narrow := wide.rounding(f64)([]vec{given, given})[0], t.roundingResults()
	rounds(t.anyLength(), func(bytes int) {
		store(register("dst"), bytes, narrow(times(wide.size, t.widen(wide, load(register("src"), bytes)), f)))
	})
	end()
}

func convert(to, from elem) {
	begin("convert"+from.name+"To"+to.name, "(dst, src ptr, n int)")
	enter("convert", to.name, from.name)
	via := f32
	if to == f64 || from == f64 {
		via = f64
	}
	narrow := to.rounding(via)
	rounds([]int{2 * lanes * to.size, lanes * to.size}, func(bytes int) {
		store(register("dst"), bytes, narrow(from.widen(via, load(register("src"), bytes/to.size*from.size))))
	})
	end()
}

// doubles loads the next step of a buffer of t as float64.
func (t elem) doubles(param string) []vec { return t.widen(f64, load(register(param), lanes*t.size)) }

// accumulate adds to floats of size bytes in place.
func accumulate(size int, sums, terms []vec) {
	for i, sum := range sums {
		fadd(size).into(sum, sum, terms[i])
	}
}

// dots keeps the order of sums that kernel.Dots documents.
func dots(t elem) {
	begin("dots"+t.name, "(a, b ptr, n int) (ab, aa, bb float64)")
	enter("dots", t.name)
	var sums [3][]vec
	for i := range sums {
		for range lanes / 2 {
			sums[i] = append(sums[i], splat(8, "$0"))
		}
	}
	rounds([]int{lanes * t.size}, func(int) {
		x, y := t.doubles("a"), t.doubles("b")
		for i, factors := range [][2][]vec{{x, y}, {x, x}, {y, y}} {
			accumulate(8, sums[i], fmul(8).each(factors[0], factors[1]))
		}
	})
	for i, result := range []string{"ab", "aa", "bb"} {
		four := fadd(8).each(sums[i][:2], sums[i][2:])
		two := fadd(8).do(four[0], four[1])
		emit("FMOVD F@, "+address(result), faddp(8).do(two, two))
	}
	end()
}

func blend(t elem) {
	begin("blend"+t.name, "(dst, a, b ptr, n int, ca, cb float64)")
	enter("blend", t.name)
	ca, cb, narrow := splat(8, address("ca")), splat(8, address("cb")), t.rounding(f64)
	rounds([]int{lanes * t.size}, func(bytes int) {
		store(register("dst"), bytes, narrow(fadd(8).each(times(8, t.doubles("a"), ca), times(8, t.doubles("b"), cb))))
	})
	end()
}

// sumWide writes the loop of kernel.SumWide for a 16-bit float. Each round keeps
// its sums in registers while it goes through the terms.
func sumWide(t elem) {
	const sliceSize = 24
	begin("sumWide"+t.name, "(dst, terms ptr, n, from, count int, f float32)")
	enter("sumWide", t.name)
	dst, from := register("dst"), register("from")
	emit(fmt.Sprintf("ADD %v, %v", from, dst))
	emit(fmt.Sprintf("SUB %v, %v", from, register("n")))
	f, narrow := splat(4, address("f")), t.rounding(f32)
	shrink := func(xs []vec) []vec { return xs }
	if t == bf16 {
		factor := splat(4, "$0x37800000") // 2^-16, as in package kernel
		shrink = func(xs []vec) []vec { return times(4, xs, factor) }
	}
	rounds(t.anyLength(), func(bytes int) {
		next := func() []vec {
			emit(fmt.Sprintf("MOVD.P %d(%v), %v", sliceSize, cursor, scratch))
			emit(fmt.Sprintf("ADD %v, %v", from, scratch))
			return shrink(t.widen(f32, load(scratch, bytes)))
		}
		emit(fmt.Sprintf("MOVD %v, %v", register("terms"), cursor))
		emit(fmt.Sprintf("SUB $1, %v, %v", register("count"), remaining))
		sums := next()
		repeat(fmt.Sprint("termBy", bytes), remaining, 1, func() { accumulate(4, sums, next()) })
		store(dst, bytes, narrow(times(4, sums, f)))
		emit(fmt.Sprintf("ADD $%d, %v", bytes, from))
	})
	end()
}
