package optim

import (
	"cmp"
	"math"

	"github.com/kolo-go/kolo/internal/kernel"
)

// AdamConfig holds the hyperparameters of torch.optim.Adam and torch.optim.AdamW.
type AdamConfig struct {
	LR    float64
	Betas [2]float64 // 0.9 and 0.999 if both are 0
	Eps   float64    // 1e-8 if it is 0
	// WeightDecay times the weight is added to the gradient. AdamW instead takes LR times that
	// off the weight. Here 0 is no decay, and PyTorch's default for AdamW is 0.01.
	WeightDecay float64
}

func (c AdamConfig) withDefaults() AdamConfig {
	c.Betas, c.Eps = cmp.Or(c.Betas, [2]float64{0.9, 0.999}), cmp.Or(c.Eps, 1e-8)
	return c
}

func (c AdamConfig) hyper() hyper {
	c = c.withDefaults()
	return hyper{lrKey: &c.LR, "beta1": &c.Betas[0], "beta2": &c.Betas[1], "eps": &c.Eps, "weight_decay": &c.WeightDecay}
}

func checkAdam(h hyper) error {
	if betas := [2]float64{*h["beta1"], *h["beta2"]}; betas[0] >= 1 || betas[1] >= 1 {
		return invalid("the betas are %v, and must be below 1", betas)
	}
	return nil
}

// Adam is Adam or AdamW with PyTorch's formulas, on float32 and float64. Its State is of the Kind
// "adam" or "adamw", and has "beta1" and "beta2" for the betas. It is for one goroutine at a time.
type Adam struct{ local }

// NewAdam returns an optimizer of params, whose names are unique.
func NewAdam(params []Param, c AdamConfig, groups ...ParamGroup[AdamConfig]) (*Adam, error) {
	return newAdam("adam", false, params, c, groups)
}

// NewAdamW is [NewAdam] with a weight decay that stays out of the gradient and its averages.
func NewAdamW(params []Param, c AdamConfig, groups ...ParamGroup[AdamConfig]) (*Adam, error) {
	return newAdam("adamw", true, params, c, groups)
}

func newAdam(kind string, decoupled bool, params []Param, c AdamConfig, given []ParamGroup[AdamConfig]) (*Adam, error) {
	m := &method{
		kind: kind, slots: []string{"exp_avg", "exp_avg_sq"}, check: checkAdam,
		formula: func(c change) { adapt(c, decoupled) },
	}
	groups, err := newGroups(m, c.withDefaults(), given, AdamConfig.hyper)
	if err != nil {
		return nil, err
	}
	l, err := newLocal(m, params, groups)
	if err != nil {
		return nil, err
	}
	return &Adam{l}, nil
}

// Step updates the parameters, and treats the gradients as [SGD.Step] does.
func (o *Adam) Step() error { return o.step(o) }

func adapt(c change, decoupled bool) {
	lr, b1, b2, decay := *c.hyper[lrKey], *c.hyper["beta1"], *c.hyper["beta2"], *c.hyper["weight_decay"]
	k := kernel.Adam{
		Decay: decay, Gain1: 1 - b1, Beta2: b2, Gain2: 1 - b2, Keep: 1, Eps: *c.hyper["eps"],
		Size: lr / (1 - math.Pow(b1, float64(c.step))), Correction: math.Sqrt(1 - math.Pow(b2, float64(c.step))),
	}
	if decoupled {
		k.Decay, k.Keep = 0, 1-float64(lr*decay) // the conversion rounds, so that no processor fuses the two
	}
	k.Step(c.typ, c.weights, c.gradients, c.slots[0], c.slots[1])
}
