package optim_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/distributed/optim"
	"github.com/kolo-go/kolo/distributed/tensor"
)

func train[T float32 | float64](t testing.TB, o optim.Optimizer, n net[T], from, to int) {
	for step := from; step < to; step++ {
		n.zero()
		n.backward(step)
		require.NoError(t, o.Step())
	}
}

func followsReference[T float32 | float64](t *testing.T, r recipe, tolerance float64) {
	got, want, step := newNet[T](9), newNet[float64](9), r.reference()
	o, err := r.build(got.params())
	require.NoError(t, err)
	train(t, o, got, 0, 8)
	for i := range 8 {
		want.zero()
		want.backward(i)
		step(want.w[0], want.g[0])
	}
	near(t, want.w, got.w, tolerance)
	near(t, want.g, got.g, tolerance)
}

func TestArithmetic(t *testing.T) {
	for name, r := range recipes {
		t.Run(name, func(t *testing.T) {
			followsReference[float64](t, r, 1e-13)
			followsReference[float32](t, r, 1e-5)
		})
	}
}

func TestSetLR(t *testing.T) {
	n := newNet[float64](1)
	n.g[0][0] = 1
	sgd, err := optim.NewSGD(n.params(), optim.SGDConfig{LR: 1})
	require.NoError(t, err)
	adam, err := optim.NewAdam(n.params(), optim.AdamConfig{LR: 1})
	require.NoError(t, err)
	for _, o := range []interface {
		Step() error
		LR() float64
		SetLR(float64) error
	}{sgd, adam} {
		n.w[0][0] = 0
		require.NoError(t, o.SetLR(0.25))
		assert.ErrorIs(t, o.SetLR(math.NaN()), distributed.ErrInvalid)
		require.NoError(t, o.Step())
		assert.InDeltaSlice(t, []float64{0.25, -0.25}, []float64{o.LR(), n.w[0][0]}, 1e-8)
	}
}

func TestBadStateChangesNothing(t *testing.T) {
	for _, kind := range []string{"nesterov", "adam"} {
		n := newNet[float32](2, 3)
		o, err := recipes[kind].build(n.params())
		require.NoError(t, err)
		train(t, o, n, 0, 1)
		before := o.State()
		slot := map[string]string{"nesterov": "momentum_buffer", "adam": "exp_avg_sq"}[kind]
		for want, spoil := range map[string]func(s *optim.State){
			`the state of "lbfgs"`:    func(s *optim.State) { s.Kind = "lbfgs" },
			"-1 steps":                func(s *optim.State) { s.Steps = -1 },
			"has the hyperparameters": func(s *optim.State) { delete(s.Hyper, "weight_decay") },
			"weight_decay is -1":      func(s *optim.State) { s.Hyper["weight_decay"] = -1 },
			"has the slots":           func(s *optim.State) { s.Slots["other"] = nil },
			"for 1 parameters, not 2": func(s *optim.State) { delete(s.Slots[slot], "p1") },
			`for "p1", which is`:      func(s *optim.State) { s.Slots[slot]["p1"] = []float64{1} },
		} {
			s := o.State()
			s.Hyper["lr"], s.Slots[slot]["p0"][0] = 7, 7
			spoil(&s)
			err := o.LoadState(s)
			assert.ErrorIs(t, err, distributed.ErrInvalid)
			assert.ErrorContains(t, err, want)
			assert.Equal(t, before, o.State(), want)
		}
	}
}

func TestBadParamsAndHyperparameters(t *testing.T) {
	x := tensor.Of([]float32{1, 2})
	half := x.To(driver.Float16)
	for want, params := range map[string][]optim.Param{
		"no parameter has a gradient":  {{Name: "a", Value: x}},
		"has no name":                  {{Value: x, Grad: x}},
		`two parameters are named "a"`: {{Name: "a", Value: x}, {Name: "a", Value: x, Grad: x}},
		"the zero value":               {{Name: "a", Grad: x}},
		`the gradient of "a"`:          {{Name: "a", Value: x, Grad: x.Reshape(3)}},
		"its gradient is float32[1 2]": {{Name: "a", Value: x, Grad: x.Reshape(1, 2)}},
		"its gradient is float16":      {{Name: "a", Value: x, Grad: half}},
		"only floats":                  {{Name: "a", Value: tensor.Of([]int{1}), Grad: tensor.Of([]int{1})}},
		"takes float32 and float64":    {{Name: "a", Value: half, Grad: half}},
	} {
		for _, r := range recipes {
			_, err := r.build(params)
			assert.ErrorIs(t, err, distributed.ErrInvalid)
			assert.ErrorContains(t, err, want)
		}
	}
	for want, r := range map[string]recipe{
		"lr is -1":        sgdRecipe(optim.SGDConfig{LR: -1}),
		"Nesterov needs":  sgdRecipe(optim.SGDConfig{Nesterov: true}),
		"must be below 1": adamRecipe(optim.AdamConfig{Betas: [2]float64{0.9, 1}}, 0, 0, 0),
		"eps is +Inf":     adamRecipe(optim.AdamConfig{Eps: math.Inf(1)}, 0, 0, 0),
	} {
		_, err := r.build(newNet[float32](1).params())
		assert.ErrorContains(t, err, want)
	}
}

func TestCompressAndDecompress(t *testing.T) {
	for c, want := range map[optim.Compression][]float64{
		optim.NoCompression: {1.001, 1e5}, optim.FP16: {1 + 0x1p-10, math.Inf(1)}, optim.BF16: {1, 99840},
	} {
		wire, original := c.Compress(tensor.Of([]float64{1.001, 1e5}, 2, 1))
		back := c.Decompress(wire, original)
		got, err := tensor.Data[float64](back)
		require.NoError(t, err)
		assert.Equal(t, want, got, c)
		assert.Equal(t, []int{2, 1}, back.Shape())

		wire, _ = c.Compress(tensor.Of([]int32{1}))
		assert.Equal(t, driver.Int32, wire.Type())
	}
	wire, _ := optim.Compression(9).Compress(tensor.Of([]float32{1}))
	assert.ErrorIs(t, wire.Err(), distributed.ErrInvalid)
}
