// Package roster is where elastic's run loop gets its generations: from the
// launcher, from an hvd instance that wraps that, or from a test's simulation.
package roster

import (
	"context"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/member"
	"github.com/kolo-go/kolo/internal/rendezvous"
)

// Config is what the options of elastic.Run set.
type Config struct {
	Roster Roster // nil for the launcher's
	Model  []distributed.Option
}

// Roster is one worker's view of the job's membership.
type Roster interface {
	// Join leaves the last generation, if there was one, and returns the next one's world.
	Join(ctx context.Context) (distributed.ComputationModel, error)
	// End leaves the last generation, with the loop's error.
	End(cause error) error
	Policy
}

// Policy is the part of a [Roster] that the launcher decides. See package member.
type Policy interface {
	// Recovers reports whether another generation can follow the first.
	Recovers() bool
	// Late reports whether the worker took no part in the job's first round. It follows a Join,
	// and holds only in the worker's first loop: all workers start a later one together.
	Late() bool
	Pending(m distributed.ComputationModel) member.Change
	Finish(ctx context.Context, m distributed.ComputationModel) (done bool, err error)
	GiveUp(ctx context.Context, cause error) error
}

// Fixed is the policy of a job with one generation.
type Fixed struct{}

// Recovers is false.
func (Fixed) Recovers() bool { return false }

// Late is false.
func (Fixed) Late() bool { return false }

// Pending is none.
func (Fixed) Pending(distributed.ComputationModel) member.Change { return member.None }

// Finish is done at once.
func (Fixed) Finish(context.Context, distributed.ComputationModel) (bool, error) { return true, nil }

// GiveUp does nothing.
func (Fixed) GiveUp(context.Context, error) error { return nil }

// Launcher returns the roster of whatever started this process.
func Launcher(opts ...distributed.Option) Roster { return &launcher{opts: opts} }

type launcher struct {
	opts  []distributed.Option
	world distributed.ComputationModel
	fresh bool // this roster made the worker's first Join, and has seen no loop finish
}

func (l *launcher) Join(ctx context.Context) (_ distributed.ComputationModel, err error) {
	_ = l.End(nil) // what is wrong with a world that is being replaced no longer matters
	if ctx != nil {
		if w, _ := rendezvous.Self(ctx); w != nil && w.Seat() == nil { // Join reports the error
			l.fresh = true
		}
	}
	l.world, err = member.Join(ctx, l.opts...)
	return l.world, err
}

func (l *launcher) End(cause error) error {
	if l.world == nil {
		return nil
	}
	if cause != nil {
		l.world.Abort(cause)
	}
	return l.world.Close()
}

func (*launcher) Recovers() bool { return member.Mode() != member.Fixed }

func (l *launcher) Late() bool { return l.fresh && member.Late(l.world) }

func (*launcher) Pending(m distributed.ComputationModel) member.Change { return member.Pending(m) }

func (l *launcher) Finish(ctx context.Context, m distributed.ComputationModel) (bool, error) {
	done, err := member.Finish(ctx, m)
	l.fresh = l.fresh && !done
	return done, err
}

func (*launcher) GiveUp(ctx context.Context, cause error) error { return member.GiveUp(ctx, cause) }
