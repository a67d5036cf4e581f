package kernel

import (
	"math"

	"github.com/kolo-go/kolo/distributed/driver"
)

// Divide divides the integers in buf by n, truncating toward zero. The divisor
// is at least 1, and need not fit in t.
func Divide(t driver.Type, buf []byte, n int) {
	if n != 1 {
		dividers[t](buf, n)
	}
}

var dividers = [...]func(buf []byte, n int){
	driver.Int8:   divide[int8, int64],
	driver.Int16:  divide[int16, int64],
	driver.Int32:  divide[int32, int64],
	driver.Int64:  divide[int64, int64],
	driver.Uint8:  divide[uint8, uint64],
	driver.Uint16: divide[uint16, uint64],
	driver.Uint32: divide[uint32, uint64],
	driver.Uint64: divide[uint64, uint64],
}

func divide[T integer, Wide int64 | uint64](buf []byte, n int) {
	xs := view[T](buf)
	for i, x := range xs {
		xs[i] = T(Wide(x) / Wide(n))
	}
}

func scaleInteger[T integer](dst, src ptr, n int, f float64) {
	d, x, _ := views[T](dst, src, src, n)
	for i := range d {
		if p := float64(x[i]) * f; math.Abs(p) < 1<<63 {
			d[i] = T(int64(p))
		} else {
			d[i] = T(wrap(p))
		}
	}
}

// wrap returns x modulo 2^64 where int64(x) would depend on the architecture:
// from 2^63 in magnitude. The shift leaves 0 of NaN and the infinities.
func wrap(x float64) uint64 {
	const fraction, bias = 52, 1023
	bits := math.Float64bits(x)
	exponent := bits >> fraction & 0x7ff
	n := (bits&(1<<fraction-1) | 1<<fraction) << (exponent - bias - fraction)
	if x < 0 {
		return -n
	}
	return n
}
