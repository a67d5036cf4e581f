package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/examples/internal/exampletest"
	"github.com/kolo-go/kolo/spawn"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

const lastLine = `accuracy: 0\.9[3-9]\d\n\S*rows: every one of 1\d+ was counted once in each of \d epochs\n$`

func TestDemoOutlivesRankZero(t *testing.T) {
	t.Parallel()
	out, err := exampletest.Run(t.Context(), "-demo", "-pause=0", "-epochs=4")
	require.NoError(t, err, out)
	assert.Regexp(t, `(?s)ranks: [4-6], from row 0 of epoch 1;.*ranks: [3-5], from row \d+ of epoch 2;`, out)
	assert.Regexp(t, lastLine, out)
}

func TestLaunchedOrAlone(t *testing.T) {
	t.Parallel()
	alone, err := exampletest.Run(t.Context(), "-epochs=3")
	require.NoError(t, err, alone)
	assert.Regexp(t, `(?s)^ranks: 1,.*`+lastLine, alone)

	launched, err := exampletest.Launch(t.Context(), 2, "-epochs=3")
	require.NoError(t, err, launched)
	assert.Regexp(t, `(?s)ranks: 2,.*`+lastLine, launched)

	out, err := exampletest.Launch(t.Context(), 2, "-crash=1")
	assert.Error(t, err, "a job that is not elastic ends with its first death: %s", out)
}

func TestBadFlags(t *testing.T) {
	for flag, want := range map[string]string{"-batch=0": "at least 1", "4": `"4" is not a flag`} {
		out, err := exampletest.Run(t.Context(), flag)
		assert.EqualError(t, err, "exit status 2")
		assert.Contains(t, out, want)
	}
}

func TestAStalledRankIsLeftBehind(t *testing.T) {
	var out strings.Builder
	const script = `[ $KOLO_RANK = 0 ] && pause=1h; exec "$0" -epochs 1 -pause ${pause:-0}`
	err := spawn.Command(t.Context(), 3, []string{"sh", "-c", script, os.Args[0]},
		spawn.WithElastic(spawn.Elastic{Min: 1}), spawn.WithOutput(&out, &out),
		spawn.WithEnv("TEST_AS_EXAMPLE=1", "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS=1", "KOLO_COLLECTIVE_TIMEOUT=2s"))
	require.NoError(t, err, "%s", &out)
	require.Contains(t, out.String(), "accuracy: ")
}
