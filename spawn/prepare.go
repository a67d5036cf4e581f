package spawn

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/kolo-go/kolo/internal/errs"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/membership"
	"github.com/kolo-go/kolo/internal/job/netaddr"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
	"github.com/kolo-go/kolo/internal/job/wire"
	"github.com/kolo-go/kolo/spawn/internal/multinode"
	"github.com/kolo-go/kolo/spawn/internal/output"
	"github.com/kolo-go/kolo/spawn/internal/supervisor"
)

// partingTime is more than a launcher needs to leave its peers at the end of a run.
const partingTime = 4 * time.Second

// prepare completes the plan for n ranks, and opens or finds the rendezvous. If it fails, nothing is left open.
func (j *job) prepare(ctx context.Context, n int) (err error) {
	j.group = &multinode.Group{}
	switch {
	case j.coordinator != "":
		err = j.planGuests(n)
	case j.mpi != nil:
		err = j.untilStopped(ctx, func(ctx context.Context) error { return j.planMPI(ctx, n) })
	case j.elastic != nil:
		err = j.planElastic(n)
	case j.hasPeers():
		err = j.untilStopped(ctx, func(ctx context.Context) error { return j.joinNodes(ctx, n) })
	default:
		err = j.planAlone(n)
	}
	if err == nil && j.output.Dir != "" {
		err = output.MakeDir(j.output.Dir)
	}
	if err == nil && j.elastic == nil && !j.hasPeers() && !j.Guests { // an elastic job must first know its hosts
		err = j.listen(n)
	}
	if err != nil {
		j.group.Tell(j.StopNote(err))
		j.group.Tell(supervisor.Note{Kind: supervisor.NodeDone, Final: true})
		j.closeRendezvous()
		j.group.Close()
	}
	return err
}

// listen opens the rendezvous of a job that has no other launcher.
func (j *job) listen(n int) error {
	listen := netaddr.Loopback
	if j.networked {
		listen = netaddr.ListenRendezvous
	}
	l, err := listen(j.settings.Network, 0)
	if err != nil {
		return err
	}
	j.secret = wire.NewSecret()
	if j.mpi != nil {
		j.filed = j.fileSecret()
	}
	j.group.Rendezvous, j.group.Addr = rendezvous.Serve(l, n, j.secret), l.List()
	j.collectTrace()
	if j.mode == env.Fixed {
		return nil
	}
	if j.Elastic != nil {
		n = j.Elastic.Min
	}
	j.members = membership.Serve(j.group.Rendezvous, j.mode, n)
	j.changes = j.members.Changed()
	j.members.Limit(membership.Limits{Start: j.timeToStart(j.settings.StartTimeout), Collective: j.settings.CollectiveTimeout})
	return nil
}

func (j *job) closeRendezvous() {
	j.members = nil
	j.filed.remove()
	if j.group.Rendezvous != nil {
		j.group.Rendezvous.Close()
	}
}

// sharedSecret returns the user's secret, for a job that reaches beyond this launcher. need begins the error if there is none.
func (j *job) sharedSecret(need string) (string, error) {
	secret, err := env.Secret(j.launcherVars()...)
	switch {
	case j.settingsErr != nil:
		return "", j.settingsErr
	case err != nil:
		return "", errs.Invalid("%w", err)
	case secret == "":
		return "", errs.Invalid("%s: %s", need, env.MakeSecret)
	}
	return secret, nil
}

// joinNodes meets the other launchers, and plans the job with n ranks on this host.
func (j *job) joinNodes(ctx context.Context, n int) (err error) {
	j.Node = j.node.rank
	if j.secret, err = j.sharedSecret(fmt.Sprintf("a job of %d launchers needs a secret that they share", j.node.count)); err != nil {
		return err
	}
	c := multinode.Config{
		Node: multinode.Node{
			Rank: j.Node, Nodes: j.node.count, Host: j.Host, Ranks: n, Restarts: j.Restarts, MaxRestarts: j.MaxRestarts,
			Site: netaddr.SiteOf(j.Host), Traced: j.tracePath != "",
		},
		Master: j.node.master, Secret: j.secret, Network: j.settings.Network, PeerTimeout: j.settings.PeerTimeout, MaxRanks: maxRanks,
	}
	if j.MaxRestarts > 0 { // this launcher may stand in for one that was killed, which the others have yet to act on
		c.RejoinPeriod = c.PeerTimeout + j.Report + j.Grace.Ended + partingTime
	}
	limit := j.timeToStart(j.settings.StartTimeout)
	ctx, cancel := withLimit(ctx, limit, fmt.Errorf("the start timeout of %v has passed", limit))
	defer cancel()
	group, err := multinode.Join(ctx, c)
	if err != nil {
		return err
	}
	j.group = group
	j.collectTrace()
	return j.planNodes(group.Nodes)
}

// withLimit is [context.WithTimeoutCause], but 0 is no limit.
func withLimit(ctx context.Context, limit time.Duration, cause error) (context.Context, context.CancelFunc) {
	if limit == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, limit, cause)
}

// untilStopped runs a step that may wait, and cancels it when a signal comes that would stop the
// job. If that or ctx has stopped the job, the error says so, however the step has ended.
func (j *job) untilStopped(ctx context.Context, step func(context.Context) error) error {
	stepCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var watcher sync.WaitGroup
	stepped := make(chan struct{})
	watcher.Go(func() {
		for {
			select {
			case <-stepped:
				return
			case caught := <-j.caught:
				if sig := caught.(syscall.Signal); supervisor.Stops(sig) {
					cancel(&SignalError{sig})
				} else if sig == syscall.SIGTSTP {
					suspend()
				}
			}
		}
	})
	err := step(stepCtx)
	close(stepped)
	watcher.Wait() // later signals stay in the channel, for the supervisor
	cause := context.Cause(stepCtx)
	switch {
	case cause == nil || errors.Is(err, cause):
		return err
	case ctx.Err() != nil:
		return contextError(ctx)
	}
	return cause
}

func suspend() { _ = syscall.Kill(syscall.Getpid(), syscall.SIGSTOP) }
