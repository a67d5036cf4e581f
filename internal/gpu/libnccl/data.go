package libnccl

import (
	"cmp"
	"unsafe"

	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/gpu/dl"
)

// Type is an ncclDataType_t.
type Type int32

// The element types.
const (
	Int8 Type = iota
	Uint8
	Int32
	Uint32
	Int64
	Uint64
	Float16
	Float32
	Float64
	BFloat16
)

// Op is an ncclRedOp_t.
type Op int32

// The built-in operations.
const (
	Sum Op = iota
	Product
	Max
	Min
	Average
)

// Queue puts a communicator's work on a stream. Lengths count elements, or bytes
// where there is no type.
type Queue struct {
	Library *Library
	Comm    Comm
	Stream  cuda.Stream

	// Launching, unless it is nil, is called before each call that launches a kernel. Its error is the call's.
	Launching func(Kernel) error
}

// Kernel tells apart calls that may need different code on the GPU.
type Kernel struct {
	call dl.Function
	t    Type
	op   Op
}

func (q Queue) launch(k Kernel, args ...uintptr) error {
	if q.Launching != nil {
		if err := q.Launching(k); err != nil {
			return err
		}
	}
	return q.Library.call(k.call, append(args, uintptr(q.Comm), uintptr(q.Stream))...)
}

// Group makes the calls in f one operation, whose parts progress together.
func (q Queue) Group(f func() error) error {
	if err := q.Library.call(groupStart); err != nil {
		return err
	}
	return cmp.Or(f(), q.Library.call(groupEnd))
}

// AllReduce reduces buf in place.
func (q Queue) AllReduce(buf cuda.Pointer, n int, t Type, op Op) error {
	return q.launch(Kernel{allReduce, t, op}, uintptr(buf), uintptr(buf), uintptr(n), uintptr(t), uintptr(op))
}

// Reduce reduces src into root's dst. The others' dst is unused.
func (q Queue) Reduce(dst, src cuda.Pointer, n int, t Type, op Op, root int) error {
	return q.launch(Kernel{reduce, t, op}, uintptr(src), uintptr(dst), uintptr(n), uintptr(t), uintptr(op), uintptr(root))
}

// ReduceScatter reduces src, which has n elements for each rank, into dst.
func (q Queue) ReduceScatter(dst, src cuda.Pointer, n int, t Type, op Op) error {
	return q.launch(Kernel{reduceScatter, t, op}, uintptr(src), uintptr(dst), uintptr(n), uintptr(t), uintptr(op))
}

// Broadcast copies root's buf over the others'.
func (q Queue) Broadcast(buf cuda.Pointer, n, root int) error {
	return q.launch(Kernel{call: broadcast}, uintptr(buf), uintptr(buf), uintptr(n), uintptr(Uint8), uintptr(root))
}

// AllGather fills dst with n bytes from each rank's src.
func (q Queue) AllGather(dst, src cuda.Pointer, n int) error {
	return q.launch(Kernel{call: allGather}, uintptr(src), uintptr(dst), uintptr(n), uintptr(Uint8))
}

// Send sends buf. One to this rank itself needs its Recv in the same group.
func (q Queue) Send(buf cuda.Pointer, n, to int) error {
	return q.launch(Kernel{call: send}, uintptr(buf), uintptr(n), uintptr(Uint8), uintptr(to))
}

// Recv fills buf.
func (q Queue) Recv(buf cuda.Pointer, n, from int) error {
	return q.launch(Kernel{call: recv}, uintptr(buf), uintptr(n), uintptr(Uint8), uintptr(from))
}

// NewPreMulSum returns a sum that first multiplies each input by a scalar of
// type t, whose bits are the low ones of scalar.
func (q Queue) NewPreMulSum(t Type, scalar uint64) (Op, error) {
	const hostImmediate = 1
	var op Op
	err := q.Library.call(redOpCreatePreMulSum,
		uintptr(unsafe.Pointer(&op)), uintptr(unsafe.Pointer(&scalar)), uintptr(t), hostImmediate, uintptr(q.Comm))
	return op, err
}

// DestroyOp frees an operation from [Queue.NewPreMulSum].
func (q Queue) DestroyOp(op Op) error {
	return q.Library.call(redOpDestroy, uintptr(op), uintptr(q.Comm))
}
