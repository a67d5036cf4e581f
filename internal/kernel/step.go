package kernel

import (
	"math"

	"github.com/kolo-go/kolo/distributed/driver"
)

// The optimizers' steps, on float32 and float64, each in one pass over its vectors, which do not overlap.
// A coefficient is first rounded to the vectors' type. So is the result of every operation: no
// product is fused with a sum, so that unlike hosts keep equal weights.

// Adam is the coefficients of one step, in which each weight w has a gradient g and the moments m and v:
//
//	g += Decay*w, unless Decay is 0
//	m += Gain1*(g-m)
//	v = Beta2*v + Gain2*g*g
//	w = Keep*w - Size*m/(sqrt(v)/Correction+Eps)
type Adam struct{ Decay, Gain1, Beta2, Gain2, Keep, Size, Correction, Eps float64 }

// Step updates the weights and the moments.
func (c *Adam) Step(t driver.Type, w, g, m, v []byte) {
	end := len(w)
	if end > chunk {
		for i := 0; i < end; i += chunk {
			c.Step(t, chunkAt(w, i), g[i:], m[i:], v[i:])
		}
		return
	}
	run := func(l *loops, from, to int) {
		if from < to {
			l.adam[t](writes(w[from:to]), reads(g[from:to]), writes(m[from:to]), writes(v[from:to]), to-from,
				c.Decay, c.Gain1, c.Beta2, c.Gain2, c.Keep, c.Size, c.Correction, c.Eps)
		}
	}
	run(&best, 0, end&^(line-1))
	run(&portable, end&^(line-1), end)
}

// SGD is the coefficients of one step, in which each weight w has a gradient g and a velocity v:
//
//	g += Decay*w, unless Decay is 0
//	v = Momentum*v + Gain*g, and then g = v, or with Nesterov g += Momentum*v, unless Momentum is 0
//	w -= LR*g
type SGD struct {
	Decay, Momentum, Gain, LR float64
	Nesterov                  bool
}

// Step updates the weights and the velocities. Without momentum there need be none of those.
func (c *SGD) Step(t driver.Type, w, g, v []byte) {
	if c.Momentum == 0 {
		v = w // which the loop then leaves alone
	}
	end := len(w)
	if end > chunk {
		for i := 0; i < end; i += chunk {
			c.Step(t, chunkAt(w, i), g[i:], v[i:])
		}
		return
	}
	run := func(l *loops, from, to int) {
		if from < to {
			l.sgd[t](writes(w[from:to]), reads(g[from:to]), writes(v[from:to]), to-from, c.Decay, c.Momentum, c.Gain, c.LR, c.Nesterov)
		}
	}
	run(&best, 0, end&^(line-1))
	run(&portable, end&^(line-1), end)
}

// line is the bytes that a round of the adam, sgd and finite loops takes from each buffer.
const line = 64

type (
	adamLoop = func(weights, gradients, means, squares ptr, n int, decay, gain1, beta2, gain2, keep, size, correction, eps float64)
	sgdLoop  = func(weights, gradients, velocities ptr, n int, decay, momentum, gain, lr float64, nesterov bool)
)

//nolint:unconvert // the conversions round
func adam[T float](weights, gradients, means, squares ptr, n int, decay, gain1, beta2, gain2, keep, size, correction, eps float64) {
	ws, ms, vs := views[T](weights, means, squares, n)
	d, g1, b2, g2, k, s, c, e := T(decay), T(gain1), T(beta2), T(gain2), T(keep), T(size), T(correction), T(eps)
	for i, g := range elements[T](gradients, len(ws)) {
		w := ws[i]
		if d != 0 {
			g += T(d * w)
		}
		m := ms[i] + T(g1*(g-ms[i]))
		v := T(b2*vs[i]) + T(g2*g*g)
		ms[i], vs[i], ws[i] = m, v, T(k*w)-s*m/(T(math.Sqrt(float64(v)))/c+e)
	}
}

//nolint:unconvert // the conversions round
func sgd[T float](weights, gradients, velocities ptr, n int, decay, momentum, gain, lr float64, nesterov bool) {
	ws, gs, vs := views[T](weights, gradients, velocities, n)
	d, mu, k, rate := T(decay), T(momentum), T(gain), T(lr)
	for i, g := range gs {
		if d != 0 {
			g += T(d * ws[i])
		}
		if mu != 0 {
			vs[i] = T(mu*vs[i]) + T(k*g)
			if nesterov {
				g += T(mu * vs[i])
			} else {
				g = vs[i]
			}
		}
		ws[i] -= T(rate * g)
	}
}
