package distributed

import (
	"sync"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/kernel"
)

// Device is where memory lives or a rank computes: a Kind such as "cuda", and an
// Index. The zero value is the host.
type Device = driver.Device

// Buffer refers to elements on the host or on a device, whose type is known only
// at run time. Copies of a Buffer share its memory. The zero Buffer has no type,
// and calls refuse it.
//
// In one call, all ranks' buffers are on the host or all on their devices, and
// the result is there too. The call returns when the result is ready, unless it is given [OnStream].
type Buffer struct {
	typ  Type
	data []byte
	on   *allocation // nil on the host
}

// BufferOf returns a Buffer over the memory of xs.
func BufferOf[T Element](xs []T) Buffer { return Buffer{TypeOf[T](), view[byte](xs), nil} }

// BufferOfBytes returns a Buffer over data, which holds aligned elements of type t.
func BufferOfBytes(t Type, data []byte) (Buffer, error) {
	switch size := t.Size(); {
	case size == 0:
		return Buffer{}, backend.Invalid("%v is not an element type", t)
	case len(data)%size != 0:
		return Buffer{}, backend.Invalid("%d bytes are not a whole number of %v elements", len(data), t)
	case len(data) > 0 && !aligned(address(data), t):
		return Buffer{}, backend.Invalid("the bytes are not aligned for %v", t)
	}
	return Buffer{t, data, nil}, nil
}

func aligned(address uintptr, t Type) bool { return address%uintptr(kernel.Real(t).Size()) == 0 }

// Elements returns b's memory as a slice of the type that it holds.
func Elements[T Element](b Buffer) ([]T, error) {
	if want := TypeOf[T](); b.typ != want {
		return nil, backend.Invalid("the buffer holds %v, not %v", b.typ, want)
	}
	if b.on != nil {
		return nil, backend.Invalid("the buffer is on %v: copy it to the host first", b.Device())
	}
	return view[T](b.data), nil
}

// Type returns the type of the elements.
func (b Buffer) Type() Type { return b.typ }

// Len returns the number of elements.
func (b Buffer) Len() int { return len(b.data) >> b.shift() }

// Device returns where the memory lives.
func (b Buffer) Device() Device {
	if b.on == nil {
		return Device{}
	}
	return b.on.memory.Device()
}

// Bytes returns the memory of a Buffer on the host, and nil for one on a device.
func (b Buffer) Bytes() []byte {
	if b.on != nil {
		return nil
	}
	return b.data
}

// Slice returns the elements from first up to, but not including, end.
func (b Buffer) Slice(first, end int) (Buffer, error) {
	if first < 0 || first > end || end > b.Len() {
		return Buffer{}, backend.Invalid("elements %d to %d are outside a buffer of %d", first, end, b.Len())
	}
	return Buffer{b.typ, b.data[first<<b.shift() : end<<b.shift()], b.on}, nil
}

// shift is log2 of the element size, which spares the hot path a division.
func (b Buffer) shift() uint8 { return [...]uint8{2: 1, 4: 2, 8: 3, 16: 4}[b.typ.Size()] }

// addressSpace is more bytes than any buffer has.
const addressSpace = 1 << 47

// Alloc returns n zeroed elements in the memory that m reduces fastest, or on
// the heap if it has none. The call is local, and ranks may mix these slices
// with ordinary ones and get the same bits. A length that no slice can have gives nil.
//
// The slice outlives m. Calling free returns its memory at once and leaves its
// contents undefined, though safe to touch; otherwise the garbage collector does.
func Alloc[T Element](m ComputationModel, n int) (xs []T, free func()) {
	size := TypeOf[T]().Size()
	if n <= 0 || n > addressSpace/size {
		return nil, func() {}
	}
	if m != nil {
		if buf, free := m.core().alloc(n * size); buf != nil {
			return view[T](buf), sync.OnceFunc(free)
		}
	}
	return make([]T, n), func() {}
}

func (m *model) alloc(n int) ([]byte, func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.allocator == nil || m.released {
		return nil, nil
	}
	return m.allocator.Alloc(n)
}
