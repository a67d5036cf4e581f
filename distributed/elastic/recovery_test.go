package elastic_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/elastic"
)

// audit watches a simulated job from outside.
type audit struct {
	t       *testing.T
	mu      sync.Mutex
	starts  map[int]string // by resets, the state that ranks started from
	reached map[[2]int]int // by resets and step, how many ranks came to the commit
	whole   map[int]bool   // steps whose commit all ranks of a generation came to
	durable int            // the latest step whose commit has returned on any rank
}

const simSamples, simBatch = 14, 2

// counting is a job that counts how often each sample is used.
func (a *audit) counting(w *worker) error {
	var progress struct {
		Step, Origin int
		Log          []int
	}
	counts := make([]int32, simSamples)
	if progress.Origin = w.id; w.late {
		progress.Step, counts[0] = 1000, 1000 // further on than any commit
	}
	samples, _ := elastic.NewSampler(simSamples, elastic.SamplerConfig{Shuffle: true})
	state, err := elastic.NewState(elastic.Value("progress", &progress), elastic.Slice("counts", counts), elastic.Custom("samples", samples))
	if err != nil {
		return err
	}
	state.OnReset(func(context.Context, distributed.ComputationModel) error {
		a.mu.Lock()
		defer a.mu.Unlock()
		own := fmt.Sprint(progress, counts, samples.Done())
		if first, ok := a.starts[state.Resets()]; ok {
			assert.Equal(a.t, first, own, "ranks start from different commits")
		}
		a.starts[state.Resets()] = own
		assert.Len(a.t, progress.Log, progress.Step, "the commit is torn, or a new worker's")
		assert.Equal(a.t, samples.Done(), sum(counts), "the commit is torn")
		assert.GreaterOrEqual(a.t, progress.Step, a.durable, "a commit that had returned is lost")
		assert.True(a.t, progress.Step == 0 || a.whole[progress.Step], "a commit that some rank never came to")
		return nil
	})

	ctx, cancel := context.WithTimeout(a.t.Context(), time.Minute)
	defer cancel()
	err = elastic.Run(ctx, state, func(ctx context.Context, m distributed.ComputationModel) error {
		batches, err := samples.Batches(m, simBatch)
		if err != nil {
			return err
		}
		for b := range batches {
			if err := count(ctx, m, counts, b); err != nil {
				return err
			}
			samples.Record(b)
			progress.Step, progress.Log = progress.Step+1, append(progress.Log, m.WorldSize())

			a.mu.Lock()
			at := [2]int{state.Resets(), progress.Step}
			if a.reached[at]++; a.reached[at] == m.WorldSize() {
				a.whole[progress.Step] = true
			}
			a.mu.Unlock()
			err := state.Commit(ctx, m)
			if _, updated := errors.AsType[*elastic.HostsUpdatedError](err); updated || err == nil {
				a.mu.Lock()
				a.durable = max(a.durable, progress.Step)
				a.mu.Unlock()
			}
			if err != nil {
				return err
			}
		}
		return nil
	}, w.option())
	if err == nil {
		assert.Equal(a.t, slices.Repeat([]int32{1}, simSamples), counts)
	}
	return err
}

// count adds all ranks' samples to counts.
func count(ctx context.Context, m distributed.ComputationModel, counts []int32, b elastic.Batch) error {
	used := make([]int32, len(counts))
	for _, i := range b.Indices {
		used[i]++
	}
	err := distributed.AllReduce(ctx, m, used, distributed.Sum)
	for i, n := range used { // after an error too, as a careless program would
		counts[i] += n
	}
	return err
}

func sum(xs []int32) (total int) {
	for _, x := range xs {
		total += int(x)
	}
	return total
}

func audited(t *testing.T, n int, fates ...fate) *sim {
	a := &audit{t: t, starts: map[int]string{}, reached: map[[2]int]int{}, whole: map[int]bool{}}
	return simulate(n, fates, a.counting)
}

// survives runs a job, whose workers must each finish, be killed, or come too late.
func survives(t *testing.T, n int, fates ...fate) *sim {
	t.Helper()
	s := audited(t, n, fates...)
	for id, err := range s.ended {
		if !errors.Is(err, errKilled) && (id < n || !errors.Is(err, elastic.ErrRemoved)) {
			assert.NoError(t, err, "worker %d", id)
		}
	}
	require.True(t, s.finished && !t.Failed(), "%d workers, and %+v", n, fates)
	return s
}

// The transfers that start a generation: the offers take 3, and the state as many.
const syncTransfers = 6

func TestDeathInEveryTransfer(t *testing.T) {
	t.Parallel()
	for victim := range 3 {
		for lucky := range 8 {
			if lucky>>victim&1 == 1 {
				continue
			}
			transfer := 0
			for ; ; transfer++ { // until the death is in Finish, when the others have returned
				s := survives(t, 3, fate{victims: []int{victim}, transfer: transfer, lucky: lucky})
				require.Equal(t, 2, s.rounds)
				require.ErrorIs(t, s.ended[victim], errKilled)
				if s.kills == 0 {
					break
				}
			}
			require.Greater(t, transfer, syncTransfers+3*4, "three commits")
		}
	}
}

func TestDeathsDuringRecoveryWithNewWorkers(t *testing.T) {
	t.Parallel()
	r, kills := rand.New(rand.NewPCG(1, 2)), 0
	const schedules = 150
	for i := range schedules {
		s := survives(t, 5,
			fate{victims: r.Perm(5)[:1+i%2], transfer: r.IntN(22), lucky: r.IntN(32), arrivals: r.IntN(3)},
			fate{victims: []int{r.IntN(3)}, transfer: i % (syncTransfers + 1), lucky: r.IntN(64), arrivals: r.IntN(2)},
			fate{victims: []int{r.IntN(2)}, transfer: r.IntN(12), lucky: r.IntN(64)})
		require.Equal(t, 4, s.rounds)
		kills += s.kills
	}
	assert.Greater(t, kills, 2*schedules)
}

func TestGrowthThatOneRankHearsOf(t *testing.T) {
	s := survives(t, 1, fate{arrivals: 1}, fate{arrivals: 2})
	assert.Equal(t, 3, s.rounds)
	assert.Equal(t, make([]error, 4), s.ended)
}

func TestNewWorkersCarryOnOnlyWithTheWholeState(t *testing.T) {
	for transfer := range syncTransfers + 1 {
		for _, lucky := range []int{0, 0b110} {
			s := audited(t, 1, fate{arrivals: 2}, fate{victims: []int{0}, transfer: transfer, lucky: lucky})
			if transfer == syncTransfers || transfer == syncTransfers-1 && lucky != 0 {
				assert.Equal(t, make([]error, 2), s.ended[1:])
				continue
			}
			assert.ErrorIs(t, s.givenUp, elastic.ErrStateLost)
			assert.ErrorIs(t, s.ended[1], elastic.ErrStateLost)
			assert.ErrorIs(t, s.ended[2], elastic.ErrStateLost)
		}
	}
}

// plain runs f with a state of the fields that each worker makes.
func plain(t *testing.T, fields func(w *worker) []elastic.Field, f func(w *worker, s *elastic.State, m distributed.ComputationModel) error) func(*worker) error {
	return func(w *worker) error {
		state, err := elastic.NewState(fields(w)...)
		if err != nil {
			return err
		}
		return elastic.Run(t.Context(), state, func(_ context.Context, m distributed.ComputationModel) error { return f(w, state, m) }, w.option())
	}
}

func noFields(*worker) []elastic.Field { return nil }

func TestOwnErrorEndsOnlyItsWorker(t *testing.T) {
	own := errors.New("the data is unreadable")
	s := simulate(3, nil, plain(t, noFields, func(w *worker, s *elastic.State, m distributed.ComputationModel) error {
		if w.id == 1 {
			return own
		}
		return s.Commit(t.Context(), m)
	}))
	assert.Equal(t, []error{nil, own, nil}, s.ended)
}

func TestCheckHostUpdatesLosesNoWork(t *testing.T) {
	steps := make([]int, 3)
	s := simulate(2, []fate{{arrivals: 1}}, plain(t,
		func(w *worker) []elastic.Field { return []elastic.Field{elastic.Value("step", &steps[w.id])} },
		func(w *worker, s *elastic.State, m distributed.ComputationModel) error {
			steps[w.id]++
			err := s.CheckHostUpdates(t.Context(), m)
			if updated, ok := errors.AsType[*elastic.HostsUpdatedError](err); ok {
				assert.Equal(t, elastic.HostsUpdatedError{Added: true}, *updated)
			}
			return err
		}))
	assert.Equal(t, make([]error, 3), s.ended)
	assert.Equal(t, []int{2, 2, 2}, steps)
}

func TestNewWorkerWithOtherFieldsIsLeftOut(t *testing.T) {
	s := simulate(2, []fate{{arrivals: 1}}, plain(t,
		func(w *worker) []elastic.Field { return []elastic.Field{elastic.Slice("w", make([]float32, 4+w.id/2))} },
		func(_ *worker, s *elastic.State, m distributed.ComputationModel) error {
			return s.Commit(t.Context(), m)
		}))
	assert.Equal(t, make([]error, 2), s.ended[:2])
	assert.ErrorContains(t, s.ended[2], `only here ["w", float32[5]], only there ["w", float32[4]]`)
}

func TestRankThatReturnsEarlyIsAMismatch(t *testing.T) {
	s := simulate(2, nil, plain(t, noFields, func(w *worker, s *elastic.State, m distributed.ComputationModel) error {
		if w.id == 0 {
			return nil
		}
		return s.Commit(t.Context(), m)
	}))
	for _, err := range s.ended {
		assert.ErrorAs(t, err, new(*distributed.MismatchError))
		assert.ErrorContains(t, err, "elastic function returned")
	}
}

func TestLossThatNoResetCuresStopsTheJob(t *testing.T) {
	s := simulate(2, nil, plain(t, noFields, func(*worker, *elastic.State, distributed.ComputationModel) error {
		return &distributed.PeerError{Err: errors.New("stale")}
	}))
	assert.Equal(t, 4, s.rounds)
	assert.ErrorContains(t, s.givenUp, "3 generations in a row failed")
	assert.ErrorContains(t, errors.Join(s.ended...), "stale")
}
