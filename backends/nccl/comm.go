package nccl

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/gpu/libnccl"
)

// grace bounds each wait for NCCL to let go of a communicator.
const grace = 2 * time.Second

// warning is how long the news of a failure has to reach the other ranks, before NCCL's abort.
const warning = 50 * time.Millisecond

// comm is a communicator, with its stream and the one thread that touches it. The thread begins
// with its first job, and the communicator with a job that calls init.
//
// Communicators do not share a thread. Older NCCLs allow a thread only one call in progress, a failed start spoils
// the thread, and ending a communicator may block until other kernels end, or the node's other ranks end theirs.
// For the same reason no lock is held in a call of either library: nothing may come between a thread and its abort.
type comm struct {
	gpu      *gpu
	announce func(cause error) // tells the other ranks of a failure
	begin    func()
	close    func() // ends it in good order, in the background; no job may be running
	jobs     chan job
	closing  chan struct{}
	aborted  context.Context
	abort    context.CancelCauseFunc
	gone     chan struct{} // closed when the thread has ended

	launches         atomic.Int64  // that wait for the thread
	started          bool          // init has succeeded; it belongs to whoever makes the calls
	queued, finished atomic.Uint64 // count the work that it has begun to queue, and that known to be done

	// The thread sets these, the last two before its first job.
	handle libnccl.Comm
	stream cuda.Stream
	mark   cuda.Event // follows the latest work that was queued for it
}

type job struct {
	run    func() error
	result chan error
}

func (g *gpu) newComm(announce func(error)) *comm {
	c := &comm{gpu: g, announce: announce, jobs: make(chan job, 1), closing: make(chan struct{}), gone: make(chan struct{})}
	c.aborted, c.abort = context.WithCancelCause(context.Background())
	var once sync.Once
	c.begin = func() { once.Do(func() { go c.serve() }) }
	c.close = func() {
		close(c.closing)
		once.Do(func() { close(c.gone) })
	}
	return c
}

// serve runs jobs until one fails or the communicator is ended.
func (c *comm) serve() {
	defer close(c.gone)
	c.gpu.retain()
	defer c.gpu.release()
	driver, library := c.gpu.cuda, c.gpu.nccl
	var err error
	if c.stream, err = c.gpu.ownThread(); err == nil {
		defer driver.DestroyStream(c.stream) //nolint:errcheck // nobody is left to tell
		c.mark, err = driver.NewEvent()
	}
	if err != nil {
		c.abort(err)
		return
	}
	for clean := false; err == nil && !clean; {
		select {
		case j := <-c.jobs:
			err = j.run()
			j.result <- err
		case <-c.closing:
			clean = true
		case <-c.aborted.Done():
			err = errStopped
		}
	}
	// Whatever fails from here on, there is no better way to let go.
	switch {
	case c.handle == 0:
	case err == nil && c.flush() == nil:
		_ = library.Destroy(c.handle)
	default:
		// An aborted kernel sends on whatever it has, so its peers' kernels may end as if all were well.
		if err != nil && !c.idle() {
			<-c.aborted.Done()
			c.announce(c.failure())
			time.Sleep(warning)
		}
		_ = library.Abort(c.handle)
	}
	_ = poll(nil, func() (bool, error) { return driver.EventDone(c.mark) }) // its copies and scales too
	_ = driver.DestroyEvent(c.mark)
	c.gpu.collectLater()
}

// flush sends what slower ranks still need for the calls that this one has finished.
func (c *comm) flush() error {
	defer time.AfterFunc(grace/2, func() { c.abort(errStopped) }).Stop()
	if err := c.gpu.nccl.Finalize(c.handle); err != nil {
		return err
	}
	return c.until(c.ready)
}

// failure returns why the communicator was aborted, or nil.
func (c *comm) failure() error { return context.Cause(c.aborted) }

// run runs a job on the thread. It gives up when ctx ends or fault returns an error. After any
// error the communicator has been aborted, unless NCCL is stuck, and then its thread is left behind.
func (c *comm) run(ctx context.Context, fault func() error, run func() error) (err error) {
	c.begin()
	j, stopped := job{run, make(chan error, 1)}, func() error { return cmp.Or(c.failure(), fault()) }
	select {
	case c.jobs <- j:
		var result error
		if result, err = await(ctx, stopped, j.result); err == nil && result == nil {
			return nil
		} else if err == nil {
			err = findCause(ctx, fault, result)
		}
	case <-c.aborted.Done():
	case <-ctx.Done():
		err = ctx.Err()
	}
	c.abort(err)
	select {
	case <-c.gone:
	case <-time.After(grace):
	}
	return c.failure()
}

// submit queues work in the turn that settle agrees on: on a stream, or with nil on c's own.
func (c *comm) submit(ctx context.Context, fault func() error, settle func(*stamp) error, stream *cuda.Stream, work func(libnccl.Queue) error) error {
	return c.gpu.inTurn(ctx, fault, settle, func() error {
		c.launches.Add(1)
		defer c.launches.Add(-1)
		return c.run(ctx, fault, func() error { return c.enqueue(*cmp.Or(stream, &c.stream), work) })
	})
}

// perform is submit on c's own stream, and then wait.
func (c *comm) perform(ctx context.Context, fault func() error, settle func(*stamp) error, work func(libnccl.Queue) error) error {
	if err := c.submit(ctx, fault, settle, nil, work); err != nil {
		return err
	}
	return c.wait(ctx, fault)
}

// wait returns once the work that has been queued for c is done. It makes way on the thread for each launch.
func (c *comm) wait(ctx context.Context, fault func() error) (err error) {
	for queued := c.queued.Load(); err == nil && c.finished.Load() < queued; {
		err = c.run(ctx, fault, func() error {
			return c.until(func() (bool, error) {
				done, err := c.done(fault)
				return done || c.launches.Load() > 0, err
			})
		})
	}
	return err
}

func (c *comm) idle() bool { return c.finished.Load() == c.queued.Load() }

// findCause waits to hear which rank is behind an error from NCCL, which names none.
func findCause(ctx context.Context, fault func() error, err error) error {
	failure, ok := errors.AsType[*libnccl.Error](err)
	if !ok {
		return err
	}
	var wait time.Duration
	switch failure.Result {
	case libnccl.RemoteError: // a rank that gives up says so only after its own grace
		wait = grace + time.Second
	case libnccl.SystemError:
		wait = time.Second
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if lost := poll(ctx.Done(), func() (bool, error) { return false, fault() }); !errors.Is(lost, errStopped) {
		return lost
	}
	return err
}

// The remaining methods are for jobs.

func (c *comm) until(done func() (bool, error)) error { return poll(c.aborted.Done(), done) }

// ready reports whether no call of NCCL is in progress, or how the communicator has failed.
func (c *comm) ready() (bool, error) {
	if c.handle == 0 {
		return true, nil
	}
	return c.gpu.nccl.Ready(c.handle)
}

// done reports whether the queued work is. A failure can end the kernels too, so it then looks for one.
func (c *comm) done(fault func() error) (bool, error) {
	queued := c.queued.Load()
	done, err := c.gpu.cuda.EventDone(c.mark)
	if err == nil {
		_, err = c.ready()
	}
	if done && err == nil {
		err = fault()
	}
	if done && err == nil {
		c.finished.Store(queued)
		c.gpu.collectLater()
	}
	return done, err
}

func (c *comm) init(id libnccl.ID, rank, size int) (err error) {
	if c.handle, err = c.gpu.nccl.Init(id, rank, size); err != nil {
		return err
	}
	return c.until(c.ready)
}

// enqueue puts work on a stream, behind all that Kolo has queued on the GPU. It is the GPU's turn.
func (c *comm) enqueue(stream cuda.Stream, work func(libnccl.Queue) error) error {
	g := c.gpu
	err := g.cuda.StreamWait(stream, g.tail)
	if err == nil {
		err = work(libnccl.Queue{Library: g.nccl, Comm: c.handle, Stream: stream, Launching: c.launching})
	}
	if c.queued.Add(1); err == nil {
		err = c.until(c.ready)
	}
	if err != nil {
		return err
	}
	return cmp.Or(g.cuda.Record(g.tail, stream), g.cuda.Record(c.mark, stream))
}

// launching lets the GPU run dry before a kernel's first launch. CUDA may do so itself to load it, in a wait that no abort could end.
func (c *comm) launching(k libnccl.Kernel) error {
	if _, loaded := c.gpu.loaded.Load(k); loaded {
		return nil
	}
	err := c.until(func() (bool, error) { return c.gpu.cuda.EventDone(c.gpu.tail) })
	if err == nil {
		c.gpu.loaded.Store(k, true)
	}
	return err
}
