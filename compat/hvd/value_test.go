package hvd_test

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/x448/float16"

	"github.com/kolo-go/kolo/compat/hvd"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// number is an element of any type: i for an integer or a bool, and otherwise f.
type number struct {
	i int64
	f float64
}

// value is a tensor as plain data.
type value struct {
	dtype string
	shape []int
	data  []number
	rows  []int64 // of a sparse tensor
}

// dtype converts between numbers and one element type.
type dtype struct {
	epsilon float64 // 0 for a type that is no float
	round   func(number) number
	build   func([]number) distributed.Buffer
	read    func(hvd.Tensor) []number
}

func newDtype[T distributed.Element](epsilon float64, from func(number) T, to func(T) number) dtype {
	return dtype{
		epsilon: epsilon,
		round:   func(x number) number { return to(from(x)) },
		build:   func(xs []number) distributed.Buffer { return distributed.BufferOf(mapped(xs, from)) },
		read: func(t hvd.Tensor) []number {
			xs, _ := tensor.Data[T](t) // the dtype was chosen by t's type
			return mapped(xs, to)
		},
	}
}

func integer[T uint8 | int8 | int16 | int32 | int64]() dtype {
	return newDtype(0, func(x number) T { return T(x.i) }, func(x T) number { return number{i: int64(x)} })
}

func float[T float32 | float64](epsilon float64) dtype {
	return newDtype(epsilon, func(x number) T { return T(x.f) }, func(x T) number { return number{f: float64(x)} })
}

func half[T interface {
	distributed.Element
	Float32() float32
}](epsilon float64, from func(float32) T) dtype {
	return newDtype(epsilon, func(x number) T { return from(float32(x.f)) }, func(x T) number { return number{f: float64(x.Float32())} })
}

var dtypes = map[string]dtype{
	"uint8": integer[uint8](), "int8": integer[int8](), "int16": integer[int16](), "int32": integer[int32](), "int64": integer[int64](),
	"float16": half(0x1p-10, float16.Fromfloat32), "bfloat16": half(0x1p-7, distributed.NewBFloat16),
	"float32": float[float32](0x1p-23), "float64": float[float64](0x1p-52),
	"bool": newDtype(0, func(x number) bool { return x.i != 0 }, func(x bool) number { return map[bool]number{true: {i: 1}}[x] }),
}

func isFloat(dtype string) bool { return dtypes[dtype].epsilon > 0 }

func mapped[T, U any](xs []T, f func(T) U) []U {
	ys := make([]U, len(xs))
	for i, x := range xs {
		ys[i] = f(x)
	}
	return ys
}

func parseNumber(dtype, text string) (x number, err error) {
	switch text = strings.Trim(text, `"`); {
	case dtype == "float64":
		x.f, err = strconv.ParseFloat(text, 64)
	case isFloat(dtype):
		x.f, err = strconv.ParseFloat(text, 32)
	default:
		x.i, err = strconv.ParseInt(text, 10, 64)
	}
	return dtypes[dtype].round(x), err
}

// tensor returns v in new memory. Of a sparse tensor it gives the rows that are listed.
func (v value) tensor() hvd.Tensor {
	shape := v.shape
	if v.rows != nil {
		shape = withRows(len(v.rows), shape)
	}
	return tensor.OfBuffer(dtypes[v.dtype].build(v.data), shape)
}

func valueOf(t hvd.Tensor) value {
	if t.Err() != nil {
		return value{dtype: t.String()}
	}
	name := t.Type().String()
	return value{dtype: name, shape: t.Shape(), data: dtypes[name].read(t)}
}

func withRows(rows int, shape []int) []int { return append([]int{rows}, shape[1:]...) }

// differs says how got differs from v by more than an absolute tolerance.
func (v value) differs(got value, tol float64) error {
	near := func(a, b number) bool {
		return a.i == b.i && (a.f == b.f || math.IsNaN(a.f) && math.IsNaN(b.f) || math.Abs(a.f-b.f) <= tol)
	}
	if v.dtype != got.dtype || !slices.Equal(v.shape, got.shape) || !slices.Equal(v.rows, got.rows) || !slices.EqualFunc(v.data, got.data, near) {
		return fmt.Errorf("got %v, want %v within %g", got, v, tol)
	}
	return nil
}
