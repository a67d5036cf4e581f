package kernel

import (
	"math"
	"unsafe"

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
		l.combine[h][op] = func(dst, a, b ptr, n int) { h.combine(op, dst, a, b, n) }
	}
	l.scale[h], l.sumWide[h], l.dots[h], l.blend[h] = h.scale, h.sumWide, h.dots, h.blend
	l.convert[h][driver.Float32], l.convert[driver.Float32][h] = h.fromFloat32, h.toFloat32
	l.convert[h][driver.Float64], l.convert[driver.Float64][h] = h.fromFloat64, h.toFloat64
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

// batch is the elements that combine and scale widen at a time, so that each of
// their loops is free of branches on the type and the op.
const batch = 64

func (h half) combine(op driver.Op, dst, a, b ptr, n int) {
	var xs, ys [batch]float32
	x, y := ptr(&xs), ptr(&ys)
	for i := 0; i < n; i += 2 * batch {
		size := min(2*batch, n-i)
		h.toFloat32(x, unsafe.Add(a, i), 2*size)
		h.toFloat32(y, unsafe.Add(b, i), 2*size)
		switch op {
		case driver.Sum:
			sum[float32](x, x, y, 2*size)
		case driver.Product:
			product[float32](x, x, y, 2*size)
		case driver.Min:
			minimum[float32](x, x, y, 2*size)
		default:
			maximum[float32](x, x, y, 2*size)
		}
		h.fromFloat32(unsafe.Add(dst, i), x, size)
	}
}

func (h half) scale(dst, src ptr, n int, f float64) {
	var xs [batch]float32
	x := ptr(&xs)
	for i := 0; i < n; i += 2 * batch {
		size := min(2*batch, n-i)
		h.toFloat32(x, unsafe.Add(src, i), 2*size)
		scaleFloat[float32](x, x, 2*size, f)
		h.fromFloat32(unsafe.Add(dst, i), x, size)
	}
}

func (h half) dots(a, b ptr, n int) (ab, aa, bb float64) {
	var s laneSums
	x, y, _ := views[uint16](a, b, b, n)
	for i := range x {
		s.add(i, float64(h.widen(x[i])), float64(h.widen(y[i])))
	}
	return s.fold()
}

func (h half) blend(dst, a, b ptr, n int, ca, cb float64) {
	d, x, y := views[uint16](dst, a, b, n)
	for i := range d {
		d[i] = h.narrow(roundToOdd(mix(ca, float64(h.widen(x[i])), cb, float64(h.widen(y[i])))))
	}
}

func (h half) toFloat32(dst, src ptr, n int) {
	d, xs := elements[float32](dst, n/4), elements[uint16](src, n/4)
	if h == half(driver.BFloat16) {
		for i, x := range xs {
			d[i] = BFloat16To(x)
		}
		return
	}
	for i, x := range xs {
		d[i] = float16.Frombits(x).Float32()
	}
}

func (h half) fromFloat32(dst, src ptr, n int) {
	d, xs := elements[uint16](dst, n/2), elements[float32](src, n/2)
	if h == half(driver.BFloat16) {
		for i, x := range xs {
			d[i] = BFloat16From(x)
		}
		return
	}
	for i, x := range xs {
		d[i] = float16.Fromfloat32(x).Bits()
	}
}

func (h half) toFloat64(dst, src ptr, n int) {
	d := elements[float64](dst, n/8)
	for i, x := range elements[uint16](src, len(d)) {
		d[i] = float64(h.widen(x))
	}
}

func (h half) fromFloat64(dst, src ptr, n int) {
	d := elements[uint16](dst, n/2)
	for i, x := range elements[float64](src, len(d)) {
		d[i] = h.narrow(roundToOdd(x))
	}
}

func (h half) fromOther(dst, src ptr, n int) {
	d, x, _ := views[uint16](dst, src, src, n)
	for i := range d {
		d[i] = h.narrow(h.other().widen(x[i]))
	}
}
