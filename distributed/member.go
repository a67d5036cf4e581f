package distributed

import (
	"cmp"
	"context"
	"errors"

	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/membership"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
)

// startMember is Init for a worker of a job whose membership changes. The next
// round assigns it a rank and a size, and the rest is as in any job.
func (c *config) startMember(ctx context.Context, w *membership.Worker) (*model, error) {
	for {
		world, err := c.startGeneration(ctx, w)
		if err != nil || !w.Member().Interim {
			return world, err
		}
		_ = world.Close() // it only had to start
	}
}

func (c *config) startGeneration(ctx context.Context, w *membership.Worker) (world *model, err error) {
	launch := w.Launch
	launch.Host = cmp.Or(c.Host, launch.Host, env.Host())
	name := cmp.Or(c.Backend, "tcp")
	open, err := c.opener(name)
	if err != nil {
		return nil, err
	}

	// While it waits, kolo status finds it under the rank that it had.
	if last := w.Member(); last != nil {
		launch.Rank, launch.Size = last.Rank, last.Size
	} else if launch.Mode == env.Elastic {
		launch.Size = 0
	}
	waited := c.announce(ctx, launch, name)
	c.Job = launch.Job
	member, err := w.Enter(ctx, c.Config)
	waited(nil)
	if err != nil {
		return nil, err
	}

	launch.Rank, launch.Size, launch.Hints.Generation = member.Rank, member.Size, member.Generation
	launch.Hints.SpansHosts, c.saw = member.SpansHosts, member.Saw
	err = member.Guard(ctx, func(ctx context.Context) (err error) {
		world, err = c.connect(ctx, launch, name, open)
		return err
	})
	if err == nil {
		return world, nil
	}
	if _, lost := errors.AsType[*PeerError](err); !lost {
		if exited, ok := errors.AsType[*rendezvous.ExitedError](err); ok {
			err = &PeerError{Rank: exited.Rank, Host: cmp.Or(exited.Host, "an unknown host"), Err: errors.New(exited.Why)}
		}
	}
	member.Quit("it could not start: " + err.Error())
	return nil, err
}
