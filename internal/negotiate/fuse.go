package negotiate

import "github.com/kolo-go/kolo/distributed"

// Part names one tensor of one decision.
type Part struct{ Decision, Tensor int }

// Fusion limits which tensors share a transfer.
type Fusion struct {
	Threshold int // the most bytes in one fused transfer
	Largest   int // a tensor above this is not worth copying, and goes alone
}

// fusible is what tensors must share to travel together.
type fusible struct {
	kind    Kind
	typ     distributed.Type
	op      distributed.Op
	root    int
	options distributed.CallOptions
	joined  string
}

// Batches arranges the tensors of the decisions that run into transfers. Tensors
// keep their order, except that one may move up into an earlier transfer.
func (f Fusion) Batches(decisions []Decision) [][]Part {
	type open struct{ batch, bytes int }
	var batches [][]Part
	opened := make(map[fusible]open)
	for i, d := range decisions {
		if d.Err != nil {
			continue
		}
		r := d.Request
		key := fusible{kind: r.Kind, op: r.Op, root: r.Root, options: r.Options, joined: d.Joined.String()}
		key.options.Tag = ""
		fuses := r.Kind == Broadcast || r.Kind == AllReduce && r.Op != distributed.Adasum // which weighs each tensor by itself
		for j, spec := range r.Tensors {
			part, size := Part{i, j}, spec.Bytes()
			if !fuses || size > f.Largest || size >= f.Threshold {
				batches = append(batches, []Part{part})
				continue
			}
			key.typ = spec.Type
			o, ok := opened[key]
			if !ok || o.bytes+size > f.Threshold {
				o, batches = open{batch: len(batches)}, append(batches, nil)
			}
			batches[o.batch], opened[key] = append(batches[o.batch], part), open{o.batch, o.bytes + size}
		}
	}
	return batches
}
