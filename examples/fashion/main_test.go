package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/spawn"
)

func TestMain(m *testing.M) {
	spawn.Main()
	if os.Getenv("TEST_AS_EXAMPLE") != "" {
		main()
		return
	}
	m.Run()
}

func TestTwoRanksReachTheAccuracy(t *testing.T) {
	if _, err := os.Stat(defaults.Data); err != nil && os.Getenv("CI") != "true" {
		t.Skip("needs Debian's dataset-fashion-mnist")
	}
	timeline := filepath.Join(t.TempDir(), "timeline.json")
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-np", "2", "-timeline", timeline)
	cmd.Env = append(os.Environ(), "TEST_AS_EXAMPLE=1")
	var progress strings.Builder
	cmd.Stderr = &progress
	out, err := cmd.Output()
	require.NoError(t, err, progress.String())
	t.Log(string(out))
	require.Contains(t, progress.String(), "100%")
	_, last, _ := strings.Cut(string(out), "accuracy: ")
	accuracy, err := strconv.ParseFloat(strings.TrimSpace(last), 64)
	require.NoError(t, err)
	require.GreaterOrEqual(t, accuracy, 0.85)

	trace, err := os.ReadFile(timeline)
	require.NoError(t, err)
	require.True(t, json.Valid(trace))
	require.Contains(t, string(trace), "allreduce.gradients")
}

func TestBadDataSaysWhatToDo(t *testing.T) {
	dir := t.TempDir()
	_, err := load(dir, "train")
	require.ErrorContains(t, err, "apt-get install dataset-fashion-mnist")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "train-images-idx3-ubyte.gz"), []byte("no gzip file"), 0o600))
	_, err = load(dir, "train")
	require.ErrorContains(t, err, "train-images-idx3-ubyte.gz is damaged")
	require.ErrorContains(t, err, "--reinstall")
}
