package placement_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/compat/placement"
	"github.com/kolo-go/kolo/distributed"
)

type recorded struct {
	ID, Function   string
	Sizes          []int64
	N              *int
	DataParallel   *bool `json:"data_parallel_bottom_mlp"`
	Columnwise     *bool `json:"columnwise_split"`
	Numerical      *int  `json:"num_numerical_features"`
	Buckets        [][]int
	BottomMLPRanks []int `json:"bottom_mlp_ranks"`
	FeatureCounts  []int `json:"feature_counts"`
	Error          *string
}

// replay runs one line. An empty list differs from null.
func replay(line string) error {
	var c recorded
	decoder := json.NewDecoder(strings.NewReader(line))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&c); err != nil {
		return err
	}
	var got placement.Mapping
	var err error
	switch {
	case c.N == nil || c.Sizes == nil || decoder.More():
		return errors.New("the line is not one whole case")
	case c.Function == "distribute_to_buckets" && c.DataParallel == nil && c.Columnwise == nil && c.Numerical == nil:
		got.Buckets, err = placement.DistributeToBuckets(c.Sizes, *c.N)
	case c.Function == "get_device_mapping" && c.DataParallel != nil && c.Columnwise != nil && c.Numerical != nil:
		got, err = placement.GetDeviceMapping(c.Sizes, *c.N, placement.Model{
			DataParallelBottomMLP: *c.DataParallel, ColumnwiseSplit: *c.Columnwise, NumNumericalFeatures: *c.Numerical,
		})
	default:
		return fmt.Errorf("no function %q takes these arguments", c.Function)
	}
	want := placement.Mapping{Buckets: c.Buckets, BottomMLPRanks: c.BottomMLPRanks, FeatureCounts: c.FeatureCounts}
	switch {
	case c.Error == nil && err != nil:
		return err
	case c.Error != nil && (*c.Error != "bad_count" || !errors.Is(err, placement.ErrBadCount)):
		return fmt.Errorf("the error is not %s, but: %w", *c.Error, cmp.Or(err, errors.New("none")))
	case !assert.ObjectsAreEqual(want, got):
		return fmt.Errorf("got %v, not %v", got, want)
	}
	return nil
}

func TestRecordedCases(t *testing.T) {
	other := os.Getenv("KOLO_CASES")
	text, err := os.ReadFile(cmp.Or(other, "testdata/placement_cases.jsonl"))
	require.NoError(t, err)
	count := 0
	for i, line := range strings.Split(string(text), "\n") {
		if strings.TrimSpace(line) != "" {
			count++
			assert.NoError(t, replay(line), "line %d: %s", i+1, line)
		}
	}
	require.Positive(t, count)
	if other == "" {
		assert.Equal(t, 150, count)
	}
	t.Logf("replayed %d cases", count)
}

func TestReplayFailsWhatItDoesNotUnderstand(t *testing.T) {
	const good = `{"function":"distribute_to_buckets","sizes":[1,2],"n":2,"buckets":[[1],[0]]}`
	require.NoError(t, replay(good))
	for _, edit := range [][2]string{
		{"distribute_to_buckets", "other"}, {"distribute_to_buckets", "get_device_mapping"}, {`"n":2,`, ""},
		{`"n":2`, `"n":2,"extra":1`}, {`"n":2`, `"n":2,"error":"bad_count"`}, {"[[1],[0]]", "[[0],[1]]"},
		{`2,"buckets":[[1],[0]]`, `0,"error":"other"`}, {"}", "}{}"},
	} {
		assert.Error(t, replay(strings.Replace(good, edit[0], edit[1], 1)), edit[1])
	}
}

func TestAgainstSortingEveryRound(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		sizes, n := make([]int64, random.IntN(30)), 1+random.IntN(9)
		order := make([]int, len(sizes))
		for i := range sizes {
			sizes[i], order[i] = random.Int64N(6)-1, i
		}
		total := func(tables []int) (sum int64) {
			for _, i := range tables {
				sum += sizes[i]
			}
			return sum
		}
		slices.SortStableFunc(order, func(a, b int) int { return int(sizes[b] - sizes[a]) })
		var full [][]int
		open := slices.Repeat([][]int{{}}, n)
		for _, i := range order {
			if open[0] = append(open[0], i); len(open[0])*n >= len(sizes) {
				full, open = append(full, open[0]), open[1:]
			}
			slices.SortStableFunc(open, func(a, b []int) int { return int(total(a) - total(b)) })
		}
		got, err := placement.DistributeToBuckets(sizes, n)
		require.NoError(t, err)
		require.Equal(t, append(full, open...), got, "%v in %d", sizes, n)
	}
}

func TestBadInput(t *testing.T) {
	for want, c := range map[string]struct {
		sizes []int64
		n     int
	}{
		"more than 2^63-1": {[]int64{math.MinInt64}, 2},
		"add up to more":   {[]int64{math.MaxInt64, 1}, 2},
		"is outside 1 to":  {[]int64{1}, math.MaxInt},
	} {
		_, err := placement.DistributeToBuckets(c.sizes, c.n)
		assert.ErrorIs(t, err, distributed.ErrInvalid)
		assert.ErrorContains(t, err, want)
		_, err = placement.GetDeviceMapping(c.sizes, c.n, placement.Model{ColumnwiseSplit: true})
		assert.ErrorContains(t, err, want)
	}
	_, err := placement.GetDeviceMapping(nil, 1, placement.Model{NumNumericalFeatures: -1})
	assert.ErrorContains(t, err, "-1 numerical features")
}
