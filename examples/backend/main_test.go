package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestOutput(t *testing.T) {
	out, err := exampletest.Run(t.Context(), "-np", "4")
	require.NoError(t, err, out)
	assert.Equal(t, "ranks: 4, backend: huddle, sum of the ranks: 6\n", out)

	out, err = exampletest.Run(t.Context())
	require.NoError(t, err, out)
	assert.Equal(t, "ranks: 1, backend: huddle, sum of the ranks: 0\n", out)
}

func TestALauncherIsRefused(t *testing.T) {
	out, err := exampletest.Launch(t.Context(), 2)
	require.Error(t, err)
	assert.Contains(t, out, "backend huddle: its ranks are goroutines of one process")
}

func TestBadFlags(t *testing.T) {
	for flags, want := range map[string]string{"-np -1": "at least 1, not -1", "4": `"4" is not a flag`} {
		out, err := exampletest.Run(t.Context(), strings.Fields(flags)...)
		assert.EqualError(t, err, "exit status 2")
		assert.Contains(t, out, want)
	}
}
