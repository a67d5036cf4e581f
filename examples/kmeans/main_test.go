package main

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/examples/internal/exampletest"
	"github.com/kolo-go/kolo/spawn"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

var worker = spawn.Register("kmeans", func(ctx context.Context, args []string) (struct{}, error) {
	return struct{}{}, run(ctx, args)
})

// respawned runs the example as `kolo run -np n --max-respawns 20` does.
func respawned(t *testing.T, n int, args ...string) (stdout, stderr string, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var out, errOut strings.Builder
	_, err = worker.Run(ctx, n, args, spawn.WithMaxRespawns(20), spawn.WithOutput(&out, &errOut), spawn.WithEnv("GORACE=atexit_sleep_ms=0"))
	return out.String(), errOut.String(), err
}

func lastLine(t *testing.T, out string) string {
	t.Helper()
	line := regexp.MustCompile(`model: [0-9a-f]{32}\n$`).FindString(out)
	require.NotEmpty(t, line, out)
	return line
}

// hardest is the last scenario of rabit's own tests.
var hardest = strings.Fields("mock=0,0,1,0 mock=1,1,1,0 mock=1,1,1,1 mock=0,1,1,0 mock=4,1,1,0 mock=9,1,1,0 mock=8,1,2,0 mock=4,1,3,0")

func TestRabitsHardestScenario(t *testing.T) {
	// Ranks 0 and 4 have been respawned by the time that they reach their second points.
	fired := []string{"mock=0,0,1,0", "mock=1,1,1,0", "mock=1,1,1,1", "mock=4,1,1,0", "mock=9,1,1,0", "mock=8,1,2,0"}
	faultFree := map[bool]string{}
	for _, c := range []struct {
		flag         string
		mocks, kills []string
	}{
		{"-local=false", hardest, fired},
		{"-local", hardest[:6], fired[:5]},
	} {
		t.Run(c.flag, func(t *testing.T) {
			args, local := []string{"-versions", "5", c.flag}, c.flag == "-local"
			out, err := exampletest.Launch(t.Context(), 10, args...)
			require.NoError(t, err, out)
			faultFree[local] = lastLine(t, out)

			out, log, err := respawned(t, 10, slices.Concat(c.mocks, args)...)
			require.NoError(t, err, log)
			assert.Equal(t, faultFree[local], lastLine(t, out))
			assert.ElementsMatch(t, c.kills, regexp.MustCompile(`mock=[\d,]+`).FindAllString(log, -1), log)
			assert.Equal(t, len(c.kills), strings.Count(log, "killed by SIGKILL"), log)
		})
	}
	assert.NotEqual(t, faultFree[false], faultFree[true], "local models must show in the hash")
}

func TestLazyCheckPoints(t *testing.T) {
	faultFree, err := exampletest.Launch(t.Context(), 2, "-versions", "3")
	require.NoError(t, err, faultFree)
	// The second kill is at the checkpoint, where the survivor has changed the model.
	out, log, err := respawned(t, 2, "-versions", "3", "-lazy", "mock=1,1,1,0", "mock=0,2,3,0")
	require.NoError(t, err, log)
	assert.Equal(t, lastLine(t, faultFree), lastLine(t, out))
	assert.Equal(t, 2, strings.Count(log, "killed by SIGKILL"), log)
}

func TestAlone(t *testing.T) {
	out, err := exampletest.Run(t.Context(), "-versions", "5")
	require.NoError(t, err, out)
	lastLine(t, out)
	inertia := regexp.MustCompile(`inertia (\d{4}\.\d+)`).FindAllString(out, -1)
	require.Len(t, inertia, 5, out)
	assert.IsDecreasing(t, inertia)
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"-kk 1": "not defined: -kk", "-k 0": "-k must be from 1 to 1797", "-local -lazy": "give -local or -lazy", "moc=0,0,0,0": "neither a flag", "mock=0,0": "four whole numbers",
	} {
		out, err := exampletest.Run(t.Context(), strings.Fields(args)...)
		assert.EqualError(t, err, "exit status 2")
		assert.Contains(t, out, want)
	}
}
