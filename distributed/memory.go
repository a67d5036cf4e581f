package distributed

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/backend"
)

// allocation is one allocation on a device, which all Buffers over it refer to.
// Its methods take nil for the host.
type allocation struct {
	memory driver.Memory
	free   func() // nil if the memory is not ours
	freed  atomic.Bool

	wrapped bool // another library owns the memory, and works on it in stream
	stream  uintptr

	mu     sync.Mutex
	queued []queuedCall // the latest of each model, unless it is known to be over; never changed in place
}

// allocBeside returns n new bytes where p is. Only on the host are they zero.
func (p *allocation) allocBeside(n int) ([]byte, *allocation, error) {
	if p == nil {
		return make([]byte, n), nil, nil
	}
	fresh := &allocation{memory: p.memory}
	if n == 0 {
		return nil, fresh, nil
	}
	data, free, err := p.memory.Alloc(n)
	if err != nil {
		return nil, nil, fmt.Errorf("allocating %d bytes on %v: %w", n, p.memory.Device(), err)
	}
	fresh.free = sync.OnceFunc(free)
	runtime.AddCleanup(fresh, func(free func()) { free() }, fresh.free)
	return data, fresh, nil
}

func (p *allocation) valid() error {
	if p != nil && p.freed.Load() {
		return backend.Invalid("the buffer has been freed")
	}
	return nil
}

// ready returns once the queued work on the memory is done: Kolo's, and its owner's.
func (p *allocation) ready(ctx context.Context, reading bool) error {
	if err := p.valid(); err != nil || p == nil {
		return err
	}
	if err := p.awaitCalls(ctx, reading); err != nil {
		return err
	}
	if p.wrapped {
		return p.memory.Await(ctx, p.stream)
	}
	return nil
}

// ownDevice returns an empty allocation on the model's device, or nil if it has none.
func (m *model) ownDevice() *allocation {
	if m.memory == nil {
		return nil
	}
	return &allocation{memory: m.memory}
}

// NewBuffer returns n zeroed elements on m's [ComputationModel.Device]. The call is local.
func NewBuffer(m ComputationModel, t Type, n int) (Buffer, error) {
	return Buffer{on: coreOf(m).ownDevice()}.New(t, n)
}

// New returns n zeroed elements in new memory, on b's device.
func (b Buffer) New(t Type, n int) (Buffer, error) {
	if err := checkLength(t, n); err != nil {
		return Buffer{}, err
	}
	data, on, err := b.on.allocBeside(n * t.Size())
	if err == nil && on != nil {
		err = Buffer{t, data, on}.Zero()
	}
	if err != nil {
		return Buffer{}, err
	}
	return Buffer{t, data, on}, nil
}

func checkLength(t Type, n int) error {
	if t.Size() == 0 || n < 0 || n > addressSpace/t.Size() {
		return backend.Invalid("no buffer has %d elements of %v", n, t)
	}
	return nil
}

// WrapBuffer returns a Buffer over n elements that another library has allocated
// on m's device, and keeps alive. Each use of the Buffer first waits for the work
// that is queued on that library's stream, where 0 is the default stream.
func WrapBuffer(m ComputationModel, t Type, address uintptr, n int, stream uintptr) (Buffer, error) {
	on := coreOf(m).ownDevice()
	switch err := checkLength(t, n); {
	case on == nil:
		return Buffer{}, fmt.Errorf("%w: backend %s has no device", ErrUnsupported, coreOf(m).backend)
	case err != nil:
		return Buffer{}, err
	case n > 0 && (address == 0 || !aligned(address, t) || address > ^uintptr(0)-addressSpace):
		return Buffer{}, backend.Invalid("%#x is not the address of a %v", address, t)
	}
	on.wrapped, on.stream = true, stream
	if n == 0 {
		return Buffer{t, nil, on}, nil
	}
	return Buffer{t, unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), n*t.Size()), on}, nil
}

// Address returns where b starts, for another library to work on. Keep b
// reachable for as long as the address is in use.
func (b Buffer) Address() uintptr { return address(b.data) }

// Free returns device memory that Kolo allocated, for b and every Buffer that
// shares it. Otherwise the garbage collector does, but it does not know when the
// device is full. On other memory Free does nothing.
func (b Buffer) Free() {
	if b.on != nil && b.on.free != nil {
		b.on.freed.Store(true)
		b.on.free()
	}
}

// Zero sets every element to zero.
func (b Buffer) Zero() error {
	if b.on == nil {
		clear(b.data)
		return nil
	}
	defer runtime.KeepAlive(b.on)
	if err := b.on.ready(context.Background(), false); err != nil || len(b.data) == 0 {
		return err
	}
	return b.on.memory.Zero(b.data)
}

// CopyBuffer copies src to dst, which has its type and length. Either may be on a device.
func CopyBuffer(dst, src Buffer) error { return CopyBuffers([]Buffer{dst}, []Buffer{src}) }

// CopyBuffers copies each src[i] to dst[i], and waits for a device once for each direction.
func CopyBuffers(dst, src []Buffer) error {
	if len(dst) != len(src) {
		return backend.Invalid("cannot copy %d buffers to %d", len(src), len(dst))
	}
	type route struct {
		memory    driver.Memory
		direction driver.Direction
	}
	var routes map[route][2][][]byte
	for i, to := range dst {
		from := src[i]
		r := route{direction: driver.WithinDevice}
		switch {
		case to.typ != from.typ || len(to.data) != len(from.data):
			return backend.Invalid("cannot copy %d of %v to %d of %v", from.Len(), from.typ, to.Len(), to.typ)
		case to.on == nil && from.on == nil:
			copy(to.data, from.data)
			continue
		case to.on == nil:
			r = route{from.on.memory, driver.ToHost}
		case from.on == nil:
			r = route{to.on.memory, driver.ToDevice}
		case to.on.memory != from.on.memory:
			return backend.Invalid("cannot copy from %v to %v", from.Device(), to.Device())
		default:
			r.memory = to.on.memory
		}
		for side, on := range [...]*allocation{from.on, to.on} {
			if err := on.ready(context.Background(), side == 0); err != nil {
				return err
			}
		}
		if routes == nil {
			routes = make(map[route][2][][]byte)
		}
		routes[r] = [2][][]byte{append(routes[r][0], to.data), append(routes[r][1], from.data)}
	}
	for r, sides := range routes {
		if err := r.memory.Copy(r.direction, sides[0], sides[1]); err != nil {
			return err
		}
	}
	runtime.KeepAlive(dst)
	runtime.KeepAlive(src)
	return nil
}
