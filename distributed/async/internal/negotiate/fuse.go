package negotiate

import "github.com/kolo-go/kolo/distributed"

// Part names one tensor of one decision.
type Part struct{ Decision, Tensor int }

// Fusion limits which tensors share a transfer.
type Fusion struct {
	Threshold int // the most bytes in one fused transfer
	Largest   int // a tensor above this is not worth copying, and goes alone; on a device none is copied
}

// fusible is what tensors must share to travel together.
type fusible struct {
	kind                Kind
	typ                 distributed.Type
	op                  distributed.Op
	manual, onDevice    bool
	root, divisor       int
	prescale, postscale float64
	joined              string
}

// Batches arranges the tensors of the decisions that run into transfers. Tensors
// keep their order, except that one may move up into an earlier transfer.
func (f Fusion) Batches(decisions []Decision) [][]Part {
	type open struct {
		key          fusible
		batch, bytes int
	}
	var batches [][]Part
	var o *open // the last that was used, which is mostly the next too
	opened := make(map[fusible]*open)
	for i := range decisions {
		d := &decisions[i]
		r := d.Request
		if d.Err != nil {
			continue
		}
		key := fusible{r.Kind, 0, r.Op, r.Options.Manual, false, r.Root, r.Options.Divisor, r.Options.Prescale, r.Options.Postscale, ""}
		if d.Joined.Len() > 0 {
			key.joined = d.Joined.String()
		}
		fuses := r.Kind == Broadcast || r.Kind == AllReduce && r.Op != distributed.Adasum // which weighs each tensor by itself
		for j, spec := range r.Tensors {
			part, size := Part{i, j}, spec.Bytes()
			if !fuses || size > f.Largest && !spec.OnDevice || size >= f.Threshold {
				batches = append(batches, []Part{part})
				continue
			}
			key.typ, key.onDevice = spec.Type, spec.OnDevice
			if o == nil || o.key != key {
				o = opened[key]
			}
			if o == nil || o.bytes+size > f.Threshold {
				o, batches = &open{key: key, batch: len(batches)}, append(batches, nil)
				opened[key] = o
			}
			batches[o.batch], o.bytes = append(batches[o.batch], part), o.bytes+size
		}
	}
	return batches
}
