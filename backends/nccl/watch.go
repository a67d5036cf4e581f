package nccl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kolo-go/kolo/distributed/driver"
)

var errClosed = errors.New("the model was closed")

// watch keeps an eye on work that nobody waits for, so that a failure ends its kernels, and reaches the other ranks.
func (c *conn) watch() {
	on := c.collectives
	if on.idle() || on.failure() != nil || c.watched.Swap(true) {
		return
	}
	c.world.gpu.unawaited.Add(1)
	c.watching.Go(func() {
		defer c.world.gpu.unawaited.Add(-1)
		for {
			select {
			case <-c.closed:
				return
			case <-time.After(watchPeriod):
			}
			var done bool
			err := on.run(context.Background(), c.fault, func() (err error) {
				if done, err = on.done(c.fault); !done && err == nil {
					err = c.fault()
				}
				return err
			})
			if c.watched.Store(false); err != nil || on.idle() || c.watched.Swap(true) {
				return
			}
		}
	})
}

// announce tells the other ranks of this one's failure on its GPU, unless that is the loss of one.
func (c *conn) announce(cause error) {
	if _, lost := errors.AsType[*driver.PeerError](cause); lost {
		return
	}
	if errors.Is(cause, context.Canceled) || errors.Is(cause, context.DeadlineExceeded) {
		cause = fmt.Errorf("gave up on %s: %w", *cmp.Or(c.doing.Load(), new("its work on the GPU")), cause)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.closed:
	default:
		c.Abort(cause)
	}
}
