package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestLaunched(t *testing.T) {
	out, err := exampletest.Launch(t.Context(), 4)
	require.NoError(t, err, out)
	assert.Equal(t, []string{
		"[0]<stdout>:rank 0 of 4 has the sums [4 6]\n",
		"[1]<stdout>:rank 1 of 4 has the sums [4 6]\n",
		"[2]<stdout>:rank 2 of 4 has the sums [4 6]\n",
		"[3]<stdout>:rank 3 of 4 has the sums [4 6]\n",
	}, slices.Sorted(strings.Lines(out)))
}

func TestAlone(t *testing.T) {
	out, err := exampletest.Run(t.Context())
	require.NoError(t, err, out)
	assert.Equal(t, "rank 0 of 1 has the sums [1 0]\n", out)
}
