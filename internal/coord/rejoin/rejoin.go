// Package rejoin is a worker's side of a job whose membership can change.
//
// Such a job runs in generations. A generation begins when the workers join a round of the
// launcher's rendezvous, which assigns their ranks and gives each a new world. It ends when a
// rank is lost or the hosts change. The survivors then leave their worlds and join again.
// [Loop] is that cycle, and [Launcher] is the worker's link to the launcher.
package rejoin

import (
	"context"
	"errors"

	"github.com/kolo-go/kolo/distributed"
)

// Loop runs some work in one generation after another.
type Loop struct {
	// Join returns the next generation's world.
	Join func(ctx context.Context) (distributed.ComputationModel, error)
	// Run does the work in that world.
	Run func(ctx context.Context, world distributed.ComputationModel) error
	// Retry reports whether a new generation may cure an error of Run's.
	Retry func(err error) bool
	// Leave ends a generation whose error is to be retried.
	Leave func(cause error)
}

// Do returns once Run has succeeded or has failed for good, and leaves that world open. An error
// of Join's is final, unless it is a [Launcher]'s report that a round was held and its world did not start.
func (l Loop) Do(ctx context.Context) error {
	for {
		world, err := l.Join(ctx)
		if errors.Is(err, errJoinAgain) {
			continue
		}
		if err != nil {
			return err
		}
		if err = l.Run(ctx, world); err == nil || ctx.Err() != nil || !l.Retry(err) {
			return err
		}
		l.Leave(err)
	}
}

// LostPeer reports whether err names a rank that died, froze or left.
func LostPeer(err error) bool {
	_, lost := errors.AsType[*distributed.PeerError](err)
	return lost
}

// Config is what the options of elastic.Run set.
type Config struct {
	Membership Membership // nil for the launcher's
	Model      []distributed.Option
}

// Membership is one worker's view of the job. [Launcher] has the meaning of each method.
// The other implementations are hvd's, which wraps that, and the simulations of tests.
type Membership interface {
	Join(ctx context.Context) (distributed.ComputationModel, error)
	Leave(cause error) error
	Recovers() bool
	Late() bool
	Synced()
	Pending() Change
	Part(ctx context.Context, world distributed.ComputationModel) error
	Attend() (end func(error))
	Finish(ctx context.Context) (done bool, err error)
	GiveUp(ctx context.Context, cause error) error
}
