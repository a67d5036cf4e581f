package membership

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/kolo-go/kolo/internal/job/rendezvous"
)

// Member is a worker in one generation. The members go on to meet, by
// [rendezvous.Join] with their Generation among its options.
type Member struct {
	Assignment
	worker *Worker
}

// Pending returns what the launcher has announced. It does not wait.
func (m *Member) Pending() Change {
	m.worker.mu.Lock()
	defer m.worker.mu.Unlock()
	if v := m.worker.view; m.worker.leaving || m.worker.Coordinated && v.GivenUp+v.Refused != "" { // no launcher stops it
		return v.Change | Removed
	}
	return m.worker.view.Change
}

// Part takes leave of the other members in person, so that it needs no coordinator. They must all hold the job's state,
// and exchange tells each whether every one is leaving. If any stays, those that leave count as dead from then on.
func (m *Member) Part(exchange func(leaving bool) ([]bool, error)) error {
	w := m.worker
	if !w.Coordinated {
		return nil
	}
	w.mu.Lock()
	leaving := w.leaving
	w.mu.Unlock()
	all, err := exchange(leaving)
	if err == nil && !slices.Contains(all, false) {
		return nil // one must wait for a successor
	}
	for rank, leaves := range all {
		if leaves {
			m.Saw(rank, true)
		}
	}
	if leaving { // after an error too, as others may have heard
		w.part()
	}
	return err
}

// Saw notes what the member's backend has itself seen of another rank: that it died, or else that it was out of reach.
func (m *Member) Saw(rank int, died bool) {
	m.note(func(seen *sightings) {
		ranks := &seen.Unreachable
		if died {
			ranks = &seen.Died
		}
		if !slices.Contains(*ranks, rank) {
			*ranks = append(*ranks, rank)
		}
	})
}

func (m *Member) started() {
	m.note(func(seen *sightings) { seen.Started, m.worker.worked = true, m.worker.worked || !m.Interim })
}

func (m *Member) note(change func(*sightings)) {
	m.worker.mu.Lock()
	defer m.worker.mu.Unlock()
	if m.worker.view.Assignment.Generation == m.Generation {
		change(&m.worker.seen)
	}
}

// Finish votes that the work is done. It returns true once all members have, and
// false as soon as one has ended or gone on to another round.
func (m *Member) Finish(ctx context.Context) (done bool, err error) {
	v, err := m.worker.call(ctx, message{Op: opVote, Generation: m.Generation})
	return err == nil && v.Done, err
}

// Quit tells the other members not to wait for this one.
func (m *Member) Quit(why string) { m.worker.send(message{Op: opQuit, Why: why}) }

// Guard runs start, which brings up the generation's world, and ends its context
// when that has become pointless. If start then fails, Guard returns the reason:
// a [rendezvous.ExitedError] for a member that has failed, or why this worker cannot go on.
func (m *Member) Guard(ctx context.Context, start func(context.Context) error) error {
	guarded, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		v, err := m.worker.await(guarded, func(v view) bool { return v.Loss.Why != "" })
		cancel(cmp.Or[error](err, &v.Loss))
	}()
	err := start(guarded)
	switch {
	case err == nil:
		m.started()
	case ctx.Err() != nil:
	case guarded.Err() != nil:
		return context.Cause(guarded)
	case m.worker.Coordinated && errors.Is(err, rendezvous.ErrLost):
		m.worker.mu.Lock()
		defer m.worker.mu.Unlock()
		return new(m.worker.lostCoordinator())
	}
	return err
}
