package conformance

import (
	"bytes"
	"context"
	"errors"
	"math"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/kernel"
	"github.com/kolo-go/kolo/internal/sys/cputime"
)

// fake is a backend that moves its bytes through inproc, and has at most one bug.
type fake struct {
	t    *testing.T
	bug  string
	full bool // it has every optional interface, and otherwise none
}

func (f fake) factory(ctx context.Context, size int) ([]model, error) {
	conns, err := f.conns(ctx, unevenHosts[:size])
	models := make([]model, len(conns))
	for i := 0; i < len(conns) && err == nil; i++ {
		models[i], err = distributed.New(conns[i], "fake")
	}
	return models, err
}

func (f fake) conns(start context.Context, hosts []string) ([]driver.Conn, error) {
	wires, err := inproc.New(len(hosts), inproc.WithHosts(hosts...),
		inproc.WithModelOptions(distributed.WithCheck(false), distributed.WithStallWarning(0)))
	conns, shared := make([]driver.Conn, len(wires)), new(sync.Map)
	for i, wire := range wires {
		c := &bare{fake: f, wire: wire, start: start, groups: shared}
		if conns[i] = c; f.full {
			conns[i] = full{c}
		}
	}
	return conns, err
}

// bare is a driver.Conn and nothing more.
type bare struct {
	fake
	wire   model
	start  context.Context
	splits int
	groups *sync.Map // by split and lowest member, a function that returns the group's conns
	pool   []byte
	calls  int
}

func (c *bare) Rank() int { return c.wire.Rank() }

func (c *bare) Topology() groups.Topology {
	if c.bug == "each rank sees other hosts" && c.Rank() == 1 {
		return groups.NewTopology(make([]string, c.wire.WorldSize()))
	}
	return c.wire.Topology()
}

// blame passes on the wire's error, which names the right rank.
func (c *bare) blame(err error) error {
	peer, lost := errors.AsType[*driver.PeerError](err)
	switch {
	case !lost:
		return err
	case c.bug == "blames a neighbour":
		peer.Rank = (c.Rank() + 1) % c.wire.WorldSize()
	case c.bug == "takes a goodbye for a crash" && errors.Is(err, driver.ErrFinished):
		peer.Err = errors.New("connection reset")
	}
	return peer
}

func (c *bare) AllGather(ctx context.Context, buf []byte, bounds []int) error {
	switch c.bug {
	case "ignores the context":
		ctx = c.t.Context()
	case "keeps the context of the start":
		if err := c.start.Err(); err != nil {
			return err
		}
	case "spins":
		// By the processor's clock, as a busy machine gives a spinner little of the wait.
		used := func() time.Duration {
			own, _ := cputime.Own()
			return own
		}
		for start := used(); used()-start < 20*time.Millisecond; {
			runtime.Gosched()
		}
	}
	for r := range c.wire.WorldSize() {
		part := buf[bounds[r]:bounds[r+1]]
		if c.bug == "gather drops an odd tail" && len(buf) > 200<<10 {
			part = part[:len(part)&^1]
		}
		if err := distributed.Broadcast(ctx, c.wire, part, r); err != nil {
			return c.blame(err)
		}
	}
	if c.bug == "gather has the wrong order" && bounds[1] > 1000 && bounds[2] == 2*bounds[1] {
		first := bytes.Clone(buf[:bounds[1]])
		copy(buf, buf[bounds[1]:bounds[2]])
		copy(buf[bounds[1]:], first)
	}
	return nil
}

func (c *bare) Broadcast(ctx context.Context, buf []byte, root int) error {
	switch {
	case c.bug == "ignores the root":
		root = 0
	case c.bug == "hangs on an empty buffer" && len(buf) == 0:
		<-ctx.Done()
	case c.bug == "flips a bit beyond 1 MiB" && len(buf) > 1<<20 && c.Rank() != root:
		defer func() { buf[1<<20] ^= 1 }()
	case c.bug == "Close drops what is in flight" && len(buf) > 1<<20 && c.Rank() == root:
		return nil // as if a sender in the background had yet to start
	case c.bug == "panics" && len(buf) > 1000:
		panic("boom")
	}
	return c.blame(distributed.Broadcast(ctx, c.wire, buf, root))
}

func (c *bare) Split(ctx context.Context, members groups.Set) (driver.Conn, error) {
	c.splits++
	if err := c.wire.Barrier(ctx); err != nil || members.Len() == 0 {
		return nil, c.blame(err)
	}
	hosts := make([]string, members.Len())
	for i := range hosts {
		hosts[i] = c.wire.Topology().Host(choose(c.bug == "a group has the wrong hosts", i, members.ParentRank(i)))
	}
	open, _ := c.groups.LoadOrStore([2]int{c.splits, members.ParentRank(0)},
		sync.OnceValues(func() ([]driver.Conn, error) { return c.conns(ctx, hosts) }))
	conns, err := open.(func() ([]driver.Conn, error))()
	if err != nil {
		return nil, err
	}
	if c.bug == "a group reverses its ranks" {
		return conns[len(conns)-1-members.GroupRank(c.Rank())], nil
	}
	return conns[members.GroupRank(c.Rank())], nil
}

func (c *bare) Abort(cause error) {
	switch c.bug {
	case "Abort tells nobody", "tells nobody anything":
	case "Abort drops the cause":
		c.wire.Abort(errors.New("aborted"))
	default:
		c.wire.Abort(cause)
	}
}

func (c *bare) Close() error {
	switch c.bug {
	case "Close tells nobody", "tells nobody anything":
		return nil
	case "Close waits for the others":
		_ = c.wire.Barrier(c.t.Context())
	case "Close fails":
		return errors.Join(c.wire.Close(), errors.New("broken pipe"))
	case "Close aborts":
		c.wire.Abort(errors.New("connection reset"))
	case "leaks a goroutine":
		go func() { <-c.t.Context().Done() }()
	case "leaks a descriptor":
		if c.Rank() == 0 {
			if f, err := os.Open(os.DevNull); err == nil {
				c.t.Cleanup(func() { _ = f.Close() })
			}
		}
	}
	return c.wire.Close()
}

// full adds every optional interface. It reduces in the reverse of rank order.
type full struct{ *bare }

var _ interface {
	driver.Reducer
	driver.Checker
	driver.AllToAller
	driver.Messenger
	driver.Allocator
} = full{}

func (c full) Reduces(r driver.Reduction) bool {
	if r.Op == driver.BitXor || r.Type.IsComplex() {
		panic("a backend was asked about what it may not know")
	}
	return r.Scale == 1 || r.Type.IsFloat()
}

func (c full) AllReduce(ctx context.Context, buf []byte, r driver.Reduction) error {
	const chunk = 1 << 20
	if c.bug == "copies the whole message" {
		c.pool = bytes.Clone(buf)
	}
	if c.bug == "reduce drops a tail" && len(buf) > 256<<10 {
		buf = buf[:len(buf)&^63]
	}
	for piece := range slices.Chunk(buf, chunk) {
		if err := c.reduce(ctx, piece, r); err != nil {
			return err
		}
	}
	return nil
}

func (c full) reduce(ctx context.Context, buf []byte, r driver.Reduction) error {
	size, n := c.wire.WorldSize(), len(buf)
	if len(c.pool) < size*n {
		c.pool = make([]byte, size*n)
	}
	if err := distributed.AllGatherInto(ctx, c.wire, c.pool[:size*n], buf); err != nil {
		return c.blame(err)
	}
	inputs := slices.Collect(slices.Chunk(c.pool[:size*n], n))
	slices.Reverse(inputs)
	c.calls++
	switch c.bug {
	case "each rank sums in its own order":
		inputs[0], inputs[c.Rank()] = inputs[c.Rank()], inputs[0]
	case "the order changes between calls":
		inputs[0], inputs[c.calls/2%size] = inputs[c.calls/2%size], inputs[0]
	case "ignores the scale":
		r.Scale = 1
	case "compares uint64 as signed":
		r.Type = choose(r.Type == driver.Uint64, driver.Int64, r.Type)
	case "sums bfloat16 as float16":
		r.Type = choose(r.Type == driver.BFloat16, driver.Float16, r.Type)
	}
	copy(buf, inputs[0])
	for _, next := range inputs[1:] {
		c.combine(r, buf, next)
	}
	if r.Scale != 1 {
		kernel.Scale(r.Type, buf, buf, r.Scale)
	}
	return nil
}

func (c full) combine(r driver.Reduction, acc, next []byte) {
	switch {
	case c.bug == "int8 sums saturate" && r.Type == driver.Int8 && r.Op == driver.Sum:
		for i := range acc {
			acc[i] = byte(max(-128, min(127, int(int8(acc[i]))+int(int8(next[i])))))
		}
	case c.bug == "Max drops NaN" && r.Type == driver.Float32 && r.Op == driver.Max:
		a, b := asFloats(acc), asFloats(next)
		for i := range a {
			a[i] = choose(math.IsNaN(float64(a[i])), b[i], choose(math.IsNaN(float64(b[i])), a[i], max(a[i], b[i])))
		}
	default:
		kernel.Combine(r.Type, r.Op, acc, acc, next)
	}
}

func asFloats(data []byte) []float32 {
	b, _ := distributed.BufferOfBytes(driver.Float32, data)
	xs, _ := distributed.Elements[float32](b)
	return xs
}

func (c full) ReduceScatter(ctx context.Context, dst, src []byte, bounds []int, r driver.Reduction) error {
	if c.bug != "ReduceScatter spoils its input" {
		src = bytes.Clone(src)
	}
	err := c.AllReduce(ctx, src, r)
	copy(dst, src[bounds[c.Rank()]:])
	return err
}

func (c full) Check(ctx context.Context, digest uint64) error {
	if c.bug == "the check does not wait" {
		return nil
	}
	all, err := distributed.AllGatherValue(ctx, c.wire, digest)
	if len(slices.Compact(all)) > 1 && c.bug != "the check always agrees" {
		return driver.ErrDiffers
	}
	return c.blame(err)
}

func (c full) CheckedAllReduce(ctx context.Context, digest uint64, buf []byte, r driver.Reduction) error {
	err := c.Check(ctx, digest)
	switch {
	case err == nil:
		return c.AllReduce(ctx, buf, r)
	case c.bug == "a failed check spoils the buffer":
		clear(buf)
	case c.bug == "writes after a failure":
		time.AfterFunc(time.Millisecond, func() { clear(buf) })
	}
	return err
}

func (c full) CheckedBroadcast(ctx context.Context, digest uint64, buf []byte, root int) error {
	if err := c.Check(ctx, digest); err != nil {
		return err
	}
	return c.Broadcast(ctx, buf, root)
}

func (c full) AllToAll(ctx context.Context, recv, send [][]byte) error {
	got, err := distributed.AllToAll(ctx, c.wire, send)
	for r, part := range got {
		if r != c.Rank() || c.bug != "AllToAll skips a rank's own part" {
			copy(recv[r], part)
		}
	}
	return c.blame(err)
}

func (c full) Send(ctx context.Context, buf []byte, to int) error {
	return c.blame(distributed.Send(ctx, c.wire, buf, to))
}

func (c full) Recv(ctx context.Context, buf []byte, from int) error {
	err := distributed.RecvInto(ctx, c.wire, buf, from)
	if c.bug == "a long message loses its end" && len(buf) > 64<<10 {
		clear(buf[64<<10:])
	}
	return c.blame(err)
}

func (c full) Alloc(n int) ([]byte, func()) {
	buf := bytesOf(make([]uint64, (n+7)/8))[:n]
	if c.bug == "Alloc does not zero" {
		buf[n-1] = 1
	}
	return buf, func() {}
}
