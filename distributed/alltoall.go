package distributed

import (
	"context"
	"slices"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/kernel"
)

// AllToAll sends parts[r] to rank r, and returns what each rank sent to this
// one. The parts may have any lengths. It takes [Into].
func AllToAll[T any](ctx context.Context, m ComputationModel, parts [][]T, opts ...CallOption) (got [][]T, err error) {
	core := coreOf(m)
	var c call
	list := partsList[T](core, &c, describeRagged[T](&c, kindAllToAll, opts))
	checkParts(core, &c, parts)
	err = core.exchange(ctx, &c, func(send [][]byte) { listParts(send, parts) }, func(p ragged) { got = partsOf(p, list) })
	return got, err
}

// AllToAllBuffer is [AllToAll] on a Buffer, which holds the parts end to end,
// with counts[r] elements for rank r. The result has the same form.
func AllToAllBuffer(ctx context.Context, m ComputationModel, b Buffer, counts []int, opts ...CallOption) (got Buffer, gotCounts []int, err error) {
	core := coreOf(m)
	var c call
	list := c.describeRaggedBuffer(core, kindAllToAll, b, opts).countsList(core, &c)
	c.checkCounts(core, b, counts)
	err = core.exchange(ctx, &c, func(send [][]byte) { b.divide(send, counts) }, func(p ragged) { got, gotCounts = p.buffer(b.typ, list) })
	return got, gotCounts, err
}

// AllToAllInto is [AllToAll] for equal parts, which lie end to end in xs and in
// dst. The two have the same length and must not overlap.
func AllToAllInto[T any](ctx context.Context, m ComputationModel, dst, xs []T, opts ...CallOption) error {
	core, out, in := coreOf(m), view[byte](dst), view[byte](xs)
	var c call
	c.describeElements(kindAllToAllInto, elementOf[T](), opts)
	c.count = len(xs) * c.unit()
	switch size := max(core.size, 1); {
	case len(xs)%size != 0:
		c.reject("%d elements do not divide among %d ranks", len(xs), size)
	case len(dst) != len(xs):
		c.reject("dst has %d elements, and the input %d", len(dst), len(xs))
	case kernel.Overlap(out, in):
		c.reject("dst overlaps the input")
	default:
		c.wholeRows(len(xs) / size)
	}
	return core.collective(ctx, &c, func() error {
		if core.parts != nil {
			return core.parts.CheckedAllToAll(ctx, c.digest(), out, in)
		}
		if err := core.agree(ctx, &c); err != nil {
			return err
		}
		return core.allToAllEqual(ctx, out, in)
	})
}

func (m *model) allToAllEqual(ctx context.Context, dst, src []byte) error {
	if native, ok := m.conn.(driver.Native); ok {
		return native.AllToAllEqual(ctx, dst, src)
	}
	recv, send, n := kernel.Grow(&m.scratch.recv, m.size), kernel.Grow(&m.scratch.send, m.size), len(src)/m.size
	defer clear(recv)
	defer clear(send)
	for r := range m.size {
		recv[r], send[r] = dst[r*n:(r+1)*n], src[r*n:(r+1)*n]
	}
	return m.allToAll(ctx, recv, send)
}

// exchange is the ragged all-to-all.
func (m *model) exchange(ctx context.Context, c *call, parts offer, take func(ragged)) error {
	return m.raggedCall(ctx, c, take, func() (ragged, error) {
		send := m.offered(parts)
		defer clear(send)
		incoming, err := m.incomingLengths(ctx, c, send)
		if err != nil {
			return ragged{}, err
		}
		return m.exchangeKnown(ctx, c, send, incoming)
	})
}

// incomingLengths checks the call and returns how much each rank has for this one. All ranks have room for theirs.
func (m *model) incomingLengths(ctx context.Context, c *call, send [][]byte) ([]uint64, error) {
	n := m.size
	// In a small world the whole matrix of lengths travels with the check.
	const small = 16
	if n <= small {
		matrix := m.blankLengths(n * n)
		for to, part := range send {
			matrix[to*n+m.rank] = uint64(len(part))
		}
		rooms, err := m.mergeLengths(ctx, c, matrix)
		if err != nil {
			return nil, err
		}
		return matrix[m.rank*n:][:n], m.agreeOnRoom(ctx, c, rooms, func(rank int) uint64 { return total(matrix[rank*n:][:n]) })
	}
	if err := m.agree(ctx, c); err != nil {
		return nil, err
	}
	both := m.blankLengths(2 * n)
	if err := m.allToAllEqual(ctx, view[byte](both[:n]), view[byte](lengthsInto(both[n:], send))); err != nil {
		return nil, err
	}
	return both[:n], m.agreeOnRoom(ctx, c, nil, func(int) uint64 { return total(both[:n]) })
}

// exchangeKnown is an all-to-all into parts of the given lengths.
func (m *model) exchangeKnown(ctx context.Context, c *call, send [][]byte, incoming []uint64) (ragged, error) {
	got, err := m.newRagged(c, incoming)
	if err != nil {
		return got, err
	}
	recv := kernel.Grow(&m.scratch.recv, m.size)
	defer clear(recv)
	for r := range recv {
		recv[r] = got.part(r)
	}
	if c.on != nil {
		return got, m.device.AllToAll(ctx, recv, send)
	}
	return got, m.allToAll(ctx, recv, send)
}

// allToAll is the backend's, or else gathers: for each distance, every rank
// offers chunks for the rank that far ahead and keeps those of the one that far behind.
func (m *model) allToAll(ctx context.Context, recv, send [][]byte) error {
	if m.allToAller != nil {
		return m.allToAller.AllToAll(ctx, recv, send)
	}
	copy(recv[m.rank], send[m.rank])
	for distance := 1; distance < m.size; distance++ {
		out, from := send[(m.rank+distance)%m.size], (m.rank-distance+m.size)%m.size
		lengths, err := m.gatherWords(ctx, uint64(len(out)))
		if err != nil {
			return err
		}
		longest := int(slices.Max(lengths))
		for offset := 0; offset < longest; offset += m.pieceSize() {
			n := min(m.pieceSize(), longest-offset)
			relay := m.scratch.relay.Bytes(n * m.size)
			copy(relay[m.rank*n:], kernel.Window(out, offset, n))
			if err := m.conn.AllGather(ctx, relay, m.equalBounds(n)); err != nil {
				return err
			}
			copy(kernel.Window(recv[from], offset, n), relay[from*n:])
		}
	}
	return nil
}
