package rejoin_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/coord/rejoin"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/membership"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
)

// elasticJob starts an elastic rendezvous, and returns what adds a worker to it.
func elasticJob(t *testing.T, least int) (context.Context, *membership.Server, func(id int) *membership.Worker) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	r, err := rendezvous.Listen("127.0.0.1:0", 2, "secret")
	require.NoError(t, err)
	t.Cleanup(r.Close)
	server := membership.Serve(r, env.Elastic, least)
	return ctx, server, func(id int) *membership.Worker {
		server.Expect(id, "here")
		w := membership.NewWorker(env.Launch{
			Job:        driver.Job{Launcher: "kolo", Hosted: true, Rank: id, Size: 3, Rendezvous: server.Addr(), Secret: "secret"},
			Membership: env.Membership{Mode: env.Elastic},
		})
		t.Cleanup(w.Close)
		return w
	}
}

func TestOnlyAWorkerThatMissedTheFirstRoundIsLate(t *testing.T) {
	ctx, server, worker := elasticJob(t, 2)
	var joins errgroup.Group
	start := func(w *membership.Worker) *rejoin.Launcher {
		r := rejoin.NewLauncher(backend.WithWorker(w))
		joins.Go(func() error { _, err := join(ctx, r); return err })
		return r
	}

	// The first round meets, and its world never starts.
	survivor, victim := worker(0), worker(1)
	old := start(survivor)
	_, err := victim.Enter(ctx, driver.Config{PeerTimeout: time.Minute})
	require.NoError(t, err)
	server.Died(1, "it was killed")
	newcomer := worker(2)
	young := start(newcomer)
	require.NoError(t, joins.Wait())

	assert.Equal(t, 2, survivor.Member().Round)
	assert.False(t, old.Late())
	assert.True(t, young.Late())
	assert.NoError(t, old.Leave(nil))
	assert.NoError(t, young.Leave(nil))

	second := []*rejoin.Launcher{start(survivor), start(newcomer)}
	require.NoError(t, joins.Wait())
	for _, r := range second {
		assert.False(t, r.Late(), "a second loop starts from its own state")
		assert.NoError(t, r.Leave(nil))
	}
}

func TestRemovedWorkerStaysUntilAnotherHasTheState(t *testing.T) {
	ctx, server, worker := elasticJob(t, 1)
	old := rejoin.NewLauncher(backend.WithWorker(worker(0)))
	_, err := join(ctx, old)
	require.NoError(t, err)
	old.Synced()

	heir, joined := worker(1), make(chan error)
	young := rejoin.NewLauncher(backend.WithWorker(heir))
	start := func() { _, err := join(ctx, young); joined <- err }
	go start()
	require.Eventually(t, func() bool { return old.Pending() != 0 }, time.Minute, time.Millisecond)
	for range 2 { // each of these generations breaks before the state has been sent
		_, err = join(ctx, old)
		require.NoError(t, errors.Join(err, <-joined))
		assert.True(t, young.Late())
		server.Remove(0)
		if heir.Member().Round == 3 {
			young.Synced()
			assert.False(t, young.Late())
		}
		go start()
	}
	_, err = join(ctx, old)
	assert.ErrorIs(t, err, membership.ErrRemoved)
	require.NoError(t, <-joined)
	assert.Equal(t, 1, heir.Member().Size)
	assert.NoError(t, young.Leave(nil))
}

func TestAWorldOfTheProgramsOwnIsNoGeneration(t *testing.T) {
	ctx, _, worker := elasticJob(t, 1)
	w := worker(0)
	l := rejoin.NewLauncher(backend.WithWorker(w))
	_, err := join(ctx, l)
	require.NoError(t, err)
	defer l.Leave(nil) //nolint:errcheck // it has one rank

	alone := rejoin.NewLauncher(backend.WithWorker(w), distributed.WithJob(0, 1, "127.0.0.1:0", "secret"))
	_, err = join(ctx, alone)
	require.NoError(t, err)
	heir := worker(1)
	go heir.Enter(ctx, driver.Config{PeerTimeout: time.Minute}) //nolint:errcheck // it only waits
	require.Eventually(t, func() bool { return l.Pending() != 0 }, time.Minute, time.Millisecond)
	assert.Zero(t, alone.Pending())
	assert.NoError(t, alone.Leave(nil))
}
