package driver

import (
	"context"
	"strconv"
)

// Device is where memory lives or a rank computes. The zero value is the host.
type Device struct {
	Kind  string // empty for the host
	Index int
}

// String returns "cpu" for the host, and otherwise a name such as "cuda:0".
func (d Device) String() string {
	if d.Kind == "" {
		return "cpu"
	}
	return d.Kind + ":" + strconv.Itoa(d.Index)
}

// Accelerator is a Conn whose rank has a device. Its other methods still take
// host memory, and carry the agreement check for calls on the device too.
//
// Device memory is passed as a []byte whose address is the device's. It can be
// sliced and measured like any other, and must never be read or written.
type Accelerator interface {
	// Memory returns the device's memory, which is the same for every Conn on that device.
	Memory() Memory

	// OnDevice returns this Conn's calls for device memory.
	OnDevice() DeviceConn
}

// DeviceConn has the calls of a Conn and its optional interfaces, on device
// memory. Each returns when its result is ready. They count among the Conn's own
// calls: one collective runs at a time, and Abort and Close cover them.
//
// Unlike a host's Reducer, it is asked for Average of floats, and never for a Scale
// other than 1. Send may wait for the matching Recv.
type DeviceConn interface {
	AllGather(ctx context.Context, buf []byte, bounds []int) error
	Broadcast(ctx context.Context, buf []byte, root int) error
	Reducer
	AllToAller
	Messenger
}

// Memory is one device's memory. Its methods may be called from any goroutine,
// also after the Conns are closed, and return when their work is done.
type Memory interface {
	Device() Device

	// Alloc returns n > 0 bytes of any contents, and a function that frees them.
	Alloc(n int) (buf []byte, free func(), err error)

	// Copy copies each src[i] to dst[i], which has its length. Any may be empty.
	Copy(direction Direction, dst, src [][]byte) error

	// Zero clears buf.
	Zero(buf []byte) error

	// Scale multiplies buf by f, exactly as [Reduction.Scale] says, or reports that it cannot.
	Scale(t Type, buf []byte, f float64) (done bool, err error)

	// Await returns once the work that is now queued on another library's stream is done.
	Await(ctx context.Context, stream uintptr) error
}

// Direction says which sides of a copy are on the device.
type Direction uint8

// The directions.
const (
	ToDevice Direction = iota + 1
	ToHost
	WithinDevice
)
