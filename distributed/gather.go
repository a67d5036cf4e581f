package distributed

import "context"

// AllGather returns every rank's xs, in rank order. Their lengths may differ. It takes [Into].
func AllGather[T any](ctx context.Context, m ComputationModel, xs []T, opts ...CallOption) (parts [][]T, err error) {
	core := coreOf(m)
	var c call
	list := partsList[T](core, &c, describeRagged[T](&c, kindAllGather, opts))
	c.wholeRows(len(xs))
	err = core.allGather(ctx, &c, view[byte](xs), func(p ragged) { parts = partsOf(p, list) })
	return parts, err
}

// AllGatherBuffer is [AllGather] on a Buffer. It returns the parts end to end,
// and the number of elements in each.
func AllGatherBuffer(ctx context.Context, m ComputationModel, b Buffer, opts ...CallOption) (all Buffer, counts []int, err error) {
	core := coreOf(m)
	var c call
	list := c.describeRaggedBuffer(core, kindAllGather, b, opts).countsList(core, &c)
	c.wholeRows(b.Len())
	err = core.allGather(ctx, &c, b.data, func(p ragged) { all, counts = p.buffer(b.typ, list) })
	return all, counts, err
}

// allGather shares the lengths of the parts, and then the parts.
func (m *model) allGather(ctx context.Context, c *call, own []byte, take func(ragged)) error {
	c.given = len(own)
	return m.raggedCall(ctx, c, take, func() (ragged, error) {
		lengths, err := m.shareLengths(ctx, c, len(own))
		if err != nil {
			return ragged{}, err
		}
		all, err := m.newRagged(c, lengths)
		if err == nil {
			err = m.copyBeside(c, all.part(m.rank), own)
		}
		switch {
		case err != nil:
			return all, err
		case c.on != nil:
			return all, m.device.AllGather(ctx, all.data, all.bounds)
		}
		return all, m.conn.AllGather(ctx, all.data, all.bounds)
	})
}

// shareLengths checks the call and returns every rank's n. Its root, or else each rank, has room for them all.
func (m *model) shareLengths(ctx context.Context, c *call, n int) ([]uint64, error) {
	lengths := m.blankLengths(m.size)
	lengths[m.rank] = uint64(n)
	rooms, err := m.mergeLengths(ctx, c, lengths)
	if err != nil {
		return nil, err
	}
	all := total(lengths)
	return lengths, m.agreeOnRoom(ctx, c, rooms, func(rank int) uint64 {
		if c.root == absent || c.root == rank {
			return all
		}
		return 0
	})
}

// AllGatherInto fills dst with every rank's xs, in rank order. dst has one length on all ranks, and xs is
// as long as this rank's [Share] of it, counted in rows if [RowLen] is given. So the xs may all have one
// length, or be the shares that [ReduceScatter] made. xs may be a part of dst.
func AllGatherInto[T any](ctx context.Context, m ComputationModel, dst, xs []T, opts ...CallOption) error {
	core, e, out, own := coreOf(m), elementOf[T](), view[byte](dst), view[byte](xs)
	var c call
	c.describeElements(kindAllGatherInto, e, opts)
	if len(dst) != core.size*len(xs) {
		return core.allGatherShares(ctx, &c, out, own, e.size)
	}
	c.setCount(len(xs))
	return core.collective(ctx, &c, func() error {
		if core.parts != nil {
			return core.parts.CheckedAllGather(ctx, c.digest(), out, own, core.equalBounds(len(own)))
		}
		return core.allGatherWithin(ctx, &c, out, own, core.size, len(own))
	})
}

// allGatherShares is AllGatherInto on shares that are not all equal, of elements of a size.
func (m *model) allGatherShares(ctx context.Context, c *call, dst, own []byte, size int) error {
	if c.invalid == nil {
		c.total, c.given = len(dst)/size, len(own)
		c.wholeRows(c.total)
		if first, end := Share(m, c.total/c.RowLen); len(own)/size != (end-first)*c.RowLen {
			c.reject("this rank gives %d elements, and its share of the %d in dst is %d", len(own)/size, c.total, (end-first)*c.RowLen)
		}
	}
	return m.collective(ctx, c, func() error {
		return m.allGatherWithin(ctx, c, dst, own, c.total/c.RowLen, c.RowLen*size)
	})
}

// allGatherWithin checks the call, and gathers each rank's share of so many rows.
func (m *model) allGatherWithin(ctx context.Context, c *call, dst, own []byte, rows, rowSize int) error {
	if err := m.agree(ctx, c); err != nil {
		return err
	}
	bounds := m.shareBounds(rows, rowSize)
	copy(dst[bounds[m.rank]:], own)
	return m.conn.AllGather(ctx, dst, bounds)
}

// Gather returns every rank's xs on root, in rank order, and nil on the others.
// Their lengths may differ. It takes [Into].
func Gather[T any](ctx context.Context, m ComputationModel, xs []T, root int, opts ...CallOption) (parts [][]T, err error) {
	core := coreOf(m)
	var c call
	list := partsList[T](core, &c, describeRagged[T](&c, kindGather, opts))
	c.wholeRows(len(xs))
	err = core.gather(ctx, &c, view[byte](xs), root, func(p ragged) { parts = partsOf(p, list) })
	return parts, err
}

// GatherBuffer is [Gather] on a Buffer, with the result of [AllGatherBuffer] on root.
func GatherBuffer(ctx context.Context, m ComputationModel, b Buffer, root int, opts ...CallOption) (all Buffer, counts []int, err error) {
	core := coreOf(m)
	var c call
	list := c.describeRaggedBuffer(core, kindGather, b, opts).countsList(core, &c)
	c.wholeRows(b.Len())
	err = core.gather(ctx, &c, b.data, root, func(p ragged) { all, counts = p.buffer(b.typ, list) })
	return all, counts, err
}

// gather is an all-to-all in which only root receives.
func (m *model) gather(ctx context.Context, c *call, own []byte, root int, take func(ragged)) error {
	c.given = len(own)
	c.setRoot(m, root)
	if m.rank == root {
		c.checkApart(own)
	}
	return m.raggedCall(ctx, c, take, func() (ragged, error) {
		lengths, err := m.shareLengths(ctx, c, len(own))
		if err != nil {
			return ragged{}, err
		}
		send := m.offered(func(send [][]byte) { send[root] = own })
		defer clear(send)
		if m.rank == root {
			return m.exchangeKnown(ctx, c, send, lengths)
		}
		_, err = m.exchangeKnown(ctx, c, send, m.blankLengths(m.size))
		return ragged{}, err
	})
}

// Scatter returns parts[Rank()] of root's parts, which has one for each rank, of
// any lengths. The other ranks' parts are ignored. It takes [Into].
func Scatter[T any](ctx context.Context, m ComputationModel, parts [][]T, root int, opts ...CallOption) ([]T, error) {
	core := coreOf(m)
	var c call
	describeRagged[T](&c, kindScatter, opts).refuseList(&c)
	c.setRoot(core, root)
	if core.rank == root {
		checkParts(core, &c, parts)
	}
	own, err := core.scatter(ctx, &c, func(send [][]byte) { listParts(send, parts) })
	return view[T](own.data), err
}

// ScatterBuffer is [Scatter] on root's Buffer, which holds the parts end to end,
// with counts[r] elements for rank r. Of the other ranks' only the type and device count.
func ScatterBuffer(ctx context.Context, m ComputationModel, b Buffer, counts []int, root int, opts ...CallOption) (Buffer, error) {
	core := coreOf(m)
	var c call
	c.describeRaggedBuffer(core, kindScatter, b, opts).refuseList(&c)
	c.setRoot(core, root)
	if core.rank == root {
		c.checkCounts(core, b, counts)
	}
	return core.scatter(ctx, &c, func(send [][]byte) { b.divide(send, counts) })
}

// scatter is an all-to-all in which only root sends.
func (m *model) scatter(ctx context.Context, c *call, rootsParts offer) (own Buffer, err error) {
	if m.rank != c.root {
		rootsParts = func([][]byte) {}
	}
	err = m.raggedCall(ctx, c, func(p ragged) { own = Buffer{c.typ, p.data, p.on} }, func() (ragged, error) {
		send := m.offered(rootsParts)
		defer clear(send)
		lengths := lengthsInto(m.blankLengths(m.size), send)
		rooms, err := m.mergeLengths(ctx, c, lengths)
		if err == nil {
			err = m.agreeOnRoom(ctx, c, rooms, func(rank int) uint64 { return lengths[rank] })
		}
		if err != nil {
			return ragged{}, err
		}
		n := lengths[m.rank]
		clear(lengths)
		lengths[c.root] = n
		return m.exchangeKnown(ctx, c, send, lengths)
	})
	return own, err
}
