package kernel

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kolo-go/kolo/distributed/driver"
)

// eachCombine runs f for every type and op that Combine takes.
func eachCombine(t *testing.T, f func(*testing.T, driver.Type, driver.Op)) {
	for typ := driver.Int8; typ <= driver.Bool; typ++ {
		for _, op := range combineOps {
			if op.Takes(typ) {
				t.Run(fmt.Sprint(typ, "/", op), func(t *testing.T) { f(t, typ, op) })
			}
		}
	}
}

func eachType(t *testing.T, types []driver.Type, f func(*testing.T, driver.Type)) {
	for _, typ := range types {
		t.Run(typ.String(), func(t *testing.T) { f(t, typ) })
	}
}

func TestCombine(t *testing.T) {
	eachCombine(t, func(t *testing.T, typ driver.Type, op driver.Op) {
		e := elementwise{
			in: typ, out: typ,
			call: func(dst, _, a, b []byte) { Combine(typ, op, dst, a, b) },
			want: func(x, y uint64) uint64 { return wantCombine(typ, op, x, y) },
		}
		xs, ys := pairs(seeded(), typ)
		e.checkValues(t, xs, ys)
		e.checkShapes(t)
		if typ.IsFloat() && typ.Size() == 2 {
			e.checkValues(t, allHalves(), mixed(seeded(), typ, 1<<16))
		}

		e.two, e.call = true, func(dst, also, a, b []byte) { Combine2(typ, op, dst, also, a, b) }
		e.checkValues(t, xs, ys)
		e.checkShapes(t)
	})
}

func TestScale(t *testing.T) {
	factors := []float64{
		1, 0, math.Copysign(0, -1), -1, 0.5, -2.75, 300, 1e-7, 1e-40, 0x1p63, -0x1p63, 0x1.8p64, -1e19, 1e30, 1e300,
		1 + 0x1p-8 + 0x1p-23, math.Inf(1), math.Inf(-1), math.Float64frombits(math.MaxInt64), 1.0 / 3,
	}
	eachType(t, slices.Concat(integers, floats), func(t *testing.T, typ driver.Type) {
		var f float64
		e := elementwise{
			in: typ, out: typ,
			call: func(dst, _, src, _ []byte) { Scale(typ, dst, src, f) },
			want: func(x, _ uint64) uint64 { return wantScale(typ, x, f) },
		}
		xs := append(specials(typ), mixed(seeded(), typ, 300)...)
		for _, f = range factors {
			e.checkValues(t, xs, xs)
		}
		e.checkShapes(t)
		if typ.IsFloat() && typ.Size() == 2 {
			e.checkValues(t, allHalves(), allHalves())
		}
	})
}

// ties returns the values of type from at and beside the midpoints between
// neighbours of the narrower type to, where a second rounding goes wrong.
func ties(to, from driver.Type) (xs []uint64) {
	below := mixed(seeded(), to, 2000)
	if to.Size() == 2 {
		below = allHalves()
	}
	for _, x := range below {
		if x&^signBit(to) >= infBits(to) {
			continue
		}
		gap := decode(to, x+1) - decode(to, x)
		if math.IsInf(gap, 0) {
			gap = decode(to, x) - decode(to, x-1)
		}
		mid := encode(from, decode(to, x)+gap/2)
		xs = append(xs, mid-1, mid, mid+1)
	}
	return xs
}

func TestConvert(t *testing.T) {
	eachType(t, floats, func(t *testing.T, from driver.Type) {
		eachType(t, floats, func(t *testing.T, to driver.Type) {
			e := elementwise{
				in: from, out: to,
				call: func(dst, _, src, _ []byte) { Convert(to, dst, from, src) },
				want: func(x, _ uint64) uint64 { return encode(to, decode(from, x)) },
			}
			xs := append(specials(from), mixed(seeded(), from, 5000)...)
			if from.Size() == 2 {
				xs = allHalves()
			} else if from.Size() > to.Size() {
				xs = append(xs, ties(to, from)...)
			}
			e.checkValues(t, xs, xs)
			e.checkShapes(t)
		})
	})
}

func TestBFloat16Scalars(t *testing.T) {
	const bf16, f32 = driver.BFloat16, driver.Float32
	for _, x := range allHalves() {
		got := uint64(math.Float32bits(BFloat16To(uint16(x))))
		if want := encode(f32, decode(bf16, x)); !same(f32, got, want) {
			t.Fatalf("BFloat16To(%#x) = %#x, want %#x", x, got, want)
		}
	}
	for _, x := range append(specials(f32), ties(bf16, f32)...) {
		got := uint64(BFloat16From(math.Float32frombits(uint32(x))))
		if want := encode(bf16, decode(f32, x)); !same(bf16, got, want) {
			t.Fatalf("BFloat16From(%#x) = %#x, want %#x", x, got, want)
		}
	}
}

func TestBlend(t *testing.T) {
	eachType(t, floats, func(t *testing.T, typ driver.Type) {
		var c [2]float64
		e := elementwise{
			in: typ, out: typ,
			call: func(dst, _, a, b []byte) { Blend(typ, dst, a, b, c[0], c[1]) },
			want: func(x, y uint64) uint64 {
				return encode(typ, float64(c[0]*decode(typ, x))+float64(c[1]*decode(typ, y)))
			},
		}
		xs, ys := pairs(seeded(), typ)
		nan := math.Float64frombits(math.MaxInt64)
		for _, c = range [][2]float64{{1, 1}, {0, -1}, {nan, 1}, {1e300, 1e-300}, {0.5 + 0x1p-40, 0.5}, {0.7, -1.0 / 3}} {
			e.checkValues(t, xs, ys)
		}
		e.checkShapes(t)
	})
}

func TestDots(t *testing.T) {
	eachType(t, floats, func(t *testing.T, typ driver.Type) {
		r := seeded()
		check := func(xs, ys []uint64) {
			want := [3]float64{wantDots(typ, xs, ys), wantDots(typ, xs, xs), wantDots(typ, ys, ys)}
			a, b := newGuarded(pack(typ, xs), len(xs)), newGuarded(pack(typ, ys), 3*len(xs))
			onTwins(t, func() error {
				var got [3]float64
				got[0], got[1], got[2] = Dots(typ, a.data, b.data)
				for i := range got {
					if !same(driver.Float64, math.Float64bits(got[i]), math.Float64bits(want[i])) {
						return fmt.Errorf("%d elements: got %v, want %v", len(xs), got, want)
					}
				}
				return nil
			})
		}
		// Sums of 16-bit floats of like magnitude are exact in any order.
		spread := func(n int) []uint64 {
			xs := make([]uint64, n)
			for i := range xs {
				xs[i] = encode(typ, math.Ldexp(r.NormFloat64(), r.IntN(26)-14))
			}
			return xs
		}
		for n := range 100 {
			check(spread(n), spread(n))
			check(mixed(r, typ, n), mixed(r, typ, n))
		}
		long := 2*chunk/typ.Size() + 13
		check(spread(long), spread(long))
	})
}

func TestFill(t *testing.T) {
	eachCombine(t, func(t *testing.T, typ driver.Type, op driver.Op) {
		// What is written must leave every value as it is. That excludes -0
		// for Sum, whose neutral element is +0.
		one := make([]byte, typ.Size())
		Fill(typ, op, one)
		neutral := element(typ, one, 0)
		for _, x := range specials(typ) {
			if typ.IsFloat() && op == driver.Sum && x == signBit(typ) {
				continue
			}
			if got := wantCombine(typ, op, x, neutral); !same(typ, got, x) {
				t.Fatalf("%#x turns %#x into %#x", neutral, x, got)
			}
		}
		if typ == driver.Bool && neutral > 1 {
			t.Fatalf("%#x is no Bool", neutral)
		}
		elementwise{
			in: typ, out: typ,
			call: func(dst, _, _, _ []byte) { Fill(typ, op, dst) },
			want: func(_, _ uint64) uint64 { return neutral },
		}.checkShapes(t)
	})
	for _, op := range []driver.Op{driver.Sum, driver.Average, driver.Adasum} {
		buf := []byte{1, 2, 3, 4}
		if Fill(driver.Float32, op, buf); element(driver.Float32, buf, 0) != 0 {
			t.Errorf("%v: got %v, want zeros", op, buf)
		}
	}
}

func TestNoAllocation(t *testing.T) {
	const n = chunk + 5*vector + 8
	dst, also, a, b := make([]byte, n), make([]byte, n), make([]byte, n), make([]byte, n)
	terms := [][]byte{a, b}
	all := func() {
		for typ := driver.Int8; typ < driver.Bool; typ++ {
			Combine(typ, driver.Sum, dst, a, b)
			Combine2(typ, driver.Product, dst, also, a, b)
			Scale(typ, dst, a, 0.5)
			Fill(typ, driver.Min, dst)
			if typ.IsInteger() {
				Mean(typ, dst, terms, Averaging{1, 1, 3})
				continue
			}
			if IsHalf(typ) {
				SumWide(typ, dst, terms, 0.5)
				Finite(typ, a)
			} else {
				(&Adam{Eps: 1}).Step(typ, dst, a, b, also)
				(&SGD{Momentum: 1}).Step(typ, dst, a, b)
			}
			Dots(typ, a, b)
			Blend(typ, dst, a, b, 1, 2)
			for _, to := range floats {
				Convert(to, dst[:n/8*to.Size()], typ, a[:n/8*typ.Size()])
			}
		}
	}
	onTwins(t, func() error {
		if allocs := testing.AllocsPerRun(2, all); allocs != 0 {
			return fmt.Errorf("%v allocations", allocs)
		}
		return nil
	})
}
