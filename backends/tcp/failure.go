package tcp

import (
	"context"
	"errors"
	"time"

	"github.com/kolo-go/kolo/backends/tcp/internal/liveness"
	"github.com/kolo-go/kolo/backends/tcp/internal/transport"
	"github.com/kolo-go/kolo/distributed/driver"
)

// faultError carries a fault out of a wait.
type faultError struct{ liveness.Fault }

func (e faultError) Error() string { return e.Cause }

// blame passes a fault on to the ranks that may wait for this one, and returns it as the caller's error.
func (c *conn) blame(f liveness.Fault) error {
	c.health.Break(f)
	err := driver.ErrFinished
	if !f.Finished {
		err = errors.New(f.Cause)
	}
	return &driver.PeerError{Rank: f.Rank, Host: c.topology.Host(f.Rank), Err: err, First: f.First}
}

// causeWait is how long a rank whose link broke waits to hear why. The peer
// may only have left because of another rank, which is the one to name.
const causeWait = 500 * time.Millisecond

// diagnose turns the error that ended a transfer into the caller's. After a broken link it waits up to
// causeWait for fault to name the first cause, and only then blames the peer. A message does not
// wait if the peer is known to have closed.
func (c *conn) diagnose(ctx context.Context, err error, fault func() *liveness.Fault, message bool) error {
	if f, ok := errors.AsType[faultError](err); ok {
		return c.blame(f.Fault)
	}
	broken, ok := errors.AsType[*transport.BrokenError](err)
	if !ok {
		return err
	}
	own := liveness.Fault{Rank: c.members.GroupRank(broken.Peer), Cause: c.job.control.BrokenConnection(broken.Peer, broken.Err)}
	for deadline := time.Now().Add(causeWait); ; time.Sleep(time.Millisecond) {
		if f := fault(); f != nil {
			return c.blame(*f)
		}
		someClosed, peerClosed := c.health.Closed(own.Rank)
		own.Finished, own.First = message && someClosed, c.health.FirstLoss(own.Rank)
		if message && peerClosed || ctx.Err() != nil {
			return c.blame(own)
		}
		if time.Now().After(deadline) {
			c.job.control.Saw(broken.Peer, false)
			return c.blame(own)
		}
	}
}

// guardCollective is the [transport.Guard] of collectives. It ends a wait that cannot succeed.
func (c *conn) guardCollective() (time.Duration, error) {
	if f := c.health.CallFault(); f != nil {
		return 0, faultError{*f}
	}
	return 0, nil
}
