package liveness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/kolo-go/kolo/internal/job/wire"
)

// repairDelay spares the ranks of a job that is ending from dialing each other.
const repairDelay = 50 * time.Millisecond

// neighbour is a session with another rank's Node.
type neighbour struct {
	*wire.Session[notice, notice]
	rank int
}

// add starts a session with a rank, and tells it all that still matters. Node.mu is held.
func (n *Node) add(rank int, stream io.ReadWriteCloser) {
	nb := &neighbour{wire.NewSession[notice, notice](stream, n.cfg.Timeout), rank}
	n.neighbours[nb] = true
	nb.Send(notice{Kind: hello})
	if first := n.firstLoss[n.cfg.Rank]; first != nil {
		nb.Send(notice{Kind: witness, Origin: n.cfg.Rank, First: first})
	}
	for _, loss := range n.losses {
		nb.Send(loss)
	}
	for _, g := range n.groups {
		for _, f := range g.known() {
			if f.from.Kind != lost && f.from.Kind != severed {
				nb.Send(f.from)
			}
		}
	}
	n.running.Go(func() { n.listen(nb) })
}

// listen takes in a neighbour's notices, and then judges how its session ended.
func (n *Node) listen(nb *neighbour) {
	msg, err := nb.Receive()
	greeted := err == nil
	for ; err == nil; msg, err = nb.Receive() {
		n.mu.Lock()
		if n.neighbours[nb] {
			n.hear(msg, nb)
		}
		n.mu.Unlock()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	_, silent := errors.AsType[*wire.SilenceError](err)
	switch {
	case !n.neighbours[nb]: // this Node has dropped it
	case errors.Is(err, wire.ErrTampered):
		n.sever(nb.rank, err)
	case silent:
		n.Saw(nb.rank, false)
		n.declareLost(nb.rank, fmt.Sprintf("it was silent for %v", n.cfg.Timeout))
	case !greeted: // it was gone, or was closing and never knew of this session
		n.left[nb.rank] = true
		n.repair()
	case errors.Is(err, wire.ErrGoodbye):
		n.left[nb.rank] = true
	default:
		n.Saw(nb.rank, errors.Is(err, io.EOF)) // a reset may come from the network
		n.declareLost(nb.rank, "its connection ended with no goodbye: it died, or exited without Close")
	}
	n.drop(nb)
}

// drop ends a session, after what is queued on it has been written. Node.mu is held.
func (n *Node) drop(nb *neighbour) {
	if !n.neighbours[nb] {
		return
	}
	delete(n.neighbours, nb)
	n.running.Go(nb.Close)
	time.AfterFunc(repairDelay, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.repair()
	})
}

// repair dials the wanted ranks that are not neighbours yet. Node.mu is held.
func (n *Node) repair() {
	missing := n.wanted()
	for nb := range n.neighbours {
		delete(missing, nb.rank)
	}
	for rank := range missing {
		n.dial(rank, n.cfg.Dial)
	}
}

// dial adds a neighbour at once, and connects to it in the background: first by try, and then by
// Config.Dial until it is found to be gone. Its silence thus counts from now, so a rank that is
// frozen or cut off is lost like any other. Node.mu is held.
func (n *Node) dial(rank int, try func(context.Context, int) (net.Conn, error)) {
	ctx, cancel := context.WithCancel(n.ctx)
	c := &pendingConn{cancel: cancel, dialed: make(chan struct{})}
	n.add(rank, c)
	go func() {
		defer close(c.dialed)
		c.conn, c.err = wire.Retry(ctx, func() (net.Conn, error) {
			conn, err := try(ctx, rank)
			try = n.cfg.Dial
			if errors.Is(err, ErrGone) {
				err = backoff.Permanent(err)
			}
			return conn, err
		})
	}()
}

// pendingConn is a connection whose reads and writes wait for it to be dialed.
type pendingConn struct {
	cancel context.CancelFunc
	dialed chan struct{} // closes once conn or err is set
	conn   net.Conn
	err    error
}

func (c *pendingConn) Read(p []byte) (int, error) { return c.do(net.Conn.Read, p) }

func (c *pendingConn) Write(p []byte) (int, error) { return c.do(net.Conn.Write, p) }

func (c *pendingConn) do(op func(net.Conn, []byte) (int, error), p []byte) (int, error) {
	<-c.dialed
	if c.err != nil {
		return 0, c.err
	}
	return op(c.conn, p)
}

func (c *pendingConn) Close() error {
	c.cancel()
	<-c.dialed
	if c.err != nil {
		return c.err
	}
	return c.conn.Close()
}
