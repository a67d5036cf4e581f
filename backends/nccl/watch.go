package nccl

import (
	"context"
	"errors"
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
	c.watching.Go(func() {
		for {
			select {
			case <-c.closed:
				return
			case <-time.After(watchPeriod):
			}
			var done bool
			err := on.run(context.Background(), c.fault, func() (err error) {
				if done, err = on.done(); !done && err == nil {
					err = c.fault()
				}
				return err
			})
			if _, lost := errors.AsType[*driver.PeerError](err); err != nil && !lost {
				c.Abort(err)
			}
			if c.watched.Store(false); err != nil || on.idle() || c.watched.Swap(true) {
				return
			}
		}
	})
}
