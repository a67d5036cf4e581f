package tensor_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/tensor"
)

func data[T distributed.Element](t *testing.T, x tensor.Tensor) []T {
	t.Helper()
	xs, err := tensor.Data[T](x)
	require.NoError(t, err)
	return xs
}

func TestViewsShareMemoryAndCopiesDoNot(t *testing.T) {
	xs := []float32{1, 2, 3, 4, 5, 6}
	x := tensor.Of(xs, 3, 2)
	rows, clone := x.Rows(1, 3), x.Clone()
	data[float32](t, rows.Reshape(4))[0] = 9
	assert.Equal(t, []float32{1, 2, 9, 4, 5, 6}, xs)
	assert.Equal(t, []float32{1, 2, 3, 4, 5, 6}, data[float32](t, clone))
	assert.Equal(t, "float32[2 2]", rows.String())

	s := tensor.Scalar(&xs[0])
	require.NoError(t, s.CopyFrom(tensor.Of([]float64{1.001}).To(distributed.TypeOf[distributed.BFloat16]())))
	assert.Equal(t, []float32{1}, xs[:1], "rounded on the way")
	assert.Empty(t, s.Shape())
	assert.Equal(t, []int{4, 0}, tensor.Of[int](nil, 5, 0).Rows(1, 5).Shape())
}

func TestBadTensorsHoldTheirError(t *testing.T) {
	x := tensor.Of([]int32{1, 2, 3, 4})
	for want, bad := range map[string]tensor.Tensor{
		"zero value":              {},
		"[3] does not fit 4":      x.Reshape(3).Clone().Rows(0, 1),
		"[-2 -2] does not fit":    x.Reshape(-2, -2),
		"4294967296] does not":    tensor.Of[int](nil, 1<<32, 1<<32),
		"no tensor has the shape": tensor.Zeros(x.Type(), []int{-1}),
		"not an element type":     tensor.Zeros(0, []int{1}),
		"no rows 2 to 5":          x.Rows(2, 5),
		"convert int32 to float":  x.To(distributed.TypeOf[float32]()),
		"scalar is nil":           tensor.Scalar[int](nil),
	} {
		_, err := tensor.Data[int32](bad)
		require.ErrorIs(t, err, distributed.ErrInvalid)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, x.CopyFrom(bad), want)
	}
	assert.ErrorContains(t, x.CopyFrom(x.Rows(0, 1)), "cannot copy int32[1] into int32[4]")
}
