// Package cuda calls the CUDA driver, which it loads at run time.
//
// The driver keeps a current context for each thread. Calls on memory, streams
// and events need one: lock the goroutine to its thread and call
// [Driver.SetCurrent] first. The calls that describe GPUs need none.
package cuda

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/kolo-go/kolo/internal/gpu/dl"
)

var loader = dl.Loader[Driver]{
	Default: "libcuda.so.1", Variable: "KOLO_CUDA_LIBRARY", What: "a CUDA driver of version 11.4", Missing: ErrNoDriver,
}

// Driver is a loaded and initialised CUDA driver. It is never unloaded.
type Driver struct {
	library string
	address []uintptr // by function
}

// The names spell out every suffix: the bare ones resolve too, to old calls with 32-bit arguments.
var (
	cuInit                   = loader.Declare("cuInit")
	cuDriverGetVersion       = loader.Declare("cuDriverGetVersion")
	cuGetErrorName           = loader.Declare("cuGetErrorName")
	cuGetErrorString         = loader.Declare("cuGetErrorString")
	cuDeviceGetCount         = loader.Declare("cuDeviceGetCount")
	cuDeviceGet              = loader.Declare("cuDeviceGet")
	cuDeviceGetName          = loader.Declare("cuDeviceGetName")
	cuDeviceGetUUID          = loader.Declare("cuDeviceGetUuid_v2")
	cuDeviceGetPCIBusID      = loader.Declare("cuDeviceGetPCIBusId")
	cuDeviceTotalMem         = loader.Declare("cuDeviceTotalMem_v2")
	cuDevicePrimaryCtxRetain = loader.Declare("cuDevicePrimaryCtxRetain")
	cuCtxSetCurrent          = loader.Declare("cuCtxSetCurrent")
	cuMemAlloc               = loader.Declare("cuMemAlloc_v2")
	cuMemFree                = loader.Declare("cuMemFree_v2")
	cuMemcpyHtoDAsync        = loader.Declare("cuMemcpyHtoDAsync_v2")
	cuMemcpyDtoHAsync        = loader.Declare("cuMemcpyDtoHAsync_v2")
	cuMemcpyDtoDAsync        = loader.Declare("cuMemcpyDtoDAsync_v2")
	cuMemsetD8Async          = loader.Declare("cuMemsetD8Async")
	cuStreamCreate           = loader.Declare("cuStreamCreate")
	cuStreamQuery            = loader.Declare("cuStreamQuery")
	cuStreamSynchronize      = loader.Declare("cuStreamSynchronize")
	cuStreamWaitEvent        = loader.Declare("cuStreamWaitEvent")
	cuStreamDestroy          = loader.Declare("cuStreamDestroy_v2")
	cuEventCreate            = loader.Declare("cuEventCreate")
	cuEventRecord            = loader.Declare("cuEventRecord")
	cuEventQuery             = loader.Declare("cuEventQuery")
	cuEventDestroy           = loader.Declare("cuEventDestroy_v2")
)

// Open loads and initialises the driver in library, or in libcuda.so.1 if
// that is empty. The same library gives the same Driver.
//
// The error wraps [ErrNoDriver] if the library is missing or is NVIDIA's stub,
// and [ErrNoDevice] if the driver sees no GPU.
func Open(library string) (*Driver, error) {
	return loader.Open(library, func(library string, addresses []uintptr) (*Driver, error) {
		d := &Driver{library, addresses}
		return d, d.start()
	})
}

func (d *Driver) start() error {
	err := d.call(cuInit, 0)
	if err == nil {
		var n int
		if n, err = d.Count(); err == nil && n == 0 {
			return fmt.Errorf("%w: the driver %s counts none%s", ErrNoDevice, d.library, hiddenBy())
		}
	}
	var failure *Error
	if !errors.As(err, &failure) {
		return err
	}
	switch failure.Code {
	case CodeStubLibrary:
		return fmt.Errorf("%w: looked for %s, and found the toolkit's stub: %w", ErrNoDriver, loader.Searched(d.library), err)
	case CodeNoDevice:
		return fmt.Errorf("%w: the driver %s sees none%s: %w", ErrNoDevice, d.library, hiddenBy(), err)
	}
	return fmt.Errorf("starting the CUDA driver %s: %w", d.library, err)
}

func hiddenBy() string {
	if list, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set {
		return fmt.Sprintf(" with CUDA_VISIBLE_DEVICES=%q", list)
	}
	return ""
}

// Library returns the name or path by which the driver was loaded.
func (d *Driver) Library() string { return d.library }

// Version returns the newest CUDA that the driver supports, as in "12.9".
func (d *Driver) Version() (string, error) {
	var v int32
	if err := d.call(cuDriverGetVersion, uintptr(unsafe.Pointer(&v))); err != nil {
		return "", err
	}
	return fmt.Sprintf("%d.%d", v/1000, v%1000/10), nil
}

// code calls f. The directive keeps alive, and off the stack, every object
// whose address is converted to uintptr in the argument list itself.
//
//go:uintptrescapes
func (d *Driver) code(f dl.Function, args ...uintptr) Code {
	r, _, _ := purego.SyscallN(d.address[f], args...)
	return Code(r)
}

//go:uintptrescapes
func (d *Driver) call(f dl.Function, args ...uintptr) error {
	return d.check(f, d.code(f, args...))
}

// obtain calls a function whose first parameter receives its result, and which has one more.
func obtain[T any](d *Driver, f dl.Function, arg uintptr) (result T, err error) {
	err = d.call(f, uintptr(unsafe.Pointer(&result)), arg)
	return result, err
}

func (d *Driver) check(f dl.Function, code Code) error {
	if code == 0 {
		return nil
	}
	return &Error{Call: loader.Name(f), Code: code, Name: d.describe(cuGetErrorName, code), Text: d.describe(cuGetErrorString, code)}
}

func (d *Driver) describe(f dl.Function, code Code) string {
	var text *byte
	if d.code(f, uintptr(code), uintptr(unsafe.Pointer(&text))) != 0 {
		return ""
	}
	return unix.BytePtrToString(text)
}
