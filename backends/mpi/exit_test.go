package mpi_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/compat/hvd"
	"github.com/kolo-go/kolo/compat/idist"
	"github.com/kolo-go/kolo/compat/mpiutil"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/testutil/binary"
)

// ending is a way for rank 1 to end while rank 0 still has work.
type ending struct {
	name  string
	leave func(t *testing.T) (rank int) // runs on both ranks
	says  string                        // of a job that fails; empty if rank 0 finishes
	env   []string
}

// onRank1 runs f on that rank of a new world, and closes the world on rank 0 when the test ends.
func onRank1(f func(t *testing.T, m distributed.ComputationModel), opts ...distributed.Option) func(*testing.T) int {
	return func(t *testing.T) int {
		m := start(t)
		if opts != nil { // in a second world, so that they do not bound the start of MPI
			first := m
			require.NoError(t, first.Barrier(t.Context()))
			m = start(t, opts...)
			require.NoError(t, first.Close())
		}
		require.NoError(t, m.Barrier(t.Context()))
		if m.Rank() == 1 {
			f(t, m)
		}
		return m.Rank()
	}
}

// closing closes the model, as a program that ignores the error does.
func closing(t *testing.T, m distributed.ComputationModel) {
	mark(t, "closing")
	if err := m.Close(); err != nil {
		t.Log(err)
	}
}

// posted is a context that tells when a call has begun to use it.
type posted struct {
	context.Context
	signal context.CancelFunc
}

func (p posted) Err() error {
	p.signal()
	return nil
}

func aborting(t *testing.T, m distributed.ComputationModel) {
	m.Abort(errors.New("the disk is full"))
	closing(t, m)
}

const withoutClose = "rank 1 ended without Close"

var endings = []ending{
	{name: "a Recv posted", leave: onRank1(func(t *testing.T, m distributed.ComputationModel) {
		running, signal := context.WithCancel(t.Context())
		go distributed.Recv[byte](posted{t.Context(), signal}, m, 0) //nolint:errcheck // Close ends it
		<-running.Done()
		closing(t, m)
	})},
	{name: "an abort", leave: onRank1(aborting)},
	{name: "an abort and a long wait", leave: onRank1(aborting), says: "rank 1 ended after a Close that failed: MPI is not finalized, because the ranks {0} have not closed"},
	{name: "a long wait", leave: onRank1(closing, distributed.WithStartTimeout(time.Second)), says: "KOLO_START_TIMEOUT"},
	{name: "retained", leave: onRank1(closing), says: "rank 1 ended after a Close that left MPI running", env: []string{retained}},
	{name: "no Close", leave: onRank1(func(*testing.T, distributed.ComputationModel) {}), says: withoutClose},
	{name: "hvd", says: withoutClose, leave: func(t *testing.T) int {
		require.NoError(t, errors.Join(hvd.Init(t.Context()), hvd.Barrier(t.Context())))
		return hvd.Rank()
	}},
	{name: "idist", says: withoutClose, leave: func(t *testing.T) int {
		require.NoError(t, errors.Join(idist.Initialize(t.Context(), ""), idist.Barrier(t.Context())))
		return idist.GetRank()
	}},
	{name: "mpiutil", says: withoutClose, leave: func(t *testing.T) int {
		require.NoError(t, mpiutil.Init(t.Context()))
		return mpiutil.Rank()
	}},
}

func (e ending) play(t *testing.T) {
	if e.leave(t) == 1 {
		exit(0)
	}
	if e.says != "" {
		awaitMark(t, "never")
	}
	awaitMark(t, "closing")
	time.Sleep(200 * time.Millisecond) // lets a Close that does not wait get ahead
	mark(t, "finished")
}

func TestNoRankIsCutShortInSilence(t *testing.T) {
	const envEnding = "KOLO_TEST_MPI_ENDING"
	if isRank {
		for _, e := range endings {
			if e.name == os.Getenv(envEnding) {
				e.play(t)
			}
		}
		return
	}
	if race {
		t.Skip("the launchers and the shell are what is tested")
	}
	waits(t)
	kolo := binary.Of(t, "cmd/kolo")
	forEachLauncher(t, func(t *testing.T, l launcher) {
		waits(t)
		try := func(t *testing.T, l launcher, e ending, flags ...string) {
			t.Parallel()
			dir := t.TempDir()
			// Open MPI's usual pause before it kills the job is when the sentinel's line is forwarded.
			env := []string{envRank + "=1", envDir + "=" + dir, envEnding + "=" + e.name, "OMPI_MCA_odls_base_sigkill_timeout=1"}
			out, err := l.launch(t, append(env, e.env...), append(flags, self(t, 2)...)...)
			if e.says == "" {
				require.NoError(t, err, out)
				require.True(t, marked(dir, "finished"), out)
			} else {
				require.Error(t, err, out)
				require.Contains(t, out, e.says)
			}
		}
		for _, e := range endings {
			t.Run(e.name, func(t *testing.T) { try(t, l, e) })
			if e.name == "no Close" && !l.openMPI && !l.intel { // only MPICH has the option
				t.Run(e.name+" with -pmi-port", func(t *testing.T) { try(t, l, e, "-pmi-port") })
			}
			if e.name == "hvd" || e.name == "a Recv posted" {
				through := l
				through.kolo = kolo
				t.Run(e.name+" under kolo run", func(t *testing.T) { try(t, through, e) })
			}
		}
	})
}

func TestAFailedRankKeepsItsStatus(t *testing.T) {
	waits(t)
	if isRank {
		m := start(t)
		require.NoError(t, m.Barrier(t.Context()))
		if m.Rank() == 1 {
			exit(6)
		}
		awaitMark(t, "never")
	}
	forEachLauncher(t, func(t *testing.T, l launcher) {
		out, err := l.launch(t, []string{envRank + "=1", envDir + "=" + t.TempDir()}, self(t, 2)...)
		failed, ok := errors.AsType[*exec.ExitError](err)
		require.True(t, ok, out)
		require.Equal(t, 6, failed.ExitCode(), out)
	})
}

// The wrapper exits with 0 whatever the rank does, as "train | tee log" would.
func TestAWrapperHidesNoFailureUnderMPICH(t *testing.T) {
	waits(t)
	if isRank {
		m := start(t)
		require.NoError(t, m.Barrier(t.Context()))
		if m.Rank() == 1 {
			exit(3)
		}
		<-t.Context().Done() // it is killed
	}
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells the rank's status")
	}
	args := slices.Insert(self(t, 2), 2, "sh", "-c", `"$0" "$@" & exec sleep 30`)
	out, err := find(t, "mpirun.mpich").launch(t, []string{envRank + "=1"}, args...)
	require.EqualError(t, err, "exit status 3", out)
	require.Contains(t, out, "rank 1 ended with status 3")
}
