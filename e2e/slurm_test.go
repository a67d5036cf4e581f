package e2e_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/testutil/binary"
	"github.com/kolo-go/kolo/internal/testutil/meettest"
	"github.com/kolo-go/kolo/internal/testutil/slurmtest"
)

// submit runs a line of shell in the cluster, in which "$@" is the ranks' program.
func submit(t *testing.T, line string) (string, error) {
	tmp := t.TempDir()
	cmd := slurmtest.Shared(t).Command(t.Context(), "sh", append([]string{"-c", line, "sh"}, meettest.Program(t)...)...)
	cmd.Env = append(cmd.Env, "TMPDIR="+tmp, "KOLO_START_TIMEOUT=1m")
	out, err := cmd.CombinedOutput()
	left, _ := filepath.Glob(filepath.Join(tmp, "kolo*"))
	assert.Empty(t, left)
	return string(out), err
}

func TestSrunOnOneNodeNeedsNoSetUp(t *testing.T) {
	for _, line := range []string{
		`srun -N1 -n3 "$@"`,
		`srun -N1 -n3 --mpi=pmi2 "$@"`,
		`salloc -w n1,n2,n3 --ntasks-per-node=3 srun -N1 -n3 -w n3 "$@"`,
		`MASTER_ADDR=n1 MASTER_PORT=29500 WORLD_SIZE=3 srun -N1 -n3 sh -c 'RANK=$SLURM_PROCID "$@"' sh "$@"`,
	} {
		t.Run(line, func(t *testing.T) {
			out, err := submit(t, line)
			require.NoError(t, err, out)
			meettest.OnOneHost(t, out, 3)
		})
	}
}

func TestSrunAcrossNodes(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(secret, []byte("a-secret-of-the-tests\n"), 0o600))
	for name, c := range map[string]struct {
		line        string
		nodes, size int
	}{
		"block":                {`KOLO_SECRET=a-secret-of-the-tests srun -N3 -n5 "$@"`, 3, 5},
		"cyclic":               {`KOLO_SECRET_FILE=` + secret + ` srun -N3 -n5 -m cyclic "$@"`, 3, 5},
		"pmi2 needs no secret": {`srun -N3 -n3 --mpi=pmi2 "$@"`, 3, 3},
		"a smaller step":       {`KOLO_SECRET=a-secret-of-the-tests salloc -w n1,n2,n3 srun -N2 -n2 -w n2,n3 "$@"`, 2, 2},
		"a name of no host":    {`KOLO_SECRET=a-secret-of-the-tests srun -N2 -n2 -w n3,n4 "$@"`, 2, 2},
		"arbitrary":            {`KOLO_SECRET=a-secret-of-the-tests srun -n4 -m arbitrary -w n3,n1,n3,n2 "$@"`, 3, 4},
		"arbitrary, with pmi2": {`srun -n3 -m arbitrary -w n3,n1,n3 --mpi=pmi2 "$@"`, 2, 3},
		"a master's port":      {`KOLO_SECRET=a-secret-of-the-tests MASTER_ADDR=n1 MASTER_PORT=29500 srun -N2 -n2 "$@"`, 2, 2},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := submit(t, c.line)
			require.NoError(t, err, out)
			assert.Equal(t, strings.Contains(c.line, "KOLO_SECRET="), strings.Contains(out, "in the clear"), out)
			for _, r := range meettest.Reports(t, out, c.size) {
				assert.Equal(t, c.nodes, r.Nodes)
				assert.Equal(t, r.SlurmLocalID, strconv.Itoa(r.LocalRank))
			}
		})
	}
}

// A rank with this variable stands for a program that also imports an mpi backend, which cannot start.
const withMPI = "KOLO_TEST_WITH_MPI"

func init() {
	if os.Getenv(withMPI) != "" {
		distributed.Register("mpi", func(context.Context, driver.Config) (driver.Conn, error) { return nil, errors.New("mpi was chosen") })
	}
}

func TestPMI2DoesNotChooseTheBackend(t *testing.T) {
	out, err := submit(t, withMPI+`=1 srun -N2 -n2 --mpi=pmi2 "$@"`)
	require.NoError(t, err, out)
	meettest.Reports(t, out, 2)

	out, err = submit(t, withMPI+`=1 KOLO_BACKEND=mpi srun -N2 -n2 --mpi=pmi2 "$@"`)
	require.Error(t, err, out)
	assert.Contains(t, out, "mpi was chosen")
}

func TestSrunsLaunchersFormOneJob(t *testing.T) {
	kolo := binary.Of(t, "cmd/kolo")
	run := func(flags string) (string, error) {
		return submit(t, `KOLO_SECRET=a-secret-of-the-tests srun `+flags+` `+kolo+` run -np 2 "$@"`)
	}
	for _, flags := range []string{"-N2 --ntasks-per-node=1", "-n2 -m arbitrary -w n4,n3 --mpi=pmi2"} {
		out, err := run(flags)
		require.NoError(t, err, out)
		meettest.Reports(t, out, 4)
	}
	out, err := run("-N2 -n3")
	require.Error(t, err, out)
	assert.Equal(t, 3, strings.Count(out, "--ntasks-per-node=1"), out)
}

func TestStepsWithOneSecretAndFewPortsDoNotMix(t *testing.T) {
	out, err := submit(t, `export KOLO_SECRET=a-secret-of-the-tests KOLO_PORT_RANGE=4000-4031
		for job in 1 2 3 4; do KOLO_TEST_JOB=$job srun -N2 -n2 "$@" & done; wait`)
	require.NoError(t, err, out)
	assert.Equal(t, 8, strings.Count(out, `"Size":2`), out)
}

func TestSrunSaysAtOnceWhatIsWrong(t *testing.T) {
	for line, want := range map[string]string{
		`srun -N2 -n2 "$@"`:                     "KOLO_SECRET_FILE",
		`RANK=0 WORLD_SIZE=8 srun -N1 -n2 "$@"`: "WORLD_SIZE=8 conflicts with SLURM_STEP_NUM_TASKS=2",
	} {
		out, err := submit(t, line)
		require.Error(t, err, out)
		assert.Equal(t, 2, strings.Count(out, want), out)
	}
}

func TestABatchScriptWithoutSrunIsOneProcess(t *testing.T) {
	file := filepath.Join(t.TempDir(), "out")
	out, err := submit(t, `sbatch -N2 -n5 -o `+file+` --wrap "$*; echo status $?" &&
		timeout 120 sh -c 'until grep -qs status `+file+`; do sleep 0.05; done' && cat `+file)
	require.NoError(t, err, out)
	meettest.Reports(t, out, 1)
}

func TestMpirunWithinOneTask(t *testing.T) {
	slurmtest.Need(t, "mpirun.mpich")
	out, err := submit(t, `srun -N1 -n1 mpirun.mpich -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -n 3 "$@"`)
	require.NoError(t, err, out)
	meettest.OnOneHost(t, out, 3)
}

func TestTheClusterHasFourNodes(t *testing.T) {
	out, err := slurmtest.Shared(t).Command(t.Context(), "srun", "-N4", "printenv", "SLURMD_NODENAME").CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.ElementsMatch(t, []string{"n1", "n2", "n3", "n4"}, strings.Fields(string(out)))
}
