package tcp

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kolo-go/kolo/backends/tcp/internal/algo"
	"github.com/kolo-go/kolo/backends/tcp/internal/liveness"
	"github.com/kolo-go/kolo/backends/tcp/internal/transport"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/backend"
)

// conn is one rank's end of a group. Its ranks count within the group.
type conn struct {
	job      *job
	id       uint64     // the same on all its ranks
	members  groups.Set // as ranks of the job
	rank     int
	topology groups.Topology
	health   *liveness.Group                              // the faults among its ranks
	answer   atomic.Pointer[func(question []byte) []byte] // see Answer

	links   *transport.Group
	packets *packets

	// These belong to the running collective.
	algo   *algo.Group
	waiter *transport.Waiter

	mu        sync.Mutex
	arenas    []arenas
	mailboxes map[route]*mailbox
	waiters   []*transport.Waiter // of the mailboxes and the packets
}

// newConn returns this rank's end of a group, and lets the other ranks open links in it. It has none yet.
func (j *job) newConn(id uint64, members groups.Set, topology groups.Topology) *conn {
	c := &conn{
		job: j, id: id, members: members, rank: members.GroupRank(j.rank), topology: topology,
		links: j.network.NewGroup(id), mailboxes: make(map[route]*mailbox),
	}
	c.waiter = transport.NewWaiter(j.policy, c.guardCollective)
	cfg := algo.Config{Rank: c.rank, Topology: topology, Streams: c.socketsOnly(), Crowded: c.crowded(), Connect: func(peer int) (algo.Link, error) {
		return c.links.Link(c.waiter, members.ParentRank(peer), channelCollective)
	}}
	if c.sharesMemory() {
		cfg.Memory = c.newArenas(c.waiter)
	}
	c.algo = algo.New(cfg)
	c.algo.SetDepth(j.depth)
	c.packets = newPackets(c)
	c.health = j.control.Follow(id, members, c.wakeAll)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.conns[id] = c
	return c
}

// sharesMemory reports whether all ranks of the group do, which they all judge alike.
func (c *conn) sharesMemory() bool {
	for _, rank := range c.members.Ranks() {
		if rank != c.job.rank && !c.job.sharesMemory(rank) {
			return false
		}
	}
	return true
}

// crowded reports whether a small group has a rank with less than a core, which its ranks all judge alike.
func (c *conn) crowded() bool {
	return c.members.Len() <= algo.MostInStar && slices.ContainsFunc(c.members.Ranks(), func(rank int) bool { return coresOf(c.job.peers, rank) < 1 })
}

// socketsOnly reports whether no two ranks of the group share memory.
func (c *conn) socketsOnly() bool {
	sharing := make(map[string]bool) // by host
	for _, rank := range c.members.Ranks() {
		if peer := &c.job.peers[rank]; peer.LocalAddr != "" {
			if sharing[peer.Host] {
				return false
			}
			sharing[peer.Host] = true
		}
	}
	return true
}

// wakeAll makes every sleeping call ask its guard again, after news of a fault.
func (c *conn) wakeAll() {
	c.waiter.Wake()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.waiters {
		w.Wake()
	}
}

func (c *conn) Rank() int                     { return c.rank }
func (c *conn) Topology() groups.Topology     { return c.topology }
func (c *conn) Reduces(driver.Reduction) bool { return true }

func (c *conn) Hooks() backend.Hooks {
	return backend.Hooks{
		Fault: c.fault, Witness: c.job.control.Witness, Blame: c.blameRank,
		Packets: c.packets, SleepInRecv: c.packets.sleepAtOnce, SumsWide: true, KnowsXor: true,
	}
}

// fault is [backend.Hooks.Fault].
func (c *conn) fault() error {
	if f := c.health.Failure(); f != nil {
		return c.blame(*f)
	}
	return nil
}

// blameRank is [backend.Hooks.Blame].
func (c *conn) blameRank(rank int, cause error) {
	_ = c.blame(liveness.Fault{Rank: rank, Cause: cause.Error(), First: c.job.control.Witnessed()})
}

// collective runs an algorithm, and returns when all of its data is on its way.
func (c *conn) collective(ctx context.Context, run func() error) error {
	c.health.Enter()
	if f := c.health.CallFault(); f != nil {
		return c.blame(*f)
	}
	c.waiter.Begin(ctx)
	err := run()
	sent := err == nil || errors.Is(err, driver.ErrDiffers)
	if sent {
		if flushErr := c.waiter.Flush(); flushErr != nil {
			sent, err = false, flushErr
		}
	}
	c.waiter.End()
	c.algo.Release()
	if !sent {
		return c.diagnose(ctx, err, c.health.CallFault, false)
	}
	c.health.Leave()
	return err
}

func (c *conn) Check(ctx context.Context, digest uint64) error {
	return c.collective(ctx, func() error { return c.algo.Check(digest) })
}

func (c *conn) CheckedAllReduce(ctx context.Context, digest uint64, buf []byte, r driver.Reduction) error {
	return c.AllReduceInto(ctx, digest, buf, buf, r)
}

func (c *conn) AllReduceInto(ctx context.Context, digest uint64, dst, src []byte, r driver.Reduction) error {
	return c.collective(ctx, func() error { return c.algo.AllReduce(digest, dst, src, r) })
}

func (c *conn) CheckedBroadcast(ctx context.Context, digest uint64, buf []byte, root int) error {
	return c.collective(ctx, func() error { return c.algo.CheckedBroadcast(digest, buf, root) })
}

func (c *conn) AllReduce(ctx context.Context, buf []byte, r driver.Reduction) error {
	return c.CheckedAllReduce(ctx, 0, buf, r)
}

func (c *conn) ReduceScatter(ctx context.Context, dst, src []byte, bounds []int, r driver.Reduction) error {
	return c.CheckedReduceScatter(ctx, 0, dst, src, bounds, r)
}

func (c *conn) CheckedReduceScatter(ctx context.Context, digest uint64, dst, src []byte, bounds []int, r driver.Reduction) error {
	return c.collective(ctx, func() error { return c.algo.ReduceScatter(digest, dst, src, bounds, r) })
}

func (c *conn) CheckedAllGather(ctx context.Context, digest uint64, dst, src []byte, bounds []int) error {
	return c.collective(ctx, func() error { return c.algo.CheckedAllGather(digest, dst, src, bounds) })
}

func (c *conn) CheckedAllToAll(ctx context.Context, digest uint64, dst, src []byte) error {
	return c.collective(ctx, func() error { return c.algo.CheckedAllToAll(digest, dst, src) })
}

func (c *conn) AllGather(ctx context.Context, buf []byte, bounds []int) error {
	return c.collective(ctx, func() error { return c.algo.AllGather(buf, bounds) })
}

func (c *conn) Broadcast(ctx context.Context, buf []byte, root int) error {
	return c.collective(ctx, func() error { return c.algo.Broadcast(buf, root) })
}

func (c *conn) AllToAll(ctx context.Context, recv, send [][]byte) error {
	return c.collective(ctx, func() error { return c.algo.AllToAll(recv, send) })
}

// Split makes no link. Its barrier lets the group exist on all ranks before any opens one. The id is
// a hash of the parent, the number of this call and the lowest member, which all members know.
func (c *conn) Split(ctx context.Context, members groups.Set) (driver.Conn, error) {
	if members.Len() == 0 {
		return nil, c.Check(ctx, 0)
	}
	id := sha256.Sum256(fmt.Append(nil, c.id, c.health.Finished(), members.ParentRank(0)))
	child := c.job.newConn(binary.LittleEndian.Uint64(id[:]), c.members.Sub(members), c.topology.Sub(members))
	if err := c.Check(ctx, 0); err != nil {
		child.Abort(err)
		child.release()
		return nil, err
	}
	return child, nil
}

// Abort tells the other ranks through package liveness, which also wakes this rank's calls.
func (c *conn) Abort(cause error) {
	c.health.Break(liveness.Fault{Rank: c.rank, Cause: "it aborted: " + cause.Error()})
}

// Close lingers, and then releases the links. Closing the world ends the job too.
func (c *conn) Close() error {
	err := c.finish()
	c.release()
	if c.id == worldID {
		c.job.close()
	}
	return err
}

// release frees what the conn holds, without waiting for any rank.
func (c *conn) release() {
	c.health.Close()
	c.job.mu.Lock()
	delete(c.job.conns, c.id)
	c.job.mu.Unlock()
	c.links.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range c.arenas {
		a.unmap()
	}
	c.algo, c.mailboxes, c.arenas = nil, nil, nil // a closed model may be kept for long
}
