// Package gputest stands in for GPUs in tests. It builds testdata, a strict double
// of the CUDA driver and NCCL in one library, against the real headers, which
// .ci/install-gpu-deps installs. Ranks may be processes or goroutines.
//
// The double does the least that the real libraries promise:
//
//   - Device memory starts as garbage, and its addresses fault on the host.
//   - Work runs only when it is polled, never at the first poll, and on other
//     streams only while the polled one is held up.
//   - On a non-blocking communicator, init, split, finalize and every launch return
//     ncclInProgress, and take effect in ncclCommGetAsyncError.
//   - A send lasts until it is received, a collective until every rank has issued
//     it, and both for good if a peer is absent or dead.
//   - With one rank, a float average or a PreMulSum of over 16 KiB can miss its
//     last elements, as before NCCL 2.29.7.
//   - A GPU runs NCCL's kernels one at a time, in the order of their launch.
//   - Freeing memory, ending a communicator and a kernel's first launch wait for all of the GPU's
//     work, and a copy with pageable memory for its stream's. Such a wait of 20 s is a violation.
//   - A kernel that is aborted sends zeros in place of what it had yet to send, so its peers may end well.
//   - Min and max drop a NaN, and an average of floats multiplies each input by a rounded 1/n.
//   - With NCCL_DEBUG set, init prints to C's standard output and does not flush it.
//
// A violation ends the process with a line that starts "GPU double:", and fails
// the test that called [Env]. The others are:
//
//   - no current context, or another GPU's;
//   - the per-thread default stream;
//   - a range outside an allocation, or buffers that overlap and are not in place;
//   - a group that is ended on another thread, or whose communicator another thread uses;
//   - concurrent calls on one communicator, or polling for a call that another thread began;
//   - a call on a communicator, or a look at its stream, while a call is in progress;
//   - any use after abort or destroy, and destroy without finalize;
//   - ranks that issue different collectives or group them differently;
//   - a split that fails on a rank with no color;
//   - two ranks with one bus id, unless NCCL_MULTI_RANK_GPU_ENABLE is 1 or NCCL_HOSTID differs;
//   - a damaged id, or a config with the wrong size, magic, version or unset values.
package gputest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Machine describes what the double pretends to be.
type Machine struct {
	GPUs        int // up to 16, of 16 GiB each; CUDA_VISIBLE_DEVICES applies
	Fault       Fault
	MIG         bool // the GPUs are slices of one, and have its bus id
	NCCLVersion int  // the code that ncclGetVersion gives; 0 for the header's
}

// Fault is a way in which the double misbehaves. It reads [FaultVariable] at
// every call, so a rank can also set one for itself.
type Fault string

// FaultVariable holds the [Fault].
const FaultVariable = "KOLO_DOUBLE_FAULT"

// The faults.
const (
	InitHangs     Fault = "init-hangs"     // ncclCommInitRankConfig never returns
	InitStalls    Fault = "init-stalls"    // it returns, and stays in progress for good
	InitFails     Fault = "init-fails"     // it fails, and leaves a handle, and a group open on its thread
	RemoteError   Fault = "remote-error"   // launched work never ends, and ncclCommGetAsyncError says ncclRemoteError
	Stalls        Fault = "stalls"         // launched work never ends
	DriverHangs   Fault = "driver-hangs"   // cuInit never returns
	DriverCrashes Fault = "driver-crashes" // cuInit raises SIGSEGV
)

// UUID returns the UUID of one of the machine's GPUs.
func UUID(gpu int) string {
	return fmt.Sprintf("GPU-%02x010203-0405-0607-0809-0a0b0c0d0e0f", 0xd0+gpu)
}

// Env returns the variables, as NAME=value, that put a process on the machine.
// Ranks that are to meet need those of one call. When the test ends, it fails if
// any of them committed a violation. Env skips the test as [Library] does.
func Env(t testing.TB, m Machine) []string {
	t.Helper()
	library, dir := Library(t), t.TempDir()
	t.Cleanup(func() {
		if text, err := os.ReadFile(filepath.Join(dir, "violations")); err == nil {
			t.Errorf("the GPU double reports:\n%s", text)
		}
	})
	env := []string{
		"KOLO_CUDA_LIBRARY=" + library,
		"KOLO_NCCL_LIBRARY=" + library,
		"KOLO_DOUBLE_DIR=" + dir,
		"KOLO_DOUBLE_GPUS=" + strconv.Itoa(m.GPUs),
		FaultVariable + "=" + string(m.Fault),
	}
	if m.MIG {
		env = append(env, "KOLO_DOUBLE_MIG=1")
	}
	if m.NCCLVersion != 0 {
		env = append(env, "KOLO_DOUBLE_NCCL_VERSION="+strconv.Itoa(m.NCCLVersion))
	}
	return env
}

// Setenv sets the variables of [Env] in this process for the length of the test,
// and clears those that hide real GPUs. The double counts a process's GPUs only
// once, so tests that need different numbers need child processes.
func Setenv(t testing.TB, m Machine) {
	t.Helper()
	for _, entry := range Env(t, m) {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	for _, name := range []string{"CUDA_VISIBLE_DEVICES", "VISIBLE_DEVICES"} {
		t.Setenv(name, "") // to restore it
		if err := os.Unsetenv(name); err != nil {
			t.Fatal(err)
		}
	}
}

// Copies counts the copies in one direction.
type Copies struct{ Calls, Bytes int64 }

// Counters is what one process has asked of the double.
type Counters struct {
	ToDevice, ToHost, OnDevice Copies
	Launches                   int64 // NCCL groups, and calls outside one

	Allocations, Streams, Events, Communicators int64 // those that are live

	Allocated, Started int64 // the allocations and communicators so far
	Calls              int64 // into either library
	Waits              int64 // calls that blocked for the GPU
}

// Count returns the counters of this process, which has the variables of [Env].
func Count() (c Counters, err error) {
	err = call("doubleCounters", uintptr(unsafe.Pointer(&c)))
	return c, err
}

// Hold queues work on a stream of the thread's context, which lasts until [LetGo].
func Hold(stream uintptr) error { return call("doubleHold", stream) }

// LetGo ends the work of every [Hold].
func LetGo() error { return call("doubleLetGo") }

//go:uintptrescapes
func call(name string, args ...uintptr) error {
	library := os.Getenv("KOLO_CUDA_LIBRARY")
	if library == "" {
		return errors.New("this process does not run on the GPU double")
	}
	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return err
	}
	f, err := purego.Dlsym(handle, name)
	if err == nil {
		purego.SyscallN(f, args...)
	}
	return err
}
