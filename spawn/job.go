package spawn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/kolo-go/kolo/internal/keeper"
	"github.com/kolo-go/kolo/internal/rendezvous"
	"github.com/kolo-go/kolo/internal/wire"
)

const (
	maxRanks = 1 << 16

	// leftoverPeriod is how long the ranks' children may run on after the last
	// rank before they get SIGTERM: enough for a tee to finish.
	leftoverPeriod = 250 * time.Millisecond

	// sameMoment is how far apart two things may be seen that happened together.
	sameMoment = 250 * time.Millisecond

	// stallPeriod is how long an interrupted job waits for one write of output.
	stallPeriod = time.Second
)

// program is what every rank executes.
type program struct {
	path string
	args []string
	task []byte // for a worker, else nil
}

// job is one launch. Only the goroutine that called launch changes it.
type job struct {
	config
	program
	ranks      []*rank
	secret     string
	rendezvous *rendezvous.Server
	keeper     *keeper.Keeper
	out        output
	copying    sync.WaitGroup // the goroutines on the ranks' pipes
	caught     chan os.Signal

	started, ended, gone int
	timer                <-chan time.Time // leads to SIGTERM or, once stopping, to SIGKILL
	stopping             time.Time        // when the ranks were asked to stop
	interruption         error            // what stopped the job from outside
	failed               []*rank          // in order, before they were asked to stop
}

// launch runs a job to its end. The ranks are nil if it could not begin.
func launch(ctx context.Context, n int, p program, opts []Option) ([]*rank, error) {
	cfg, err := newConfig(opts)
	switch {
	case !mainCalled():
		return nil, invalid("call spawn.Main() first in main, or in TestMain")
	case err != nil:
		return nil, err
	case ctx.Err() != nil:
		return nil, contextError(ctx)
	}
	if n, err = cfg.size(n); err != nil {
		return nil, err
	}
	j := &job{config: cfg, program: p, secret: wire.NewSecret(), caught: make(chan os.Signal, 16)}
	j.out.closed = make(chan struct{}, 1)
	if j.ranks, err = planRanks(n, cfg); err != nil {
		return nil, err
	}
	if j.rendezvous, err = rendezvous.Listen("127.0.0.1:0", n, j.secret); err != nil {
		return nil, err
	}
	defer j.rendezvous.Close()
	if len(j.signals) > 0 {
		// Catching SIGPIPE turns a closed standard output into an error.
		signal.Notify(j.caught, append([]os.Signal{syscall.SIGPIPE}, j.signals...)...)
		defer signal.Stop(j.caught)
	}
	if j.keeper, err = keeper.New(inherited().forSelf().list(), n); err != nil {
		return nil, fmt.Errorf("starting the process that supervises the ranks: %w", err)
	}

	j.supervise(ctx)
	for _, r := range j.ranks {
		if !r.ended.IsZero() {
			continue
		}
		fate := errors.New("the rank was not started")
		if r.id < j.started {
			fate = errors.New("the rank's end was not seen")
		}
		r.settle(nil, cmp.Or(j.keeper.Err(), fate))
	}
	j.flush(ctx)
	return j.ranks, cmp.Or(j.firstFailure(), j.interruption, j.keeper.Err(), j.out.failure())
}

// supervise starts the ranks, and returns when nothing is left of them.
func (j *job) supervise(ctx context.Context) {
	ready, done := make(chan struct{}), ctx.Done()
	close(ready)
	for {
		if j.started == len(j.ranks) || !j.stopping.IsZero() {
			ready = nil
			if j.gone == j.started {
				j.keeper.Kill()
			}
		}
		select {
		case <-ready:
			if err := j.start(j.ranks[j.started]); err != nil {
				j.interrupt(fmt.Errorf("starting rank %d: %w", j.started, err), syscall.SIGTERM)
			} else {
				j.started++
			}
		case e, ok := <-j.keeper.Events():
			if !ok {
				return
			}
			j.onEvent(e)
		case sig := <-j.caught:
			j.onSignal(sig.(syscall.Signal))
		case <-done:
			done = nil
			j.interrupt(contextError(ctx), syscall.SIGTERM)
		case <-j.out.closed:
			j.interrupt(j.out.failure(), syscall.SIGTERM)
		case <-j.timer:
			if j.stopping.IsZero() {
				j.stop(syscall.SIGTERM)
			} else {
				j.keeper.Kill()
			}
		}
	}
}

func (j *job) onEvent(e keeper.Event) {
	r := j.ranks[e.ID]
	switch e.Kind {
	case keeper.Started:
		return
	case keeper.Gone:
		j.gone++
		return
	case keeper.NotStarted:
		j.gone++
		r.settle(nil, &startError{j.path, e.Errno})
		j.rendezvous.Exited(r.id, r.err.Error())
	case keeper.Exited:
		r.settle(exitError(e.Status), nil)
		j.rendezvous.Exited(r.id, cmp.Or[error](r.err, r.exit).Error())
	}
	j.ended++
	if !j.stopping.IsZero() {
		return
	}
	if r.err != nil {
		j.failed = append(j.failed, r)
	}
	if j.ended == len(j.ranks) {
		j.timer = time.After(leftoverPeriod)
	} else if r.err != nil && j.timer == nil {
		j.timer = time.After(j.report)
	}
}

func (j *job) onSignal(sig syscall.Signal) {
	switch sig {
	case syscall.SIGPIPE:
	case syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT:
		_, again := errors.AsType[*SignalError](j.interruption)
		switch {
		case j.stopping.IsZero():
		case again && sig == syscall.SIGINT && time.Since(j.stopping) > sameMoment:
			j.keeper.Kill() // a second Ctrl-C
		default:
			j.keeper.Signal(sig)
		}
		j.interrupt(&SignalError{sig}, sig)
	case syscall.SIGTSTP:
		j.keeper.Signal(sig)
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	default:
		j.keeper.Signal(sig)
	}
}

func (j *job) interrupt(cause error, sig syscall.Signal) {
	j.interruption = cmp.Or(j.interruption, cause)
	j.stop(sig)
}

// stop asks the ranks to end, the stopped ones too, and begins the grace period.
func (j *job) stop(sig syscall.Signal) {
	if j.stopping.IsZero() {
		j.stopping, j.timer = time.Now(), time.After(j.grace)
		j.keeper.Signal(sig)
		j.keeper.Signal(syscall.SIGCONT)
	}
}

// flush waits for the rest of the output, for as long as it takes unless the job
// is interrupted and the writer is stuck.
func (j *job) flush(ctx context.Context) {
	for _, r := range j.ranks {
		for _, pipe := range r.outputs {
			pipe.finish()
		}
	}
	flushed := make(chan struct{})
	go func() {
		j.copying.Wait()
		close(flushed)
	}()
	for {
		writes := j.out.writes.Load()
		select {
		case <-flushed:
			return
		case sig := <-j.caught:
			j.onSignal(sig.(syscall.Signal))
		case <-time.After(stallPeriod):
			if ctx.Err() != nil {
				j.interrupt(contextError(ctx), syscall.SIGTERM)
			}
			if j.interruption != nil && j.out.writes.Load() == writes {
				j.out.abandoned.Store(true)
				return
			}
		}
	}
}

// firstFailure picks the cause among the ranks that failed unasked. The order of
// their ends can mislead, as a rank's connections close before its process is
// seen to end. So ranks that say they lost a peer come last, and a death by signal
// goes before an exit at the same moment.
func (j *job) firstFailure() error {
	if len(j.failed) == 0 {
		return nil
	}
	suspects := slices.DeleteFunc(slices.Clone(j.failed), func(r *rank) bool {
		return r.lostPeer() || j.rendezvous.Bystander(r.id)
	})
	if len(suspects) == 0 {
		suspects = j.failed
	}
	first := suspects[0]
	if i := slices.IndexFunc(suspects, (*rank).signaled); i > 0 && suspects[i].ended.Sub(first.ended) < sameMoment {
		first = suspects[i]
	}
	return &RankError{first.id, first.host, first.err}
}

func contextError(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("the job was stopped: %w: %w", ctx.Err(), cause)
	}
	return fmt.Errorf("the job was stopped: %w", context.Cause(ctx))
}
