package bench

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/kolo-go/kolo/distributed"
)

const (
	maxCalls      = 1000 // in one batch
	minBatches    = 5
	budgetBatches = 20 // a batch aims at this fraction of the budget
)

// A workload is one rank's part in a call that can be repeated. Only call and finish are timed.
type workload struct {
	reset   func() error // restores the inputs and spoils the outputs
	call    func(context.Context) error
	finish  func(context.Context) error // if not nil, follows the last call of a batch
	check   func(calls int) error       // judges the outputs after so many calls since reset
	limit   int                         // the most calls that may follow one reset, the same on all ranks
	release func()
	result  distributed.Buffer // what check judges
}

// timing is the median over batches of the slowest rank's time for one call.
type timing struct {
	nanos          float64
	calls, batches int
}

// measure warms w up and times it. Every decision rests on times that all ranks
// share, so they make the same calls.
func measure(ctx context.Context, m distributed.ComputationModel, w workload, budget time.Duration, iterations int) (timing, error) {
	runtime.GC() // now, rather than during a batch

	calls := 1
	for i, start := 0, time.Now(); ; i++ {
		took, age, err := batch(ctx, m, w, calls, start)
		if err != nil {
			return timing{}, err
		}
		fit := float64(calls) * float64(budget/budgetBatches) / float64(took)
		calls = max(1, int(min(fit, float64(10*calls), float64(w.limit))))
		if i > 0 && age >= budget/5 {
			break
		}
	}

	var t timing
	var samples []float64
	for start, done := time.Now(), false; !done; {
		if iterations > 0 {
			calls = min(w.limit, max(1, iterations/minBatches), iterations-t.calls)
		}
		took, age, err := batch(ctx, m, w, calls, start)
		if err != nil {
			return timing{}, err
		}
		samples = append(samples, float64(took)/float64(calls))
		t.calls += calls
		done = t.calls == iterations || iterations == 0 && age >= budget && len(samples) >= minBatches
	}
	t.nanos, t.batches = Median(samples), len(samples)
	return t, nil
}

// Time returns the microseconds that work takes on the slowest rank, by the method that times collectives. reset runs before each batch.
func Time(ctx context.Context, m distributed.ComputationModel, budget time.Duration, reset, work func()) (float64, error) {
	t, err := measure(ctx, m, workload{
		reset: func() error { reset(); return nil },
		call:  func(context.Context) error { work(); return nil },
		check: func(int) error { return nil },
		limit: maxCalls,
	}, budget, 0)
	return t.nanos / 1e3, err
}

// batch makes calls back to back and checks their outcome. It returns how long
// they took and how long ago start is, each the longest among the ranks.
func batch(ctx context.Context, m distributed.ComputationModel, w workload, calls int, start time.Time) (took, age time.Duration, err error) {
	if err := w.reset(); err != nil {
		return 0, 0, err
	}
	// A rank that fell asleep in the first barrier leaves it late. The second lines them up.
	for range 2 {
		if err := m.Barrier(ctx); err != nil {
			return 0, 0, err
		}
	}
	began := time.Now()
	for range calls {
		if err := w.call(ctx); err != nil {
			return 0, 0, err
		}
	}
	if w.finish != nil {
		if err := w.finish(ctx); err != nil {
			return 0, 0, err
		}
	}
	took = max(time.Since(began), 1)
	// Checking any earlier would take memory bandwidth, or a core, from ranks still being timed.
	if err := m.Barrier(ctx); err != nil {
		return 0, 0, err
	}

	mine, fault := []int64{int64(took), int64(time.Since(start)), 0}, ""
	if err := w.check(calls); err != nil {
		mine[2], fault = 1, err.Error()
	}
	all, err := distributed.AllGather(ctx, m, mine)
	if err != nil {
		return 0, 0, err
	}
	for rank, theirs := range all {
		if theirs[2] != 0 {
			if fault, err = distributed.BroadcastString(ctx, m, fault, rank); err != nil {
				return 0, 0, fmt.Errorf("%w on rank %d, and then: %w", ErrWrong, rank, err)
			}
			return 0, 0, fmt.Errorf("%w on rank %d after call %d of a batch: %s", ErrWrong, rank, calls, fault)
		}
		took, age = max(took, time.Duration(theirs[0])), max(age, time.Duration(theirs[1]))
	}
	return took, age, nil
}

// Median returns the median of xs, which is not empty.
func Median(xs []float64) float64 {
	sorted := slices.Sorted(slices.Values(xs))
	return (sorted[(len(xs)-1)/2] + sorted[len(xs)/2]) / 2
}
