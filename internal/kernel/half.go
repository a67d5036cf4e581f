package kernel

import (
	"math"

	"github.com/x448/float16"

	"github.com/kolo-go/kolo/distributed/driver"
)

// BFloat16From rounds f to the nearest bfloat16, ties to even. NaN stays NaN.
func BFloat16From(f float32) uint16 {
	bits := math.Float32bits(f)
	if bits&0x7fffffff > 0x7f800000 {
		return uint16(bits>>16) | 0x40 // the payload may lie wholly in the dropped bits
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// BFloat16To returns the value of a bfloat16, exactly.
func BFloat16To(b uint16) float32 { return math.Float32frombits(uint32(b) << 16) }

// oddBits masks all but the leading 14 significant bits of a float64.
const oddBits = 1<<39 - 1

// roundToOdd cuts x to 14 significant bits and sets the last if any were lost.
// Rounding that to a 16-bit float gives what rounding x would, and float32
// holds it exactly wherever the result is neither zero nor infinite.
func roundToOdd(x float64) float32 {
	bits := math.Float64bits(x)
	return float32(math.Float64frombits((bits | (bits&oddBits + oddBits)) &^ oddBits))
}

// half is Float16 or BFloat16. Its methods are the type's portable loops.
type half driver.Type

func (h half) add(l *loops) {
	for _, op := range []driver.Op{driver.Sum, driver.Product, driver.Min, driver.Max} {
		l.combine[h][op] = func(dst, a, b []byte) { h.combine(op, dst, a, b) }
	}
	l.scale[h], l.dots[h], l.blend[h] = h.scale, h.dots, h.blend
	l.convert[h][driver.Float32], l.convert[driver.Float32][h] = h.fromFloat32, widenAll[float32](h)
	l.convert[h][driver.Float64], l.convert[driver.Float64][h] = h.fromFloat64, widenAll[float64](h)
	l.convert[h][h.other()] = h.fromOther
}

func (h half) other() half { return half(driver.Float16+driver.BFloat16) - h }

func (h half) widen(x uint16) float32 {
	if h == half(driver.BFloat16) {
		return BFloat16To(x)
	}
	return float16.Frombits(x).Float32()
}

func (h half) narrow(f float32) uint16 {
	if h == half(driver.BFloat16) {
		return BFloat16From(f)
	}
	return float16.Fromfloat32(f).Bits()
}

func (h half) combine(op driver.Op, dst, a, b []byte) {
	d, xs, ys := views[uint16](dst, a, b)
	for i := range d {
		x, y := h.widen(xs[i]), h.widen(ys[i])
		switch op {
		case driver.Sum:
			x += y
		case driver.Product:
			x *= y
		case driver.Min:
			x = min(x, y)
		default:
			x = max(x, y)
		}
		d[i] = h.narrow(x)
	}
}

func (h half) scale(dst, src []byte, f float64) {
	d, x, _ := views[uint16](dst, src, src)
	factor := float32(f)
	for i := range d {
		d[i] = h.narrow(h.widen(x[i]) * factor)
	}
}

func (h half) dots(a, b []byte) (ab, aa, bb float64) {
	var s laneSums
	x, y, _ := views[uint16](a, b, b)
	for i := range x {
		s.add(i, float64(h.widen(x[i])), float64(h.widen(y[i])))
	}
	return s.fold()
}

func (h half) blend(dst, a, b []byte, ca, cb float64) {
	d, x, y := views[uint16](dst, a, b)
	for i := range d {
		d[i] = h.narrow(roundToOdd(mix(ca, float64(h.widen(x[i])), cb, float64(h.widen(y[i])))))
	}
}

func widenAll[T float](h half) func(dst, src []byte) {
	return func(dst, src []byte) {
		d := view[T](dst)
		for i, x := range view[uint16](src)[:len(d)] {
			d[i] = T(h.widen(x))
		}
	}
}

func (h half) fromFloat32(dst, src []byte) {
	d := view[uint16](dst)
	for i, x := range view[float32](src)[:len(d)] {
		d[i] = h.narrow(x)
	}
}

func (h half) fromFloat64(dst, src []byte) {
	d := view[uint16](dst)
	for i, x := range view[float64](src)[:len(d)] {
		d[i] = h.narrow(roundToOdd(x))
	}
}

func (h half) fromOther(dst, src []byte) {
	d, x, _ := views[uint16](dst, src, src)
	for i := range d {
		d[i] = h.narrow(h.other().widen(x[i]))
	}
}
