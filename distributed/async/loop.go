package async

import (
	"context"
	"errors"
	"time"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async/internal/negotiate"
)

// loop is the state of the rounds. It belongs to the goroutine that has the turn.
//
// In a round, all ranks vote on which names are ready (see package negotiate), and then
// run those. A rank has news if it has submitted a call since the last round. The
// negotiation is settled if no name is waiting for some of the ranks.
//
// A round starts only on an event. While the negotiation is settled, a rank with
// news enters the round and waits there, as in any collective. Otherwise it
// notifies the others first, since ranks that are waiting may have no news of their own.
type loop struct {
	*Engine
	state    *negotiate.State
	round    int64 // the number of the next, from 1
	decided  int64 // calls so far, which numbers them in the job's trace
	spare    []*operation
	bySlot   []*name // the name that was last admitted to each slot of the cache
	tasks    []task
	batches  [][]negotiate.Part // the transfers that this round has yet to make
	outcome  negotiate.Outcome
	timing   timing
	err      error         // ends the rounds
	overdue  *time.Timer   // notifies the others of a round that they have not come to
	backoff  time.Duration // between rounds, on a backend that carries no notifications
	warnings stallWarnings
	fusion   fusion
}

const leastBackoff, mostBackoff = 50 * time.Microsecond, 20 * time.Millisecond

func newLoop(e *Engine) *loop {
	return &loop{
		Engine: e, state: negotiate.New(e.group.Rank(), e.group.WorldSize(), e.CacheCapacity), round: 1,
		overdue: stoppedTimer(e.notifier.notifyCurrent), fusion: newFusion(e.group, e.FusionThreshold),
	}
}

func stoppedTimer(f func()) *time.Timer {
	t := time.AfterFunc(time.Hour, f)
	t.Stop()
	return t
}

// run is the engine's goroutine. It serves until a round fails or the engine is stopped, and then ends every pending call.
func (e *Engine) run() {
	defer close(e.stopped)
	l := e.loop
	err := l.serve()
	// The inner call's name would only mislead.
	if lost, ok := errors.AsType[*distributed.PeerError](err); ok {
		err = lost
	} else if deadlock, ok := errors.AsType[*distributed.DeadlockError](err); ok {
		err = deadlock
	}
	err = e.stop(err)
	l.fusion.release()
	_ = e.group.Close() // Engine.Close reports its error
	e.notifier.close()

	e.finishJoin(-1, err)
	e.replicas.Clear()
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, n := range e.names {
		if op := n.pending.Load(); op != nil {
			e.finish(op, err)
		}
		e.disclaim(n)
	}
	e.names, e.queue, l.tasks = nil, nil, nil
	e.turn.reminder.Stop()
}

// admit passes the queue to the negotiation, and returns the engine's failure if it has one.
func (l *loop) admit() error {
	l.mu.Lock()
	ops, join, failure := l.queue, l.join, l.failure
	l.queue = l.spare
	l.mu.Unlock()
	var now time.Time
	if len(ops) > 0 {
		now = time.Now()
		l.markActive(now)
	}
	for _, op := range ops {
		if op == join {
			l.state.Join()
			continue
		}
		n := op.name
		if n.slot = l.state.Submit(op.request, n.slot, now); n.slot >= len(l.bySlot) {
			l.bySlot = append(l.bySlot, make([]*name, n.slot+1-len(l.bySlot))...)
		}
		if n.slot >= 0 {
			l.bySlot[n.slot] = n
		}
	}
	clear(ops)
	l.spare = ops[:0]
	return failure
}

// serve does what no waiting goroutine does, and sleeps in between. It returns with the turn, which it keeps.
func (l *loop) serve() error {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for polled := false; ; {
		timer.Stop()
		if l.takeTurn(wait{}) {
			for l.err == nil && l.step(polled) {
				polled = false
			}
			if l.err != nil {
				return l.err
			}
			switch polling, settled := l.notifier.unsupported.Load(), l.state.Settled(); {
			case polling && !settled:
				l.backoff = min(max(2*l.backoff, leastBackoff), mostBackoff)
				timer.Reset(l.backoff)
			case polling || !settled && l.watchesStalls():
				timer.Reset(l.stallTick())
			}
			l.endTurn()
		}
		select {
		case <-l.wakeups:
			polled = false
		case <-timer.C:
			polled = l.notifier.unsupported.Load()
		}
	}
}

func (l *loop) inRound() bool { return len(l.batches) > 0 }

// step makes the round's next transfer, or begins a round if one is due or poll is set.
// It reports whether it did either, and leaves a failure in l.err.
func (l *loop) step(poll bool) bool {
	ctx := context.Background() // Abort and Close end the calls
	if l.inRound() {
		l.err = l.transferNext(ctx)
	} else if l.err = l.admit(); l.err == nil && (l.roundDue() || poll) {
		l.err = l.beginRound(ctx)
	} else {
		return false
	}
	if l.err == nil && !l.inRound() {
		l.err = l.endRound()
	}
	return true
}

// roundDue reports whether this rank should enter the next round, and if so notifies the ranks that might not come.
func (l *loop) roundDue() bool {
	settled := l.state.Settled()
	if !settled {
		l.inspect(time.Now())
	}
	if !l.state.HasNews() {
		return l.notifier.notified(l.round)
	}
	if l.backoff = 0; !settled {
		l.notifier.notify(l.round)
	}
	return true
}

// beginRound votes, negotiates the names that are not cached, and plans the calls that are ready.
func (l *loop) beginRound(ctx context.Context) error {
	if t := l.timeline.Load(); t != nil {
		t.markCycle(time.Now())
	}
	l.overdue.Reset(l.stallTick())
	err := distributed.AllReduce(ctx, l.group, l.state.Vote(), distributed.BitAnd)
	l.overdue.Stop()
	if err != nil {
		return err
	}
	l.round++
	l.notifier.advance(l.round)
	l.rounds.Add(1)

	outcome, more := l.state.Tally()
	if more {
		all, err := distributed.AllGatherObject(ctx, l.group, l.state.Announce(time.Now()))
		if err != nil {
			return err
		}
		cached := len(outcome.Decisions)
		l.state.Hear(&outcome, all, time.Now())
		l.negotiated.Add(int64(len(outcome.Decisions) - cached))
	}
	if l.outcome = outcome; len(outcome.Decisions) > 0 {
		l.backoff = 0
		l.plan(outcome.Decisions)
	}
	return nil
}

// endRound follows a round's last transfer.
func (l *loop) endRound() error {
	if len(l.tasks) > 0 {
		clear(l.tasks)
		l.tasks = l.tasks[:0]
		l.markActive(time.Now())
	}
	if l.outcome.LastJoin >= 0 {
		l.numberJoin()
		l.finishJoin(l.outcome.LastJoin, nil)
	}
	if l.outcome.GiveUp {
		if err := stallError(l.state.Stalls(), time.Now()); err != nil {
			return l.giveUp(err)
		}
	}
	return nil
}
