package distributed

import (
	"context"
	"errors"
	"slices"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/kernel"
	"github.com/kolo-go/kolo/internal/sys/bufpool"
)

// A backend's groups keep their parent's order. One in another order is the backend's Conn
// inside a [reordered], which translates between the backend's ranks, called inner, and the
// group's, called outer. Nothing above it knows, and a group in the backend's order has none.

// splitInOrder is [driver.Conn.Split] for a member of a group whose rank i is members[i].
func splitInOrder(ctx context.Context, parent driver.Conn, members []int) (driver.Conn, error) {
	if r, ok := parent.(*reordered); ok { // so that no Conn is translated twice
		conn, err := splitInOrder(ctx, r.conn, pick(r.inner, members))
		return conn, r.blame(err)
	}
	set := groups.Of(members...)
	conn, err := parent.Split(ctx, set)
	if err != nil || slices.IsSorted(members) {
		return conn, err
	}
	o := order{inner: make([]int, len(members)), outer: make([]int, len(members))}
	for outer, member := range members {
		inner := set.GroupRank(member)
		o.inner[outer], o.outer[inner] = inner, outer
	}
	o.rank = o.outer[conn.Rank()]
	r := &reordered{conn: conn, topology: topologyOf(conn.Topology(), o.inner)}
	r.translator = translator{order: o, mover: conn, abilities: abilitiesOf(conn)}
	return r, nil
}

// order is a renumbering of a Conn's ranks.
type order struct {
	inner []int // by outer rank
	outer []int // by inner rank
	rank  int   // this one's outer rank
}

// blame renumbers the rank that an error names. Backends share their errors, so it makes a copy.
func (o *order) blame(err error) error {
	if err == nil {
		return nil
	}
	lost, ok := errors.AsType[*PeerError](err)
	if !ok || lost.Rank < 0 || lost.Rank >= len(o.outer) {
		return err
	}
	renumbered := *lost
	renumbered.Rank = o.outer[lost.Rank]
	return &renumbered
}

// reordered is a Conn with its ranks renumbered. It has the methods of most optional
// interfaces whether the backend's Conn does or not, so ask [abilitiesOf].
type reordered struct {
	translator // of the calls on host memory
	conn       driver.Conn
	topology   groups.Topology
}

// offered returns the abilities of the backend's Conn, translated. What is not listed here is
// left to the fallbacks: PartChecker and Native take whole buffers in the backend's order.
func (r *reordered) offered() abilities {
	a := abilities{allocator: r.allocator, memory: r.memory, inCall: r.inCall, hooks: r.hooks}
	a.hooks.Host = nil // this, Fault, Blame and Queue are the hooks in which ranks show
	if r.hooks.Fault != nil {
		a.hooks.Fault = func() error { return r.blame(r.hooks.Fault()) }
	}
	if r.hooks.Blame != nil {
		a.hooks.Blame = func(rank int, cause error) { r.hooks.Blame(r.inner[rank], cause) }
	}
	if r.hooks.Queue != nil {
		a.hooks.Queue = reorderedQueue{r.hooks.Queue, &r.order}
		a.inCall = a.hooks.Queue
	}
	if r.hooks.Packets != nil {
		a.hooks.Packets = reorderedPackets{r.hooks.Packets, &r.order}
	}
	if r.reducer != nil {
		a.reducer = r
	}
	if r.into != nil {
		a.into = r
	}
	if r.allToAller != nil {
		a.allToAller = r
	}
	if r.checker != nil {
		a.checker = r
	}
	if r.messenger != nil {
		a.messenger = r
	}
	if d := r.device; d != nil {
		a.device = &translator{order: r.order, mover: d, on: a.inCall, abilities: abilities{reducer: d, allToAller: d, messenger: d}}
	}
	return a
}

func (r *reordered) Rank() int                 { return r.rank }
func (r *reordered) Topology() groups.Topology { return r.topology }
func (r *reordered) Abort(cause error)         { r.conn.Abort(cause) }
func (r *reordered) Close() error              { return r.conn.Close() }

func (r *reordered) Split(ctx context.Context, members groups.Set) (driver.Conn, error) {
	return splitInOrder(ctx, r, members.Ranks())
}

func (r *reordered) Check(ctx context.Context, digest uint64) error {
	return r.blame(r.checker.Check(ctx, digest))
}

func (r *reordered) CheckedAllReduce(ctx context.Context, digest uint64, buf []byte, how driver.Reduction) error {
	return r.blame(r.checker.CheckedAllReduce(ctx, digest, buf, how))
}

func (r *reordered) CheckedBroadcast(ctx context.Context, digest uint64, buf []byte, root int) error {
	return r.blame(r.checker.CheckedBroadcast(ctx, digest, buf, r.inner[root]))
}

func (r *reordered) AllReduceInto(ctx context.Context, digest uint64, dst, src []byte, how driver.Reduction) error {
	return r.blame(r.into.AllReduceInto(ctx, digest, dst, src, how))
}

// translator has the calls that are the same for the host's memory and a device's.
type translator struct {
	order
	mover interface {
		AllGather(ctx context.Context, buf []byte, bounds []int) error
		Broadcast(ctx context.Context, buf []byte, root int) error
	}
	abilities               // the backend's
	on        driver.Memory // nil for the host

	// These belong to the running collective. The lists are by inner rank.
	lists  [2][][]byte
	bounds []int
	room   bufpool.Scratch
}

func (t *translator) Reduces(how driver.Reduction) bool { return t.reducer.Reduces(how) }

func (t *translator) AllReduce(ctx context.Context, buf []byte, how driver.Reduction) error {
	return t.blame(t.reducer.AllReduce(ctx, buf, how))
}

func (t *translator) Broadcast(ctx context.Context, buf []byte, root int) error {
	return t.blame(t.mover.Broadcast(ctx, buf, t.inner[root]))
}

func (t *translator) Send(ctx context.Context, buf []byte, to int) error {
	return t.blame(t.messenger.Send(ctx, buf, t.inner[to]))
}

func (t *translator) Recv(ctx context.Context, buf []byte, from int) error {
	return t.blame(t.messenger.Recv(ctx, buf, t.inner[from]))
}

// twoLists returns scratch memory, which the caller clears.
func (t *translator) twoLists() (a, b [][]byte) {
	return kernel.Grow(&t.lists[0], len(t.outer)), kernel.Grow(&t.lists[1], len(t.outer))
}

func (t *translator) AllToAll(ctx context.Context, recv, send [][]byte) error {
	in, out := t.twoLists()
	defer clear(in)
	defer clear(out)
	for inner, outer := range t.outer {
		in[inner], out[inner] = recv[outer], send[outer]
	}
	return t.blame(t.allToAller.AllToAll(ctx, in, out))
}

func (t *translator) AllGather(ctx context.Context, buf []byte, bounds []int) error {
	if t.inPlace(bounds) {
		return t.blame(t.mover.AllGather(ctx, buf, t.bounds))
	}
	me := t.inner[t.rank]
	return t.inColumns(buf, bounds, func(_ int, column []byte, packed, pieces [][]byte) error {
		if err := t.copy(packed[me:me+1], pieces[me:me+1]); err != nil {
			return err
		}
		if err := t.mover.AllGather(ctx, column, t.bounds); err != nil {
			return t.blame(err)
		}
		packed[me], pieces[me] = nil, nil
		return t.copy(pieces, packed)
	})
}

func (t *translator) ReduceScatter(ctx context.Context, dst, src []byte, bounds []int, how driver.Reduction) error {
	if t.inPlace(bounds) {
		return t.blame(t.reducer.ReduceScatter(ctx, dst, src, t.bounds, how))
	}
	me := t.inner[t.rank]
	return t.inColumns(src, bounds, func(offset int, column []byte, packed, pieces [][]byte) error {
		if err := t.copy(packed, pieces); err != nil {
			return err
		}
		return t.blame(t.reducer.ReduceScatter(ctx, kernel.Window(dst, offset, len(pieces[me])), column, t.bounds, how))
	})
}

// inPlace reports whether the parts that are not empty already lie in the backend's
// order, as the one part of a Reduce does. If so, t.bounds are their bounds.
func (t *translator) inPlace(bounds []int) bool {
	kernel.Grow(&t.bounds, len(bounds))[0] = bounds[0]
	for inner, outer := range t.outer {
		n := bounds[outer+1] - bounds[outer]
		if n > 0 && bounds[outer] != t.bounds[inner] {
			return false
		}
		t.bounds[inner+1] = t.bounds[inner] + n
	}
	return true
}

// inColumns cuts a call on the parts of buf into calls on columns of bounded size. A column has room for a piece
// of each part, from an offset, in the backend's order and cut by t.bounds: packed[r] is the place of pieces[r].
func (t *translator) inColumns(buf []byte, bounds []int, call func(offset int, column []byte, packed, pieces [][]byte) error) error {
	const align = 64 // a multiple of every element's size
	size, most := len(t.outer), stageSize
	if t.on != nil {
		most = scaledSize
	}
	longest, _ := kernel.Longest(bounds)
	width := min(longest, max(align, most/size&^(align-1)))
	room, release, err := t.borrow(min(width*size, len(buf)))
	if err != nil {
		return err
	}
	if release != nil {
		defer release()
	}
	packed, pieces := t.twoLists()
	defer clear(packed)
	defer clear(pieces)
	t.bounds[0] = 0
	for offset := 0; offset < longest; offset += width {
		for inner, outer := range t.outer {
			pieces[inner] = kernel.Window(buf[bounds[outer]:bounds[outer+1]], offset, width)
			t.bounds[inner+1] = t.bounds[inner] + len(pieces[inner])
			packed[inner] = room[t.bounds[inner]:t.bounds[inner+1]]
		}
		if err := call(offset, room[:t.bounds[size]], packed, pieces); err != nil {
			return err // the host's room is kept, as a library may still write to it
		}
	}
	t.room.Release()
	return nil
}

// borrow returns n bytes of the memory that the calls take, and for a device's a function that frees them.
func (t *translator) borrow(n int) (room []byte, free func(), err error) {
	if t.on != nil {
		return t.on.Alloc(n)
	}
	return t.room.Bytes(n), nil, nil
}

func (t *translator) copy(dst, src [][]byte) error {
	if t.on != nil {
		return t.on.Copy(driver.WithinDevice, dst, src)
	}
	for i := range dst {
		copy(dst[i], src[i])
	}
	return nil
}
