package elastic_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/elastic"
	"github.com/kolo-go/kolo/distributed/optim"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// text is an item of the user's own.
type text struct {
	value string
	err   error
}

func (x *text) Save(buf []byte) ([]byte, error) { return append(buf, x.value...), x.err }
func (x *text) Load(data []byte) error          { x.value = string(data); return nil }

func TestCommitRestoreAndSync(t *testing.T) {
	require.NoError(t, inproc.Run(t.Context(), 3, func(ctx context.Context, m distributed.ComputationModel) error {
		me := float64(m.Rank())
		w, table, own := []float64{me, 10}, map[string][]float64{"k": {me}}, &text{value: "first"}
		params := []optim.Param{{Name: "w", Value: tensor.Of(w), Grad: tensor.Of([]float64{1, 1})}}
		sgd, err := optim.NewSGD(params, optim.SGDConfig{LR: 1 + me, Momentum: 0.5})
		require.NoError(t, err)
		fields := []elastic.Field{elastic.Params("model", params), elastic.Optimizer("sgd", sgd), elastic.Value("table", &table), elastic.Custom("own", own)}
		if m.Rank() == 1 {
			slices.Reverse(fields)
		}
		state, err := elastic.NewState(fields...)
		require.NoError(t, err)

		table["k"][0] = -1
		require.NoError(t, state.Restore())
		assert.Equal(t, me, table["k"][0], "the copy is deep")

		own.value += string(rune('0' + m.Rank()))
		require.NoError(t, state.Sync(ctx, m))
		assert.Equal(t, []any{[]float64{0, 10}, 1.0, 0.0, "first0"}, []any{w, sgd.LR(), table["k"][0], own.value})

		require.NoError(t, sgd.Step())
		require.NoError(t, state.Commit(ctx, m))
		for range 2 {
			require.NoError(t, sgd.Step())
			assert.Equal(t, []float64{-2.5, 7.5}, w, "with the momentum of one step")
			require.NoError(t, state.CheckHostUpdates(ctx, m))
			require.NoError(t, state.Restore())
		}

		if own.value = "second"; m.Rank() == 2 {
			own.err = errors.New("it is locked")
		}
		assert.Regexp(t, `saving "own": it is locked|another rank could not save`, state.Commit(ctx, m))
		require.NoError(t, state.Restore())
		assert.Equal(t, "first0", own.value)
		return nil
	}))
}

func TestBadFields(t *testing.T) {
	x := 0
	for want, fields := range map[string][]elastic.Field{
		"no name":                {{}},
		`two fields are named`:   {elastic.Value("x", &x), elastic.Slice("x", []int32{1})},
		"the pointer is nil":     {elastic.Value[int]("x", nil)},
		"the item is nil":        {elastic.Custom("x", nil)},
		"the sampler is nil":     {elastic.Custom("x", (*elastic.Sampler)(nil))},
		"the optimizer is nil":   {elastic.Optimizer("x", nil)},
		"hidden":                 {elastic.Value("x", &struct{ hidden int }{})},
		"does not fit":           {elastic.Tensor("x", tensor.Of([]int32{1}, 2))},
		`parameter "w": invalid`: {elastic.Params("x", []optim.Param{{Name: "w"}})},
	} {
		_, err := elastic.NewState(fields...)
		assert.ErrorIs(t, err, distributed.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestRunWithNoLauncher(t *testing.T) {
	x, calls := 1, 0
	state, err := elastic.NewState(elastic.Value("x", &x))
	require.NoError(t, err)
	x = 2
	var kept distributed.ComputationModel
	lost := &distributed.PeerError{Err: errors.New("of another world")}
	for _, want := range []error{nil, lost} {
		err := elastic.Run(t.Context(), state, func(ctx context.Context, m distributed.ComputationModel) error {
			assert.Equal(t, 2+calls, x, "Run starts from the present values")
			kept, x, calls = m, x+1, calls+1
			group, err := m.Split(ctx, 0)
			require.NoError(t, err)
			assert.ErrorContains(t, state.Commit(ctx, group), "not the one that Run gave")
			assert.ErrorContains(t, elastic.Run(ctx, state, func(context.Context, distributed.ComputationModel) error { return nil }), "in use")
			return want
		})
		assert.Equal(t, want, err)
		assert.ErrorIs(t, kept.Barrier(t.Context()), distributed.ErrClosed)
	}
	assert.Equal(t, 2, calls)
	assert.ErrorIs(t, elastic.Run(t.Context(), state, nil), distributed.ErrInvalid)
}

func TestSamplerDealsEachSampleOnce(t *testing.T) {
	worlds := make([][]distributed.ComputationModel, 5)
	for i := range worlds {
		var err error
		worlds[i], err = inproc.New(i + 1)
		require.NoError(t, err)
		for _, m := range worlds[i] {
			t.Cleanup(func() { assert.NoError(t, m.Close()) })
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		length := rapid.IntRange(0, 60).Draw(t, "length")
		s, err := elastic.NewSampler(length, elastic.SamplerConfig{Shuffle: rapid.Bool().Draw(t, "shuffle"), Seed: 3})
		require.NoError(t, err)
		counts := make([]int, length)
		for s.Done() < length {
			var steps [][]elastic.Batch // by rank
			size := rapid.IntRange(1, 7).Draw(t, "size")
			for _, m := range worlds[rapid.IntRange(0, 4).Draw(t, "world")] {
				batches, err := s.Batches(m, size)
				require.NoError(t, err)
				steps = append(steps, slices.Collect(batches))
				require.Len(t, steps[m.Rank()], len(steps[0]))
			}
			for step := range rapid.IntRange(1, len(steps[0])).Draw(t, "steps") {
				total := 0
				for _, own := range steps {
					require.LessOrEqual(t, len(own[step].Indices), size)
					for _, i := range own[step].Indices {
						counts[i]++
						total++
					}
					s.Record(own[step])
				}
				require.Equal(t, total, steps[0][step].Total)
			}
		}
		require.Equal(t, slices.Repeat([]int{1}, length), counts)
	})
}

func TestSamplerEpochsAndMistakes(t *testing.T) {
	m, err := distributed.Init(t.Context())
	require.NoError(t, err)
	defer m.Close() //nolint:errcheck // the serial model
	s, err := elastic.NewSampler(20, elastic.SamplerConfig{Shuffle: true})
	require.NoError(t, err)
	whole := func(epoch int) elastic.Batch {
		s.SetEpoch(epoch)
		batches, err := s.Batches(m, 100)
		require.NoError(t, err)
		return slices.Collect(batches)[0]
	}
	first := whole(0)
	assert.Equal(t, first, whole(0))
	assert.NotEqual(t, first.Indices, whole(1).Indices)
	s.Record(first)
	assert.Zero(t, s.Done(), "a batch of the epoch before")

	_, err = s.Batches(m, 0)
	assert.ErrorIs(t, err, distributed.ErrInvalid)
	_, err = elastic.NewSampler(-1, elastic.SamplerConfig{})
	assert.ErrorIs(t, err, distributed.ErrInvalid)
	other, err := elastic.NewSampler(21, elastic.SamplerConfig{})
	require.NoError(t, err)
	saved, err := s.Save(nil)
	require.NoError(t, err)
	assert.ErrorContains(t, other.Load(saved), "20 samples, and this one 21")
}
