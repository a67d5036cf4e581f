// Package huddle is a whole backend, whose ranks are goroutines: each posts its
// buffer and waits, and the last to arrive does the copying for all.
package huddle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/groups"
)

func init() {
	distributed.Register("huddle", func(ctx context.Context, cfg driver.Config) (driver.Conn, error) {
		if cfg.Job.Size > 1 && cfg.Job.Launcher != "WithJob" {
			return nil, errors.New("its ranks are goroutines of one process, and each needs distributed.WithJob")
		}
		c, forget := join(fmt.Sprint(cfg.Job.Size, " ", cfg.Job.Secret), cfg.Job.Rank, cfg.Job.Size)
		defer forget()
		return c, c.Broadcast(ctx, nil, 0) // waits for all to join
	})
}

type group struct {
	size    int
	mu      sync.Mutex
	waiting map[int]call // by rank
	lost    error        // names the first rank to leave
}

type call struct {
	part func(rank int) []byte // where that rank's bytes lie in the caller's buffer
	done chan error
}

// conn is one rank's end of a group.
type conn struct {
	*group
	rank int
}

var forming sync.Map // groups by name, until all their ranks have joined

// join finds or starts the group of that name. Calling forget frees the name.
func join(name string, rank, size int) (c conn, forget func()) {
	g, _ := forming.LoadOrStore(name, &group{size: size, waiting: map[int]call{}})
	return conn{g.(*group), rank}, func() { forming.CompareAndDelete(name, g) }
}

func (c conn) Rank() int { return c.rank }

func (c conn) Topology() groups.Topology {
	return groups.NewTopology(slices.Repeat([]string{"localhost"}, c.size))
}

func (c conn) AllGather(ctx context.Context, buf []byte, bounds []int) error {
	return c.swap(ctx, func(rank int) []byte { return buf[bounds[rank]:bounds[rank+1]] })
}

func (c conn) Broadcast(ctx context.Context, buf []byte, root int) error {
	parts := map[int][]byte{root: buf}
	return c.swap(ctx, func(rank int) []byte { return parts[rank] })
}

func (c conn) Split(ctx context.Context, members groups.Set) (driver.Conn, error) {
	child, forget := join(fmt.Sprintf("%p %v", c.group, members.Ranks()), members.GroupRank(c.rank), members.Len())
	defer forget()
	if err := c.Broadcast(ctx, nil, 0); err != nil || members.Len() == 0 {
		return nil, err
	}
	return child, nil
}

func (c conn) Abort(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lost == nil {
		c.lost = &driver.PeerError{Rank: c.rank, Host: "localhost", Err: cause}
	}
	c.release()
}

// Close fails no call that this rank has finished, as a call ends on all ranks at once.
func (c conn) Close() error {
	c.Abort(driver.ErrFinished)
	return nil
}

// swap gives every rank each other rank's part.
func (c conn) swap(ctx context.Context, part func(rank int) []byte) error {
	done := make(chan error, 1)
	c.mu.Lock()
	c.waiting[c.rank] = call{part, done}
	if c.lost != nil || len(c.waiting) == c.size {
		c.release()
	}
	c.mu.Unlock()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		c.Abort(ctx.Err()) // takes the buffer back
		return ctx.Err()
	}
}

// release ends the waiting calls, with their data unless a rank is lost. It needs mu.
func (g *group) release() {
	for rank, from := range g.waiting {
		for other, to := range g.waiting {
			if g.lost == nil && other != rank {
				copy(to.part(rank), from.part(rank))
			}
		}
	}
	for _, c := range g.waiting {
		c.done <- g.lost
	}
	clear(g.waiting)
}
