package replay

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
)

// withLocals runs body on four ranks that have loaded, each with its rank as its local model.
func withLocals(t *testing.T, replicaWait time.Duration, body func(ctx context.Context, e *Engine, save func() error) error) *job {
	j := &job{size: 4, replicas: 2, replicaWait: replicaWait, program: func(ctx context.Context, p *process) error {
		e, global, local := p.engine, ModelOf(new(int)), ModelOf(&p.rank)
		if _, err := e.Load(ctx, global, local); err != nil {
			return err
		}
		err := body(ctx, e, func() error { _, _, err := e.Save(ctx, global, local); return err })
		return errors.Join(err, e.Finalize(ctx))
	}}
	ctx, cancel := context.WithTimeout(t.Context(), watchdog)
	defer cancel()
	j.run(ctx)
	require.NoError(t, ctx.Err(), errHang)
	return j
}

// savesIn asserts that a checkpoint takes so many rounds, and ends with the right replicas.
func savesIn(t *testing.T, rounds int64, e *Engine, save func() error) error {
	before := e.world.Stats().Calls
	if err := save(); err != nil {
		return err
	}
	assert.Equal(t, rounds, e.world.Stats().Calls-before)
	assert.ElementsMatch(t, []int{e.rank, (e.rank + 3) % 4, (e.rank + 2) % 4}, e.saved.owners())
	for owner, replica := range e.saved.locals {
		got := absent
		assert.NoError(t, decode(replica, &got))
		assert.Equal(t, owner, got)
	}
	return nil
}

func TestLocalModelsTakeOneRound(t *testing.T) {
	j := withLocals(t, 0, func(_ context.Context, e *Engine, save func() error) error { return savesIn(t, 1, e, save) })
	assert.Empty(t, j.errs)
}

func TestLateReplicasTakeASecondRound(t *testing.T) {
	var ready sync.WaitGroup
	ready.Add(1)
	var waiter *process
	var transfers int
	j := withLocals(t, time.Nanosecond, func(ctx context.Context, e *Engine, save func() error) error {
		switch e.rank {
		case 1:
			waiter = e.config.Membership.(*process)
			waiter.locked(func() { transfers = waiter.begun })
			ready.Done()
		case 0: // sends nothing until rank 1 has tired of waiting for it
			ready.Wait()
			for tired := false; !tired && ctx.Err() == nil; time.Sleep(time.Millisecond) {
				waiter.locked(func() { tired = waiter.begun > transfers })
			}
		}
		return savesIn(t, 2, e, save)
	})
	assert.Empty(t, j.errs)
}

func TestARankThatSendsNoReplicaIsAMismatch(t *testing.T) {
	j := withLocals(t, time.Millisecond, func(ctx context.Context, e *Engine, save func() error) error {
		if e.rank == 2 {
			return Allreduce(ctx, e, []int{1}, distributed.Sum, nil)
		}
		return save()
	})
	var mismatch *distributed.MismatchError
	require.ErrorAs(t, j.cause, &mismatch)
	assert.Equal(t, []int{2}, mismatch.Ranks)
}

func TestAModelThatPointsIntoItself(t *testing.T) {
	var saved, loaded struct {
		Weights [2]int
		Last    *int
	}
	saved.Last = &saved.Weights[1]
	data, err := ModelOf(&saved).save()
	require.NoError(t, err)
	require.NoError(t, ModelOf(&loaded).load(data))
	assert.Same(t, &loaded.Weights[1], loaded.Last)
}

func TestModelsThatShareMemoryAreRefused(t *testing.T) {
	j := &job{size: 2, replicas: 1, program: func(ctx context.Context, p *process) error {
		weights := []int{1, 2}
		e, global, local := p.engine, ModelOf(&weights), ModelOf(new(&weights[1]))
		if _, err := e.Load(ctx, global, local); err != nil {
			return err
		}
		_, _, err := e.Save(ctx, global, local)
		assert.ErrorContains(t, err, "([]int) and (*int) share memory")
		return e.Finalize(ctx)
	}}
	j.run(t.Context())
	assert.Empty(t, j.errs)
}
