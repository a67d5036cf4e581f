package tcp

import (
	"context"
	"time"

	"github.com/kolo-go/kolo/internal/algo"
	"github.com/kolo-go/kolo/internal/hook"
	"github.com/kolo-go/kolo/internal/link"
)

// channel carries the messages in one direction between this rank and another.
type channel struct {
	waiter *link.Waiter
	link   algo.Link
}

func (c *conn) guardMessage() (time.Duration, error) {
	if f := c.health.MessageFault(); f != nil {
		return 0, faultError{*f}
	}
	return 0, nil
}

// message runs a transfer on the channel to or from a peer.
func (c *conn) message(ctx context.Context, peer int, up bool, transfer func(algo.Link, []byte) error, buf []byte) (err error) {
	key := slotKey{peer, laneDown}
	if up {
		key.lane = laneUp
	}
	c.mu.Lock()
	ch := c.channels[key]
	if ch == nil {
		ch = &channel{waiter: link.NewWaiter(c.job.poller, c.job.patience, c.guardMessage)}
		c.channels[key] = ch
	}
	c.mu.Unlock()

	ch.waiter.Begin(ctx)
	if ch.waiter.SetPatience(c.job.patience); hook.IsIdle(ctx) {
		ch.waiter.SetPatience(link.Patience{})
	}
	if ch.link == nil {
		ch.link, err = c.link(ch.waiter, key)
	}
	if err == nil {
		err = transfer(ch.link, buf)
	}
	if err == nil {
		err = ch.waiter.Flush()
	}
	if err != nil {
		return c.diagnose(ctx, err, c.health.MessageFault, true)
	}
	return nil
}

func (c *conn) Send(ctx context.Context, buf []byte, to int) error {
	if f := c.health.MessageFault(); f != nil {
		return c.blame(*f)
	}
	return c.message(ctx, to, c.rank < to, algo.Send, buf)
}

// Recv looks for a fault only when it must wait, so that what has arrived is delivered.
func (c *conn) Recv(ctx context.Context, buf []byte, from int) error {
	return c.message(ctx, from, from < c.rank, algo.Recv, buf)
}
