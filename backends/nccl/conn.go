package nccl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/gpu/libnccl"
)

// hostConn is what this backend needs of the host's.
type hostConn interface {
	driver.Conn
	driver.Checker
	driver.Reducer
	driver.AllToAller
	driver.Messenger
	backend.Hooked
}

// asHost takes the result of opening or splitting the host's backend.
func asHost(c driver.Conn, err error) (hostConn, error) {
	if err != nil || c == nil {
		return nil, err
	}
	host, ok := c.(hostConn)
	if !ok {
		_ = c.Close()
		return nil, errors.New("the host's backend lacks reductions, messages or the agreement check")
	}
	return host, nil
}

// world is what a rank's groups share.
type world struct {
	gpu          *gpu
	startTimeout time.Duration // of each communicator, or 0

	ending sync.WaitGroup // the communicators that are closed, and not gone yet
}

// conn is one rank's end of a group. Host memory goes straight to the embedded Conn.
type conn struct {
	hostConn
	world       *world
	root        bool
	signals     [2]hostConn // private duplicates, on which a message's sender and receiver write
	collectives *comm
	queue       queue

	aborted context.Context // ends the work on the device
	abort   context.CancelCauseFunc
	closed  chan struct{}

	doing    atomic.Pointer[string] // the running collective
	watched  atomic.Bool
	watching sync.WaitGroup

	mu    sync.Mutex
	pairs map[route]*comm
}

func (w *world) newConn(host hostConn) *conn {
	c := &conn{hostConn: host, world: w, pairs: make(map[route]*comm), closed: make(chan struct{})}
	c.aborted, c.abort = context.WithCancelCause(context.Background())
	return c
}

// complete gives a conn what it needs on the GPU, and its signals by splitting parent as the conn was.
func (c *conn) complete(ctx context.Context, parent hostConn, members groups.Set) (err error) {
	c.collectives, c.queue = c.world.gpu.newComm(c.announce), queue{gpu: c.world.gpu, c: c}
	for i := 0; i < len(c.signals) && err == nil; i++ {
		c.signals[i], err = asHost(parent.Split(ctx, members))
	}
	return err
}

func (c *conn) Memory() driver.Memory       { return c.world.gpu }
func (c *conn) OnDevice() driver.DeviceConn { return device{c} }

// Hooks are the host's, through which kolo status reaches other ranks too.
func (c *conn) Hooks() backend.Hooks {
	hooks := c.hostConn.Hooks()
	hooks.Host, hooks.Queue = c.hostConn, &c.queue
	return hooks
}

func (c *conn) Alloc(n int) ([]byte, func()) {
	if allocator, ok := c.hostConn.(driver.Allocator); ok {
		return allocator.Alloc(n)
	}
	return nil, nil
}

// fault returns why work on the device cannot succeed, or nil.
func (c *conn) fault() error {
	select {
	case <-c.aborted.Done():
		return fmt.Errorf("aborted: %w", context.Cause(c.aborted))
	case <-c.closed:
		return errClosed
	default:
		return c.hostConn.Hooks().Fault()
	}
}

// starting bounds the start of a communicator.
func (w *world) starting(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, cmp.Or(w.startTimeout, math.MaxInt64))
}

// startComm starts a communicator, of which the ranks have the id.
func (c *conn) startComm(ctx context.Context, on *comm, id libnccl.ID, rank, size int) error {
	ctx, cancel := c.world.starting(ctx)
	defer cancel()
	if err := on.run(ctx, c.fault, func() error { return on.init(id, rank, size) }); err != nil {
		g := c.world.gpu
		return fmt.Errorf("starting NCCL %v on %v (NCCL_DEBUG=INFO shows its steps): %w", g.nccl.Version(), g.Device(), err)
	}
	on.started = true
	return nil
}

func (c *conn) newID(ctx context.Context, on *comm) (libnccl.ID, error) {
	id := new(libnccl.ID)
	err := on.run(ctx, c.fault, func() (err error) {
		*id, err = c.world.gpu.nccl.NewID()
		return err
	})
	if err != nil {
		return libnccl.ID{}, err
	}
	return *id, nil
}

// meet returns once all ranks are ready to launch a collective, with how they then agree on its turn. The first starts the communicator.
func (c *conn) meet(ctx context.Context) (settle func(*stamp) error, err error) {
	if on := c.collectives; !on.started {
		var id libnccl.ID
		if c.Rank() == 0 {
			id, err = c.newID(ctx, on)
		}
		if err == nil {
			err = c.CheckedBroadcast(ctx, 0, id.Bytes[:], 0)
		}
		if err == nil {
			err = c.startComm(ctx, on, id, c.Rank(), c.Topology().Size())
		}
	}
	if err != nil || c.Topology().Size() == 1 {
		return nil, err
	}
	return func(s *stamp) error {
		var words [len(s) + 8]byte // the last says whether the rank will return before its kernel is done
		if copy(words[:], s[:]); c.queue.stream != nil {
			words[len(s)] = 1
		}
		err := c.AllReduce(ctx, words[:], driver.Reduction{Type: driver.Uint64, Op: driver.Max, Scale: 1})
		c.queue.confirms = words[copy(s[:], words[:])] == 0
		return err
	}, c.Check(ctx, 0)
}

// Split involves neither NCCL nor the GPU.
func (c *conn) Split(ctx context.Context, members groups.Set) (driver.Conn, error) {
	host, err := asHost(c.hostConn.Split(ctx, members))
	child := c.world.newConn(host)
	if err == nil {
		err = child.complete(ctx, c.hostConn, members)
	}
	if err != nil {
		child.discard(err)
	}
	if err != nil || members.Len() == 0 {
		return nil, err
	}
	return child, nil
}

// hosts returns those of the host's Conns that have been made, in the order in which they close.
func (c *conn) hosts() []hostConn {
	return slices.DeleteFunc(append(c.signals[:], c.hostConn), func(h hostConn) bool { return h == nil })
}

// discard releases a conn that could not be completed.
func (c *conn) discard(cause error) {
	c.Abort(cause)
	_ = c.Close() // the cause is the error worth reporting
}

// Abort leaves idle communicators to Close, as slower ranks may need what they still hold.
func (c *conn) Abort(cause error) {
	c.abort(cause)
	for _, host := range c.hosts() {
		host.Abort(cause)
	}
}

// Close ends the communicators in the background. Only the world waits for them.
func (c *conn) Close() error {
	c.mu.Lock()
	close(c.closed)
	c.mu.Unlock()
	c.watching.Wait()
	if c.collectives != nil {
		c.queue.close()
		c.world.retire(c.collectives)
	}
	for _, pair := range c.pairs {
		c.world.retire(pair)
	}
	var err error
	for _, host := range c.hosts() {
		err = cmp.Or(err, host.Close())
	}
	if c.root {
		c.world.close()
	}
	return err
}

func (w *world) retire(c *comm) {
	c.close()
	w.ending.Go(func() { <-c.gone })
}

// close waits for the retired communicators, unless NCCL is stuck.
func (w *world) close() {
	if scaler := w.gpu.detach(); scaler != nil {
		w.retire(scaler)
	}
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	go func() {
		w.ending.Wait()
		cancel()
	}()
	<-ctx.Done()
}
