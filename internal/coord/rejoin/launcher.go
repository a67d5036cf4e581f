package rejoin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/membership"
)

// Change is what [Launcher.Pending] returns: 0, or [membership.Added] and [membership.Removed] as bits.
type Change = membership.Change

// Policy returns what the launcher does when a worker dies, and how often it has respawned this rank.
func Policy() env.Membership {
	m, _ := env.ReadMembership() // Init reports a bad value
	return m
}

// Launcher is the membership that the process's launcher keeps. It is for one goroutine
// at a time. The zero value stands for a job with one generation, which somebody else joins.
type Launcher struct {
	opts     []distributed.Option
	recovers bool

	world  distributed.ComputationModel
	member *membership.Member // in that world; nil unless the job's membership can change
	empty  *membership.Worker // until Synced: from the worker's first Join, if that was made here, or from one after a world that it missed

	failedJoins int  // worlds in a row that did not start, though no worker ended
	newcomer    bool // the worker has come to a running elastic job, and has had no world yet
}

// NewLauncher returns the membership of whatever started this process. The options are for [distributed.Init].
func NewLauncher(opts ...distributed.Option) *Launcher {
	w, _ := backend.WorkerOf(opts) // Init reports the error
	return &Launcher{opts: opts, recovers: Policy().Mode != env.Fixed || w != nil && w.Coordinated}
}

// maxFailedJoins stops workers that cannot reach each other, which another round will not help.
const maxFailedJoins = 3

// errJoinAgain tells a [Loop] that a world did not start, and that the next round's may.
var errJoinAgain = errors.New("the world did not start")

// Join leaves the last generation, so that no rank waits there for this one, and makes one attempt
// to join the next. Call it from a [Loop]. Only the job's first round is bounded by the start timeout.
func (l *Launcher) Join(ctx context.Context) (_ distributed.ComputationModel, err error) {
	_ = l.Leave(nil)                 // what is wrong with a world that is being replaced no longer matters
	w, _ := backend.WorkerOf(l.opts) // Init reports the error
	if w == nil {
		l.world, err = distributed.Init(ctx, l.opts...)
		return l.world, err
	}
	before := w.Member()
	if before == nil {
		w.Empty.Store(true)
	}
	l.world, err = distributed.Init(ctx, l.opts...)
	if w.Empty.Load() && (before == nil || w.Coordinated) {
		l.empty = w
	}
	l.member = w.Member()
	if l.member == before { // no round was held: Init failed first, or the options describe another job
		l.member = nil
	}
	if l.member == nil || ctx.Err() != nil || !LostPeer(err) && !errors.Is(err, context.DeadlineExceeded) {
		l.failedJoins, l.newcomer = 0, false
		return l.world, err
	}

	// A round was held, but its members could not connect.
	l.failedJoins++
	if before == nil {
		l.newcomer = w.Mode == env.Elastic && l.member.Since > 1 && !w.Coordinated
	} else if before.Endings != l.member.Endings {
		l.failedJoins = 1
	}
	err = fmt.Errorf("the same workers failed %d times to connect to each other: %w", l.failedJoins, err)
	switch {
	case l.newcomer && l.failedJoins >= maxFailedJoins-1:
		return nil, err // it gives up first, since the others may do without it
	case l.failedJoins >= maxFailedJoins:
		_ = w.GiveUp(ctx, err.Error()) // this fails only if the launcher has gone
		return nil, err
	}
	return nil, errJoinAgain
}

// Leave closes the last generation's world. If there is a cause, the other ranks hear it.
func (l *Launcher) Leave(cause error) error {
	if l.world == nil {
		return nil
	}
	if cause != nil {
		l.world.Abort(cause)
	}
	return l.world.Close()
}

// Recovers reports whether another generation can follow the first.
func (l *Launcher) Recovers() bool { return l.recovers }

// Late reports, after a Join, whether the worker has missed a world and has yet to get the job's state.
func (l *Launcher) Late() bool { return l.empty != nil && l.member != nil && l.member.Since > 1 }

// Synced notes that the worker has the job's state. Until some other worker
// has it, the launcher keeps one that it wants to remove.
func (l *Launcher) Synced() {
	if l.empty != nil {
		l.empty.Empty.Store(false)
		l.empty = nil
	}
}

// Pending returns how the membership would change if the ranks joined a new round.
// It reads what the launcher last sent, so ranks may see a change at different times.
func (l *Launcher) Pending() Change {
	if l.member == nil {
		return 0
	}
	return l.member.Pending()
}

// Part is a collective that follows a commit at which some rank is to be removed. See [membership.Member.Part].
func (l *Launcher) Part(ctx context.Context, world distributed.ComputationModel) error {
	if l.member == nil {
		return nil
	}
	return l.member.Part(func(leaving bool) ([]bool, error) {
		return distributed.AllGatherObject(ctx, world, leaving, distributed.Tag("elastic parting"))
	})
}

// Attend covers one run of a coordinator's worker. Until end is called, SIGTERM asks for the worker's removal, and a run that
// ends in an error takes it out of the job. Kolo's launcher needs neither: there the signal stops the job, and it sees workers exit.
func (l *Launcher) Attend() (end func(error)) {
	w, _ := backend.WorkerOf(l.opts) // Init reports the error
	if !l.recovers || w == nil || !w.Coordinated {
		return func(error) {}
	}
	signals, stopped := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(signals, syscall.SIGTERM)
	go func() {
		select {
		case <-signals:
			w.Leave()
		case <-stopped:
		}
	}()
	return func(err error) {
		signal.Stop(signals)
		if close(stopped); err != nil {
			w.Retire()
		}
	}
}

// Finish votes at the launcher that the work is done. It returns true once all members of
// the generation have voted, and from then on nobody is replaced. It returns false as soon as
// one has died or joined a newer round: the caller recovers and votes again. All that vote get
// the same answer. In a job with one generation it is true at once. The world may be closed.
func (l *Launcher) Finish(ctx context.Context) (done bool, err error) {
	if l.member == nil {
		return true, nil
	}
	return l.member.Finish(ctx)
}

// GiveUp tells the launcher that the job cannot recover, and returns once it knows. The launcher
// stops the job and reports the cause. In a job with one generation GiveUp does nothing.
func (l *Launcher) GiveUp(ctx context.Context, cause error) error {
	w, err := backend.WorkerOf(l.opts)
	if w == nil {
		return err
	}
	return w.GiveUp(ctx, fmt.Sprint(cause))
}
