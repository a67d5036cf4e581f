package codec_test

import (
	"bytes"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kolo-go/kolo/internal/codec"
)

func TestEncodeGivesMarshalsBytes(t *testing.T) {
	type value struct {
		Nested   map[string]map[int16][]float32
		Pointers map[*bool]string
		Floats   map[float64]int
		Texts    []string
	}
	rapid.Check(t, func(t *rapid.T) {
		v := rapid.Make[value]().Draw(t, "v")
		v.Floats = map[float64]int{math.NaN(): 2, 1: 0}
		v.Floats[math.NaN()] = 1
		for _, n := range rapid.SliceOfN(rapid.IntRange(0, 100_000), 0, 4).Draw(t, "lengths") {
			v.Texts = append(v.Texts, strings.Repeat("x", n))
		}
		want, err := codec.Marshal(v)
		require.NoError(t, err)
		var got bytes.Buffer
		require.NoError(t, codec.Encode(&got, v))
		require.True(t, bytes.Equal(want, got.Bytes()))
	})
}

func TestEncodeFailures(t *testing.T) {
	r, w := io.Pipe()
	require.NoError(t, r.Close())
	require.Equal(t, io.ErrClosedPipe, codec.Encode(w, make([]byte, 1<<20)))

	cycle := map[string]any{}
	cycle["self"] = cycle
	require.ErrorContains(t, codec.Encode(io.Discard, cycle), `at ["self"]: the value contains itself`)
}
