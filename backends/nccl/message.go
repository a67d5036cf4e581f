package nccl

import (
	"context"

	"github.com/kolo-go/kolo/internal/gpu/libnccl"
)

// A group's communicator starts only once all its ranks use it, so each direction between two ranks gets one of its
// own, with its first message. The sender waits on the host until the receiver is there: that is free, and notices a
// receiver that closes. The receiver then has the sender's proposal for the turn, and answers with the later of that and its own.
// At the end each tells the other that its kernel has ended well, since an aborted one can end its peer's too.

// route is a direction between two ranks.
type route struct{ from, to int }

// The ranks within a route's communicator.
const (
	sender = iota
	receiver
)

func (c *conn) pair(r route) *comm {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pairs[r] == nil {
		c.pairs[r] = c.world.gpu.newComm(c.announce)
	}
	return c.pairs[r]
}

func (d device) Send(ctx context.Context, buf []byte, to int) error {
	c, pair := d.c, d.c.pair(route{d.c.Rank(), to})
	var id libnccl.ID
	err := c.signals[receiver].Recv(ctx, id.Bytes[:], to)
	if err == nil && len(buf) > 0 && !pair.started {
		if err = c.startComm(ctx, pair, id, sender, 2); err == nil { // which may take the receiver longer
			err = c.signals[receiver].Recv(ctx, id.Bytes[:], to)
		}
	}
	if err != nil || len(buf) == 0 {
		return err
	}
	ask := func(s *stamp) error {
		if err := c.signals[sender].Send(ctx, s[:], to); err != nil {
			return err
		}
		return c.signals[receiver].Recv(ctx, s[:], to)
	}
	if err := pair.perform(ctx, c.fault, ask, func(q libnccl.Queue) error { return q.Send(pointer(buf), len(buf), receiver) }); err != nil {
		return err
	}
	return ask(new(stamp))
}

func (d device) Recv(ctx context.Context, buf []byte, from int) (err error) {
	c, pair := d.c, d.c.pair(route{from, d.c.Rank()})
	var id libnccl.ID
	if len(buf) > 0 && !pair.started {
		if id, err = c.newID(ctx, pair); err == nil {
			err = c.signals[receiver].Send(ctx, id.Bytes[:], from)
		}
		if err == nil {
			err = c.startComm(ctx, pair, id, receiver, 2)
		}
	}
	if err == nil {
		err = c.signals[receiver].Send(ctx, id.Bytes[:], from)
	}
	if err != nil || len(buf) == 0 {
		return err
	}
	var theirs stamp
	if err := c.signals[sender].Recv(ctx, theirs[:], from); err != nil {
		return err
	}
	err = pair.perform(ctx, c.fault, func(s *stamp) error {
		*s = newStamp(max(s.time(), theirs.time()), theirs.nonce())
		return c.signals[receiver].Send(ctx, s[:], from)
	}, func(q libnccl.Queue) error { return q.Recv(pointer(buf), len(buf), sender) })
	if err == nil {
		err = c.signals[sender].Recv(ctx, theirs[:], from)
	}
	if err != nil {
		return err
	}
	return c.signals[receiver].Send(ctx, theirs[:], from)
}
