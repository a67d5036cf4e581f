package elastic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/internal/coord/rejoin"
	"github.com/kolo-go/kolo/internal/errs"
	"github.com/kolo-go/kolo/internal/job/membership"
)

var (
	// ErrRemoved is how [Run] ends on a worker that the job no longer wants. The
	// others carry on, so it is no failure: the program should exit with status 0.
	ErrRemoved = membership.ErrRemoved
	// ErrStateLost reports that only workers are left that never got the state. It stops the job.
	ErrStateLost = errors.New("every worker that held the state is gone")
)

// HostsUpdatedError is the error by which [State.Commit] and [State.CheckHostUpdates]
// end a generation. The function returns it to [Run], like any other.
type HostsUpdatedError struct{ Added, Removed bool }

func (e *HostsUpdatedError) Error() string {
	switch {
	case e.Added && e.Removed:
		return "hosts were added and removed"
	case e.Added:
		return "hosts were added"
	}
	return "hosts were removed"
}

// Func is one generation's work. The model and its groups are closed when the generation ends.
type Func func(ctx context.Context, m distributed.ComputationModel) error

// Option is a setting for [Run].
type Option func(*rejoin.Config)

// WithModelOptions passes options on to [distributed.Init], in every generation.
func WithModelOptions(opts ...distributed.Option) Option {
	return func(c *rejoin.Config) { c.Model = append(c.Model, opts...) }
}

// Run joins the job, in place of [distributed.Init], and calls f until it has
// returned nil on all ranks of one generation. Every generation starts with all
// ranks on the newest commit that any holds; the first, on rank 0's fields.
//
// Where the launcher allows, an error that wraps a [*distributed.PeerError] or a
// [*HostsUpdatedError] starts a new generation. So does a death after f has returned
// here but before it has everywhere. Any other error ends Run, and the other
// ranks lose this one.
//
// Under a coordinator, SIGTERM makes the worker leave at the next commit, with [ErrRemoved].
func Run(ctx context.Context, s *State, f Func, opts ...Option) error {
	switch {
	case ctx == nil || s == nil || f == nil:
		return wrap("Run", errs.Invalid("the context, the state or the function is nil"))
	case s.run != nil:
		return wrap("Run", errs.Invalid("the state is in use by another Run"))
	}
	if err := s.stage(); err != nil {
		return wrap("Run", err)
	}
	s.adopt(s.number)

	var c rejoin.Config
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	r := &run{State: s, work: f, membership: c.Membership, worker: rand.Uint64()}
	if r.membership == nil {
		r.membership = rejoin.NewLauncher(c.Model...)
	}
	end := r.membership.Attend()
	s.run = r
	defer func() { s.run = nil }()
	err := rejoin.Loop{Join: r.join, Run: r.generation, Retry: r.retry, Leave: r.reset}.Do(ctx)
	defer end(err)
	return cmp.Or(err, wrap("Run", r.membership.Leave(err)))
}

// run is one call of Run.
type run struct {
	*State
	work       Func
	membership rejoin.Membership
	world      distributed.ComputationModel
	worker     uint64 // a random number that tells this worker from its replacement

	lost       error    // the loss of a peer, if that ended the last generation
	last       []uint64 // that generation's workers, and then its first commit
	noProgress int      // resets in a row that changed nothing
}

// maxNoProgress stops a job whose function reports a loss that no reset cures.
const maxNoProgress = 3

var errUnfinished = errors.New("a rank left before all had finished")

func (r *run) join(ctx context.Context) (_ distributed.ComputationModel, err error) {
	r.world, err = r.membership.Join(ctx)
	return r.world, wrap("Run", err)
}

func (r *run) retry(err error) bool {
	_, updated := errors.AsType[*HostsUpdatedError](err)
	return r.membership.Recovers() && (blamesPeer(err) || updated || errors.Is(err, errUnfinished))
}

// reset notes why a generation ended. The next Join closes its world.
func (r *run) reset(cause error) {
	r.resets++
	r.lost = nil
	if blamesPeer(cause) {
		r.lost = cause
	}
}

// blamesPeer reports whether another rank was lost or has stalled.
func blamesPeer(err error) bool {
	_, stalled := errors.AsType[*async.StallError](err)
	return stalled || rejoin.LostPeer(err)
}

func (r *run) generation(ctx context.Context, world distributed.ComputationModel) error {
	if err := r.resume(ctx); err != nil {
		return wrap("Run", err)
	}
	for _, call := range append(slices.Clip(r.callbacks), r.work) {
		if err := call(ctx, world); err != nil {
			return err
		}
	}
	if !r.membership.Recovers() {
		return nil
	}
	// A rank that still commits gets a mismatch from this, where it would wait for ever.
	if _, err := vote(ctx, world, "elastic function returned", 0); err != nil {
		return wrap("Run", err)
	}
	done, err := r.membership.Finish(ctx)
	if err == nil && !done {
		err = errUnfinished
	}
	return wrap("Run", err)
}

// resume puts all ranks on the newest commit.
func (r *run) resume(ctx context.Context) error {
	own := r.offer()
	own.Worker = r.worker
	if r.membership.Late() {
		own.Commit = -1
	}
	offers, err := distributed.AllGatherObject(ctx, r.world, own, distributed.Tag("elastic generation"))
	if err != nil {
		return err
	}
	source := newest(offers)
	number := offers[source].Commit
	if number < 0 {
		return r.giveUp(ctx, ErrStateLost)
	}
	number = max(number, 1)

	var start []uint64
	for _, o := range offers {
		r.resets, start = max(r.resets, o.Resets), append(start, o.Worker)
	}
	start = append(start, uint64(number))
	// Count resets that change nothing: a peer was lost, yet the workers and the commit are the same.
	if r.lost != nil && slices.Equal(start, r.last) {
		r.noProgress++
	} else {
		r.noProgress = 0
	}
	r.last = start
	if r.noProgress == maxNoProgress {
		// Wrapping the loss would start another generation.
		return r.giveUp(ctx, fmt.Errorf("%d generations in a row failed with no commit, though no worker died; "+
			"is an engine of an old one still in use? The last error: %s", maxNoProgress, r.lost.Error()))
	}

	if err := r.checkFields(offers, source); err != nil {
		return err
	}
	if err := r.broadcast(ctx, r.world, source, number); err != nil {
		return err
	}
	r.membership.Synced()
	return nil
}

func (r *run) giveUp(ctx context.Context, cause error) error {
	return errors.Join(cause, r.membership.GiveUp(ctx, cause))
}
