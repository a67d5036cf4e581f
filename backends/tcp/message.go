package tcp

import (
	"context"
	"time"

	"github.com/kolo-go/kolo/backends/tcp/internal/algo"
	"github.com/kolo-go/kolo/backends/tcp/internal/transport"
	"github.com/kolo-go/kolo/distributed/driver"
)

// The channels of the links between two ranks of a group. Messages and packets each have one
// for each direction, so that they can all run together, and beside a collective.
const (
	channelCollective uint8 = 0 // both directions of all collectives
	channelMessages   uint8 = 1 // from the lower rank to the higher; the next is the way back
	channelPackets    uint8 = 3 // the same
)

// route is the direction of some messages, between this rank and another.
type route struct{ from, to int }

// channel returns the route's, given the first of a pair.
func (r route) channel(first uint8) uint8 {
	if r.from < r.to {
		return first
	}
	return first + 1
}

// mailbox carries the messages, or the packets, of one route. It belongs to the call that is using it.
type mailbox struct {
	peer    int
	channel uint8
	waiter  *transport.Waiter
	link    transport.Link // nil until it is first used
	arenas  *algo.Arenas   // of a mailbox for messages
	flow
	long bool // the call receives a long message, whose Send has begun and may yet succeed
}

// flow tells whether data is arriving.
type flow struct {
	arrived int64     // the bytes that had come at flowed
	flowed  time.Time // when a wait last found that much more had
}

func (f *flow) see(arrived int64) {
	if arrived-f.arrived > driver.EagerLimit {
		f.arrived, f.flowed = arrived, time.Now()
	}
}

// grace returns for how much longer a fault must not end a wait, as what is arriving may be of a Send that succeeded.
func (f *flow) grace() time.Duration { return causeWait - time.Since(f.flowed) }

// newMailbox returns a mailbox that wakes at a fault. c.mu is held.
func (c *conn) newMailbox(r route, channels uint8) *mailbox {
	box := &mailbox{peer: r.from + r.to - c.rank, channel: r.channel(channels)}
	box.waiter = transport.NewWaiter(c.job.policy, func() (time.Duration, error) { return c.guardMessage(box) })
	if r.from == c.rank {
		box.waiter.OnFull(func() { c.urge(box.peer) })
	}
	c.waiters = append(c.waiters, box.waiter)
	return box
}

// begin starts a call on a mailbox, and makes its link the first time. end must follow.
func (c *conn) begin(ctx context.Context, box *mailbox) (err error) {
	box.waiter.Begin(ctx)
	if box.link == nil {
		box.link, err = c.links.Link(box.waiter, c.members.ParentRank(box.peer), box.channel)
	}
	return err
}

// end returns the outcome of a call, once its data is on its way.
func (box *mailbox) end(err error) error {
	if err == nil {
		err = box.waiter.Flush()
	}
	box.waiter.End()
	return err
}

// mailbox returns the mailbox for a route, which it makes the first time.
func (c *conn) mailbox(r route) *mailbox {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.mailboxes[r] == nil {
		box := c.newMailbox(r, channelMessages)
		box.arenas, c.mailboxes[r] = &algo.Arenas{Memory: c.newArenas(box.waiter)}, box
	}
	return c.mailboxes[r]
}

// guardMessage ends a wait after a fault.
func (c *conn) guardMessage(box *mailbox) (time.Duration, error) {
	if s, ok := box.link.(*transport.Stream); ok {
		box.see(s.Arrived())
	}
	f := c.health.MessageFault()
	if f == nil {
		return 0, nil
	}
	if box.long && f.Rank != box.peer {
		box.long, box.flowed = false, time.Now()
	}
	if rest := box.grace(); rest > 0 {
		return rest, nil
	}
	return 0, faultError{*f}
}

// message runs a transfer on a route.
func (c *conn) message(ctx context.Context, r route, buf []byte) error {
	box := c.mailbox(r)
	box.long = len(buf) > driver.EagerLimit && r.to == c.rank
	err := c.begin(ctx, box)
	if err == nil {
		arenas := box.arenas
		if _, onSockets := box.link.(*transport.Stream); onSockets {
			arenas = nil
		}
		if r.to == c.rank {
			err = algo.Recv(box.link, buf, r.from, arenas)
		} else {
			err = algo.Send(box.link, buf, arenas)
		}
	}
	if err = box.end(err); err != nil {
		return c.diagnose(ctx, err, c.health.MessageFault, true)
	}
	return nil
}

func (c *conn) Send(ctx context.Context, buf []byte, to int) error {
	if f := c.health.MessageFault(); f != nil {
		return c.blame(*f)
	}
	return c.message(ctx, route{c.rank, to}, buf)
}

// Recv looks for a fault only when it must wait, so that what has arrived is delivered.
func (c *conn) Recv(ctx context.Context, buf []byte, from int) error {
	return c.message(ctx, route{from, c.rank}, buf)
}
