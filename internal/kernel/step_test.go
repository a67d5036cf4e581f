package kernel

import (
	"bytes"
	"fmt"
	"math"
	"testing"

	"github.com/kolo-go/kolo/distributed/driver"
)

// A stepRule is an optimizer's step on vectors (weights, gradients and two slots), and on one element of each.
// The latter computes in float64 and rounds each result, which for these operations gives float32's own bits.
type stepRule struct {
	call func(t driver.Type, v [4][]byte)
	want func(r func(float64) float64, w, g, m, v float64) [4]float64
}

func adamRule(c Adam) stepRule {
	return stepRule{
		func(t driver.Type, v [4][]byte) { c.Step(t, v[0], v[1], v[2], v[3]) },
		func(r func(float64) float64, w, given, m, v float64) [4]float64 {
			g := given
			if r(c.Decay) != 0 {
				g = r(g + r(r(c.Decay)*w))
			}
			m = r(m + r(r(c.Gain1)*r(g-m)))
			v = r(r(r(c.Beta2)*v) + r(r(r(c.Gain2)*g)*g))
			divisor := r(r(r(math.Sqrt(v))/r(c.Correction)) + r(c.Eps))
			return [4]float64{r(r(r(c.Keep)*w) - r(r(r(c.Size)*m)/divisor)), given, m, v}
		},
	}
}

func sgdRule(c SGD) stepRule {
	return stepRule{
		func(t driver.Type, v [4][]byte) {
			if c.Momentum == 0 {
				v[2] = nil
			}
			c.Step(t, v[0], v[1], v[2])
		},
		func(r func(float64) float64, w, given, v, unused float64) [4]float64 {
			g := given
			if r(c.Decay) != 0 {
				g = r(g + r(r(c.Decay)*w))
			}
			if r(c.Momentum) != 0 {
				v = r(r(r(c.Momentum)*v) + r(r(c.Gain)*g))
				if c.Nesterov {
					g = r(g + r(r(c.Momentum)*v))
				} else {
					g = v
				}
			}
			return [4]float64{r(w - r(r(c.LR)*g)), given, v, unused}
		},
	}
}

var stepRules = map[string]stepRule{
	"adam":       adamRule(Adam{0, 0.1, 0.999, 0.001, 1, 0.037, 0.055, 1e-8}),
	"adam decay": adamRule(Adam{0.03, 0.2, 0.95, 0.05, 1, 0.011, 0.7, 1e-6}),
	"adamw":      adamRule(Adam{math.Copysign(0, -1), 0.1, 0.999, 0.001, 0.9993, 0.037, 0.055, 1e-8}),
	"sgd":        sgdRule(SGD{0, 0, 1, 0.1, false}),
	"sgd decay":  sgdRule(SGD{0.03, 0, 1, 0.1, false}),
	"sgd faint":  sgdRule(SGD{1e-60, 1e-60, 1, 0.1, false}), // 0 in float32
	"momentum":   sgdRule(SGD{0, 0.9, 0.7, 0.1, false}),
	"nesterov":   sgdRule(SGD{0.03, 0.9, 1, 0.1, true}),
}

// sample returns n elements of each vector, ordinary and special, before and after the step.
func (s stepRule) sample(t driver.Type, n int) (before, after [4][]byte) {
	r := seeded()
	var in, out [4][]uint64
	for i := range in {
		in[i] = append(ordinary(r, t, n/2), mixed(r, t, n-n/2)...)
	}
	round := func(x float64) float64 { return decode(t, encode(t, x)) }
	for j := range n {
		if j%8 != 0 { // or most square roots would be NaN
			in[3][j] &^= signBit(t)
		}
		for i, x := range s.want(round, decode(t, in[0][j]), decode(t, in[1][j]), decode(t, in[2][j]), decode(t, in[3][j])) {
			out[i] = append(out[i], encode(t, x))
		}
	}
	for i := range in {
		before[i], after[i] = pack(t, in[i]), pack(t, out[i])
	}
	return before, after
}

// run takes a step on the first n elements of a sample, repeated as need be.
func (s stepRule) run(t driver.Type, before, after [4][]byte, n int) error {
	var buffers [4]guarded
	var vectors [4][]byte
	period := len(before[0]) / t.Size()
	for i := range buffers {
		buffers[i] = newGuarded(bytes.Repeat(before[i], n/period+1)[:n*t.Size()], n*(2*i+1))
		vectors[i] = buffers[i].data
	}
	s.call(t, vectors)
	for i, b := range buffers {
		if !b.intact() {
			return fmt.Errorf("%d elements: stray write around vector %d", n, i)
		}
		for j := range n {
			if got, want := element(t, b.data, j), element(t, after[i], j%period); !same(t, got, want) {
				return fmt.Errorf("%d elements: vector %d, element %d: got %#x, want %#x", n, i, j, got, want)
			}
		}
	}
	return nil
}

func TestSteps(t *testing.T) {
	eachType(t, []driver.Type{driver.Float32, driver.Float64}, func(t *testing.T, typ driver.Type) {
		lengths := []int{chunk/typ.Size() + 251}
		for n := range 3*line/typ.Size() + 1 {
			lengths = append(lengths, n)
		}
		for name, rule := range stepRules {
			before, after := rule.sample(typ, 2003)
			onTwins(t, func() error {
				for _, n := range lengths {
					if err := rule.run(typ, before, after, n); err != nil {
						return fmt.Errorf("%s: %w", name, err)
					}
				}
				return nil
			})
		}
	})
}

func TestFinite(t *testing.T) {
	eachType(t, []driver.Type{driver.Float16, driver.BFloat16}, func(t *testing.T, typ driver.Type) {
		onTwins(t, func() error {
			greatest := pack(typ, []uint64{infBits(typ) - 1 | signBit(typ)})
			for _, n := range []int{1, 3, line / 2, line + 5, chunk/2 + line + 5} {
				data := bytes.Repeat(greatest, n)
				for _, x := range []uint64{infBits(typ), mask(typ), infBits(typ) + 1, infBits(typ) - 1, 0} {
					for i := max(0, n-2*line); i < n; i++ {
						copy(data[2*i:], pack(typ, []uint64{x}))
						if got, want := Finite(typ, data), x < infBits(typ); got != want {
							return fmt.Errorf("%#x at %d of %d: got %v", x, i, n, got)
						}
						copy(data[2*i:], greatest)
					}
				}
			}
			return nil
		})
	})
}

// BenchmarkStep runs on vectors that no cache holds. Throughput counts the bytes of one.
func BenchmarkStep(b *testing.B) {
	const size = 64 << 20
	var vectors [4][]byte
	for i := range vectors {
		vectors[i] = bytes.Repeat(pack(driver.Float32, []uint64{encode(driver.Float32, 0.5)}), size/4)
	}
	for _, l := range twins() {
		for _, name := range []string{"adam", "momentum", "sgd"} {
			b.Run(name+"/"+l.name, func(b *testing.B) {
				b.SetBytes(size)
				with(&l, func() {
					for b.Loop() {
						stepRules[name].call(driver.Float32, vectors)
					}
				})
			})
		}
	}
}
