package kernel

import (
	"fmt"
	"testing"

	"github.com/kolo-go/kolo/distributed/driver"
)

// bench times f with each twin on buffers of 8 bytes, of a size that fits in L1,
// and of a chunk. Throughput counts the bytes of one input.
func bench(b *testing.B, name string, t driver.Type, f func(dst, also, x, y []byte)) {
	for _, l := range twins() {
		for _, size := range []int{8, 4 << 10, chunk} {
			b.Run(fmt.Sprint(name, "/", l.name, "/", size), func(b *testing.B) {
				r, n := seeded(), size/t.Size()
				x, y := pack(t, ordinary(r, t, n)), pack(t, ordinary(r, t, n))
				dst, also := make([]byte, 8*n)[:size], make([]byte, size)
				b.SetBytes(int64(size))
				with(&l, func() {
					for b.Loop() {
						f(dst, also, x, y)
					}
				})
			})
		}
	}
}

func benchCombines(b *testing.B, f func(t driver.Type, op driver.Op, dst, also, x, y []byte)) {
	for _, t := range append([]driver.Type{driver.Int32, driver.Int64}, floats...) {
		for _, op := range []driver.Op{driver.Sum, driver.Product, driver.Min, driver.Max} {
			bench(b, fmt.Sprint(t, "/", op), t, func(dst, also, x, y []byte) { f(t, op, dst, also, x, y) })
		}
	}
}

func BenchmarkCombine(b *testing.B) {
	benchCombines(b, func(t driver.Type, op driver.Op, dst, _, x, y []byte) { Combine(t, op, dst, x, y) })
}

func BenchmarkCombine2(b *testing.B) { benchCombines(b, Combine2) }

func BenchmarkScale(b *testing.B) {
	for _, t := range append([]driver.Type{driver.Int32}, floats...) {
		bench(b, t.String(), t, func(dst, _, x, _ []byte) { Scale(t, dst, x, 0.25) })
	}
}

func BenchmarkConvert(b *testing.B) {
	for _, from := range floats {
		for _, to := range floats {
			bench(b, fmt.Sprint(from, "/", to), from, func(dst, _, x, _ []byte) {
				Convert(to, dst[:len(x)/from.Size()*to.Size()], from, x)
			})
		}
	}
}

func BenchmarkDots(b *testing.B) {
	for _, t := range floats {
		bench(b, t.String(), t, func(_, _, x, y []byte) { Dots(t, x, y) })
	}
}

func BenchmarkBlend(b *testing.B) {
	for _, t := range floats {
		bench(b, t.String(), t, func(dst, _, x, y []byte) { Blend(t, dst, x, y, 0.7, 0.6) })
	}
}

// BenchmarkCall is the cost of an 8-byte call without bench's closures.
func BenchmarkCall(b *testing.B) {
	dst, also, x := make([]byte, 8), make([]byte, 8), make([]byte, 8)
	b.Run("Combine", func(b *testing.B) {
		for b.Loop() {
			Combine(driver.Float32, driver.Sum, dst, x, x)
		}
	})
	b.Run("Combine2", func(b *testing.B) {
		for b.Loop() {
			Combine2(driver.Float32, driver.Sum, dst, also, x, x)
		}
	})
}
