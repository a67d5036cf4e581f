package gomlx

import (
	"cmp"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/dtypes/bfloat16"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	"github.com/x448/float16"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// fused holds float tensors end to end, so that one collective sums them all, or two
// if they mix float64 with shorter floats. It passes over tensors of other types.
type fused struct {
	narrow []float32
	wide   []float64
	at     position
	err    error // the first since rewind
}

type position struct{ narrow, wide int }

// advance moves p past t, and returns where it was.
func (p *position) advance(t *tensors.Tensor) (before position) {
	before = *p
	switch {
	case t.DType() == dtypes.Float64:
		p.wide += t.Size()
	case t.DType().IsFloat():
		p.narrow += t.Size()
	}
	return before
}

func newFused(m distributed.ComputationModel, all []*tensors.Tensor) *fused {
	var size position
	for _, t := range all {
		size.advance(t)
	}
	f := new(fused)
	f.narrow, _ = distributed.Alloc[float32](m, size.narrow) // the garbage collector frees both
	f.wide, _ = distributed.Alloc[float64](m, size.wide)
	return f
}

func (f *fused) rewind() { f.at, f.err = position{}, nil }

// next returns the room for t, in one of the two slices.
func (f *fused) next(t *tensors.Tensor) ([]float32, []float64) {
	from := f.at.advance(t)
	return f.narrow[from.narrow:f.at.narrow], f.wide[from.wide:f.at.wide]
}

// put stores weight × t in the next place, or adds it to what is there.
func (f *fused) put(t *tensors.Tensor, weight float64, add bool) {
	narrow, wide := f.next(t)
	if !add {
		clear(narrow)
		clear(wide)
	}
	if weight == 0 { // not even a NaN of a batch that only fills in may count
		return
	}
	f.err = cmp.Or(f.err, t.ConstFlatData(func(flat any) {
		switch xs := flat.(type) {
		case []float64:
			addScaled(wide, xs, weight)
		case []float32:
			addScaled(narrow, xs, float32(weight))
		case []float16.Float16:
			addHalves(narrow, xs, float32(weight))
		case []bfloat16.BFloat16:
			addHalves(narrow, xs, float32(weight))
		}
	}))
}

func addScaled[T float32 | float64](sums, xs []T, weight T) {
	for i, x := range xs[:len(sums)] {
		sums[i] += weight * x
	}
}

func addHalves[T interface{ Float32() float32 }](sums []float32, xs []T, weight float32) {
	for i, x := range xs {
		sums[i] += weight * x.Float32()
	}
}

// take copies the next place into t.
func (f *fused) take(t *tensors.Tensor) {
	narrow, wide := f.next(t)
	f.err = cmp.Or(f.err, t.MutableFlatData(func(flat any) {
		switch xs := flat.(type) {
		case []float64:
			copy(xs, wide)
		case []float32:
			copy(xs, narrow)
		case []float16.Float16:
			for i, x := range narrow {
				xs[i] = float16.Fromfloat32(x)
			}
		case []bfloat16.BFloat16:
			for i, x := range narrow {
				xs[i] = bfloat16.BFloat16(distributed.NewBFloat16(x)) // rounds to nearest
			}
		}
	}))
}

// sum adds up, over t's ranks, all that lies before end.
func (f *fused) sum(t *Trainer, name string, end position, tag distributed.CallOption) error {
	if err := allReduce(t, name, ".float32", f.narrow[:end.narrow], tag); err != nil {
		return err
	}
	return allReduce(t, name, ".float64", f.wide[:end.wide], tag)
}

func allReduce[T float32 | float64](t *Trainer, name, suffix string, xs []T, tag distributed.CallOption) error {
	switch {
	case len(xs) == 0:
		return nil
	case t.engine != nil:
		_, err := t.engine.AllReduce(name+suffix, tensor.Of(xs), distributed.Sum, tag).Wait(t.ctx)
		return err
	}
	return distributed.AllReduce(t.ctx, t.m, xs, distributed.Sum, tag)
}
