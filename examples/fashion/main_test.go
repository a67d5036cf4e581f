package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestTwoRanksReachTheAccuracy(t *testing.T) {
	if _, err := os.Stat(defaults.Data); err != nil && os.Getenv("CI") != "true" {
		t.Skip("needs Debian's dataset-fashion-mnist")
	}
	out, err := exampletest.Run(t.Context(), "-np", "2")
	require.NoError(t, err, out)
	_, last, _ := strings.Cut(out, "accuracy: ")
	accuracy, err := strconv.ParseFloat(strings.TrimSpace(last), 64)
	require.NoError(t, err, out)
	t.Log("accuracy:", accuracy)
	require.GreaterOrEqual(t, accuracy, 0.85)
}

func TestProgressTimelineAndResuming(t *testing.T) {
	timeline := filepath.Join(t.TempDir(), "timeline.json")
	flags := []string{"-np", "2", "-data", blank(t), "-batch", "4", "-checkpoints", t.TempDir()}
	out, err := exampletest.Run(t.Context(), append(flags, "-epochs", "1", "-timeline", timeline)...)
	require.NoError(t, err, out)
	assert.Regexp(t, `epoch 1/1, loss \d\.\d+ 100% .*\(3/3\)`, out)
	assert.Equal(t, 1, strings.Count(out, "100%"), "only rank 0 draws a bar")
	trace, err := os.ReadFile(timeline)
	require.NoError(t, err)
	assert.True(t, json.Valid(trace))
	assert.Contains(t, string(trace), "allreduce.gradients")

	out, err = exampletest.Run(t.Context(), append(flags, "-epochs", "2", "-batch", "2")...)
	require.Error(t, err, out)
	assert.Contains(t, out, "had 3 in the checkpoint")

	out, err = exampletest.Run(t.Context(), append(flags, "-epochs", "2")...)
	require.NoError(t, err, out)
	assert.NotContains(t, out, "epoch 1/2")
	assert.Contains(t, out, "epoch 2/2")
}

func TestScalingGivesEachRankACore(t *testing.T) {
	out, err := exampletest.Run(t.Context(), "-scaling", "1", "-data", blank(t), "-batch", "4")
	if runtime.GOOS != "linux" || runtime.NumCPU() < 2 {
		require.Error(t, err)
		assert.Contains(t, out, "-scaling needs")
		return
	}
	require.NoError(t, err, out)
	assert.Regexp(t, `^round 1: .*\nmedian step: .*\ncommunication: [\d.]+% of a step\nspeedup: [\d.]+, and [\d.]+ for ranks that never communicate\n$`, out)
}

func TestBadFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"-batch 0": "must be positive", "-rate NaN": "must be positive", "4": `"4" is not a flag`,
		"-scaling -1": "at least 1 round", "-scaling 1 -np 100000": "a core for each",
	} {
		out, err := exampletest.Run(t.Context(), strings.Fields(flags)...)
		assert.EqualError(t, err, "exit status 2", flags)
		assert.Contains(t, out, want)
	}
}
