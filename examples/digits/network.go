package main

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kolo-go/kolo/examples/internal/optdigits"
)

const (
	inputs  = optdigits.Pixels
	hidden  = 32
	outputs = optdigits.Classes

	firstLayer = hidden * (inputs + 1) // its number of weights
)

// network holds the weights of a tanh layer and a softmax layer, or their
// gradients. They lie in one slice, so that one collective moves them all.
type network []float32

// A unit is a weight for each of its inputs, and then a bias.
type unit []float32

func newNetwork() network { return make(network, firstLayer+outputs*(hidden+1)) }

func (n network) hiddenUnit(j int) unit { return unit(n[j*(inputs+1):][:inputs+1]) }
func (n network) outputUnit(k int) unit { return unit(n[firstLayer+k*(hidden+1):][:hidden+1]) }

func (n network) randomize(r *rand.Rand) {
	for i := range n {
		n[i] = float32(r.NormFloat64() / math.Sqrt(inputs))
	}
}

func (n network) forward(row *optdigits.Row) (h [hidden]float32, scores [outputs]float32) {
	for j := range h {
		h[j] = float32(math.Tanh(float64(n.hiddenUnit(j).apply(row.Image[:]))))
	}
	for k := range scores {
		scores[k] = n.outputUnit(k).apply(h[:])
	}
	return h, scores
}

func (n network) predict(row *optdigits.Row) int {
	_, scores := n.forward(row)
	return slices.Index(scores[:], slices.Max(scores[:]))
}

// addGradient returns the cross-entropy on one row, and adds weight times its gradient to sum.
func (n network) addGradient(sum network, row *optdigits.Row, weight float32) float64 {
	h, scores := n.forward(row)
	top, total := slices.Max(scores[:]), 0.0
	for _, score := range scores {
		total += math.Exp(float64(score - top))
	}

	var back [hidden]float32
	for k, score := range scores {
		delta := float32(math.Exp(float64(score-top)) / total)
		if k == row.Digit {
			delta--
		}
		sum.outputUnit(k).add(weight*delta, h[:])
		for j, w := range n.outputUnit(k)[:hidden] {
			back[j] += delta * w
		}
	}
	for j := range h {
		sum.hiddenUnit(j).add(weight*back[j]*(1-h[j]*h[j]), row.Image[:])
	}
	return math.Log(total) - float64(scores[row.Digit]-top)
}

func (u unit) apply(xs []float32) float32 {
	y := u[len(xs)]
	for i, x := range xs {
		y += u[i] * x
	}
	return y
}

// add adds delta times the gradient of apply.
func (u unit) add(delta float32, xs []float32) {
	for i, x := range xs {
		u[i] += delta * x
	}
	u[len(xs)] += delta
}
