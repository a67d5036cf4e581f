// Package libnccl calls NVIDIA's collective library, which it loads at run time.
//
// NCCL keeps the open group, the call in progress and the current device for
// each thread. So lock the goroutine to its thread, make the GPU's primary
// context current, and keep a communicator to that thread.
package libnccl

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/kolo-go/kolo/internal/gpu/dl"
)

var loader = dl.Loader[Library]{
	Default: "libnccl.so.2", Variable: "KOLO_NCCL_LIBRARY", What: "NCCL " + Oldest.String(), Missing: ErrNoLibrary,
}

// ErrNoLibrary is wrapped by the error for a library that cannot be loaded.
var ErrNoLibrary = errors.New("no NCCL library")

// Version is NCCL's version code: 10000 times the major number, 100 times the minor, and the patch.
type Version int32

// Oldest is the first version that reads a config as Kolo lays it out.
const Oldest Version = 21801

func (v Version) String() string {
	if v < 10000 { // until 2.9 the major number counted in thousands
		return fmt.Sprintf("%d.%d.%d", v/1000, v%1000/100, v%100)
	}
	return fmt.Sprintf("%d.%d.%d", v/10000, v%10000/100, v%100)
}

// Library is a loaded NCCL. It is never unloaded.
type Library struct {
	name    string
	version Version
	address []uintptr // by function

	// The id goes by value, which SyscallN cannot do.
	initRankConfig func(comm *Comm, size int32, id ID, rank int32, cfg *config) int32
	errorString    func(Result) string
	lastError      func(Comm) string
}

var (
	getVersion           = loader.Declare("ncclGetVersion")
	getUniqueID          = loader.Declare("ncclGetUniqueId")
	getErrorString       = loader.Declare("ncclGetErrorString")
	getLastError         = loader.Declare("ncclGetLastError")
	commInitRankConfig   = loader.Declare("ncclCommInitRankConfig")
	commGetAsyncError    = loader.Declare("ncclCommGetAsyncError")
	commFinalize         = loader.Declare("ncclCommFinalize")
	commDestroy          = loader.Declare("ncclCommDestroy")
	commAbort            = loader.Declare("ncclCommAbort")
	groupStart           = loader.Declare("ncclGroupStart")
	groupEnd             = loader.Declare("ncclGroupEnd")
	allReduce            = loader.Declare("ncclAllReduce")
	reduce               = loader.Declare("ncclReduce")
	broadcast            = loader.Declare("ncclBroadcast")
	allGather            = loader.Declare("ncclAllGather")
	reduceScatter        = loader.Declare("ncclReduceScatter")
	send                 = loader.Declare("ncclSend")
	recv                 = loader.Declare("ncclRecv")
	redOpCreatePreMulSum = loader.Declare("ncclRedOpCreatePreMulSum")
	redOpDestroy         = loader.Declare("ncclRedOpDestroy")
)

// Open loads NCCL from library, or from libnccl.so.2 if that is empty. It
// needs no GPU or driver. The same library gives the same Library.
//
// If there is none, the error wraps [ErrNoLibrary] and says where Open looked.
func Open(library string) (*Library, error) { return loader.Open(library, start) }

func start(library string, addresses []uintptr) (*Library, error) {
	l := &Library{name: library, address: addresses}
	purego.RegisterFunc(&l.initRankConfig, l.address[commInitRankConfig])
	purego.RegisterFunc(&l.errorString, l.address[getErrorString])
	purego.RegisterFunc(&l.lastError, l.address[getLastError])
	if err := l.call(getVersion, uintptr(unsafe.Pointer(&l.version))); err != nil {
		return nil, fmt.Errorf("%s: %w", library, err)
	}
	if l.version < Oldest {
		return nil, fmt.Errorf("%s is NCCL %v, and %v or later is needed", library, l.version, Oldest)
	}
	flushLines()
	return l, nil
}

// flushLines makes C's standard output line-buffered. NCCL logs there and never flushes, and nor does a Go program's exit.
func flushLines() {
	stdout, noStream := purego.Dlsym(purego.RTLD_DEFAULT, "stdout")
	setlinebuf, noFunction := purego.Dlsym(purego.RTLD_DEFAULT, "setlinebuf")
	if noStream == nil && noFunction == nil { // as wherever NCCL runs
		purego.SyscallN(setlinebuf, **(**uintptr)(unsafe.Pointer(&stdout)))
	}
}

// Library returns the name or path by which NCCL was loaded.
func (l *Library) Library() string { return l.name }

// Version returns NCCL's version.
func (l *Library) Version() Version { return l.version }

// Result is an ncclResult_t.
type Result int32

// The results that callers tell apart.
const (
	success     Result = 0
	SystemError Result = 2
	RemoteError Result = 6
	inProgress  Result = 7
)

// Error is a failed call of NCCL.
type Error struct {
	Call   string
	Result Result
	Text   string // NCCL's words for Result
	Detail string // its latest warning in this process, which may be another call's
}

func (e *Error) Error() string {
	if e.Detail == "" {
		return e.Call + ": " + e.Text
	}
	return fmt.Sprintf("%s: %s: %s", e.Call, e.Text, e.Detail)
}

// call calls f, and counts work that is in progress as success. The directive
// keeps alive, and off the stack, every object whose address is converted to
// uintptr in the argument list itself.
//
//go:uintptrescapes
func (l *Library) call(f dl.Function, args ...uintptr) error {
	r, _, _ := purego.SyscallN(l.address[f], args...)
	return l.check(f, Result(r))
}

func (l *Library) check(f dl.Function, r Result) error {
	if r == success || r == inProgress {
		return nil
	}
	return &Error{Call: loader.Name(f), Result: r, Text: l.errorString(r), Detail: l.lastError(0)}
}
