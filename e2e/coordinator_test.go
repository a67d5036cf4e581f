package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/elastic"
	"github.com/kolo-go/kolo/internal/job/membership"
	"github.com/kolo-go/kolo/internal/testutil/binary"
	"github.com/kolo-go/kolo/internal/testutil/tcptest"
)

func onLoopback(tb testing.TB, env ...string) *coordinated {
	addr, err := tcptest.FreeAddr()
	require.NoError(tb, err)
	return newCoordinated(tb, addr, env...)
}

// loopExample starts examples/elastic four times, each in a shell loop.
func (j *coordinated) loopExample(flags ...string) (loops []task) {
	example := binary.Of(j.tb, "examples/elastic")
	for range 4 {
		loops = append(loops, j.start(exec.Command("sh", append([]string{"-c", `until "$0" -v "$@"; do :; done`, example}, flags...)...)))
	}
	return loops
}

// killMember kills one of a full world of four, and returns the time until the job has committed again.
func (j *coordinated) killMember(first func()) time.Duration {
	j.await(j.mark(), "on 4 ranks")
	victim := j.awaitStatus(working(4)).Workers[rand.IntN(4)]
	first()
	mark, killed := j.mark(), time.Now()
	require.NoError(j.tb, syscall.Kill(victim.PID, syscall.SIGKILL))
	mark, _ = j.await(mark, "ranks: ")
	_, committed := j.await(mark, "committed")
	return committed.Sub(killed)
}

// outlive runs the example through some kills of workers. With every tenth the coordinator
// is killed too, and is away for a while. It returns the times to recover from the others.
func outlive(tb testing.TB, kills int) (times []time.Duration) {
	j, epochs := onLoopback(tb), 4+2*kills
	coordinator, loops := j.coordinator(2, 4), j.loopExample("-pause=10ms", fmt.Sprint("-epochs=", epochs))
	for i := range kills {
		if i%10 != 1 {
			times = append(times, j.killMember(func() {}))
			continue
		}
		var restart sync.WaitGroup // before the worker's death or after
		j.killMember(func() {
			coordinator.kill()
			j.await(j.mark(), "committed") // training goes on without it
			restart.Go(func() {
				time.Sleep(rand.N(100 * time.Millisecond))
				coordinator = j.coordinator(2, 4)
			})
			time.Sleep(rand.N(100 * time.Millisecond))
		})
		restart.Wait()
	}
	for _, t := range append(loops, coordinator) {
		require.NoError(tb, t.wait())
	}
	assert.Equal(tb, []string{fmt.Sprintf("rows: every one of 1437 was counted once in each of %d epochs", epochs)}, j.matching(0, "rows:"))
	assert.Empty(tb, j.matching(0, "elastic:"), "a worker failed")
	return times
}

func TestTheExampleOutlivesItsWorkersAndItsCoordinator(t *testing.T) {
	t.Parallel()
	kills := 4
	if os.Getenv("KOLO_TEST_FULL_SIZE") != "" {
		kills = 100
	}
	outlive(t, kills)
}

func BenchmarkCommitAfterAKill(b *testing.B) {
	times := slices.Sorted(slices.Values(outlive(b, 100)))
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(times[len(times)-1].Seconds()*1000, "worst-ms")
}

// BenchmarkWorkUnderKills compares the rows that are committed in 40 s with a kill every 10 s to those with none.
func BenchmarkWorkUnderKills(b *testing.B) {
	rows := func(kill bool) float64 {
		j := onLoopback(b)
		tasks := append(j.loopExample("-pause=10ms", "-epochs=100000"), j.coordinator(2, 4))
		position := func() float64 {
			var row, epoch int
			mark, _ := j.await(j.mark(), "committed")
			_, err := fmt.Sscanf(j.since(mark - 1)[0].text, "committed row %d of epoch %d", &row, &epoch)
			require.NoError(b, err)
			return float64(epoch*1437 + row)
		}
		from, start := position(), time.Now()
		for i := range 4 {
			if time.Sleep(time.Until(start.Add(time.Duration(10*i+5) * time.Second))); kill {
				j.killMember(func() {})
			}
		}
		time.Sleep(time.Until(start.Add(40 * time.Second)))
		done := position() - from
		for _, t := range tasks {
			t.kill()
		}
		return done
	}
	var calm, killed []float64
	for b.Loop() {
		calm, killed = append(calm, rows(false)), append(killed, rows(true))
	}
	slices.Sort(calm)
	slices.Sort(killed)
	b.ReportMetric(killed[len(killed)/2]/calm[len(calm)/2], "of-the-work")
}

func (j *coordinated) counters(n int) (tasks []task) {
	for range n {
		tasks = append(tasks, j.start(exec.Command(j.counter()[0], j.counter()[1:]...)))
	}
	return tasks
}

func TestSIGTERMLosesNoWork(t *testing.T) {
	t.Parallel()
	j := onLoopback(t)
	coordinator, workers := j.coordinator(1, 3), j.counters(3)
	terminate := func(w task) {
		require.NoError(t, w.Process.Signal(syscall.SIGTERM))
		require.NoError(t, w.wait())
	}
	j.await(0, "on 3 ranks")
	terminate(workers[2])

	// Half of the job leaves with the coordinator, as when a node is drained.
	j.await(j.mark(), "on 2 ranks")
	coordinator.kill()
	terminate(workers[1])
	coordinator = j.coordinator(1, 3)

	// The last waits for another to take the state.
	j.await(j.mark(), "on 1 ranks")
	require.NoError(t, workers[0].Process.Signal(syscall.SIGTERM))
	j.await(0, "no other has come to take the state")
	heir := j.counters(1)[0]
	require.NoError(t, workers[0].wait())
	j.await(j.mark(), "on 1 ranks")
	j.finish(heir, coordinator)
	assert.Len(t, j.matching(0, "working on"), len(j.matching(0, "committed")), "a step was done twice")
}

func TestASpareTakesTheRankOfAFrozenWorkerThatThenComesBack(t *testing.T) {
	t.Parallel()
	j := onLoopback(t, "KOLO_PEER_TIMEOUT=2s")
	coordinator, workers := j.coordinator(2, 2), j.counters(3)
	j.await(0, "on 2 ranks")
	status := j.awaitStatus(func(s *membership.Status) bool { return len(s.Workers) == 3 })
	require.NoError(t, j.start(exec.Command(j.kolo, "status", "--coordinator", j.addr)).wait())
	assert.Regexp(t, fmt.Sprintf(`^- +\S+ +%d +waiting for a place$`, status.Workers[2].PID), j.matching(0, "- ")[0])

	frozen := status.Workers[0].PID
	require.NoError(t, syscall.Kill(frozen, syscall.SIGSTOP))
	mark, _ := j.await(j.mark(), "has a world of 2")
	j.await(mark, "committed")
	require.NoError(t, syscall.Kill(frozen, syscall.SIGCONT))
	j.awaitStatus(func(s *membership.Status) bool { return len(s.Workers) == 3 && s.Workers[2].PID == frozen })

	// It is now the only other worker, and its state is out of date.
	victim := slices.IndexFunc(workers, func(w task) bool { return w.Process.Pid == status.Workers[1].PID })
	mark = j.mark()
	workers[victim].kill()
	mark, _ = j.await(mark, "has a world of 2")
	j.await(mark, "committed")
	j.finish(append(slices.Delete(workers, victim, victim+1), coordinator)...)
}

// A frozen process has heartbeats unread, so its death resets its session.
func TestKillsOfMostWorkersAreSeen(t *testing.T) {
	t.Parallel()
	j := onLoopback(t)
	coordinator, workers := j.coordinator(1, 4), j.counters(4)
	j.await(0, "on 4 ranks")
	for _, w := range workers[1:] {
		require.NoError(t, w.Process.Signal(syscall.SIGSTOP))
	}
	time.Sleep(1500 * time.Millisecond)
	mark := j.mark()
	for _, w := range workers[1:] {
		w.kill()
	}
	j.await(mark, "on 1 ranks")
	j.finish(workers[0], coordinator)
}

func TestAWorkerWhoseRunHasFailedIsNotAwaited(t *testing.T) {
	t.Parallel()
	j := onLoopback(t)
	coordinator, worker := j.coordinator(1, 2), j.counters(1)[0]
	j.await(0, "committed")
	state, err := elastic.NewState(elastic.Value("step", new(0)), elastic.Value("done", new(false)))
	require.NoError(t, err)
	for range 2 { // the second Run is a new worker's
		require.ErrorIs(t, elastic.Run(t.Context(), state, func(context.Context, distributed.ComputationModel) error { return os.ErrInvalid },
			elastic.WithModelOptions(distributed.WithCoordinator(j.addr), distributed.WithSecret(j.secret))), os.ErrInvalid)
		j.await(j.mark(), "on 1 ranks")
	}
	j.finish(worker, coordinator)
}

// earlyWorker returns a job that has no coordinator yet, and a worker that has begun to look for one.
func earlyWorker(t *testing.T) (*coordinated, task) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	j := newCoordinated(t, l.Addr().String())
	worker := j.counters(1)[0]
	conn, err := l.Accept()
	require.NoError(t, err)
	require.NoError(t, errors.Join(conn.Close(), l.Close()))
	return j, worker
}

func TestSIGTERMEndsAWorkerThatWaitsForItsCoordinator(t *testing.T) {
	t.Parallel()
	_, worker := earlyWorker(t)
	require.NoError(t, worker.Process.Signal(syscall.SIGTERM))
	require.NoError(t, worker.wait())
}

func TestACoordinatorSaysWhyAJobIsOver(t *testing.T) {
	t.Parallel()
	t.Run("too few", func(t *testing.T) {
		t.Parallel()
		j, worker := earlyWorker(t)
		coordinator := j.coordinator(2, 2, "--elastic-timeout=3")
		require.EqualError(t, coordinator.wait(), "exit status 1")
		require.EqualError(t, worker.wait(), "exit status 1")
		const why = "the job was given up: for the elastic timeout of 3s, it has 1 of at least 2 workers"
		assert.ElementsMatch(t, []string{"kolo: " + why, "kolo: elastic: Run: kolo: Init: " + why}, j.matching(0, "kolo: "))
	})
	t.Run("all dead", func(t *testing.T) {
		t.Parallel()
		j := onLoopback(t)
		coordinator, worker := j.coordinator(1, 1), j.counters(1)[0]
		j.await(0, "committed")
		worker.kill()
		mark := j.mark()
		require.Error(t, j.counters(1)[0].wait(), "it would start afresh")
		require.Error(t, coordinator.wait())
		assert.Empty(t, j.matching(mark, "committed"))
		assert.Contains(t, strings.Join(j.matching(mark, "kolo: the job"), ""), fmt.Sprintf("no worker that held the job's state is left (process %d on ", worker.Process.Pid))
	})
	t.Run("another secret", func(t *testing.T) {
		t.Parallel()
		j := onLoopback(t)
		j.coordinator(1, 1)
		j.await(0, "listening")
		j.env = append(j.env, "KOLO_SECRET=the secret of another job")
		require.Error(t, j.counters(1)[0].wait())
		j.await(0, "the other end has a different secret")
	})
}
