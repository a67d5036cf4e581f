package replay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kolo-go/kolo/distributed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// watchdog is how long a simulated job, which takes milliseconds, may run.
const watchdog = 30 * time.Second

var errHang = errors.New("the job hangs")

type schedule struct {
	size, replicas int
	how            style
	kills          []kill
}

func (s schedule) job(g *program) *job {
	return &job{size: s.size, replicas: s.replicas, kills: s.kills, program: g.run}
}

// judge runs a job. It must give the serial loop's result on every rank, or stop because too much was lost.
func judge(ctx context.Context, j *job, how style, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	j.run(ctx)
	err := errors.Join(j.errs...)
	switch {
	case ctx.Err() != nil:
		return errors.Join(errHang, err)
	case errors.Is(err, errWrong):
		return err
	case errors.Is(j.cause, ErrLost) && j.lostAll:
		j.seen["a stop for the loss of all"]++
		return nil
	case errors.Is(j.cause, ErrLost) && j.lostLocal && how == withLocal:
		j.seen["a stop for the loss of a local model"]++
		return nil
	case j.cause != nil:
		return fmt.Errorf("the job stopped needlessly: %w", j.cause)
	}
	for rank := range j.size {
		if j.seen[fmt.Sprint("result of rank ", rank)] == 0 {
			return errors.Join(fmt.Errorf("rank %d has no result", rank), err)
		}
	}
	return err
}

// transfers returns how many a rank makes when nothing fails.
func transfers(t *testing.T, size int, how style) (n int) {
	g := newProgram(size, how)
	j := schedule{size, 2, how, nil}.job(g)
	j.program = func(ctx context.Context, p *process) error {
		defer p.locked(func() { n = p.steps[atTransfer] })
		return g.run(ctx, p)
	}
	require.NoError(t, judge(t.Context(), j, how, watchdog))
	return n
}

// singleKills kills each rank at each call, and a rank in each transfer, which one
// other finishes. That one then lives, or dies with the only copy of the result.
func singleKills(t *testing.T, how style) (all []schedule) {
	const size = 4
	add := func(kills ...kill) { all = append(all, schedule{size, 2, how, kills}) }
	for rank := range size {
		for step := range programCalls {
			add(kill{rank: rank, at: atCall, step: step})
		}
		add(kill{rank: rank, at: atVote})
		add(kill{rank: rank, at: atVote, midway: true})
	}
	for step := range transfers(t, size, how) {
		rank := step % size
		holder := (rank + 1 + step/size%(size-1)) % size
		cut := kill{rank: rank, at: atTransfer, step: step, midway: true, finish: []int{holder}}
		add(cut)
		add(cut, kill{rank: holder, at: afterCut})
	}
	return all
}

// randomKills starts with one or more deaths at a point, and adds others in the recovery from them.
func randomKills(seed uint64) schedule {
	r := rand.New(rand.NewPCG(seed, 0))
	s := schedule{size: 2 + r.IntN(5), replicas: 1 + r.IntN(3), how: style(r.IntN(int(styles)))}
	attempts := make([]int, s.size)
	add := func(rank int, at point, step int) {
		k := kill{rank: rank, attempt: attempts[rank], at: at, step: step}
		if k.midway = at != atCall && at != atRejoin && at != afterCut && r.IntN(3) > 0; k.midway {
			k.finish = slices.DeleteFunc(r.Perm(s.size)[:r.IntN(s.size+1)], func(other int) bool { return other == rank })
		}
		s.kills = append(s.kills, k)
		attempts[rank]++
	}
	at, step := atCall, r.IntN(programCalls)
	if r.IntN(2) == 0 {
		at, step = atTransfer, r.IntN(80)
	}
	for _, rank := range r.Perm(s.size)[:min(s.size, []int{1, 1, 1, 2, 2, 3}[r.IntN(6)])] {
		add(rank, at, step)
	}
	for range r.IntN(5) {
		at := []point{atCall, atCall, atTransfer, atLevel, atLevel, atLevel, atRejoin, atVote, afterCut}[r.IntN(9)]
		add(r.IntN(s.size), at, r.IntN([points]int{atCall: 12, atTransfer: 60, atLevel: 10, atRejoin: 2, atVote: 1, afterCut: 1}[at]))
	}
	return s
}

// TestSimulation runs more random schedules if KOLO_TEST_SCHEDULES says how many.
func TestSimulation(t *testing.T) {
	random := 800
	if text := os.Getenv("KOLO_TEST_SCHEDULES"); text != "" {
		var err error
		random, err = strconv.Atoi(text)
		require.NoError(t, err)
	}
	var all []schedule
	for _, how := range []style{plain, withLocal, lazy} {
		all = append(all, singleKills(t, how)...)
	}
	single := len(all)
	for seed := range uint64(random) {
		all = append(all, randomKills(seed))
	}
	require.GreaterOrEqual(t, len(all), 1000)

	seen, deaths := map[string]int{}, 0
	for i, s := range all {
		if race && i%11 != 0 { // the detector looks for races, and the other run for every kind of kill
			continue
		}
		j := s.job(newProgram(s.size, s.how))
		if i >= single && i%2 == 0 {
			j.replicaWait = time.Nanosecond
		}
		require.NoError(t, judge(t.Context(), j, s.how, watchdog), "schedule %d: %+v", i, s)
		if i < single {
			require.Positive(t, j.deaths, "schedule %d: %+v", i, s)
			require.NoError(t, j.cause, "schedule %d: %+v", i, s)
		}
		deaths += j.deaths
		for event, n := range j.seen {
			seen[event] += n
		}
	}
	if race {
		return
	}
	t.Logf("%d schedules, %d deaths", len(all), deaths)
	for _, event := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%6d %s", seen[event], event)
	}
	want := []string{
		"two at once", "a respawned rank dies", "in a replay", "a survivor dies while catching up", "a new rank dies while catching up",
		"on the way to a new world", "in the vote", "the only holder of a result dies",
		"survivors are at different versions", "survivors are at different calls", "no survivor has the lazy checkpoint",
		"a stop for the loss of all", "a stop for the loss of a local model",
	}
	for _, call := range []string{"Allreduce", "AllreduceFunc", "AllreduceObject", "Broadcast", "BroadcastObject", "Allgather", "CheckPoint", "LazyCheckPoint", loadName, "Finalize"} {
		want = append(want, "within "+call, "some finish "+call+" and some do not")
		if call != loadName && call != "Finalize" {
			want = append(want, "entering "+call)
		}
	}
	for _, event := range want {
		assert.Positive(t, seen[event], "never happened: %s", event)
	}
}

func TestSimulationCatchesABrokenProtocol(t *testing.T) {
	// caught returns the first complaint about a program that is changed by spoil.
	caught := func(how style, spoil func(*program)) error {
		for _, s := range singleKills(t, how) {
			g := newProgram(s.size, how)
			spoil(g)
			if err := judge(t.Context(), s.job(g), how, watchdog); err != nil {
				return err
			}
		}
		return nil
	}
	assert.ErrorIs(t, caught(plain, func(g *program) {
		g.allreduce = func(ctx context.Context, e *Engine, xs []float64, op distributed.Op, prepare func()) error {
			return inPlace(ctx, e, signature{Name: "Allreduce", Root: absent}, xs, nil, prepare, func(out []float64) error {
				err := distributed.AllReduce(ctx, e.world, xs, op)
				copy(out, xs)
				return err
			})
		}
	}), errWrong, "reducing in the caller's slice")

	assert.ErrorIs(t, caught(withLocal, func(g *program) {
		g.onSaved = func(e *Engine) {
			if locals := e.saved.locals; len(locals) > 0 {
				a, b := e.owners[0], e.owners[1]
				locals[a], locals[b] = locals[b], locals[a]
			}
		}
	}), errWrong, "mixing up the replicas")

	assert.ErrorContains(t, caught(plain, func(g *program) {
		g.onSaved = func(e *Engine) { e.saved.global = nil }
	}), "stopped needlessly", "dropping the checkpoint")

	j := schedule{4, 2, plain, []kill{{rank: 1, at: atVote}}}.job(newProgram(4, plain))
	j.skipVote = true
	assert.ErrorIs(t, judge(t.Context(), j, plain, 200*time.Millisecond), errHang, "leaving with no vote")
}
