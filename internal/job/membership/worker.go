package membership

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/wire"
)

const (
	// longestWhy bounds a cause that travels to every worker.
	longestWhy = 4 << 10

	// partingTime is how long a leaving worker waits to be let go. Kubernetes and Slurm kill it after 30 s.
	partingTime = 20 * time.Second
)

// ErrRemoved is the end of a worker that an elastic job no longer wants.
var ErrRemoved = errors.New("the job no longer wants this worker")

// GivenUpError reports that the job cannot recover.
type GivenUpError struct{ Cause string }

func (e *GivenUpError) Error() string { return "the job was given up: " + e.Cause }

// Worker is one process's end of a [Server]. From its first
// call it keeps a session, over which the server sees that it is alive.
type Worker struct {
	env.Launch // under a launcher, its Rank is the worker's id

	// Empty tells each round that the worker has not been given the job's state. While
	// only such workers stay, one that has the state is not removed. It does not count
	// for the workers of the first round.
	Empty atomic.Bool

	retired atomic.Bool
	id      int
	turn    chan struct{} // holds a token during a call
	calls   uint64
	dialing sync.Mutex
	life    context.Context // ends at Close
	close   context.CancelFunc

	mu      sync.Mutex
	cfg     driver.Config                // of its first call
	session *wire.Session[view, message] // the latest
	pending *message                     // the call that has no answer yet
	view    view
	seen    sightings // in the generation of the view
	member  *Member   // the latest
	worked  bool      // it has had a world that was no interim one
	missed  bool      // and then a world has started without it
	leaving bool
	parted  bool
	lost    error         // what ended the connection to a launcher
	offline error         // why there is none to a coordinator
	changed chan struct{} // closes at the next change of any of these
}

// NewWorker returns the worker that a launch describes. It does not connect yet.
func NewWorker(l env.Launch) *Worker {
	w := &Worker{Launch: l, id: l.Rank, turn: make(chan struct{}, 1), changed: make(chan struct{})}
	if l.Coordinated {
		w.id = rand.Int()
	}
	w.life, w.close = context.WithCancel(context.Background())
	return w
}

var selves sync.Map // by env.Launch, as text because a Job cannot be compared

// Self returns the worker that this process is in a job.
func Self(l env.Launch) *Worker {
	key := fmt.Sprintf("%#v", l)
	w, _ := selves.LoadOrStore(key, NewWorker(l))
	if w.(*Worker).retired.Load() {
		selves.CompareAndDelete(key, w)
		return Self(l)
	}
	return w.(*Worker)
}

// Close ends the session, as the end of the process would.
func (w *Worker) Close() { w.close() }

// TakeSeat makes a coordinator's worker one of a job of fixed size, in which it has the
// given rank. The size may be 0, for the coordinator's. Call it before the first round.
func (w *Worker) TakeSeat(rank, size int) {
	w.update(func() { w.Mode, w.Rank, w.Size = env.Respawn, rank, size })
}

// Leave asks for this worker to be removed from an elastic job. [Member.Pending] says so at once.
func (w *Worker) Leave() {
	var newcomer bool
	w.update(func() { w.leaving, newcomer = true, w.view.Assignment.Generation == 0 })
	if newcomer { // it has nothing to hand on
		w.part()
	} else {
		w.send(message{Op: opLeave})
	}
}

// part leaves a coordinator's job for good. All calls then return [ErrRemoved].
func (w *Worker) part() {
	w.update(func() { w.parted = true })
	w.send(message{Op: opGone})
	w.Close()
}

func (w *Worker) hasParted() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.parted
}

// Retire ends a coordinator's worker whose process goes on, so that nobody waits for it. [Self] then gives a new one.
func (w *Worker) Retire() {
	w.retired.Store(true)
	w.part()
}

// update changes the worker, and wakes those that wait for a change.
func (w *Worker) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	close(w.changed)
	w.changed = make(chan struct{})
}

// hello returns the first message of a session. mu is held.
func (w *Worker) hello() message {
	h := hello{ID: w.id, Attempt: w.Attempt, PeerTimeout: w.cfg.PeerTimeout, Coordinated: w.Coordinated}
	if w.Coordinated {
		h.Kind, h.Seat, h.Size, h.CollectiveTimeout = kind{w.Mode, w.cfg.Check, w.cfg.Encrypt}, w.Rank, w.Size, w.cfg.CollectiveTimeout
		h.Host, h.PID, h.Loopback = w.cfg.Job.Host, os.Getpid(), w.loopback()
		h.History, h.Assignment, h.Seen, h.Empty, h.Leaving = w.view.History, w.view.Assignment, w.seen, w.Empty.Load(), w.leaving
	}
	return message{Op: opHello, Hello: h}
}

// take makes a view the latest. mu is held.
func (w *Worker) take(v view) {
	if v.Assignment.Generation == 0 { // it says nothing of a round
		v.Assignment = w.view.Assignment
	}
	if v.Assignment.Generation != w.view.Assignment.Generation {
		w.seen = sightings{}
		if v.Assignment.Stale {
			w.Empty.Store(true)
		}
	} else if w.view.Loss.Why != "" {
		v.Loss = w.view.Loss
	}
	if v.History == nil {
		v.History = w.view.History
	}
	if v.Answered = max(v.Answered, w.view.Answered); v.Answered == w.view.Answered {
		v.Done = w.view.Done
	}
	if w.pending != nil && w.pending.Op != opGiveUp && w.pending.Call == v.Answered {
		w.pending = nil
	}
	w.view = v
}

// stamp completes a message with what the worker knows now, and keeps it if it is a call. mu is held.
func (w *Worker) stamp(m message) message {
	m.Why, m.Seen, m.Empty = m.Why[:min(len(m.Why), longestWhy)], w.seen, w.Empty.Load()
	if m.Op != opVote {
		m.Generation = w.view.Assignment.Generation
	} else if m.Generation != w.view.Assignment.Generation {
		m.Seen = sightings{}
	}
	switch m.Op { //nolint:exhaustive // the others leave the call as it is
	case opEnter, opVote, opGiveUp:
		w.pending = &m
	case opQuit:
		w.pending = nil
	}
	return m
}

// send waits for m to be written, as the process may be about to exit.
func (w *Worker) send(m message) {
	w.mu.Lock()
	m, session := w.stamp(m), w.session
	if session != nil {
		session.Send(m)
	}
	w.mu.Unlock()
	if session != nil {
		session.Flush(time.Second)
	}
}

// await returns the first view that is ready, or why none will be.
func (w *Worker) await(ctx context.Context, ready func(view) bool) (view, error) {
	var unreached, overdue <-chan time.Time
	for {
		w.mu.Lock()
		v, lost, offline, limit, changed := w.view, w.lost, w.offline, w.cfg.StartTimeout, w.changed
		leaving, parted := w.leaving, w.parted
		w.mu.Unlock()
		switch {
		case parted:
			return v, ErrRemoved
		case ready(v):
			return v, nil
		case v.GivenUp != "":
			return v, &GivenUpError{v.GivenUp}
		case v.Removed:
			return v, ErrRemoved
		case v.Refused != "":
			return v, w.refusal(v.Refused)
		case lost != nil:
			return v, lost
		case offline == nil:
			unreached = nil
		case unreached == nil && limit > 0:
			unreached = time.After(limit)
		}
		if leaving && overdue == nil {
			overdue = time.After(partingTime)
		}
		select {
		case <-changed:
		case <-unreached:
			return v, fmt.Errorf("no coordinator was at %s for the start timeout of %v: %s", w.Rendezvous, limit, offline.Error())
		case <-overdue:
			return v, fmt.Errorf("this worker is leaving, and in %v no other was seen to carry on the job's state", partingTime)
		case <-ctx.Done():
			return v, ctx.Err()
		}
	}
}

func (w *Worker) refusal(why string) error {
	if w.Coordinated {
		return fmt.Errorf("the coordinator at %s refused this worker: %s", w.Rendezvous, why)
	}
	return fmt.Errorf("the rendezvous at %s refused worker %d: %s", w.Rendezvous, w.id, why)
}

// call sends m and waits for its answer.
func (w *Worker) call(ctx context.Context, m message) (view, error) {
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return view{}, ctx.Err()
	}
	w.calls++
	m.Call = w.calls
	w.send(m)
	v, err := w.await(ctx, func(v view) bool { return v.Answered == m.Call })
	if err != nil && (ctx.Err() != nil || w.Coordinated) {
		w.send(message{Op: opQuit, Why: "it stopped waiting: " + err.Error()})
	}
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("waiting for the other workers at %s: %w", w.Rendezvous, err)
	}
	return v, err
}

// Enter waits for the next round. The start timeout, unless it is 0, bounds a launcher's first
// round, and any wait for a coordinator. After the peer timeout of silence the worker counts as stuck.
func (w *Worker) Enter(ctx context.Context, cfg driver.Config) (*Member, error) {
	if err := w.connect(ctx, cfg); err != nil {
		return nil, err
	}
	if cfg.StartTimeout > 0 {
		defer time.AfterFunc(cfg.StartTimeout, func() { w.send(message{Op: opOverdue, Why: cfg.StartTimeout.String()}) }).Stop()
	}
	v, err := w.call(ctx, message{Op: opEnter})
	if err != nil {
		return nil, err
	}
	member, replaced := w.accept(v.Assignment)
	if replaced {
		member.Quit("it had been replaced")
		return nil, w.refusal("the job went on with another process in its rank")
	}
	return member, nil
}

// accept makes the worker a member, unless its seat was another's in between: it cannot go back to its start.
func (w *Worker) accept(a Assignment) (_ *Member, replaced bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.member, w.missed = &Member{a, w}, w.missed || a.Stale && w.worked
	return w.member, w.missed && w.Mode == env.Respawn && !a.Interim
}

// Member returns the latest member that [Worker.Enter] made, or nil.
func (w *Worker) Member() *Member {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.member
}

// GiveUp is [Server.GiveUp]. It returns once the server knows.
func (w *Worker) GiveUp(ctx context.Context, cause string) error {
	if err := w.connect(ctx, env.Defaults().Config); err != nil {
		return err
	}
	w.send(message{Op: opGiveUp, Why: cause})
	_, err := w.await(ctx, func(v view) bool { return v.GivenUp != "" })
	return err
}
