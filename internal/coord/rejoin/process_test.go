package rejoin_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	_ "github.com/kolo-go/kolo/backends/tcp"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/coord/rejoin"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/membership"
	"github.com/kolo-go/kolo/internal/job/status"
)

const asWorker = "KOLO_TEST_WORKER"

func TestMain(m *testing.M) {
	if os.Getenv(asWorker) == "" {
		goleak.VerifyTestMain(m)
	} else if err := work(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// work reduces until some worker's input ends. It prints the size of each world that works.
func work(ctx context.Context) error {
	var stop atomic.Int32
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop.Store(1)
	}()
	l := rejoin.NewLauncher()
	for done := false; !done; {
		m, err := join(ctx, l)
		if err != nil {
			return err
		}
		for first := true; err == nil; first = false {
			sums := []int32{stop.Load(), 1}
			if err = distributed.AllReduce(ctx, m, sums, distributed.Sum); err == nil && first {
				self, _ := backend.WorkerOf([]distributed.Option{})
				fmt.Println(self.Member().Endings, sums[1], rejoin.Policy().Attempt)
			}
			if err == nil && sums[0] > 0 {
				if done, err = l.Finish(ctx); err != nil {
					return err
				}
				break
			}
			time.Sleep(time.Millisecond)
		}
		_ = m.Close()
	}
	return nil
}

// A launcher runs this program as the workers of a job, and replaces those that die.
type launcher struct {
	*job
	env     []string
	workers map[int]*exec.Cmd
	inputs  []io.Closer
	ended   chan int
	working chan [2]int // how many workers had ended before a world, and its size
	deaths  int
	running sync.WaitGroup
}

func launch(tb testing.TB, mode env.Mode, n int, vars ...string) *launcher {
	l := &launcher{job: newJob(tb, mode, 1, n), env: vars, workers: map[int]*exec.Cmd{}, ended: make(chan int, 64), working: make(chan [2]int, 1024)}
	tb.Cleanup(l.running.Wait)
	for id := range n {
		l.start(id, 0)
	}
	l.await()
	return l
}

func (l *launcher) start(id, attempt int) {
	cmd := exec.CommandContext(l.tb.Context(), os.Args[0])
	cmd.Env = slices.Concat(os.Environ(), l.env, env.Membership{Mode: l.mode, Attempt: attempt}.Env(), []string{
		asWorker + "=1", "GORACE=atexit_sleep_ms=0 halt_on_error=1", "KOLO_LAUNCHER=kolo", "KOLO_SECRET=" + secret,
		"KOLO_RENDEZVOUS=" + l.Addr(), fmt.Sprint("KOLO_RANK=", id), fmt.Sprint("KOLO_WORLD_SIZE=", l.size),
	})
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	require.NoError(l.tb, err)
	out, err := cmd.StdoutPipe()
	require.NoError(l.tb, err)
	require.NoError(l.tb, cmd.Start())
	l.workers[id], l.inputs = cmd, append(l.inputs, in)
	l.running.Go(func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			var world [2]int
			var said int
			_, err := fmt.Sscan(lines.Text(), &world[0], &world[1], &said)
			assert.NoError(l.tb, err)
			assert.Equal(l.tb, attempt, said)
			l.working <- world
		}
		_ = cmd.Wait()
		l.ended <- id
	})
}

func (l *launcher) signal(id int, sig syscall.Signal) {
	require.NoError(l.tb, l.workers[id].Process.Signal(sig))
	l.deaths++
}

// await supervises the job until all workers reduce in a world that is later than all deaths.
func (l *launcher) await() {
	for up := 0; up < len(l.workers); {
		select {
		case world := <-l.working:
			if world[0] == l.deaths {
				require.Equal(l.tb, len(l.workers), world[1], "the sum of ones")
				up++
			}
		case id := <-l.ended:
			require.Equal(l.tb, "signal: killed", l.workers[id].ProcessState.String())
			if l.mode == env.Elastic {
				delete(l.workers, id)
				l.Died(id, "killed")
			} else if attempt, ok := l.Replace(id, "killed"); assert.True(l.tb, ok) {
				l.start(id, attempt)
			}
		case e := <-l.events:
			require.NotEqual(l.tb, membership.GivenUp, e.Kind, e.Why)
			if e.Kind == membership.Stuck {
				require.NoError(l.tb, l.workers[e.ID].Process.Kill())
			}
		case <-time.After(time.Minute):
			l.tb.Fatal("the job hung")
		}
	}
}

func (l *launcher) finish() {
	for _, in := range l.inputs {
		_ = in.Close()
	}
	for range l.workers {
		assert.True(l.tb, l.workers[<-l.ended].ProcessState.Success())
	}
	finished, cause := l.Outcome()
	assert.True(l.tb, finished, cause)
}

func TestKilledProcessesAreRespawned(t *testing.T) {
	t.Parallel()
	l := launch(t, env.Respawn, 3)
	for _, victims := range [][]int{{0}, {1, 2}, {0, 1, 2}} {
		for _, id := range victims {
			l.signal(id, syscall.SIGKILL)
		}
		l.await()
	}
	l.finish()
}

func TestProcessesShrinkToOne(t *testing.T) {
	t.Parallel()
	l := launch(t, env.Elastic, 3, "KOLO_SHM=0")
	l.signal(0, syscall.SIGKILL)
	l.await()

	jobs, err := status.Find("")
	require.NoError(t, err)
	jobs = slices.DeleteFunc(jobs, func(j status.Job) bool { return !j.Has(l.workers[2].Process.Pid) })
	require.Len(t, jobs, 1)
	var pids []int
	for _, r := range jobs[0].Survey(t.Context(), time.Minute, status.Choice{}).Ranks {
		pids = append(pids, r.PID)
	}
	assert.Equal(t, []int{l.workers[1].Process.Pid, l.workers[2].Process.Pid}, pids, "kolo status follows the new ranks")

	l.signal(1, syscall.SIGKILL)
	l.await()
	l.finish()
}

// With the other rank dead, no peer is left to find the frozen one.
func TestFrozenProcessIsReported(t *testing.T) {
	t.Parallel()
	l := launch(t, env.Respawn, 2, "KOLO_PEER_TIMEOUT=2s")
	l.signal(0, syscall.SIGSTOP)
	l.signal(1, syscall.SIGKILL)
	l.await()
	l.finish()
}

// BenchmarkResume times from a SIGKILL until all ranks have reduced again. With
// "twice", a second worker is killed at a random moment of the recovery.
func BenchmarkResume(b *testing.B) {
	for _, shm := range []string{"1", "0"} {
		for _, kills := range []string{"once", "twice"} {
			b.Run("shm="+shm+"/"+kills, func(b *testing.B) {
				const n = 8
				l, worst := launch(b, env.Respawn, n, "KOLO_SHM="+shm), time.Duration(0)
				for b.Loop() {
					began, victims := time.Now(), rand.Perm(n)
					if l.signal(victims[0], syscall.SIGKILL); kills == "twice" {
						second := l.workers[victims[1]].Process
						time.AfterFunc(rand.N(40*time.Millisecond), func() { _ = second.Kill() })
						l.deaths++
					}
					l.await()
					worst = max(worst, time.Since(began))
				}
				b.ReportMetric(float64(worst.Milliseconds()), "worst-ms")
				l.finish()
			})
		}
	}
}
