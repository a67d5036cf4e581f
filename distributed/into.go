package distributed

import (
	"context"
	"errors"
	"math"
	"slices"
	"unsafe"

	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/kernel"
)

// Into has [AllGather], [Gather], [Scatter], [AllToAll], [BroadcastSlice] or [ReduceScatter] write its
// result at the start of dst, with the parts end to end, and return slices of dst. A call that returns a
// part for each rank lists them in parts, which has WorldSize entries, or in a new list if that is nil.
// The other calls take nil. A call that is given all its memory allocates nothing.
//
// All ranks pass Into or none does, though Gather writes only to root's dst. If any rank's dst is too short,
// the call fails on all ranks as for a bad argument, and writes nothing. dst may hold the input of
// AllGather or BroadcastSlice, and must lie apart from that of Gather, Scatter and AllToAll.
func Into[T any](dst []T, parts [][]T) CallOption {
	data := view[byte](dst)
	return CallOption(backend.SetInto(backend.Destination{
		Data: unsafe.SliceData(data), Size: len(data), Element: unsafe.Pointer(elementOf[T]()),
		Parts: unsafe.Pointer(unsafe.SliceData(parts)), ListLen: len(parts),
	}))
}

// IntoBuffer is [Into] for the calls on Buffers, where dst is on the input's device.
// The number of elements from each rank goes to counts, unless that is nil.
func IntoBuffer(dst Buffer, counts []int) CallOption {
	return CallOption(backend.SetInto(backend.Destination{
		Data: unsafe.SliceData(dst.data), Size: len(dst.data), Element: unsafe.Pointer(&basicElements[dst.typ]), On: unsafe.Pointer(dst.on),
		Counts: unsafe.SliceData(counts), ListLen: len(counts),
	}))
}

// destination is what Into was given, or the zero value.
type destination backend.Destination

// setDestination reads the last Into of a described call on elements e.
func (c *call) setDestination(e *element, opts []CallOption) (d destination) {
	if !c.Into {
		return d
	}
	last := len(opts) - 1
	for !backend.CallOption(opts[last]).Sets(backend.Into) {
		last--
	}
	d = destination(*(*backend.CallOption)(&opts[last]).Destination())
	given, on := (*element)(d.Element), (*allocation)(d.On)
	switch {
	case given == nil: // an engine's rank that has joined, and takes whatever comes
	case given.typ == 0 || given == e && d.Size == 0 && on == nil: // no room, wherever the input is
		c.dst = Buffer{c.typ, nil, nil}
	case given != e:
		c.reject("dst holds %s, and the input %s", given.name, e.name)
	case Buffer{on: on}.Device() != Buffer{on: c.on}.Device():
		c.reject("dst is on %v, and the input on %v", Buffer{on: on}.Device(), Buffer{on: c.on}.Device())
	default:
		c.rejectFor(on.valid())
		c.dst = Buffer{c.typ, unsafe.Slice(d.Data, d.Size), on}
	}
	return d
}

// describeRagged fills in a call that returns a slice of T.
func describeRagged[T any](c *call, k kind, opts []CallOption) destination {
	e := elementOf[T]()
	c.takesInto = true
	c.describeElements(k, e, opts)
	return c.setDestination(e, opts)
}

// describeRaggedBuffer fills in a call that returns a Buffer like b.
func (c *call) describeRaggedBuffer(m *model, k kind, b Buffer, opts []CallOption) destination {
	c.takesInto = true
	c.describeBuffer(m, k, b, opts)
	return c.setDestination(&basicElements[b.typ], opts)
}

// refuseList is for a call whose result is in one piece.
func (d destination) refuseList(c *call) {
	if d.ListLen > 0 {
		c.reject("%v returns no list, so that of Into must be nil", c.kind)
	}
}

// listAt returns the caller's list for a call's result, or nil if it gave none.
func listAt[T any](m *model, c *call, first *T, n int) []T {
	switch {
	case n == 0 || c.invalid != nil:
	case first == nil:
		c.reject("the list of Into is for calls on slices, and that of IntoBuffer for calls on Buffers")
	case n != m.size:
		c.reject("the list for the result has %d entries, and there are %d ranks", n, m.size)
	default:
		return unsafe.Slice(first, n)
	}
	return nil
}

// partsList returns the list for a result of slices. Unless the call is invalid, its T is that of Into.
func partsList[T any](m *model, c *call, d destination) [][]T {
	return listAt(m, c, (*[]T)(d.Parts), d.ListLen)
}

func (d destination) countsList(m *model, c *call) []int { return listAt(m, c, d.Counts, d.ListLen) }

// checkApart rejects an input that the result could overwrite.
func (c *call) checkApart(input []byte) {
	if kernel.Overlap(c.dst.data, input) {
		c.reject("dst overlaps the input")
	}
}

// room returns the most bytes that this rank's result may have.
func (c *call) room() uint64 {
	if c.dst.typ == 0 {
		return math.MaxUint64
	}
	return uint64(len(c.dst.data))
}

// checkRoom rejects a dst that cannot take n bytes.
func (c *call) checkRoom(n int) {
	if uint64(n) > c.room() {
		size := c.typ.Size() * c.unit()
		c.reject("dst has %d elements, and the result %d", len(c.dst.data)/size, n/size)
	}
}

// errRefused ends the body of a collective once all ranks know that all have a bad argument.
var errRefused = errors.New("the call was refused")

// agreeOnRoom fails on all ranks if any rank's dst is too short for the bytes that it needs. If the ranks
// have shared their rooms, it takes no exchange unless one is. Without, it asks only for this rank's need.
func (m *model) agreeOnRoom(ctx context.Context, c *call, rooms []uint64, need func(rank int) uint64) error {
	short := c.Into && rooms == nil
	for r, room := range rooms {
		short = short || need(r) > room
	}
	if !short {
		return nil
	}
	c.checkRoom(int(need(m.rank)))
	if err := m.compare(ctx, c.digest()); err != nil || c.invalid == nil {
		return err
	}
	return errRefused
}

// resultMemory returns n bytes for the call's result: the caller's, or new ones beside the input.
func (c *call) resultMemory(n int) (data []byte, _ *allocation, err error) {
	switch {
	case c.invalid != nil:
		return nil, nil, c.invalid
	case c.dst.typ == 0 || len(c.dst.data) == 0:
		data, c.fresh, err = c.on.allocBeside(n)
		return data, c.fresh, err
	}
	return slices.Clip(c.dst.data[:n]), c.dst.on, nil
}

// dropResult frees what resultMemory gave to a call that failed, unless it is the caller's.
func (c *call) dropResult(on *allocation) {
	if on != c.dst.on {
		Buffer{on: on}.Free()
	}
}
