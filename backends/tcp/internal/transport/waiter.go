package transport

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/kolo-go/kolo/internal/sys/cpu"
)

// WaitPolicy is how long a [Waiter] stays awake. Waking from sleep takes tens of
// microseconds, so a wait shorter than that is cheaper awake.
type WaitPolicy struct {
	Spin       time.Duration // polls without a pause for this long
	Yield      time.Duration // then offers its core to others between polls, until this long
	Goroutines bool          // its peers are in this process: yield to goroutines, not threads
}

// Guard is asked before each sleep whether the wait can still end well. It
// returns an error to end the wait, or the longest time to sleep, 0 for no limit.
type Guard func() (time.Duration, error)

// Waiter does the waiting for links that one goroutine at a time uses together.
// While it waits for any of them, it keeps sending what all of them have queued.
type Waiter struct {
	policy  WaitPolicy
	guard   Guard
	full    func()
	wake    chan struct{}
	timer   *time.Timer
	ctx     context.Context
	sending []*Stream // those with frames in a socket's queue
	held    *Ring     // a list of those whose buffers the operation has locked
}

// NewWaiter returns a Waiter for links that have yet to be made.
func NewWaiter(policy WaitPolicy, guard Guard) *Waiter {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	return &Waiter{policy: policy, guard: guard, wake: make(chan struct{}, 1), timer: timer}
}

// Begin starts an operation, whose waits end with ctx.
func (w *Waiter) Begin(ctx context.Context) { w.ctx = ctx }

// End follows each Begin. What a failed operation left queued is sent in the background.
func (w *Waiter) End() {
	for ; w.held != nil; w.held = w.held.nextHeld {
		w.held.held = false
		w.held.mu.Unlock()
	}
	if len(w.sending) > 0 {
		w.watchWrites()
	}
}

// OnFull is for a Waiter that sends. It has f called before each sleep for room in a link, or for the receiver's answer.
func (w *Waiter) OnFull(f func()) { w.full = f }

// SetPolicy changes how later waits are spent.
func (w *Waiter) SetPolicy(p WaitPolicy) { w.policy = p }

// Flush waits until every message has been handed to the operating system.
func (w *Waiter) Flush() error {
	if len(w.sending) == 0 {
		return nil
	}
	return w.wait((*flushed)(w))
}

// Wake makes a sleeping Waiter look again. It may be called from any goroutine.
func (w *Waiter) Wake() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Await sleeps until done reports true. Whoever makes it so calls Wake.
func (w *Waiter) Await(done func() bool) error { return w.sleep(predicate(done)) }

// condition is something to wait for.
type condition interface {
	// met polls. It is also true when the link has an error to report.
	met() bool
	// arm is met and, if that is false, arranges a Wake for when it may have changed.
	arm() bool
	// disarm follows each arm that returned false.
	disarm()
}

type predicate func() bool

func (p predicate) met() bool { return p() }
func (p predicate) arm() bool { return p() }
func (predicate) disarm()     {}

type flushed Waiter

func (f *flushed) met() bool { return len(f.sending) == 0 }
func (f *flushed) arm() bool { return f.met() }
func (*flushed) disarm()     {}

// epoch makes time.Since read the monotonic clock alone.
var epoch = time.Now()

// wait returns once c is met: it spins, then yields, then sleeps.
func (w *Waiter) wait(c condition) error {
	if err := w.ctx.Err(); err != nil {
		return err
	}
	for start := time.Since(epoch); ; {
		if err := w.pump(); err != nil || c.met() {
			return err
		}
		switch waited := time.Since(epoch) - start; {
		case waited < w.policy.Spin:
		case waited >= w.policy.Yield:
			return w.sleep(c)
		case w.ctx.Err() != nil:
			return w.ctx.Err()
		case w.policy.Goroutines:
			runtime.Gosched()
		default:
			cpu.Yield()
		}
	}
}

func (w *Waiter) sleep(c condition) error {
	for {
		if err := w.pump(); err != nil || c.arm() {
			return err
		}
		if w.full != nil && isForReceiver(c) {
			w.full()
		}
		err := w.sleepOnce()
		c.disarm()
		if err != nil {
			return err
		}
	}
}

func isForReceiver(c condition) bool {
	if s, ok := c.(*streamGoal); ok {
		return s.goal == credit
	}
	_, room := c.(*ringRoom)
	_, answer := c.(*ringData)
	return room || answer
}

// sleepOnce sleeps until something may have changed.
func (w *Waiter) sleepOnce() error {
	w.watchWrites()
	limit, err := w.guard()
	if err != nil {
		return err
	}
	if limit > 0 {
		w.timer.Reset(limit)
		defer w.timer.Stop()
	}
	select {
	case <-w.wake:
	case <-w.timer.C:
	case <-w.ctx.Done():
		return w.ctx.Err()
	}
	return nil
}

// keepSending adds a stream to those whose queued frames the Waiter sends.
func (w *Waiter) keepSending(s *Stream) {
	if !slices.Contains(w.sending, s) {
		w.sending = append(w.sending, s)
	}
}

// pump sends as much of the queued frames as the sockets take.
func (w *Waiter) pump() error {
	if len(w.sending) == 0 {
		return nil
	}
	for _, s := range w.sending {
		if !s.unflushed.Load() {
			continue
		}
		if err := s.peer.push(); err != nil {
			return err
		}
	}
	w.sending = slices.DeleteFunc(w.sending, func(s *Stream) bool { return !s.unflushed.Load() })
	return nil
}

// watchWrites has the background send the queued frames.
func (w *Waiter) watchWrites() {
	for _, s := range w.sending {
		s.peer.tx.Lock()
		s.peer.watchWrites()
		s.peer.tx.Unlock()
	}
}
