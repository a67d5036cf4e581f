package cuda

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// GPU describes one of the GPUs that this process can see.
type GPU struct {
	Index  int // in the visible set, after CUDA_VISIBLE_DEVICES
	Name   string
	UUID   string // as nvidia-smi prints it: "GPU-" and 8-4-4-4-12 hex digits
	Bus    string // its PCI bus id, which MIG slices of one GPU share
	Memory uint64 // in bytes
}

// Context is a CUcontext. Zero is none.
type Context uintptr

// Count returns the number of visible GPUs.
func (d *Driver) Count() (int, error) {
	var n int32
	err := d.call(cuDeviceGetCount, uintptr(unsafe.Pointer(&n)))
	return int(n), err
}

func (d *Driver) device(index int) (uintptr, error) {
	dev, err := obtain[int32](d, cuDeviceGet, uintptr(index))
	return uintptr(dev), err
}

// GPU describes a visible GPU. It makes no context, and so takes none of its memory.
func (d *Driver) GPU(index int) (GPU, error) {
	dev, err := d.device(index)
	if err != nil {
		return GPU{}, err
	}
	var (
		name, bus [256]byte
		id        [16]byte
		memory    uint64
	)
	err = errors.Join(
		d.call(cuDeviceGetName, uintptr(unsafe.Pointer(&name)), uintptr(len(name)), dev),
		d.call(cuDeviceGetUUID, uintptr(unsafe.Pointer(&id)), dev),
		d.call(cuDeviceGetPCIBusID, uintptr(unsafe.Pointer(&bus)), uintptr(len(bus)), dev),
		d.call(cuDeviceTotalMem, uintptr(unsafe.Pointer(&memory)), dev),
	)
	if err != nil {
		return GPU{}, err
	}
	return GPU{
		Index:  index,
		Name:   unix.ByteSliceToString(name[:]),
		UUID:   fmt.Sprintf("GPU-%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]),
		Bus:    unix.ByteSliceToString(bus[:]),
		Memory: memory,
	}, nil
}

// GPUs describes all the visible GPUs, in CUDA's order.
func (d *Driver) GPUs() ([]GPU, error) {
	n, err := d.Count()
	if err != nil {
		return nil, err
	}
	gpus := make([]GPU, n)
	for i := range gpus {
		if gpus[i], err = d.GPU(i); err != nil {
			return nil, err
		}
	}
	return gpus, nil
}

// RetainPrimary returns a GPU's primary context, the one that NCCL and the CUDA
// runtime use. It does not make it current.
func (d *Driver) RetainPrimary(index int) (Context, error) {
	dev, err := d.device(index)
	if err != nil {
		return 0, err
	}
	return obtain[Context](d, cuDevicePrimaryCtxRetain, dev)
}

// SetCurrent makes ctx the calling thread's context.
func (d *Driver) SetCurrent(ctx Context) error { return d.call(cuCtxSetCurrent, uintptr(ctx)) }
