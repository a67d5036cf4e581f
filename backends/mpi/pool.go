package mpi

import (
	"context"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/kernel"
)

// A pool is shared memory through which the ranks of one node pass a long allreduce, a
// chunk at a time. MPI would have the kernel pin and copy each page, and add in a pass of its own.
//
// Each rank folds one share of a chunk, from a cell that each other rank fills. It writes the result over the
// last of those, whose lines it has just fetched. Three chunks are under way: being filled, folded and read.
type pool struct {
	memory []byte // nil if there is none
	share  int    // the bytes in a cell
	sought bool
}

const (
	pooledFrom = 128 << 10 // the shortest allreduce that is worth a pool
	underWay   = 3
)

// shareSize keeps the cells that a rank uses in its cache, and on lines of their own.
func shareSize(ranks int) int { return min(32<<10, max(128, 256<<10/ranks&^127)) }

// pools reports whether an allreduce of n bytes goes through the pool. All ranks are in it, and get one answer.
func (c *conn) pools(ctx context.Context, n int) (ok bool, err error) {
	if !c.cfg.Check || n < pooledFrom {
		return false, nil
	}
	p := &c.pool
	if !p.sought { // at once, since MPI would add in another order and give other bits
		p.sought, p.share = true, shareSize(c.size)
		p.memory, err = c.mapTogether(ctx, underWay*c.size*(c.size-1)*p.share)
	}
	return p.memory != nil, err
}

// cell returns where a rank's share of a chunk is filled by the rank that is distance after it.
func (c *conn) cell(chunk, owner, distance int) []byte {
	index := (chunk%underWay*c.size+owner)*(c.size-1) + distance - 1
	return c.pool.memory[index*c.pool.share:][:c.pool.share]
}

// reducePooled makes one exchange a chunk, which says that all ranks have filled their cells
// of this chunk and folded the last. Only this rank touches buf, so it can leave at any exchange.
func (c *conn) reducePooled(ctx context.Context, buf []byte, r driver.Reduction) error {
	share := func(chunk, owner int) []byte { return window(buf, (chunk*c.size+owner)*c.pool.share, c.pool.share) }
	last := c.size - 1
	for chunk := 0; ; chunk++ {
		for distance := 1; distance <= last; distance++ {
			owner := (c.rank - distance + c.size) % c.size
			copy(c.cell(chunk, owner, distance), share(chunk, owner))
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := c.Check(ctx, 0); err != nil {
			return err
		}
		for owner := range c.size {
			if chunk > 0 && owner != c.rank {
				copy(share(chunk-1, owner), c.cell(chunk-1, owner, last))
			}
		}
		if len(share(chunk, 0)) == 0 {
			return nil
		}
		own := share(chunk, c.rank)
		for distance := 1; distance < last; distance++ {
			kernel.Combine(r.Type, r.Op, own, own, c.cell(chunk, c.rank, distance))
		}
		result := c.cell(chunk, c.rank, last)
		kernel.Combine2(r.Type, r.Op, own, result, own, result)
	}
}
