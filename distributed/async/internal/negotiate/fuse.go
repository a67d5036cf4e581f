package negotiate

import (
	"slices"

	"github.com/kolo-go/kolo/distributed"
)

// Part names one tensor of one decision.
type Part struct{ Decision, Tensor int }

// Fusion limits which tensors share a transfer.
type Fusion struct {
	Threshold int // the most bytes in one fused transfer
	Largest   int // a tensor above this is not worth copying, and goes alone; on a device none is copied

	batches [][]Part
	opened  map[fusible]int // the batches that were put aside
	bytes   []int           // in each batch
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

// Batches arranges the tensors of the decisions that run into transfers, in memory that the next
// call reuses. Tensors keep their order, except that one may move up into an earlier transfer.
func (f *Fusion) Batches(decisions []Decision) [][]Part {
	f.batches, f.bytes = f.batches[:0], f.bytes[:0]
	clear(f.opened)
	var last fusible // the sort of the open batch, which is mostly the next tensor's too
	open := -1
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
				f.add(f.newBatch(), part, size)
				continue
			}
			key.typ, key.onDevice = spec.Type, spec.OnDevice
			if open >= 0 && key != last {
				open = f.reopen(last, open, key)
			}
			if open < 0 || f.bytes[open]+size > f.Threshold {
				open = f.newBatch()
			}
			last = key
			f.add(open, part, size)
		}
	}
	return f.batches
}

// reopen puts aside the open batch of one sort, and returns that of another, or -1 if there is none.
func (f *Fusion) reopen(from fusible, open int, to fusible) int {
	if f.opened == nil {
		f.opened = make(map[fusible]int)
	}
	f.opened[from] = open
	if batch, ok := f.opened[to]; ok {
		return batch
	}
	return -1
}

func (f *Fusion) newBatch() int {
	i := len(f.batches)
	f.batches, f.bytes = slices.Grow(f.batches, 1)[:i+1], append(f.bytes, 0)
	f.batches[i] = f.batches[i][:0]
	return i
}

func (f *Fusion) add(batch int, part Part, size int) {
	f.batches[batch] = append(f.batches[batch], part)
	f.bytes[batch] += size
}
