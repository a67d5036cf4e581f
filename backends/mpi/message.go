package mpi

import (
	"context"
	"time"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/hook"
	"github.com/kolo-go/kolo/internal/libmpi"
)

// A short message is sent from a copy, without waiting. A long one is sent from
// the caller's memory, a chunk at a time, each once the receiver has called for
// it. MPI gets the receiver's memory only when the message is there.
const (
	shortMessage = driver.EagerLimit
	maxParcels   = 64 // short messages to one rank that MPI has not finished with
	messageChunk = 16 << 20
)

// parcel is an operation that goes on after its call has returned.
type parcel struct {
	request *libmpi.Request
	peer    int
}

// post sends a copy of buf without waiting. c.mu is held.
func (c *conn) post(buf []byte, to int, l lane) error {
	r := c.lib.Request()
	err := r.SendCopy(c.comm, buf, to, l.tag())
	if err == nil {
		if l < nCounted {
			c.peers[to].sent[l]++
		}
		_, err = r.Test()
	}
	c.leaveRunning(r, to)
	return err
}

// leaveRunning releases r, at once or when its operation ends. c.mu is held.
func (c *conn) leaveRunning(r *libmpi.Request, peer int) {
	if !r.Active() {
		r.Release()
		return
	}
	c.pending = append(c.pending, parcel{r, peer})
	c.peers[peer].parcels++
}

// locked runs f with c.mu held, and then sees to it that what f left running is tended.
func (c *conn) locked(f func() error) error {
	c.mu.Lock()
	err := f()
	needy := len(c.pending) > 0 || c.own != nil
	c.mu.Unlock()
	if needy {
		self.watch(c)
	}
	return err
}

func (c *conn) Send(ctx context.Context, buf []byte, to int) error {
	guard := func() error { return c.messageFault(ctx, to, nCounted) }
	if c.troubled.Load() {
		if err := guard(); err != nil {
			return err
		}
	}
	if len(buf) <= shortMessage {
		return await(c.patient(), func() (room bool, err error) {
			err = c.locked(func() error {
				if c.peers[to].parcels >= maxParcels {
					c.collect()
					return nil
				}
				room = true
				return c.post(buf, to, laneMessage)
			})
			return room, err
		}, guard)
	}
	return inChunks(len(buf), messageChunk, func(offset, n int) error {
		if err := c.take(ctx, nil, to, laneReady); err != nil {
			return err
		}
		r := c.lib.Request()
		err := r.Send(c.comm, window(buf, offset, n), to, laneMessage.tag())
		if err != nil {
			r.Release()
			return err
		}
		c.peers[to].sent[laneMessage]++
		return c.finish(ctx, r, to, true)
	})
}

func (c *conn) Recv(ctx context.Context, buf []byte, from int) error {
	if len(buf) <= shortMessage {
		return c.take(ctx, buf, from, laneMessage)
	}
	return inChunks(len(buf), messageChunk, func(offset, n int) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := c.locked(func() error { return c.post(nil, from, laneReady) }); err != nil {
			return err
		}
		if err := c.take(ctx, window(buf, offset, n), from, laneMessage); err != nil {
			return err
		}
		// A sender that has heard of this rank's fault no longer keeps its buffer still.
		return c.locked(func() error { return c.errorOf(c.own) })
	})
}

// take receives the next message on a lane. It looks for a fault only when it
// must wait, so that what has arrived is delivered.
func (c *conn) take(ctx context.Context, buf []byte, from int, l lane) error {
	r, w := c.lib.Request(), c.patient()
	if hook.IsIdle(ctx) {
		w = waiter{}
	}
	guard := func() error { return c.messageFault(ctx, from, l) }
	if len(buf) <= libmpi.PairSize {
		return c.takeCopy(r, w, guard, buf, from, l)
	}
	err := await(w, func() (bool, error) { return r.Probe(c.comm, from, l.tag()) }, guard)
	if err == nil {
		err = r.Recv(c.comm, buf, from, l.tag())
	}
	if err != nil {
		r.Release()
		return err
	}
	c.peers[from].taken[l]++
	return c.finish(ctx, r, from, false)
}

// takeCopy is take for a message that MPI sends at once. Waiting in a receive,
// on r's own memory, takes half as long as probing first.
func (c *conn) takeCopy(r *libmpi.Request, w waiter, guard func() error, buf []byte, from int, l lane) error {
	got, err := r.RecvCopy(c.comm, len(buf), from, l.tag())
	if err != nil {
		r.Release()
		return err
	}
	var fault error // an error of Test leaves no request to cancel
	err = await(w, r.Test, func() error {
		fault = guard()
		return fault
	})
	if fault != nil && c.withdraw(r) {
		r.Release()
		return err
	}
	c.peers[from].taken[l]++
	if r.Active() {
		return c.locked(func() error {
			c.leaveRunning(r, from)
			return err
		})
	}
	copy(buf, got)
	r.Release()
	return nil
}

// withdraw reports whether a receive has ended without taking a message. Cancelling
// is local, so one that is still under way after graceTime has matched a message.
func (c *conn) withdraw(r *libmpi.Request) bool {
	ctx, cancel := context.WithTimeout(context.Background(), graceTime)
	defer cancel()
	if r.Cancel() != nil || await(c.patient(), r.Test, ctx.Err) != nil {
		return false
	}
	cancelled, err := r.Cancelled()
	return cancelled || err != nil
}

// finish waits for an operation on the caller's memory, and releases r. After a
// fault it gives the operation time to end, unless it is a send that nobody wants.
func (c *conn) finish(ctx context.Context, r *libmpi.Request, peer int, sending bool) error {
	var since time.Time
	err := await(c.eager(), r.Test, func() error {
		c.mu.Lock()
		c.listen()
		unwanted, trouble := sending && c.peers[peer].broken, c.own != nil || c.firstBreak() != nil
		c.mu.Unlock()
		if since.IsZero() && (trouble || ctx.Err() != nil) {
			since = time.Now()
		}
		if unwanted || !since.IsZero() && time.Since(since) > graceTime {
			return c.messageFault(ctx, peer, nCounted)
		}
		return nil
	})
	return c.locked(func() error {
		c.leaveRunning(r, peer)
		return err
	})
}

// messageFault returns why a wait for a message on a lane cannot end well, or nil.
// With the lane nCounted, the wait is for the peer to receive one.
func (c *conn) messageFault(ctx context.Context, peer int, l lane) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return c.locked(func() error {
		c.listen()
		f, p := c.firstBreak(), &c.peers[peer]
		if f == nil && p.goodbye != nil && (l == nCounted || p.taken[l] >= p.goodbye.Sent[l]) {
			f = p.goodbye
		}
		if f != nil {
			c.blame(*f)
		}
		return c.errorOf(c.own)
	})
}
