// Package slurm_test submits the example's script to a real Slurm.
package slurm_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/testutil/binary"
	"github.com/kolo-go/kolo/internal/testutil/slurmtest"
)

func TestMain(m *testing.M) {
	defer slurmtest.Stop()
	m.Run()
}

// job is a run of elastic.sbatch on four nodes.
type job struct {
	t       *testing.T
	id, log string
	seen    int // how much of the log await has passed
}

func submit(t *testing.T, flags string) *job {
	slurmtest.Shared(t)
	script, err := filepath.Abs("elastic.sbatch")
	require.NoError(t, err)
	require.FileExists(t, script)
	home := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(home, ".kolo-secret"), []byte("a-secret-of-the-tests\n"), 0o600))
	j := &job{t: t, log: filepath.Join(home, "log")}
	j.id = j.shell(`HOME=$1 PATH=$2:$PATH sbatch --parsable --nodes=4 --chdir="$1" --output=log "$3" "$4" `+flags,
		home, filepath.Dir(binary.Of(t, "cmd/kolo")), script, binary.Of(t, "examples/elastic"))
	t.Cleanup(func() { t.Log("\n" + j.output()) })
	return j
}

// shell runs a script in the cluster, where only the cluster's processes can be seen.
func (j *job) shell(script string, args ...string) string {
	j.t.Helper()
	out, err := slurmtest.Shared(j.t).Command(j.t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput()
	require.NoError(j.t, err, "%s", out)
	return strings.TrimSpace(string(out))
}

func (j *job) output() string {
	text, _ := os.ReadFile(j.log) // it is missing until the job starts
	return string(text)
}

// await waits for the next match of a pattern in the log, and returns its last group.
func (j *job) await(pattern string) string {
	j.t.Helper()
	wanted := regexp.MustCompile(pattern)
	require.Eventually(j.t, func() bool { return wanted.MatchString(j.output()[j.seen:]) }, 2*time.Minute, 10*time.Millisecond, pattern)
	rest := j.output()[j.seen:]
	j.seen += wanted.FindStringIndex(rest)[1]
	return wanted.FindStringSubmatch(rest)[wanted.NumSubexp()]
}

// state waits for the job's end, and returns what Slurm calls it.
func (j *job) state() string {
	return j.shell(`timeout 120 sh -c 'while [ -n "$(squeue -h -j $0)" ]; do sleep 0.1; done' $1; squeue -h -t all -j $1 -o %T`, j.id)
}

func TestSbatchJobOutlivesAKilledTask(t *testing.T) {
	j := submit(t, "-epochs=8 -pause=25ms")
	worker := j.await(`ranks: 4, .* rank 0 is process (\d+)\n`)
	j.await("epoch +\\d of")

	j.shell(`kill -KILL $1`, worker) // its task starts it again
	worker = j.await(`ranks: 4, from row \d+ of epoch [2-8]; rank 0 is process (\d+)\n`)

	j.shell(`kill -KILL $(sed -n 's/^PPid://p' /proc/$1/status) $1`, worker) // the task too
	j.await(`ranks: 3, from row \d+ of epoch [2-8];`)
	j.await(`rows: every one of \d+ was counted once in each of 8 epochs`)
	assert.Equal(t, "COMPLETED", j.state())
	assert.Regexp(t, `task \d: Killed`, j.output())
}

func TestSbatchJobFailsIfItsProgramCannotRun(t *testing.T) {
	j := submit(t, "-batch=0")
	assert.Equal(t, "FAILED", j.state())
	assert.Contains(t, j.output(), "-epochs and -batch must be at least 1")
}
