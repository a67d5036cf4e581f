package async

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async/internal/negotiate"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/coord/agree"
	"github.com/kolo-go/kolo/internal/coord/overlap"
	"github.com/kolo-go/kolo/internal/coord/replica"
	"github.com/kolo-go/kolo/internal/job/status"
	"github.com/kolo-go/kolo/internal/sys/goroutine"
	"github.com/kolo-go/kolo/internal/sys/wake"
)

// Engine runs one rank's named collectives. Its methods may be called from any goroutine.
type Engine struct {
	config
	group    distributed.ComputationModel // a private duplicate, so the caller's model stays free
	notifier *notifier
	loop     *loop

	timeline atomic.Pointer[Timeline]
	counters

	wakeups wake.Signal // makes the engine's goroutine look at its queue and its notifier
	stopped chan struct{}

	callers  callers
	waiters  waiters
	replicas replica.Set

	mu         *sync.Mutex // guards the rest; it and claims are shared with siblings
	claims     *overlap.Index[claimant]
	duplicated []*name // those with a count of duplicates
	names      map[string]*name
	queue      []*operation // not yet passed to the negotiation
	turn       turn
	join       *operation
	unnamed    int
	sweepAt    int // the number of names at which idle ones are forgotten
	failure    error
}

// counters are what Stats and kolo status know of an engine.
type counters struct {
	rounds, negotiated, transfer atomic.Int64
	active                       atomic.Int64 // when it last took or ran a call
}

// New starts an engine. It is a collective on m, which stays free for other
// calls. On a rank outside a group it returns [distributed.ErrNotMember].
func New(ctx context.Context, m distributed.ComputationModel, opts ...Option) (*Engine, error) {
	e, err := start(ctx, m, opts)
	if err != nil {
		return nil, fmt.Errorf("kolo: starting an async engine: %w", err)
	}
	return e, nil
}

func start(ctx context.Context, m distributed.ComputationModel, opts []Option) (*Engine, error) {
	// A rank whose settings are bad still takes part, so that no other waits for it.
	cfg, invalid := configure(opts)
	all, err := agree.Share(agree.On[shared](ctx, m, ""), cfg.shared, invalid)
	if err != nil {
		return nil, err
	}
	cfg.shared = all[0]

	everyone := groups.Range(0, m.WorldSize())
	e := &Engine{config: cfg, names: make(map[string]*name), wakeups: wake.New(), stopped: make(chan struct{})}
	e.callers.maker, e.callers.known = goroutine.ID(), make(map[uint64]negotiate.Caller)
	e.mu, e.claims = new(sync.Mutex), new(overlap.Index[claimant])
	if cfg.sibling != nil {
		e.mu, e.claims, e.sibling = cfg.sibling.mu, cfg.sibling.claims, nil
	}
	e.markActive(time.Now())
	group, err := m.NewGroup(ctx, everyone)
	if err != nil {
		return nil, err
	}
	notifierGroup, err := m.NewGroup(ctx, everyone)
	if err != nil {
		return nil, errors.Join(err, group.Close())
	}
	backend.Internals.SetGroupOptions(group, backend.GroupOptions{Owner: owner{e}})
	backend.Internals.SetGroupOptions(notifierGroup, backend.GroupOptions{Owner: status.Background{}, Idle: true})
	e.group = group
	e.notifier = newNotifier(notifierGroup, e.wakeups.Notify)
	e.loop, e.turn.reminder = newLoop(e), stoppedTimer(e.remind)
	go e.run()
	return e, nil
}

// Rank returns this rank's number in the model that the engine runs over.
func (e *Engine) Rank() int { return e.group.Rank() }

// stop makes err the engine's failure unless it has one, and returns that.
func (e *Engine) stop(err error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.failure = cmp.Or(e.failure, err)
	e.wakeups.Notify()
	return e.failure
}

// Abort fails every pending and later call, and gives the other ranks' a
// [*distributed.PeerError] that quotes the cause. The caller's model is not affected.
func (e *Engine) Abort(cause error) {
	e.abort(fmt.Errorf("aborted: %w", cmp.Or(cause, errors.New("no cause was given"))), cause)
}

// abort fails this rank's calls with err, and gives the other ranks the cause.
func (e *Engine) abort(err, cause error) {
	// The lock keeps the engine's goroutine from closing the group first, which would hide the cause.
	e.mu.Lock()
	defer e.mu.Unlock()
	e.failure = cmp.Or(e.failure, err)
	e.group.Abort(cause)
	e.wakeups.Notify()
}

// Close stops the engine, without waiting for other ranks. Calls that are still
// pending fail, here and there. The caller's model stays open.
func (e *Engine) Close() error {
	_ = e.stop(distributed.ErrClosed)
	err := e.group.Close()
	<-e.stopped
	return err
}

// Stats counts an engine's work.
type Stats struct {
	Rounds     int // exchanges of votes on what is ready
	Negotiated int // calls that were not in the cache
	Transfers  int // collectives that moved tensors, after fusion
}

// Stats returns the work done so far.
func (e *Engine) Stats() Stats {
	return Stats{int(e.rounds.Load()), int(e.negotiated.Load()), int(e.transfer.Load())}
}

// SetTimeline records this engine's calls in t from now on, or stops recording if t is nil.
func (e *Engine) SetTimeline(t *Timeline) { e.timeline.Store(t) }
