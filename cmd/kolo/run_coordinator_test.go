package main

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// absentCoordinator leads nowhere, which does not matter to ranks that never call Init.
var absentCoordinator = []string{"KOLO_COORDINATOR=127.0.0.1:1", "KOLO_SECRET=the-secret-of-these-tests"}

func bring(t *testing.T, flags, script string, env ...string) *launcher {
	l := launchScript(t, flags, script)
	l.Env = append(append(l.Env, absentCoordinator...), env...)
	return l.start()
}

func TestWhatACoordinatorsWorkersGet(t *testing.T) {
	t.Parallel()
	const script = `echo $KOLO_RANK/$KOLO_WORLD_SIZE,$KOLO_LOCAL_RANK/$KOLO_LOCAL_SIZE,$HOROVOD_CROSS_RANK/$HOROVOD_CROSS_SIZE,` +
		`$KOLO_COORDINATOR,$KOLO_SECRET,$KOLO_LAUNCHER$KOLO_RENDEZVOUS$KOLO_MEMBERSHIP`
	l := bring(t, "-np 2 --nnodes 3 --node-rank 1", script, "KOLO_SECRET=",
		"KOLO_SECRET_FILE="+saveFile(t, "secret", "the-secret-in-a-file\n"), "KOLO_LAUNCHER=kolo", "KOLO_RENDEZVOUS=127.0.0.1:2")
	require.Zero(t, l.finish(), l.stderr.String())
	assert.ElementsMatch(t, []string{
		"[2]<stdout>:2/6,0/2,1/3,127.0.0.1:1,the-secret-in-a-file,", "[3]<stdout>:3/6,1/2,1/3,127.0.0.1:1,the-secret-in-a-file,",
	}, strings.Fields(l.stdout.String()))
}

func TestFlagsThatCannotGoWithACoordinator(t *testing.T) {
	t.Parallel()
	for flags, says := range map[string]string{
		"--mpi":                         "KOLO_COORDINATOR is set, so the ranks join that job, which cannot go with mpirun",
		"--min-np 1":                    "give --min-np and --max-np to the coordinator",
		"--host-discovery-script true":  "cannot go with an elastic job",
		"-H localhost:2":                "cannot go with a list of hosts",
		"--max-restarts 1":              "cannot go with restarts",
		"--trace " + t.TempDir() + "/t": "cannot go with a trace",
		"--backend nccl":                "the nccl backend cannot go with KOLO_COORDINATOR",
		"KOLO_SECRET=":                  "the job of KOLO_COORDINATOR needs the coordinator's secret",
		"KOLO_SECRET=short":             "too short",
		"KOLO_COORDINATOR=localhost":    `KOLO_COORDINATOR: "localhost" needs a port`,
		"KOLO_COORDINATOR=:7":           "has no host",
	} {
		l := bring(t, "-np 2 "+flags, "echo started")
		assert.Equal(t, 2, l.finish(), flags)
		assert.Contains(t, l.stderr.String(), says)
		assert.Empty(t, l.stdout.String())
	}
}

func TestACoordinatorsWorkersOutliveAFailureAndMayLeaveInPeace(t *testing.T) {
	t.Parallel()
	// With no report period, a failure that ended the job would bring SIGTERM at once.
	l := bring(t, "-np 2 --max-respawns 1 --report-period 0s", `trap 'sleep 0.1; echo left; exit 0' TERM
		[ $KOLO_RANK$KOLO_RESPAWN_COUNT = 10 ] && exit 7
		`+idle)
	l.await(2, "ready")
	l.signal(syscall.SIGTERM)
	assert.Equal(t, 128+int(syscall.SIGTERM), l.finish())
	assert.ElementsMatch(t, []string{"[0]<stdout>:left", "[1]<stdout>:left"}, strings.Fields(l.stdout.String()))
	assert.Contains(t, l.stderr.String(), "rank 1 on node failed: exit status 7; respawning it (1 of 1)")
}

func TestTheDoctorAndTheBenchmarkJoinNoCoordinator(t *testing.T) {
	t.Parallel()
	bench := " bench --sizes 8 --iterations 1"
	for _, args := range []string{"doctor tcp", bench, "run -np 2 " + os.Args[0] + bench} {
		l := newLauncher(t, strings.Fields(args)...)
		l.Env = append(append(l.Env, absentCoordinator...), "KOLO_START_TIMEOUT=20s")
		assert.Zero(t, l.start().finish(), "%s: %s%s", args, &l.stdout, &l.stderr)
	}
}
