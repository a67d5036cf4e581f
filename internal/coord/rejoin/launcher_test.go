package rejoin_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/coord/rejoin"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/membership"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
)

const secret = "the job's secret"

type job struct {
	*membership.Server
	tb     testing.TB
	mode   env.Mode
	size   int
	events <-chan membership.Event
}

func newJob(tb testing.TB, mode env.Mode, least, n int) *job {
	r, err := rendezvous.Listen("127.0.0.1:0", n, secret)
	require.NoError(tb, err)
	tb.Cleanup(r.Close)
	s := membership.Serve(r, mode, least)
	j := &job{s, tb, mode, n, eventsOf(s)}
	for id := range n {
		s.Expect(id, "here")
	}
	return j
}

// eventsOf gives a server's events one at a time, until it closes.
func eventsOf(s *membership.Server) <-chan membership.Event {
	events, closed := make(chan membership.Event), s.Context().Done()
	go func() {
		for {
			for _, e := range s.TakeEvents() {
				select {
				case events <- e:
				case <-closed:
					return
				}
			}
			select {
			case <-s.Changed():
			case <-closed:
				return
			}
		}
	}()
	return events
}

// A worker stands in for a process.
type worker struct {
	*membership.Worker
	ctx context.Context
	m   distributed.ComputationModel
	job *rejoin.Launcher // that gave m
}

func (j *job) worker(id, attempt int) *worker {
	w := &worker{Worker: membership.NewWorker(env.Launch{
		Job:        driver.Job{Launcher: "kolo", Hosted: true, Rank: id, Size: j.size, Rendezvous: j.Addr(), Secret: secret},
		Membership: env.Membership{Mode: j.mode, Attempt: attempt},
	})}
	ctx, cancel := context.WithTimeout(j.tb.Context(), time.Minute)
	w.ctx = ctx
	j.tb.Cleanup(func() { cancel(); w.exit() })
	return w
}

func (w *worker) leave() {
	if w.m != nil {
		_ = w.m.Close()
	}
}

func (w *worker) exit() {
	w.leave()
	w.Close()
}

func (w *worker) join(opts ...distributed.Option) (err error) {
	w.leave()
	w.job = rejoin.NewLauncher(append(opts, backend.WithWorker(w.Worker))...)
	w.m, err = join(w.ctx, w.job)
	w.job.Synced()
	return err
}

// join returns the first world that starts.
func join(ctx context.Context, l *rejoin.Launcher) (world distributed.ComputationModel, err error) {
	err = rejoin.Loop{Join: l.Join, Run: func(_ context.Context, m distributed.ComputationModel) error {
		world = m
		return nil
	}}.Do(ctx)
	return world, err
}

// begin runs f for each worker in the background, and returns what waits for the errors.
func begin(f func(*worker) error, workers ...*worker) func() error {
	errs := make(chan error, len(workers))
	for _, w := range workers {
		go func() { errs <- f(w) }()
	}
	return func() (err error) {
		for range workers {
			err = errors.Join(err, <-errs)
		}
		return err
	}
}

func joinAgain(w *worker) error { return w.join() }

// meet has workers join, and checks that they make a world that works, in this order.
func meet(t *testing.T, workers ...*worker) {
	t.Helper()
	require.NoError(t, begin(joinAgain, workers...)())
	assertWorld(t, workers...)
}

func assertWorld(t *testing.T, workers ...*worker) {
	t.Helper()
	require.NoError(t, begin(func(w *worker) error {
		sum := []int{1}
		err := distributed.AllReduce(w.ctx, w.m, sum, distributed.Sum)
		assert.Equal(t, len(workers), sum[0])
		assert.Same(t, w, workers[w.m.Rank()])
		return err
	}, workers...)())
}

func vote(want bool) func(*worker) error {
	return func(w *worker) error {
		done, err := w.job.Finish(w.ctx)
		if err == nil && done != want {
			err = errors.New("the vote went the other way")
		}
		return err
	}
}

func (j *job) await(kind membership.EventKind) membership.Event {
	for {
		select {
		case e := <-j.events:
			if e.Kind == kind {
				return e
			}
		case <-time.After(time.Minute):
			j.tb.Fatal("no event of kind", kind)
		}
	}
}

func awaitPending(t *testing.T, w *worker, want rejoin.Change) {
	require.Eventually(t, func() bool { return w.job.Pending() == want }, time.Minute, time.Millisecond)
}

func TestFixedJob(t *testing.T) {
	t.Setenv(env.MembershipVar, "elastic") // which only Kolo's launcher may say
	l := rejoin.NewLauncher()
	m, err := join(t.Context(), l)
	require.NoError(t, err)
	defer m.Close() //nolint:errcheck // it is serial
	done, err := l.Finish(t.Context())
	assert.True(t, done && err == nil)
	assert.Equal(t, env.Fixed, rejoin.Policy().Mode)
	assert.Zero(t, l.Pending())
	assert.NoError(t, rejoin.NewLauncher().GiveUp(t.Context(), errors.New("no matter")))

	t.Setenv(env.LauncherVar, "kolo")
	t.Setenv(env.MembershipVar, "plastic")
	_, err = join(t.Context(), rejoin.NewLauncher())
	assert.ErrorIs(t, err, distributed.ErrInvalid)
	assert.ErrorContains(t, err, env.MembershipVar)
}

func TestShrinkBelowTheMinimumThenGrow(t *testing.T) {
	j := newJob(t, env.Elastic, 2, 2)
	a, b := j.worker(0, 0), j.worker(1, 0)
	meet(t, a, b)
	var stale distributed.ComputationModel
	require.NoError(t, begin(func(w *worker) error {
		g, err := w.m.NewGroup(w.ctx, groups.Of(0, 1))
		if w == b {
			stale = g
		}
		return err
	}, a, b)())
	old, oldJob := b.Member(), b.job
	a.exit()
	j.Died(0, "killed")
	waiting := begin(joinAgain, b)
	assert.Equal(t, []int{1}, j.await(membership.Short).IDs)
	j.Expect(5, "there")
	c := j.worker(5, 0)
	require.NoError(t, errors.Join(c.join(), waiting()))
	assertWorld(t, b, c)

	assert.ErrorIs(t, stale.Barrier(b.ctx), distributed.ErrClosed)
	done, err := oldJob.Finish(b.ctx)
	assert.True(t, !done && err == nil)
	_, err = rendezvous.Join(b.ctx, j.Addr(), secret, 0, 2, func(net.Addr) ([]byte, error) { return nil, nil },
		rendezvous.Options{Hosted: true, Generation: old.Generation})
	assert.ErrorContains(t, err, "later round")

	j.Expect(6, "there")
	d := j.worker(6, 0)
	waiting = begin(joinAgain, d)
	j.Remove(1)
	awaitPending(t, c, membership.Added|membership.Removed)
	assertWorld(t, b, c)
	staying := begin(joinAgain, c) // which tells the launcher that c has the state
	assert.ErrorIs(t, b.join(), membership.ErrRemoved)
	require.NoError(t, errors.Join(staying(), waiting()))
	assertWorld(t, c, d)
	assert.Zero(t, c.job.Pending())
	assert.NoError(t, begin(vote(true), c, d)())
}

func TestWorldOfOneGrows(t *testing.T) {
	j := newJob(t, env.Elastic, 1, 1)
	a, b := j.worker(0, 0), j.worker(1, 0)
	meet(t, a)
	j.Expect(1, "there")
	waiting := begin(joinAgain, b)
	awaitPending(t, a, membership.Added)
	require.NoError(t, errors.Join(a.join(), waiting()))
	assertWorld(t, a, b)
}

func TestDeathsInsideInit(t *testing.T) {
	j := newJob(t, env.Respawn, 0, 3)
	a, c := j.worker(0, 0), j.worker(2, 0)
	waiting := begin(joinAgain, a, c)
	for attempt := range 6 {
		b := j.worker(1, attempt)
		seat, err := b.Enter(b.ctx, driver.Config{PeerTimeout: time.Minute})
		require.NoError(t, err)
		if attempt%2 == 1 { // it dies only after the cards, and a stranger has its port
			_, err = rendezvous.Join(b.ctx, j.Addr(), secret, 1, 3, func(net.Addr) ([]byte, error) {
				return fmt.Appendf(nil, `{"Addr":%q,"PeerTimeout":30000000000}`, j.Addr()), nil
			}, rendezvous.Options{Hosted: true, Generation: seat.Generation})
			require.NoError(t, err)
		}
		b.exit()
		j.Replace(1, "killed")
	}
	assert.ErrorContains(t, j.worker(1, 2).join(), "it is attempt 2, and the launcher expects attempt 6")
	b := j.worker(1, 6)
	require.NoError(t, errors.Join(b.join(), waiting()))
	assertWorld(t, a, b, c)
}

func TestDeathDuringFinish(t *testing.T) {
	j := newJob(t, env.Respawn, 0, 2)
	a, b := j.worker(0, 0), j.worker(1, 0)
	meet(t, a, b)
	voting := begin(vote(false), a)
	b.exit()
	require.NoError(t, voting())
	require.Error(t, a.m.Barrier(a.ctx))
	j.Replace(1, "killed")
	assert.NotNil(t, j.Loss(0))

	b = j.worker(1, 1)
	meet(t, a, b)
	assert.Nil(t, j.Loss(0))
	require.NoError(t, begin(vote(true), a, b)())
	_, ok := j.Replace(1, "killed")
	assert.False(t, ok)
}

func TestRecoveryOutlastsTheStartTimeout(t *testing.T) {
	t.Parallel()
	const timeout = 500 * time.Millisecond
	j := newJob(t, env.Respawn, 0, 2)
	a, b := j.worker(0, 0), j.worker(1, 0)
	meet(t, a, b)
	waiting := begin(func(w *worker) error { return w.join(distributed.WithStartTimeout(timeout)) }, a)
	time.Sleep(2 * timeout)
	require.NoError(t, errors.Join(b.join(), waiting()))
	assertWorld(t, a, b)

	err := newJob(t, env.Respawn, 0, 2).worker(0, 0).join(distributed.WithStartTimeout(timeout))
	assert.ErrorContains(t, err, "rank 1 did not call Init within the start timeout of 500ms")
}

func TestGiveUp(t *testing.T) {
	j := newJob(t, env.Respawn, 0, 2)
	waiting := begin(joinAgain, j.worker(0, 0))
	require.NoError(t, rejoin.NewLauncher(backend.WithWorker(j.worker(1, 0).Worker)).GiveUp(t.Context(), errors.New("too much is lost")))
	_, cause := j.Outcome()
	assert.Equal(t, "too much is lost", cause)
	assert.Equal(t, cause, j.await(membership.GivenUp).Why)
	var givenUp *membership.GivenUpError
	require.ErrorAs(t, waiting(), &givenUp)
	assert.Equal(t, cause, givenUp.Cause)
}

func TestWaitEndsWithTheContextOrTheLauncher(t *testing.T) {
	j := newJob(t, env.Elastic, 2, 1)
	a := j.worker(0, 0)
	ctx, cancel := context.WithCancel(a.ctx)
	waiting := begin(func(*worker) error { _, err := join(ctx, rejoin.NewLauncher(backend.WithWorker(a.Worker))); return err }, a)
	j.await(membership.Short)
	cancel()
	assert.ErrorIs(t, waiting(), context.Canceled)
	waiting = begin(joinAgain, a)
	j.Close()
	assert.ErrorContains(t, waiting(), "the connection to the launcher")
}

func init() {
	distributed.Register("unreachable", func(context.Context, driver.Config) (driver.Conn, error) {
		return nil, &driver.PeerError{Host: "there", Err: errors.New("no route")}
	})
}

func TestWorkersThatCannotConnectDoNotTryForEver(t *testing.T) {
	j := newJob(t, env.Elastic, 1, 1)
	a, b, unreachable := j.worker(0, 0), j.worker(1, 0), distributed.WithBackend("unreachable")
	meet(t, a)
	j.Expect(1, "there")
	newcomer := begin(func(w *worker) error { return w.join(unreachable) }, b)
	awaitPending(t, a, membership.Added)
	waiting := begin(joinAgain, a)
	assert.ErrorContains(t, newcomer(), "no route")
	j.Died(1, "exit status 1")
	require.NoError(t, waiting())
	assertWorld(t, a)

	assert.ErrorContains(t, a.join(unreachable), "failed 3 times")
	assert.Contains(t, j.await(membership.GivenUp).Why, "no route")
}

func TestGenerationsLeakNothing(t *testing.T) {
	j := newJob(t, env.Respawn, 0, 2)
	workers := []*worker{j.worker(0, 0), j.worker(1, 0)}
	held := func() [3]int {
		files, _ := os.ReadDir("/dev/fd")
		maps, _ := os.ReadFile("/proc/self/maps")
		return [3]int{runtime.NumGoroutine(), len(files), strings.Count(string(maps), "memfd:")}
	}
	// Ranks connect their reporters in the background, so one look may come too early to see all that a world holds.
	const looks = 10
	var before [3]int
	for generation := range looks + 200 {
		meet(t, workers...)
		if generation < looks {
			for i, n := range held() {
				before[i] = max(before[i], n)
			}
		}
		id := generation % 2
		workers[id].m.Abort(errors.New("killed"))
		require.Error(t, workers[1-id].m.Barrier(t.Context()))
		workers[id].exit()
		attempt, _ := j.Replace(id, "killed")
		workers[id] = j.worker(id, attempt)
	}
	meet(t, workers...)
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		now := held()
		assert.LessOrEqual(t, now[0], before[0]+1, "goroutines, with this one")
		assert.LessOrEqual(t, now[1], before[1], "descriptors")
		assert.LessOrEqual(t, now[2], before[2], "mappings")
	}, 10*time.Second, 10*time.Millisecond)
}
