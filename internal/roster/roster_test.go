package roster_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	_ "github.com/kolo-go/kolo/backends/tcp"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/rendezvous"
	"github.com/kolo-go/kolo/internal/roster"
	"github.com/kolo-go/kolo/internal/settings"
)

func TestOnlyAWorkerThatMissedTheFirstRoundIsLate(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	server, err := rendezvous.Listen("127.0.0.1:0", 2, "secret")
	require.NoError(t, err)
	defer server.Close()
	server.Manage(settings.Elastic, 2)
	worker := func(id int) *rendezvous.Worker {
		server.Expect(id, "here")
		w := rendezvous.NewWorker(settings.Launch{
			Job:        driver.Job{Launcher: "kolo", Hosted: true, Rank: id, Size: 3, Rendezvous: server.Addr(), Secret: "secret"},
			Membership: settings.Membership{Mode: settings.Elastic},
		})
		t.Cleanup(w.Close)
		return w
	}
	var joins errgroup.Group
	join := func(w *rendezvous.Worker) roster.Roster {
		r := roster.Launcher()
		joins.Go(func() error { _, err := r.Join(w.Context(ctx)); return err })
		return r
	}

	// The first round meets, and its world never starts.
	survivor, victim := worker(0), worker(1)
	old := join(survivor)
	_, err = victim.Enter(ctx, 0, time.Minute)
	require.NoError(t, err)
	server.Died(1, "it was killed")
	newcomer := worker(2)
	young := join(newcomer)
	require.NoError(t, joins.Wait())

	assert.Equal(t, 2, survivor.Seat().Round)
	assert.False(t, old.Late())
	assert.True(t, young.Late())
	assert.NoError(t, old.End(nil))
	assert.NoError(t, young.End(nil))

	second := []roster.Roster{join(survivor), join(newcomer)}
	require.NoError(t, joins.Wait())
	for _, r := range second {
		assert.False(t, r.Late(), "a second loop starts from its own state")
		assert.NoError(t, r.End(nil))
	}
}
