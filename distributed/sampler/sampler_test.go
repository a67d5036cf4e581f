package sampler_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/sampler"
)

type recorded struct {
	sampler.Config
	Kind          string
	Length, Epoch int
	Subset        []int
	Weights       []float64
	Parts         [][]int
}

func (c recorded) sampler(rank int) (*sampler.Distributed, error) {
	sources := map[string]sampler.Source{
		"sequential": sampler.Sequential(c.Length), "random": sampler.Random(c.Length), "subset": sampler.Subset(c.Subset),
	}
	switch c.Kind {
	case "distributed":
		return sampler.New(c.Length, len(c.Parts), rank, c.Config)
	case "weighted":
		var err error
		if sources[c.Kind], err = sampler.Weighted(c.Weights, c.Length); err != nil {
			return nil, err
		}
	}
	return sampler.NewProxy(sources[c.Kind], len(c.Parts), rank)
}

func TestIndicesArePyTorchs(t *testing.T) {
	data, err := os.ReadFile("testdata/torch.jsonl")
	require.NoError(t, err)
	cases := 0
	for line := range bytes.Lines(data) {
		var c recorded
		require.NoError(t, json.Unmarshal(line, &c))
		cases++
		for rank, want := range c.Parts {
			s, err := c.sampler(rank)
			require.NoError(t, err)
			got, err := s.Indices(c.Epoch)
			require.NoError(t, err)
			assert.Equal(t, want, got, "line %d (%s), rank %d", cases, c.Kind, rank)
			assert.Equal(t, []int{len(want), len(c.Parts), rank}, []int{s.Len(), s.Replicas(), s.Rank()})

			if c.Kind == "distributed" && c.Shuffle {
				order := sampler.NewGenerator(c.Seed + int64(c.Epoch)).Perm(c.Length)
				got, err = sampler.Shard(order, len(c.Parts), rank, c.DropLast)
				require.NoError(t, err)
				assert.Equal(t, want, got, "Shard on line %d, rank %d", cases, rank)
			}
		}
	}
	assert.Equal(t, 43, cases)
}

type barren struct{}

func (barren) Len() int                      { return 3 }
func (barren) Draw(*sampler.Generator) []int { return nil }

func second[T any](_ T, err error) error { return err }

func TestBadInput(t *testing.T) {
	proxy, err := sampler.NewProxy(barren{}, 2, 0)
	require.NoError(t, err)
	for want, err := range map[string]error{
		"length is -1":       second(sampler.New(-1, 2, 0, sampler.Config{})),
		"no rank 2 among 2":  second(sampler.New(5, 2, 2, sampler.Config{})),
		"no rank 0 among 0":  second(sampler.Shard([]int{1}, 0, 0, false)),
		"no rank -1 among 2": second(sampler.NewProxy(sampler.Random(3), 2, -1)),
		"source is nil":      second(sampler.NewProxy(nil, 2, 0)),
		"drew no indices":    second(proxy.Indices(0)),
		"weight 1 is -1":     second(sampler.Weighted([]float64{1, -1}, 1)),
		"weight 0 is NaN":    second(sampler.Weighted([]float64{math.NaN()}, 1)),
		"add up to 0":        second(sampler.Weighted(nil, 1)),
		"add up to +Inf":     second(sampler.Weighted([]float64{math.Inf(1)}, 1)),
		"draws is 0":         second(sampler.Weighted([]float64{1}, 0)),
	} {
		assert.ErrorIs(t, err, distributed.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}

func ExampleNew() {
	for rank := range 3 {
		s, err := sampler.New(7, 3, rank, sampler.Config{})
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Println(s.Indices(0))
	}
	// Output:
	// [0 3 6] <nil>
	// [1 4 0] <nil>
	// [2 5 1] <nil>
}
