package async

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// Waking a thread costs many times what a small call does. So the rounds are run by whichever
// goroutine has the turn: one that waits for a call, or else the engine's own.

const (
	// wakeCost is about how long a sleeping thread takes to begin. A shorter pause between calls leaves nothing to overlap.
	wakeCost = 10 * time.Microsecond
	// promptStreak is how many waits in a row must be prompt before the engine counts on the next.
	promptStreak = 8
	// patience is how long it then leaves a call in the queue for that wait.
	patience = time.Millisecond
)

// turn says who runs the rounds. The engine's mu guards it.
type turn struct {
	taken bool
	wait  wait // of the goroutine that has it, unless that is the engine's own

	calls  int           // submitted since the last wait
	first  time.Duration // when the first of those was, from the epoch
	prompt int           // waits in a row that came with no pause in or after their calls

	reminder *time.Timer // runs remind
	armed    atomic.Bool // it is set; Poll reads this without mu
}

// wait is a goroutine's wait for a call, while it runs the rounds and so cannot select on its context.
type wait struct {
	ctx     context.Context // nil if it never ends
	op      *operation
	unwatch func() bool
}

// watch has the end of the context break the engine.
func (w *wait) watch() {
	if ctx, op := w.ctx, w.op; ctx != nil && w.unwatch == nil {
		w.unwatch = context.AfterFunc(ctx, func() { op.giveUp(ctx) })
	}
}

// queued follows each call that enters the queue, and sees to it that the call begins. mu is held.
func (e *Engine) queued() {
	t := &e.turn
	if t.calls++; t.calls == 1 {
		t.first = time.Since(epoch)
	}
	switch {
	case len(e.queue) > 1:
	case t.prompt < promptStreak:
		e.wakeups.Notify()
	case !t.armed.Load():
		t.armed.Store(true)
		t.reminder.Reset(patience)
	}
}

// remind gives the queue to the engine's goroutine once the expected wait is overdue, and watches a wait that has come.
func (e *Engine) remind() {
	e.mu.Lock()
	defer e.mu.Unlock()
	t := &e.turn
	t.wait.watch()
	if left := patience - (time.Since(epoch) - t.first); len(e.queue) > 0 && left > 0 {
		t.reminder.Reset(left)
		return
	}
	t.armed.Store(false)
	e.delegate()
}

// delegate gives what is queued to the engine's goroutine, and stops counting on waits if there is any. mu is held.
func (e *Engine) delegate() {
	if len(e.queue) > 0 {
		e.turn.prompt = 0
		e.wakeups.Notify()
	}
}

// hurry is for a caller that wants a call to end, but will not run it.
func (e *Engine) hurry() {
	if e.turn.armed.Load() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.delegate()
	}
}

// notePace counts a wait as prompt, or ends the streak.
func (t *turn) notePace() {
	switch {
	case t.calls == 0:
	case time.Since(epoch)-t.first < time.Duration(t.calls)*wakeCost:
		t.prompt = min(t.prompt+1, promptStreak)
	default:
		t.prompt = 0
	}
	t.calls = 0
}

// takeTurn reports whether the turn was free. If not, its holder will look at what there is to do. The engine's goroutine has no wait.
func (e *Engine) takeTurn(w wait) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	t := &e.turn
	if w.op != nil {
		t.notePace()
	}
	if t.taken {
		return false
	}
	t.taken, t.wait = true, w
	if !t.armed.Load() { // most waits end before the reminder would watch them
		t.wait.watch()
	}
	return true
}

// endTurn wakes the engine's goroutine if the holder leaves it work, or if it may have woken in vain meanwhile.
func (l *loop) endTurn() {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.turn.wait
	if l.turn.taken, l.turn.wait = false, (wait{}); w.unwatch != nil {
		w.unwatch()
	}
	if len(l.queue) > 0 || w.op != nil && (l.failure != nil || !l.atRest()) {
		l.wakeups.Notify()
	}
}

// atRest reports whether nothing is to be done, or to be watched, before the next event.
func (l *loop) atRest() bool {
	return l.err == nil && !l.inRound() && l.state.Settled() && !l.state.HasNews() &&
		!l.notifier.notified(l.round) && !l.notifier.unsupported.Load()
}

var errPanicked = errors.New("a goroutine panicked while it ran the engine's calls")

// assist runs the engine on the goroutine that waits for a call, if the turn is free. It stops
// when that call has ended, so the rest of a round still overlaps with what the goroutine does next.
func (e *Engine) assist(ctx context.Context, op *operation) {
	w := wait{op: op}
	if ctx.Done() != nil {
		w.ctx = ctx
	}
	if ctx.Err() != nil || !e.takeTurn(w) {
		return
	}
	l, err := e.loop, errPanicked
	defer func() {
		l.err = err
		l.endTurn()
	}()
	for busy := true; busy && l.err == nil && !op.hasEnded(); {
		busy = l.step(false)
	}
	err = l.err
}
