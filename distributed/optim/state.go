package optim

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// Entries of State.Slots that hold no vectors.
const (
	stepSlot  = "step"   // each parameter's number of steps, in a state where some have missed any
	groupSlot = "group." // before a group's name: an entry for each of its parameters
)

// outline is a state without its vectors.
type outline struct {
	State   State
	Lengths map[string]map[string]int // of the vectors, as in State.Slots
}

// hyperName returns the key in State.Hyper of one of a group's hyperparameters.
func (g *group) hyperName(name string) string {
	if g.name == defaultGroup {
		return name
	}
	return g.name + "." + name
}

func put[T any](slots map[string]map[string]T, slot, param string, x T) {
	if slots[slot] == nil {
		slots[slot] = make(map[string]T)
	}
	slots[slot][param] = x
}

func (l *local) outline() outline {
	s := State{Kind: l.kind, Steps: l.steps, Hyper: map[string]float64{}, Slots: map[string]map[string][]float64{}}
	for _, g := range l.groups {
		for name, x := range g.hyper {
			s.Hyper[g.hyperName(name)] = *x
		}
	}
	lengths := make(map[string]map[string]int)
	missed := slices.ContainsFunc(l.trained, func(p *tracked) bool { return p.steps != l.steps })
	for _, p := range l.trained {
		if missed {
			put(s.Slots, stepSlot, p.Name, []float64{float64(p.steps)})
		}
		if p.group.name != defaultGroup {
			put(s.Slots, groupSlot+p.group.name, p.Name, []float64{1})
		}
		for i := 0; l.started != 0 && i < len(p.slots); i++ {
			put(lengths, l.slots[i], p.Name, p.Value.Len())
		}
	}
	return outline{s, lengths}
}

// State returns a copy of the state, under PyTorch's names. A parameter group's
// hyperparameters follow its name, as in "bias.lr", and Slots["group.bias"] lists its parameters.
//
// After [NewSharded] no rank has the whole state, so this one has no vectors and cannot be loaded: save the Shards.
func (l *local) State() State {
	o := l.outline()
	if l.sharded {
		o.State.Kind = "sharded " + l.kind
		return o.State
	}
	for _, p := range l.trained {
		for i := range len(o.Lengths) {
			wide, _ := tensor.Data[float64](p.slots[i].To(driver.Float64)) // which is its type
			put(o.State.Slots, l.slots[i], p.Name, wide)
		}
	}
	return o.State
}

// LoadState replaces the state and the hyperparameters, or fails and changes nothing.
// The state must be of the same kind, and have the same parameter groups.
func (l *local) LoadState(s State) error {
	o := outline{s, make(map[string]map[string]int)}
	for slot, vectors := range s.Slots {
		if slot == stepSlot || strings.HasPrefix(slot, groupSlot) {
			continue
		}
		o.Lengths[slot] = make(map[string]int, len(vectors))
		for name, xs := range vectors {
			o.Lengths[slot][name] = len(xs)
		}
	}
	if err := l.checkOutline(o); err != nil {
		return err
	}
	l.loadOutline(o)
	for _, p := range l.trained {
		for i := range len(o.Lengths) {
			_ = p.slots[i].CopyFrom(tensor.Of(s.Slots[l.slots[i]][p.Name][p.first:p.end])) // floats on the host, of a length that was checked
		}
	}
	return nil
}

// loadOutline takes on an outline that was checked. If that has vectors, the caller fills them in.
func (l *local) loadOutline(o outline) {
	l.steps, l.started = o.State.Steps, 0
	if len(o.Lengths) > 0 {
		l.makeSlots()
		l.started = 1
	}
	for _, g := range l.groups {
		for name, x := range g.hyper {
			*x = o.State.Hyper[g.hyperName(name)]
		}
	}
	for _, p := range l.trained {
		p.steps = l.steps
		if taken, counted := o.State.Slots[stepSlot]; counted {
			p.steps = int64(taken[p.Name][0])
		}
		for i := 0; l.started == 0 && i < len(p.slots); i++ {
			clear(p.slots[i].Buffer().Bytes())
		}
	}
}

// checkOutline returns why a state does not fit. Its vectors must be all of the method's, or none.
func (l *local) checkOutline(o outline) error {
	s, slots := o.State, slices.Sorted(maps.Keys(o.Lengths))
	have, want := slices.Sorted(maps.Keys(s.Hyper)), slices.Sorted(maps.Keys(l.outline().State.Hyper))
	switch {
	case s.Kind != l.kind:
		return invalid("cannot load the state of %q into %q", s.Kind, l.kind)
	case s.Steps < 0:
		return invalid("the state has taken %d steps", s.Steps)
	case !slices.Equal(have, want):
		return invalid("the state has the hyperparameters %v, not %v", have, want)
	case len(slots) > 0 && !slices.Equal(slots, l.slots):
		return invalid("the state has the slots %v, not %v", slots, l.slots)
	case len(slots) == 0 && s.Steps > 0 && l.slotsIf == "":
		return invalid("the state has taken %d steps, but has no slots", s.Steps)
	}
	for _, slot := range slots {
		if n := len(o.Lengths[slot]); n != len(l.trained) {
			return invalid("the state has %s for %d parameters, not %d", slot, n, len(l.trained))
		}
	}
	for _, p := range l.trained {
		if err := l.checkParam(o, p); err != nil {
			return err
		}
	}
	needsSlots := len(slots) > 0
	for _, g := range l.groups {
		next := &group{name: g.name, hyper: make(hyper)}
		for name := range g.hyper {
			next.hyper[name] = new(s.Hyper[g.hyperName(name)])
		}
		if err := l.checkGroup(next); err != nil {
			return err
		}
		needsSlots = needsSlots || l.needsSlots(next)
	}
	if needsSlots && l.viewed && !l.viewedSlots {
		return invalid("the state has %[1]s, and this optimizer's shards, which are in use, have none: configure it with %[1]s", l.slotsIf)
	}
	return nil
}

func (l *local) checkParam(o outline, p *tracked) error {
	s := o.State
	if taken, counted := s.Slots[stepSlot]; counted {
		if n := taken[p.Name]; len(n) != 1 || n[0] != math.Trunc(n[0]) || n[0] < 0 || n[0] > float64(s.Steps) {
			return invalid("the state has taken %d steps, of which %v for %q", s.Steps, n, p.Name)
		}
	}
	for _, slot := range l.slots[:len(o.Lengths)] {
		if n, ok := o.Lengths[slot][p.Name]; !ok || n != p.Value.Len() {
			return invalid("the state has %d values of %s for %q, which is %v", n, slot, p.Name, p.Value)
		}
	}
	in := defaultGroup
	for _, g := range l.groups[1:] {
		if _, listed := s.Slots[groupSlot+g.name][p.Name]; listed {
			in = g.name
		}
	}
	if in != p.group.name {
		return invalid("the state has %q in the group %q, not in %q", p.Name, in, p.group.name)
	}
	return nil
}
