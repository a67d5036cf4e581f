package algo

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/backend"
)

type model = distributed.ComputationModel

// world is package distributed over the algorithms over a network that counts.
type world struct {
	t       *testing.T
	net     *network
	ctx     context.Context // ends at the first failure, or in a deadlock
	fail    context.CancelFunc
	models  []model
	inboxes sync.Map                      // of packets, by route
	gate    atomic.Pointer[chan struct{}] // an allreduce starts once it is closed
}

func newWorld(t *testing.T, hosts []string) *world {
	topology, arena := groups.NewTopology(hosts), 0
	if topology.NNodes() == 1 {
		arena = 1 // the ranks share memory, and no buffer lies in it
	}
	w := &world{t: t, net: newNetwork(hosts, arena)}
	w.ctx, w.fail = context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(w.fail)
	w.hold()()
	for rank := range hosts {
		m, err := distributed.New(w.newConn("world", groups.Range(0, len(hosts)), topology, rank), "counted", distributed.WithCheck(true))
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, m.Close()) })
		w.models = append(w.models, m)
	}
	return w
}

// hold keeps every allreduce from starting until release is called.
func (w *world) hold() (release func()) {
	gate := make(chan struct{})
	w.gate.Store(&gate)
	return func() { close(gate) }
}

func (w *world) each(f func(ctx context.Context, m model) error) {
	w.t.Helper()
	var ranks errgroup.Group
	for _, m := range w.models {
		ranks.Go(func() error {
			err := f(w.ctx, m)
			if err != nil {
				w.fail()
			}
			return err
		})
	}
	require.NoError(w.t, ranks.Wait())
}

// bill is what each rank did, and what the process allocated meanwhile.
type bill struct {
	ranks                  []cost
	allocations, allocated int
}

// count returns the bill for f. Its links are those that f was the first to need.
func (w *world) count(f func()) bill {
	var before, after runtime.MemStats
	w.net.mu.Lock()
	clear(w.net.costs)
	w.net.mu.Unlock()
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	w.net.mu.Lock()
	defer w.net.mu.Unlock()
	return bill{slices.Clone(w.net.costs), int(after.Mallocs - before.Mallocs), int(after.TotalAlloc - before.TotalAlloc)}
}

func (b bill) most(of func(cost) int) (most int) {
	for _, c := range b.ranks {
		most = max(most, of(c))
	}
	return most
}

func (b bill) total(of func(cost) int) (total int) {
	for _, c := range b.ranks {
		total += of(c)
	}
	return total
}

func rounds(c cost) int        { return c.rounds }
func links(c cost) int         { return c.links }
func bytesSent(c cost) int     { return c.sent }
func bytesMoved(c cost) int    { return c.sent + c.received }
func messagesMoved(c cost) int { return c.messages + c.taken }

// conn maps the driver's calls to a Group's as package tcp does.
type conn struct {
	world    *world
	id       string
	members  groups.Set // as ranks of the world
	topology groups.Topology
	group    *Group
	splits   int
	ended    context.Context
	end      context.CancelFunc

	mu       sync.Mutex
	channels map[[2]int]Link // by sender and receiver
}

var _ interface {
	driver.Checker
	driver.PartChecker
	driver.Reducer
	driver.IntoReducer
	driver.AllToAller
	driver.Messenger
} = (*conn)(nil)

func (w *world) newConn(id string, members groups.Set, topology groups.Topology, worldRank int) *conn {
	c := &conn{world: w, id: id, members: members, topology: topology, channels: map[[2]int]Link{}}
	c.ended, c.end = context.WithCancel(w.ctx)
	cfg := Config{Rank: members.GroupRank(worldRank), Topology: topology, Connect: func(peer int) (Link, error) {
		return c.link(id, peer), nil
	}}
	if w.net.arenas != nil {
		cfg.Memory = testMemory{w.net, worldRank}
	}
	c.group = New(cfg)
	return c
}

func (c *conn) link(channel string, peer int) *testLink {
	return c.world.net.link(route{channel, c.members.ParentRank(c.Rank()), c.members.ParentRank(peer)}, c.ended.Done())
}

func (c *conn) channel(from, to, peer int) Link {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := [2]int{from, to}
	if c.channels[key] == nil {
		l := c.link(fmt.Sprint(c.id, key), peer)
		l.aside, c.channels[key] = true, l
	}
	return c.channels[key]
}

func (c *conn) Rank() int                     { return c.group.rank }
func (c *conn) Topology() groups.Topology     { return c.topology }
func (c *conn) Reduces(driver.Reduction) bool { return true }
func (c *conn) Abort(error)                   { c.end() }

func (c *conn) Hooks() backend.Hooks {
	return backend.Hooks{SumsWide: true, KnowsXor: true, Packets: packets{c}}
}

func (c *conn) Close() error {
	c.end()
	return nil
}

func (c *conn) Check(_ context.Context, digest uint64) error { return c.group.Check(digest) }

func (c *conn) AllReduceInto(_ context.Context, digest uint64, dst, src []byte, r driver.Reduction) error {
	<-*c.world.gate.Load()
	return c.group.AllReduce(digest, dst, src, r)
}

func (c *conn) CheckedAllReduce(ctx context.Context, digest uint64, buf []byte, r driver.Reduction) error {
	return c.AllReduceInto(ctx, digest, buf, buf, r)
}

func (c *conn) AllReduce(ctx context.Context, buf []byte, r driver.Reduction) error {
	return c.AllReduceInto(ctx, 0, buf, buf, r)
}

func (c *conn) ReduceScatter(ctx context.Context, dst, src []byte, bounds []int, r driver.Reduction) error {
	return c.CheckedReduceScatter(ctx, 0, dst, src, bounds, r)
}

func (c *conn) CheckedReduceScatter(_ context.Context, digest uint64, dst, src []byte, bounds []int, r driver.Reduction) error {
	return c.group.ReduceScatter(digest, dst, src, bounds, r)
}

func (c *conn) CheckedAllGather(_ context.Context, digest uint64, dst, src []byte, bounds []int) error {
	return c.group.CheckedAllGather(digest, dst, src, bounds)
}

func (c *conn) CheckedAllToAll(_ context.Context, digest uint64, dst, src []byte) error {
	return c.group.CheckedAllToAll(digest, dst, src)
}

func (c *conn) CheckedBroadcast(_ context.Context, digest uint64, buf []byte, root int) error {
	return c.group.CheckedBroadcast(digest, buf, root)
}

func (c *conn) Broadcast(_ context.Context, buf []byte, root int) error {
	return c.group.Broadcast(buf, root)
}

func (c *conn) AllGather(_ context.Context, buf []byte, bounds []int) error {
	return c.group.AllGather(buf, bounds)
}

func (c *conn) AllToAll(_ context.Context, recv, send [][]byte) error {
	return c.group.AllToAll(recv, send)
}

func (c *conn) Send(_ context.Context, buf []byte, to int) error {
	return Send(c.channel(c.Rank(), to, to), buf, &Arenas{Memory: testMemory{c.world.net, 0}})
}

func (c *conn) Recv(_ context.Context, buf []byte, from int) error {
	return Recv(c.channel(from, c.Rank(), from), buf, from, new(Arenas))
}

func (c *conn) Split(_ context.Context, members groups.Set) (driver.Conn, error) {
	c.splits++
	if err := c.group.Check(0); err != nil || members.Len() == 0 {
		return nil, err
	}
	id := fmt.Sprint(c.id, "/", c.splits)
	return c.world.newConn(id, c.members.Sub(members), c.topology.Sub(members), c.members.ParentRank(c.Rank())), nil
}
