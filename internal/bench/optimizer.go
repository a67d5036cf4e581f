package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/optim"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// This file times a data-parallel step without its forward and backward passes.
// bench/python/time_step.py has the same data and rules: change the two together.

const (
	stepLR, stepMomentum = 0.01, 0.9
	stepLimit            = 8    // steps in a batch, so that rounding stays within stepSlack
	stepSlack            = 1e-5 // a thousandth of what a step adds
)

// A rule is an optimizer, with its formula for one weight in float64.
type rule struct {
	name   string
	build  func([]optim.Param) (optim.Optimizer, error)
	change func(gradient, step float64) float64 // in that step, if every step has had this gradient
}

func (r rule) String() string { return r.name }

var rules = []rule{
	{"adam", func(ps []optim.Param) (optim.Optimizer, error) {
		return optim.NewAdam(ps, optim.AdamConfig{LR: stepLR})
	}, func(g, _ float64) float64 { return -stepLR * g / (math.Abs(g) + 1e-8) }},
	{"sgd", func(ps []optim.Param) (optim.Optimizer, error) {
		return optim.NewSGD(ps, optim.SGDConfig{LR: stepLR, Momentum: stepMomentum})
	}, func(g, step float64) float64 {
		return -stepLR * g * (1 - math.Pow(stepMomentum, step)) / (1 - stepMomentum)
	}},
}

// gradient is a rank's, at an element. No average of them is near 0, and the signs alternate.
func gradient(rank, i int) float64 {
	return float64(1+((i+1)*(rank%(period-1)+1)+rank)%period) / 64 * float64(1-i%2*2)
}

// RunStep times the averaging of ResNet-50's gradients and a step of an optimizer, "adam" or "sgd".
// If alloc is set, the gradients lie in memory from [distributed.Alloc].
func RunStep(ctx context.Context, m distributed.ComputationModel, optimizer string, alloc bool, budget time.Duration) (Result, error) {
	return runStep(ctx, m, resNet50(), optimizer, alloc, budget)
}

func runStep(ctx context.Context, m distributed.ComputationModel, shapes [][]int, optimizer string, alloc bool, budget time.Duration) (r Result, err error) {
	rule, err := find("optimizer", rules, optimizer)
	if err != nil {
		return r, err
	}
	r = Result{Collective: "step", Workload: rule.name, Tensors: len(shapes), Type: "float32", Backend: m.Backend(), Ranks: m.WorldSize(), Alloc: alloc}
	for _, shape := range shapes {
		r.Count += product(shape)
	}
	r.Size = 4 * r.Count
	weights, gradients := make([]float32, r.Count), []float32(nil)
	if alloc {
		var free func()
		gradients, free = distributed.Alloc[float32](m, r.Count)
		defer free()
	} else {
		gradients = make([]float32, r.Count)
	}
	var params []optim.Param
	at := 0
	for i, shape := range shapes {
		end := at + product(shape)
		params = append(params, optim.Param{Name: fmt.Sprint(i), Value: tensor.Of(weights[at:end], shape...), Grad: tensor.Of(gradients[at:end], shape...)})
		at = end
	}
	inner, err := rule.build(params)
	if err != nil {
		return r, err
	}
	e, err := async.New(ctx, m)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	opt, err := optim.NewDistributed(e, inner)
	if err != nil {
		return r, err
	}
	w := rule.workload(m, weights, gradients)
	w.call = func(ctx context.Context) error {
		for _, p := range params {
			if err := opt.Ready(p.Name); err != nil {
				return err
			}
		}
		return opt.Step(ctx)
	}
	t, err := measure(ctx, m, w, budget, 0)
	r.Micros, r.Calls, r.Batches = t.nanos/1e3, t.calls, t.batches
	return r, err
}

// workload lacks only the call. A step leaves the average in the gradients, so every step has the same one.
func (r rule) workload(m distributed.ComputationModel, weights, gradients []float32) workload {
	var own [period]float32
	var average [period]float64
	for i := range period {
		own[i] = float32(gradient(m.Rank(), i))
		for rank := range m.WorldSize() {
			average[i] += gradient(rank, i) / float64(m.WorldSize())
		}
	}
	steps := 0 // which the optimizer's state has seen
	return workload{
		limit: stepLimit,
		reset: func() error {
			clear(weights)
			for part := range slices.Chunk(gradients, period) {
				copy(part, own[:])
			}
			return nil
		},
		check: func(calls int) error {
			var want [period]float64
			for range calls {
				steps++
				for i, g := range average {
					want[i] += r.change(g, float64(steps))
				}
			}
			return errors.Join(repeats("gradient", gradients, average[:]), repeats("weight", weights, want[:]))
		},
	}
}

// repeats checks that a vector is one period over and over.
func repeats(what string, vector []float32, want []float64) error {
	for first := 0; first < len(vector); first += period {
		part := vector[first:min(first+period, len(vector))]
		if first > 0 && slices.Equal(part, vector[:period]) {
			continue
		}
		for i, x := range part {
			if near := math.Abs(float64(x)-want[i]) <= stepSlack; !near {
				return fmt.Errorf("%s %d is %v, want %v", what, first+i, x, want[i])
			}
		}
	}
	return nil
}
