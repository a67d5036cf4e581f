package mpi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/libmpi"
)

// process is the life of MPI, which a process has once.
type process struct {
	turn chan struct{} // holds a token during an Init or a finalization

	once     sync.Once
	started  chan struct{} // closed when the next three are set
	lib      *libmpi.Library
	ours     bool // this package started MPI
	startErr error

	leader   *int         // the lowest rank of the world on this node, once known; guarded by turn
	borrowed sync.Map     // the communicators that a model uses as they are
	live     atomic.Int32 // collectives that were given up and are still inside MPI

	mu       sync.Mutex // is taken before a conn's
	worlds   int        // open or being opened
	retain   bool       // as the latest Init asked
	ended    bool       // finalization has begun
	tended   []*conn    // those that need MPI to work while they make no call
	sweeping bool
}

var self = &process{turn: make(chan struct{}, 1), started: make(chan struct{})}

var errEnded = errors.New("MPI has been finalized, and cannot start again in this process " +
	"(to call Init more than once, set KOLO_MPI_RETAIN=1 or pass WithRetainMPI)")

// start starts or joins MPI. If ctx ends first, the start goes on for a later call.
func (p *process) start(ctx context.Context, lib *libmpi.Library) error {
	p.once.Do(func() {
		p.lib, p.ours = lib, !lib.Initialized()
		go func() {
			defer close(p.started)
			if p.ours {
				p.startErr = lib.Start(libmpi.Multiple)
			} else if !lib.Finalized() {
				p.startErr = lib.Join()
			}
		}()
	})
	select {
	case <-p.started:
	case <-ctx.Done():
		return fmt.Errorf("waiting for all ranks to start %v: %w", lib, ctx.Err())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended || lib.Finalized() {
		return errEnded
	}
	return p.startErr
}

func (p *process) takeTurn(ctx context.Context) (release func(), err error) {
	select {
	case p.turn <- struct{}{}:
		return func() { <-p.turn }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// count notes that worlds were opened or closed, and reports whether none is left.
func (p *process) count(change int) (none, retain bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.worlds += change
	return p.worlds == 0, p.retain
}

// background reports whether MPI may be called while the program is outside
// Kolo. Other code may finalize its own MPI as soon as the last model is closed.
func (p *process) background() bool {
	return p.lib.Level() == libmpi.Multiple && (p.ours || p.worlds > 0)
}

// watch has c tended until it needs that no more.
func (p *process) watch(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Contains(p.tended, c) {
		p.tended = append(p.tended, c)
	}
	if !p.sweeping && p.background() {
		p.sweeping = true
		go p.sweepInBackground()
	}
}

func (p *process) sweepInBackground() {
	const longest = 4 * longestSleep
	for pause, more := time.Millisecond, true; more; pause = min(2*pause, longest) {
		time.Sleep(pause)
		p.mu.Lock()
		if p.background() {
			p.sweepLocked()
		}
		more = len(p.tended) > 0 && p.background()
		p.sweeping = more
		p.mu.Unlock()
	}
}

// sweep tends every conn once, and reports whether none needs more.
func (p *process) sweep() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sweepLocked()
	return len(p.tended) == 0
}

func (p *process) sweepLocked() {
	if p.ended || p.lib.Finalized() {
		p.tended = nil
	}
	p.tended = slices.DeleteFunc(p.tended, (*conn).tend)
}

// sweepUntil sweeps until done reports true or ctx ends.
func (p *process) sweepUntil(ctx context.Context, done func(idle bool) bool) error {
	w := waiter{awake: awakeTime}
	defer w.end()
	for !done(p.sweep()) {
		if w.pause(); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

// linger is sweepUntil for a short while, where nothing depends on the outcome.
func (p *process) linger(limit time.Duration, done func(idle bool) bool) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	_ = p.sweepUntil(ctx, done)
}

const (
	// flushTime is how long Close waits for its last messages to leave, where nothing else would send them.
	flushTime = 100 * time.Millisecond
	// handBackTime is how long Close waits to leave other code's MPI with nothing of Kolo's in it.
	handBackTime = time.Second
)

// leave follows the Close of a world.
func (p *process) leave(c *conn) error {
	switch last, retain := p.count(-1); {
	case !last || c.failed() || p.ours && retain:
		p.linger(flushTime, func(bool) bool { return c.flushed() })
		return nil
	case !p.ours:
		p.linger(handBackTime, func(idle bool) bool { return idle })
		return nil
	}
	ctx := context.Background()
	if limit := c.cfg.StartTimeout; limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	if wait := c.cfg.StallWarning; wait > 0 {
		defer time.AfterFunc(wait, func() {
			c.cfg.Logger.Warn("kolo: waiting for the other ranks to close, to finalize MPI", "rank", c.rank, "waited", wait)
		}).Stop()
	}
	err := p.finalize(ctx, c)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("after %v (see KOLO_START_TIMEOUT): %w", c.cfg.StartTimeout, err)
	}
	return err
}

// finalize ends MPI once all ranks have closed everything. If it follows the
// Close of a world, a failure in that world leaves MPI running and is no error:
// the rank that failed will not come.
func (p *process) finalize(ctx context.Context, last *conn) error {
	release, err := p.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	select {
	case <-p.started:
	default:
		return nil
	}
	switch none, _ := p.count(0); {
	case !p.ours || p.startErr != nil || p.lib.Finalized() || !none && last != nil:
		return nil
	case !none:
		return fmt.Errorf("%w: a model is still open", distributed.ErrInvalid)
	case p.live.Load() > 0 && last == nil:
		return errors.New("a call that was given up is still inside MPI")
	}
	failed := func() bool { return last != nil && (last.failed() || p.live.Load() > 0) }
	if err := p.sweepUntil(ctx, func(idle bool) bool { return idle || failed() }); err != nil {
		return fmt.Errorf("MPI is not finalized, because %s: %w", p.holdouts(), err)
	}
	p.mu.Lock()
	begin := !p.ended && !failed()
	p.ended = p.ended || begin
	p.mu.Unlock()
	if !begin {
		return nil
	}
	done := make(chan error, 1)
	go func() { done <- p.lib.Finalize() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("MPI_Finalize is waiting for other ranks: %w", ctx.Err())
	}
}

// holdouts says who keeps the conns that are left from being freed.
func (p *process) holdouts() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.tended {
		if !c.world || !c.cfg.Check {
			continue
		}
		c.mu.Lock()
		open := c.others(func(peer *peer) bool { return peer.goodbye == nil })
		c.mu.Unlock()
		if open != nil {
			return fmt.Sprintf("the ranks {%v} have not closed", groups.Of(open...))
		}
	}
	return "messages are still under way"
}
