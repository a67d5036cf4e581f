package distributed

import "context"

// Broadcast copies root's xs over every other rank's, which has the same length.
func Broadcast[T any](ctx context.Context, m ComputationModel, xs []T, root int, opts ...CallOption) error {
	core, data := coreOf(m), view[byte](xs)
	var c call
	c.describeElements(kindBroadcast, elementOf[T](), opts)
	c.setCount(len(xs))
	c.setRoot(core, root)
	return core.collective(ctx, &c, func() error { return core.broadcast(ctx, &c, data) })
}

// BroadcastBuffer is [Broadcast] on a Buffer.
func BroadcastBuffer(ctx context.Context, m ComputationModel, b Buffer, root int, opts ...CallOption) error {
	core := coreOf(m)
	var c call
	c.describeBuffer(core, kindBroadcast, b, opts)
	c.setCount(b.Len())
	c.setRoot(core, root)
	return core.collective(ctx, &c, func() error { return core.broadcast(ctx, &c, b.data) })
}

// broadcast is the agreement check and a broadcast, in one exchange where the backend can.
func (m *model) broadcast(ctx context.Context, c *call, buf []byte) error {
	if c.on != nil {
		return m.broadcastOnDevice(ctx, c, buf)
	}
	if m.checker != nil {
		return m.checker.CheckedBroadcast(ctx, c.digest(), buf, c.root)
	}
	if err := m.agree(ctx, c); err != nil {
		return err
	}
	return m.conn.Broadcast(ctx, buf, c.root)
}

// BroadcastSlice returns root's xs, whose length the others need not know. On
// root the result is xs itself, unless [Into] is given. The other ranks' xs are ignored.
func BroadcastSlice[T any](ctx context.Context, m ComputationModel, xs []T, root int, opts ...CallOption) ([]T, error) {
	core := coreOf(m)
	var c call
	describeRagged[T](&c, kindBroadcastSlice, opts).refuseList(&c)
	if core.rank == root {
		c.wholeRows(len(xs))
	}
	data, err := core.broadcastRagged(ctx, &c, view[byte](xs), root)
	return view[T](data), err
}

// broadcastRagged broadcasts the length of root's data, and then the data.
func (m *model) broadcastRagged(ctx context.Context, c *call, data []byte, root int) ([]byte, error) {
	c.setRoot(m, root)
	if m.rank == root {
		c.given = len(data)
	}
	err := m.collective(ctx, c, func() error {
		length := m.blankLengths(1)
		length[0] = uint64(len(data))
		err := m.broadcast(ctx, c, view[byte](length))
		if err == nil {
			err = m.agreeOnRoom(ctx, c, nil, func(int) uint64 { return length[0] })
		}
		if err != nil {
			return err
		}
		if own := data; m.rank != root || c.Into {
			data, _, _ = c.resultMemory(int(length[0])) // which cannot fail on the host
			if m.rank == root {
				copy(data, own)
			}
		}
		return m.conn.Broadcast(ctx, data, root)
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}
