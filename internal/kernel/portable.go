package kernel

import (
	"unsafe"

	"github.com/kolo-go/kolo/distributed/driver"
)

type (
	signed   interface{ int8 | int16 | int32 | int64 }
	unsigned interface {
		uint8 | uint16 | uint32 | uint64
	}
	integer interface{ signed | unsigned }
	float   interface{ float32 | float64 }
	number  interface{ integer | float }
)

func sizeOf[T number]() int { return int(unsafe.Sizeof(T(0))) }

// elements returns the count elements at p. Every supported architecture loads
// and stores them at any alignment.
func elements[T number](p ptr, count int) []T { return unsafe.Slice((*T)(p), count) }

func view[T number](b []byte) []T { return elements[T](ptr(unsafe.SliceData(b)), len(b)/sizeOf[T]()) }

// views returns the elements in the n bytes at each pointer.
func views[T number](dst, a, b ptr, n int) (d, x, y []T) {
	n /= sizeOf[T]()
	return elements[T](dst, n), elements[T](a, n), elements[T](b, n)
}

func portableLoops() loops {
	l := loops{name: "portable", finite: finite}
	addInteger[int8](&l, driver.Int8)
	addInteger[int16](&l, driver.Int16)
	addInteger[int32](&l, driver.Int32)
	addInteger[int64](&l, driver.Int64)
	addInteger[uint8](&l, driver.Uint8)
	addInteger[uint16](&l, driver.Uint16)
	addInteger[uint32](&l, driver.Uint32)
	addInteger[uint64](&l, driver.Uint64)
	addFloat[float32](&l, driver.Float32)
	addFloat[float64](&l, driver.Float64)
	addComplex[float32](&l, driver.Complex64)
	addComplex[float64](&l, driver.Complex128)
	half(driver.Float16).add(&l)
	half(driver.BFloat16).add(&l)
	l.convert[driver.Float32][driver.Float64] = convert[float32, float64]
	l.convert[driver.Float64][driver.Float32] = convert[float64, float32]

	bools := &l.combine[driver.Bool]
	bools[driver.Min], bools[driver.BitAnd] = bitAnd, bitAnd
	bools[driver.Max], bools[driver.BitOr] = bitOr, bitOr
	bools[driver.BitXor] = bitXor
	for t := range l.combine {
		for op, loop := range l.combine[t] {
			if loop != nil {
				l.combine2[t][op] = thenCopy(loop)
			}
		}
	}
	return l
}

// thenCopy gives a combine loop a second output, copying a tile at a time.
func thenCopy(loop func(dst, a, b ptr, n int)) func(dst, also, a, b ptr, n int) {
	return func(dst, also, a, b ptr, n int) {
		for i := 0; i < n; i += tile {
			part, size := unsafe.Add(dst, i), min(tile, n-i)
			loop(part, unsafe.Add(a, i), unsafe.Add(b, i), size)
			copy(elements[byte](unsafe.Add(also, i), size), elements[byte](part, size))
		}
	}
}

func addNumber[T number](l *loops, t driver.Type) {
	ops := &l.combine[t]
	ops[driver.Sum], ops[driver.Product] = sum[T], product[T]
	ops[driver.Min], ops[driver.Max] = minimum[T], maximum[T]
}

func addInteger[T integer](l *loops, t driver.Type) {
	addNumber[T](l, t)
	l.combine[t][driver.BitOr], l.combine[t][driver.BitAnd], l.combine[t][driver.BitXor] = bitOr, bitAnd, bitXor
	l.scale[t] = scaleInteger[T]
}

func addFloat[T float](l *loops, t driver.Type) {
	addNumber[T](l, t)
	l.scale[t], l.dots[t], l.blend[t] = scaleFloat[T], dots[T], blend[T]
	l.adam[t], l.sgd[t] = adam[T], sgd[T]
}

func sum[T number](dst, a, b ptr, n int) {
	d, x, y := views[T](dst, a, b, n)
	for i := range d {
		d[i] = x[i] + y[i]
	}
}

func product[T number](dst, a, b ptr, n int) {
	d, x, y := views[T](dst, a, b, n)
	for i := range d {
		d[i] = x[i] * y[i]
	}
}

func minimum[T number](dst, a, b ptr, n int) {
	d, x, y := views[T](dst, a, b, n)
	for i := range d {
		d[i] = min(x[i], y[i])
	}
}

func maximum[T number](dst, a, b ptr, n int) {
	d, x, y := views[T](dst, a, b, n)
	for i := range d {
		d[i] = max(x[i], y[i])
	}
}

func byteAt(p ptr, i int) *byte { return (*byte)(unsafe.Add(p, i)) }

func bitOr(dst, a, b ptr, n int) {
	d, x, y := views[uint64](dst, a, b, n)
	for i := range d {
		d[i] = x[i] | y[i]
	}
	for i := 8 * len(d); i < n; i++ {
		*byteAt(dst, i) = *byteAt(a, i) | *byteAt(b, i)
	}
}

func bitAnd(dst, a, b ptr, n int) {
	d, x, y := views[uint64](dst, a, b, n)
	for i := range d {
		d[i] = x[i] & y[i]
	}
	for i := 8 * len(d); i < n; i++ {
		*byteAt(dst, i) = *byteAt(a, i) & *byteAt(b, i)
	}
}

func bitXor(dst, a, b ptr, n int) {
	d, x, y := views[uint64](dst, a, b, n)
	for i := range d {
		d[i] = x[i] ^ y[i]
	}
	for i := 8 * len(d); i < n; i++ {
		*byteAt(dst, i) = *byteAt(a, i) ^ *byteAt(b, i)
	}
}

func scaleFloat[T float](dst, src ptr, n int, f float64) {
	d, x, _ := views[T](dst, src, src, n)
	factor := T(f)
	for i := range d {
		d[i] = x[i] * factor
	}
}

func convert[To, From float](dst, src ptr, n int) {
	d := elements[To](dst, n/sizeOf[To]())
	for i, x := range elements[From](src, len(d)) {
		d[i] = To(x)
	}
}

func dots[T float](a, b ptr, n int) (ab, aa, bb float64) {
	var s laneSums
	x, y, _ := views[T](a, b, b, n)
	for i := range x {
		s.add(i, float64(x[i]), float64(y[i]))
	}
	return s.fold()
}

func blend[T float](dst, a, b ptr, n int, ca, cb float64) {
	d, x, y := views[T](dst, a, b, n)
	for i := range d {
		d[i] = T(mix(ca, float64(x[i]), cb, float64(y[i])))
	}
}

// mix returns ca*x + cb*y. Here and in laneSums, the conversions keep the
// compiler from fusing a product into the sum.
func mix(ca, x, cb, y float64) float64 { return float64(ca*x) + float64(cb*y) }

// laneSums adds up dot products in the order that vector registers do.
type laneSums struct{ ab, aa, bb [lanes]float64 }

func (s *laneSums) add(i int, x, y float64) {
	i &= lanes - 1
	s.ab[i] += float64(x * y)
	s.aa[i] += float64(x * x)
	s.bb[i] += float64(y * y)
}

func (s *laneSums) fold() (ab, aa, bb float64) {
	halves := func(v *[lanes]float64) float64 {
		return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]))
	}
	return halves(&s.ab), halves(&s.aa), halves(&s.bb)
}
