package optim

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// A parameter is unused in a step if no rank has marked it ready and its gradient is zeros on all.

// Skipper is an [Optimizer] that can leave parameters out of a step, as [SGD] and
// [Adam] can. Around any other, [Distributed] puts an unused parameter's value back
// after the step, and on the host its vectors in State.Slots too.
type Skipper interface {
	// Skip makes the next Step leave the named parameters and their state alone.
	Skip(names ...string)
}

// isZero looks at ever longer pieces, so that little of a device's gradient is copied unless it is zeros.
func isZero(t tensor.Tensor) bool {
	if !t.OnDevice() {
		b := t.Buffer().Bytes() // each of which is like the next, and bytes.Equal compares many at a time
		return len(b) == 0 || b[0] == 0 && bytes.Equal(b[:len(b)-1], b[1:])
	}
	for first, n := 0, t.Len(); first < n; first = 4*first + 256 {
		piece := t.Reshape(n).Rows(first, min(n, 4*first+256)).Host()
		if piece.Err() != nil || !isZero(piece) {
			return false
		}
	}
	return true
}

// noteUse runs before a gradient is reduced. Looking at one on a device would take a copy, so that is left to update.
func (m *member) noteUse() { m.used = m.marked || !m.Grad.OnDevice() && !isZero(m.Grad) }

// findUnused lists the parameters that no rank has used. After a reduction only
// those whose gradients are zeros are in doubt, so most steps send nothing.
func (d *Distributed) findUnused(ctx context.Context) error {
	var doubtful []*member
	for _, m := range d.members {
		if m.Grad.Len() > 0 && (d.op == distributed.Adasum || m.Grad.OnDevice() || isZero(m.Grad)) {
			doubtful = append(doubtful, m)
		}
	}
	d.unused = nil
	if len(doubtful) == 0 {
		return nil
	}
	slices.SortFunc(doubtful, func(a, b *member) int { return cmp.Compare(a.Name, b.Name) })
	used := make([]uint8, len(doubtful))
	for i, m := range doubtful {
		if m.used {
			used[i] = 1
		}
	}
	if _, err := d.engine.AllReduce(d.callName("used"), tensor.Of(used), distributed.Max).Wait(ctx); err != nil {
		return err
	}
	for i, m := range doubtful {
		if used[i] == 0 {
			d.unused = append(d.unused, m)
		}
	}
	return nil
}

// update steps the inner optimizer, and leaves the unused parameters alone.
func (d *Distributed) update() error {
	unused := slices.DeleteFunc(d.unused, func(m *member) bool { return !isZero(m.Grad) })
	d.unused = nil
	if len(unused) == 0 {
		return d.inner.Step()
	}
	if skipper, ok := d.inner.(Skipper); ok {
		skipper.Skip(namesOf(unused)...)
		return d.inner.Step()
	}
	return d.stepAndRestore(unused)
}

// stepAndRestore steps an optimizer that is no [Skipper], and then undoes what it did to the unused parameters.
func (d *Distributed) stepAndRestore(unused []*member) error {
	values := make([]tensor.Tensor, len(unused))
	for i, m := range unused {
		values[i] = m.Value.Clone()
		if err := values[i].Err(); err != nil {
			return err
		}
		defer values[i].Buffer().Free()
	}
	var before State
	if !d.onDevice {
		before = d.inner.State()
	}
	err := d.inner.Step()
	for i, m := range unused {
		err = cmp.Or(err, m.Value.CopyFrom(values[i]))
	}
	if err != nil || d.onDevice {
		return err
	}
	after, changed := d.inner.State(), false
	for kind, vectors := range after.Slots {
		for _, m := range unused {
			old, had := before.Slots[kind][m.Name]
			if !had {
				old = make([]float64, len(vectors[m.Name]))
			}
			if !slices.Equal(old, vectors[m.Name]) {
				vectors[m.Name], changed = old, true
			}
		}
	}
	if !changed {
		return nil
	}
	return d.inner.LoadState(after)
}
