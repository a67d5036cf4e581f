package main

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

// computed returns the type in which t's arithmetic is done.
func (t elem) computed() elem {
	if t.size == 2 {
		return f32
	}
	return t
}

// widen converts registers of t to a type that holds all its values.
func (t elem) widen(to elem, xs []vec) []vec {
	switch t {
	case to:
		return xs
	case f16:
		return f32.widen(to, float16To32.widen(xs))
	case bf16:
		return f32.widen(to, bfloat16To32.widen(xs))
	}
	return float32To64.widen(xs)
}

// A narrower converts registers to a shorter type. Making one writes the constants
// that it needs, so do that outside the loop.
type narrower func([]vec) []vec

// rounding returns what rounds float32 or float64 to t, once and to nearest even.
func (t elem) rounding(from elem) narrower {
	switch {
	case t == from:
		return func(xs []vec) []vec { return xs }
	case t == f32:
		return float64To32.narrow
	case from == f64: // rounding to odd keeps all that a later rounding to fewer bits depends on
		rest := t.rounding(f32)
		return func(xs []vec) []vec { return rest(float64ToOdd.narrow(xs)) }
	case t == f16:
		return float32To16.narrow
	}
	round := roundingBFloat16()
	return func(xs []vec) []vec {
		numbers := pairwise(fcmeq(4).each(xs, xs), truncateBFloat16)
		return orn.each(round(xs), numbers) // all ones is a NaN
	}
}

// roundingResults is rounding for the results of arithmetic on t.
func (t elem) roundingResults() narrower {
	if t == bf16 {
		return roundingBFloat16()
	}
	return t.rounding(t.computed())
}

// roundingBFloat16 takes only NaNs whose low 16 bits are 0, as they are after arithmetic on bfloat16 values.
func roundingBFloat16() narrower {
	one, half := splat(2, "$1"), splat(2, "$0x8000")
	return func(xs []vec) []vec {
		return pairwise(xs, func(low, high vec) vec {
			kept, lost := truncateBFloat16(low, high), uzp1(2).do(low, high)
			up := cmhi(2).do(orr.do(lost, and.do(kept, one)), half) // -1 or 0; kept's last bit breaks a tie
			return isub(2).do(kept, up)
		})
	}
}

func truncateBFloat16(low, high vec) vec { return uzp2(2).do(low, high) }
