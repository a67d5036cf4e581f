package optim

import "github.com/kolo-go/kolo/internal/kernel"

// SGDConfig holds the hyperparameters of torch.optim.SGD.
type SGDConfig struct {
	LR          float64
	Momentum    float64
	Dampening   float64
	WeightDecay float64
	Nesterov    bool // needs momentum, and no dampening
}

func (c SGDConfig) hyper() hyper {
	var nesterov float64
	if c.Nesterov {
		nesterov = 1
	}
	return hyper{lrKey: &c.LR, "momentum": &c.Momentum, "dampening": &c.Dampening, "weight_decay": &c.WeightDecay, "nesterov": &nesterov}
}

func checkSGD(h hyper) error {
	if *h["nesterov"] != 0 && (*h["momentum"] == 0 || *h["dampening"] != 0) {
		return invalid("Nesterov needs momentum, and no dampening")
	}
	return nil
}

// SGD is stochastic gradient descent with PyTorch's formulas, on float32 and float64.
// Its State is of the Kind "sgd". It is for one goroutine at a time.
type SGD struct{ local }

// NewSGD returns an optimizer of params, whose names are unique.
func NewSGD(params []Param, c SGDConfig, groups ...ParamGroup[SGDConfig]) (*SGD, error) {
	m := &method{
		kind: "sgd", slots: []string{"momentum_buffer"}, slotsIf: "momentum", check: checkSGD,
		formula: descend,
	}
	all, err := newGroups(m, c, groups, SGDConfig.hyper)
	if err != nil {
		return nil, err
	}
	l, err := newLocal(m, params, all)
	if err != nil {
		return nil, err
	}
	return &SGD{l}, nil
}

// Step updates the parameters. It leaves the gradients alone, but for averaging those of a model from idist's AutoModel.
func (o *SGD) Step() error { return o.step(o) }

func descend(c change) {
	k := kernel.SGD{
		Decay: *c.hyper["weight_decay"], Momentum: *c.hyper["momentum"], Gain: 1 - *c.hyper["dampening"],
		LR: *c.hyper[lrKey], Nesterov: *c.hyper["nesterov"] != 0,
	}
	if c.fresh {
		k.Gain = 1
	}
	k.Step(c.typ, c.weights, c.gradients, c.slots[0])
}
