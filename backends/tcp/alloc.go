package tcp

import (
	"context"

	"github.com/kolo-go/kolo/backends/tcp/internal/transport"
	"github.com/kolo-go/kolo/internal/sys/shm"
)

// leastShared is the shortest slice worth sharing: shorter ones travel with the check.
const leastShared = 8 << 10

// Alloc gives memory from this rank's arena, which the other ranks of the host can map.
// Long calls then work on the buffers where they lie.
func (c *conn) Alloc(n int) ([]byte, func()) {
	if n <= leastShared || c.members.Len() == 1 || !c.sharesMemory() {
		return nil, nil
	}
	buf, free, err := c.job.arena.Alloc(n)
	if err != nil {
		c.job.warnNoSharedMemory(err)
	}
	return buf, free
}

// arenas is the algorithms' view of this rank's arena and those of its group, for calls that use one waiter.
type arenas struct {
	*shm.Arena
	c      *conn
	waiter *transport.Waiter
	mapped map[int][]byte // by rank
}

// newArenas returns a view whose mappings end with the conn. c.mu is held, if others can have c.
func (c *conn) newArenas(waiter *transport.Waiter) arenas {
	a := arenas{&c.job.arena, c, waiter, make(map[int][]byte)}
	c.arenas = append(c.arenas, a)
	return a
}

func (a arenas) unmap() {
	for _, arena := range a.mapped {
		shm.Unmap(arena)
	}
}

// Map fetches the arena in a goroutine, so that the wait for it ends on a fault like any other.
func (a arenas) Map(rank, size int) ([]byte, error) {
	c := a.c
	ctx, cancel := context.WithCancel(c.job.ctx)
	defer cancel()
	var memory []byte
	done := make(chan error, 1)
	go func() {
		defer a.waiter.Wake()
		var failure error
		memory, failure = c.job.fetchArena(ctx, c.members.ParentRank(rank), size)
		done <- failure
	}()
	err := a.waiter.Await(func() bool { return len(done) > 0 })
	cancel()
	failure := <-done
	if memory != nil {
		shm.Unmap(a.mapped[rank])
		a.mapped[rank] = memory
	}
	if err == nil && failure != nil && !hungUp(failure) {
		c.job.warnNoSharedMemory(failure)
	}
	return memory, err
}

// fetchArena asks a rank of this host for its arena, and maps the first size bytes.
func (j *job) fetchArena(ctx context.Context, rank, size int) ([]byte, error) {
	conn, _, err := j.call(ctx, hello{To: rank, Purpose: forArena}, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close() //nolint:errcheck // it only carried the descriptor
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	file, err := receiveFile(conn)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // the mapping keeps the memory
	return shm.Map(file, size)
}
