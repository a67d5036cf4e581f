package main

import (
	"fmt"
	"strings"
)

// combiner writes the code for a op b on lists of registers.
type combiner func(a, b []vec) []vec

// anyLength returns the bytes in each round of a loop that takes buffers of any length.
// The tail goes through the same code as the rest, an element at a time.
func (t elem) anyLength() []int { return []int{4 * vector, vector, t.size} }

// combine writes the loops of one op, with one output and with two, and enters
// them for types, stepping by the size of the first. setup writes the op's constants.
func combine(op, suffix string, types []elem, setup func() combiner) {
	for two, outs := range [][]string{{"dst"}, {"dst", "also"}} {
		variant := strings.Repeat("2", two)
		begin(strings.ToLower(op[:1])+op[1:]+variant+suffix, "("+strings.Join(outs, ", ")+", a, b ptr, n int)")
		for _, t := range types {
			enter("combine"+variant, t.name, op)
		}
		if extreme, ok := map[string]string{"BitOr": "Max", "BitAnd": "Min"}[op]; ok {
			enter("combine"+variant, "Bool", extreme)
		}
		code := setup()
		rounds(types[0].anyLength(), func(bytes int) {
			result := code(load(register("a"), bytes), load(register("b"), bytes))
			for _, out := range outs {
				store(register(out), bytes, result)
			}
		})
		end()
	}
}

// single is an op that is one instruction.
func single(in instruction) func() combiner { return func() combiner { return in.each } }

func floatCombines(t elem) {
	wide := t.computed()
	write := func(op string, in sized, narrowing func() narrower) {
		combine(op, t.name, []elem{t}, func() combiner {
			narrow := narrowing()
			return func(a, b []vec) (out []vec) {
				for i := range a {
					out = append(out, narrow(in(wide.size).each(t.widen(wide, a[i:i+1]), t.widen(wide, b[i:i+1])))...)
				}
				return out
			}
		})
	}
	exact := t.roundingResults
	if t == bf16 {
		exact = func() narrower { return func(xs []vec) []vec { return pairwise(xs, truncateBFloat16) } }
	}
	write("Sum", fadd, t.roundingResults)
	write("Product", fmul, t.roundingResults)
	write("Min", fmin, exact)
	write("Max", fmax, exact)
}

// integerCombines writes every op but the product of 64 bits, for which NEON has no instruction.
func integerCombines() {
	all := []elem{{"Bool", 1}}
	for _, size := range []int{1, 2, 4, 8} {
		both := []elem{{fmt.Sprint("Int", 8*size), size}, {fmt.Sprint("Uint", 8*size), size}}
		all = append(all, both...)
		combine("Sum", both[0].name, both, single(iadd(size)))
		if size < 8 {
			combine("Product", both[0].name, both, single(imul(size)))
		}
		for i, is := range []struct{ min, max, greater sized }{{smin, smax, cmgt}, {umin, umax, cmhi}} {
			least, greatest := single(is.min(size)), single(is.max(size))
			if size == 8 {
				least, greatest = selection(is.greater(size), false), selection(is.greater(size), true)
			}
			combine("Min", both[i].name, both[i:i+1], least)
			combine("Max", both[i].name, both[i:i+1], greatest)
		}
	}
	// Bit ops work on bytes, the size of all[0], whatever the type.
	combine("BitOr", "Bytes", all, single(orr))
	combine("BitAnd", "Bytes", all, single(and))
	combine("BitXor", "Bytes", all, single(eor))
}

// selection is min or max by a comparison.
func selection(greater instruction, greatest bool) func() combiner {
	return func() combiner {
		return func(a, b []vec) []vec {
			masks := greater.each(a, b)
			if !greatest {
				a, b = b, a
			}
			for i, mask := range masks {
				bsl.into(mask, a[i], b[i])
			}
			return masks
		}
	}
}
