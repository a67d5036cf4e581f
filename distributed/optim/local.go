package optim

import (
	"slices"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// method is what sets one optimizer apart from another.
type method struct {
	kind    string
	slots   []string // the vectors that it keeps for each parameter, sorted
	slotsIf string   // the hyperparameter without which it keeps none, if there is one
	check   func(hyper) error
	formula func(change)
}

// change is one step of consecutive elements of a parameter.
type change struct {
	typ                driver.Type
	hyper              hyper
	step               int64 // the parameter's own, from 1
	fresh              bool  // the slots hold nothing yet
	weights, gradients []byte
	slots              [2][]byte
}

// local is what SGD and Adam share: parameters on the host, and the state kept for each.
// Shards are views of that state, so it is changed only in place.
type local struct {
	*method
	all     []Param
	trained []*tracked
	groups  []*group // the default one first
	steps   int64
	started int64           // 1 once the slots hold something
	skip    map[string]bool // in the next step

	viewed, viewedSlots bool // Shards has been called, and has listed slots
	sharded             bool // a Sharded has cut down the parameters' ranges
}

// tracked is a parameter that is not frozen, with its state.
type tracked struct {
	Param
	group      *group
	first, end int             // the elements that this rank updates and keeps slots for
	steps      int64           // those that did not leave it alone
	slots      []tensor.Tensor // vectors as the method lists them, or nil until they are needed
}

func newLocal(m *method, params []Param, groups []*group) (local, error) {
	ps, err := trained(params)
	if err != nil {
		return local{}, err
	}
	l := local{method: m, all: slices.Clone(params), groups: groups}
	for _, p := range ps {
		if t := p.Value.Type(); t != driver.Float32 && t != driver.Float64 {
			return local{}, invalid("%q is %v, and this optimizer takes float32 and float64", p.Name, t)
		}
		if p.Value.OnDevice() || p.Grad.OnDevice() {
			return local{}, invalid("%q is on a device, and this optimizer computes on the host", p.Name)
		}
		l.trained = append(l.trained, &tracked{Param: p, group: groups[0], end: p.Value.Len()})
	}
	if err := checkApart(params); err != nil {
		return local{}, err
	}
	return l, l.assignGroups()
}

// Params returns the parameters, frozen ones too.
func (l *local) Params() []Param { return slices.Clone(l.all) }

// Skip makes the next Step leave the named parameters and their state alone, as
// PyTorch does those whose gradient is None. [Distributed] calls it.
func (l *local) Skip(names ...string) {
	l.skip = make(map[string]bool, len(names))
	for _, name := range names {
		l.skip[name] = true
	}
}

// needsSlots reports whether the method keeps vectors under a group's hyperparameters.
func (m *method) needsSlots(g *group) bool { return m.slotsIf == "" || *g.hyper[m.slotsIf] != 0 }

// makeSlots gives each parameter the vectors that it lacks, as zeros.
func (l *local) makeSlots() {
	for _, p := range l.trained {
		for len(p.slots) < len(l.slots) {
			p.slots = append(p.slots, tensor.Zeros(p.Value.Type(), []int{p.end - p.first}))
		}
	}
}

// localOf returns the state of o if that is one of this package's optimizers itself, and not a type that embeds one.
func localOf(o Stateful) *local {
	switch o := o.(type) {
	case *SGD:
		return &o.local
	case *Adam:
		return &o.local
	}
	return nil
}

// step is the Step of o, which l is a part of.
func (l *local) step(o Optimizer) error {
	if l.sharded {
		return invalid("this optimizer was given to NewSharded, so call the Step of what that returned")
	}
	if err := l.beforeStep(o); err != nil {
		return err
	}
	l.update()
	return nil
}

// update changes each parameter that is not skipped.
func (l *local) update() {
	fresh := l.started == 0
	if slices.ContainsFunc(l.groups, l.needsSlots) {
		l.makeSlots()
		l.started = 1
	}
	l.steps++
	for _, p := range l.trained {
		if l.skip[p.Name] {
			continue
		}
		p.steps++
		// A parameter that earlier steps left alone begins now.
		l.formula(p.change(fresh || p.steps == 1 && l.steps > 1))
	}
	l.skip = nil
}

func (p *tracked) change(fresh bool) change {
	c := change{typ: p.Value.Type(), hyper: p.group.hyper, step: p.steps, fresh: fresh}
	first, end := p.first*c.typ.Size(), p.end*c.typ.Size()
	c.weights, c.gradients = p.Value.Buffer().Bytes()[first:end], p.Grad.Buffer().Bytes()[first:end]
	for i, slot := range p.slots {
		c.slots[i] = slot.Buffer().Bytes()
	}
	return c
}
