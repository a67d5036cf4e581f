package spawn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/kolo-go/kolo/internal/place"
	"github.com/kolo-go/kolo/internal/rendezvous"
	"github.com/kolo-go/kolo/internal/settings"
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
	place.Program
	missing error // why this host cannot run it
}

// job is one run of a launch. Only the goroutine that called launch changes it.
type job struct {
	config
	program
	settings       settings.Settings
	ranks, own     []*rank // of the whole job, and those that this launcher starts
	secret, meetAt string
	rendezvous     *rendezvous.Server // nil if another launcher has it
	out            output
	copying        sync.WaitGroup // the goroutines on the ranks' output
	said           chan struct{}  // closes when the launcher's last line is out
	caught         chan os.Signal

	sites            []*site
	events           chan siteEvent
	ready, openCount int // sites that have become ready, and that have not ended

	peers     []*peer
	notes     chan peerEvent
	parted    chan struct{} // closes when notes are no longer read
	awaited   int           // peers that are not done
	stoppedBy error         // what stopped the job at a peer
	verdict   error         // what the peers say of the job

	started, ended, running int              // of its own ranks
	timer                   <-chan time.Time // leads to SIGTERM or, once stopping, to SIGKILL
	stopping                time.Time        // when the ranks were asked to stop
	killed, failing         bool
	interruption            error   // what stopped the job from outside
	failed                  []*rank // in order, before they were asked to stop

	restarts int  // how many runs came before this one
	final    bool // no run may follow it
	again    bool // one does
}

// launch runs a job to its end, and returns the ranks that were its to start. They
// are nil if it could not begin.
func launch(ctx context.Context, n int, p program, opts []Option) (_ []*rank, err error) {
	cfg, err := newConfig(opts)
	switch {
	case !mainCalled():
		return nil, invalid("call spawn.Main() first in main, or in TestMain")
	case err != nil:
		return nil, err
	case p.missing != nil && len(cfg.hosts) == 0:
		return nil, p.missing
	case ctx.Err() != nil:
		return nil, contextError(ctx)
	}
	if n, err = cfg.size(n); err != nil {
		return nil, err
	}
	return runWithRestarts(ctx, n, cfg, p)
}

func newJob(cfg config, p program, caught chan os.Signal) *job {
	j := &job{
		config: cfg, program: p, caught: caught,
		events: make(chan siteEvent, 16), notes: make(chan peerEvent), parted: make(chan struct{}),
	}
	j.out.closed = make(chan struct{}, 1)
	return j
}

// run is one run of the job, from its start or from a restart.
func (j *job) run(ctx context.Context, n int) (_ []*rank, err error) {
	defer func() {
		// A launcher that comes for the next run must not find this one's rendezvous.
		if j.leads() {
			j.rendezvous.Close()
		}
		j.part(err)
	}()
	if err := j.prepare(ctx, n); err != nil {
		j.announce(err)
		return nil, err
	}
	j.supervise(ctx)
	for _, r := range j.own {
		if !r.started {
			r.settle(nil, errors.New("the rank was not started"))
		} else if r.ended.IsZero() {
			r.settle(nil, errors.New("the rank's end was not seen"))
		}
	}
	j.flush(ctx)
	err = j.outcome(cmp.Or(j.out.failure(), j.closeSites()))
	j.again = j.mayRestart(err)
	return j.own, err
}

// outcome returns the job's error. The local one is about this launcher's output.
func (j *job) outcome(local error) error {
	if !j.leads() && j.interruption == nil && j.verdict != nil {
		if _, blames := errors.AsType[*RankError](j.verdict); blames || j.stoppedBy == nil {
			return j.verdict
		}
		return j.stoppedBy
	}
	return cmp.Or(j.firstFailure(), j.interruption, j.stoppedBy, j.verdict, local)
}

// prepare does all that comes before the first rank starts.
func (j *job) prepare(ctx context.Context, n int) (err error) {
	if j.node != nil && j.node.count > 1 {
		err = j.muster(ctx, n)
	} else {
		err = j.planAlone(n)
	}
	if err == nil {
		err = cmp.Or(j.describeRanks(), j.makeOutputDirs())
	}
	if err != nil {
		return err
	}
	j.openCount = len(j.sites)
	return j.openSites()
}

// supervise starts the ranks once every site is ready. It returns when nothing is
// left of them and, unless it was interrupted, the other launchers are done too.
func (j *job) supervise(ctx context.Context) {
	now, done := make(chan struct{}), ctx.Done()
	close(now)
	for j.openCount > 0 || j.awaited > 0 && j.interruption == nil {
		var startNext chan struct{}
		if j.started == len(j.own) || !j.stopping.IsZero() {
			if j.running == 0 {
				j.kill()
			}
		} else if j.ready == len(j.sites) {
			startNext = now
		}
		select {
		case <-startNext:
			if err := j.start(j.own[j.started]); err != nil {
				j.interrupt(fmt.Errorf("starting rank %d: %w", j.own[j.started].id, err), syscall.SIGTERM)
			} else {
				j.started++
				j.running++
			}
		case e := <-j.events:
			j.onEvent(e)
		case e := <-j.notes:
			j.onNote(e)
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
				j.kill()
			}
		}
	}
}

func (j *job) onEvent(e siteEvent) {
	switch e.Kind {
	case place.Ready:
		j.ready++
		e.site.shareCores(e.Cores, j.bind)
		return
	case place.Ended:
		if j.onSiteEnded(e.site, e.err); j.openCount == 0 && !j.leads() {
			j.tell(note{Done: &verdict{pack(j.out.failure()), j.final || j.out.failure() != nil}})
		}
		return
	}
	r := j.ranks[e.ID]
	if e.Kind != place.Exited {
		r.running = false
		j.running--
	}
	switch e.Kind {
	case place.Gone:
		return
	case place.NotStarted:
		j.final = true
		r.settle(nil, &startError{cmp.Or(j.Path, j.Args[0]), e.Errno})
	default:
		if r.settle(exitError(e.Status), nil); j.Task != nil {
			r.readReport(e.Report)
		}
	}
	j.onEnded(r, !j.stopping.IsZero())
}

// onLost settles a rank whose host or supervisor has gone. That is a cause even if
// the ranks that lost it have already brought the job to a stop.
func (j *job) onLost(r *rank, err error) {
	r.settle(nil, err)
	j.onEnded(r, j.interruption != nil || j.stoppedBy != nil)
}

// onEnded takes in the end of a settled rank, which may have been asked for.
func (j *job) onEnded(r *rank, asked bool) {
	if j.leads() {
		j.rendezvous.ExitedOn(r.host, r.id, cmp.Or[error](r.err, r.exit).Error())
	} else {
		j.tell(note{Ended: &ending{r.id, r.exit, pack(r.err), asked}})
	}
	if r.err != nil && !asked {
		j.failed = append(j.failed, r)
		if j.beginReport(); j.leads() && !j.failing {
			j.failing = true
			j.tell(note{Failing: true})
		}
	}
	if r.site == nil {
		return
	}
	if j.ended++; j.ended == len(j.own) && j.stopping.IsZero() {
		j.timer = time.After(leftoverPeriod)
	}
}

// beginReport begins the report period, unless the job is further on than that.
func (j *job) beginReport() {
	if j.timer == nil {
		j.timer = time.After(j.report)
	}
}
