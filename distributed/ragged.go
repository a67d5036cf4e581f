package distributed

import (
	"context"

	"github.com/kolo-go/kolo/internal/kernel"
)

// ragged is the result of a call whose parts may differ in length: a part for each rank, end to end.
type ragged struct {
	data   []byte
	bounds []int // in scratch memory; nil when there is no result
	on     *allocation
}

// newRagged finds memory for parts of the given lengths in bytes.
func (m *model) newRagged(c *call, lengths []uint64) (ragged, error) {
	bounds := kernel.Grow(&m.scratch.bounds, len(lengths)+1)
	bounds[0] = 0
	for r, n := range lengths {
		bounds[r+1] = bounds[r] + int(n)
	}
	data, on, err := c.resultMemory(bounds[len(lengths)])
	return ragged{data, bounds, on}, err
}

func (p ragged) part(r int) []byte { return p.data[p.bounds[r]:p.bounds[r+1]] }

// partsOf returns the parts in a list, or in a new one if that is nil.
func partsOf[T any](p ragged, list [][]T) [][]T {
	for r := range kernel.Grow(&list, len(p.bounds)-1) {
		list[r] = view[T](p.part(r))
	}
	return list
}

// buffer returns the parts as one Buffer, and the number of elements in each: in counts, unless that is nil.
func (p ragged) buffer(t Type, counts []int) (Buffer, []int) {
	for r := range kernel.Grow(&counts, len(p.bounds)-1) {
		counts[r] = len(p.part(r)) / t.Size()
	}
	return Buffer{t, p.data, p.on}, counts
}

// raggedCall runs a collective, and shows its result to take while the scratch memory is still this call's.
func (m *model) raggedCall(ctx context.Context, c *call, take func(ragged), body func() (ragged, error)) error {
	return m.collective(ctx, c, func() error {
		p, err := body()
		if err != nil {
			c.dropResult(p.on)
		} else if p.bounds != nil {
			take(p)
		}
		return err
	})
}

// blankLengths returns n zeros in scratch memory, with spare capacity for mergeLengths.
func (m *model) blankLengths(n int) []uint64 {
	lengths := kernel.Grow(&m.scratch.lengths, n+m.size)
	clear(lengths)
	return lengths[:n]
}

// mergeLengths checks the call, and ORs lengths from blankLengths across the ranks.
// In a call with Into it also returns each rank's room.
func (m *model) mergeLengths(ctx context.Context, c *call, lengths []uint64) (rooms []uint64, err error) {
	if c.Into {
		lengths = lengths[:len(lengths)+m.size]
		rooms = lengths[len(lengths)-m.size:]
		rooms[m.rank] = c.room()
	}
	return rooms, m.checkAndMerge(ctx, c, lengths)
}

func total(lengths []uint64) (sum uint64) {
	for _, n := range lengths {
		sum += n
	}
	return sum
}

// offer lists the parts that a call sends, one for each rank, in a list whose entries are nil.
type offer func(send [][]byte)

// offered returns an offer's parts in scratch memory, which the caller clears.
func (m *model) offered(parts offer) [][]byte {
	send := kernel.Grow(&m.scratch.offered, m.size)
	parts(send)
	return send
}

// checkParts rejects all but a part for each rank, and records their size.
func checkParts[T any](m *model, c *call, parts [][]T) {
	if len(parts) != m.size {
		c.reject("there are %d parts for %d ranks", len(parts), m.size)
	}
	for _, part := range parts {
		c.wholeRows(len(part))
		c.checkApart(view[byte](part))
		c.given += len(view[byte](part))
	}
}

// listParts is the offer of parts that have passed checkParts.
func listParts[T any](send [][]byte, parts [][]T) {
	for r, part := range parts {
		send[r] = view[byte](part)
	}
}

// checkCounts rejects counts that do not cut b into a part for each rank, and records its size.
func (c *call) checkCounts(m *model, b Buffer, counts []int) {
	if len(counts) != m.size {
		c.reject("there are %d counts for %d ranks", len(counts), m.size)
	}
	c.checkApart(b.data)
	c.given = len(b.data)
	rest := b.Len()
	for _, n := range counts {
		if n < 0 || n > rest {
			c.reject("the counts %v do not divide %d elements", counts, b.Len())
			return
		}
		c.wholeRows(n)
		rest -= n
	}
	if rest > 0 {
		c.reject("the counts %v leave %d of %d elements unsent", counts, rest, b.Len())
	}
}

// divide is the offer of a Buffer whose counts have passed checkCounts.
func (b Buffer) divide(send [][]byte, counts []int) {
	rest := b.data
	for r, n := range counts {
		send[r], rest = rest[:n<<b.shift()], rest[n<<b.shift():]
	}
}

func lengthsInto(lengths []uint64, parts [][]byte) []uint64 {
	for r, part := range parts {
		lengths[r] = uint64(len(part))
	}
	return lengths
}
