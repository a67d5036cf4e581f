// Package libmpi loads an MPI library at run time and calls it, with no header
// and no cgo. It knows the ABIs of Open MPI, of MPICH and its relatives, and of
// the MPI-5 standard. A process has at most one library, which is never unloaded.
//
// A [Library] is the loaded MPI. Calls go through a [Request], which pins their memory,
// or a [Pair], which is a send and a receive. A [Sentinel] fails the job if the process
// ends with MPI running.
package libmpi

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// Library is the process's MPI.
type Library struct {
	Path     string
	Version  string // such as "Open MPI v4.1.4"
	ABI      ABI
	Searched []string // the places that were tried, ending with the one that held it
	constants

	handle    uintptr
	functions [nFunctions]uintptr
	usesKey   *uintptr // see CountUse

	level      Level       // set by Start or Join, before any concurrent call
	serial     sync.Mutex  // held in each call below the level Multiple
	initThread chan func() // runs on the thread that started MPI, if Start did

	mu            sync.Mutex
	spareRequests []*Request
	sparePairs    []*Pair
	pinner        runtime.Pinner // holds every Request and Pair for good
}

func (l *Library) String() string { return l.Version + " at " + l.Path }

const (
	everywhere = purego.RTLD_DEFAULT
	inProcess  = "the libraries that this process has loaded"
)

var (
	loading sync.Mutex
	loaded  *Library
)

// Load returns the process's library without starting it. The first call loads
// the file at path, or without one the MPI that is already in the process, or
// else the launcher's. Its error lists where it looked.
func Load(path string) (*Library, error) { return load(path, true) }

// Loaded is [Load] for a library that other code has brought into the process.
func Loaded(path string) (*Library, error) { return load(path, false) }

func load(path string, search bool) (*Library, error) {
	loading.Lock()
	defer loading.Unlock()
	if loaded != nil {
		if path != "" && symbolIn(path, "MPI_Initialized") != symbol(loaded.handle, "MPI_Initialized") {
			return nil, fmt.Errorf("cannot load %s: this process already uses %v", path, loaded)
		}
		return loaded, nil
	}
	l := &Library{level: Multiple}
	err := l.open(path, search)
	if err != nil {
		return nil, err
	}
	if err := l.bind(); err != nil {
		return nil, fmt.Errorf("%s is not a usable MPI library: %w", l.Path, err)
	}
	loaded = l
	return l, nil
}

func (l *Library) open(path string, search bool) (err error) {
	candidates := []string{path}
	if path == "" {
		l.Searched = []string{inProcess}
		if symbol(everywhere, "MPI_Initialized") != 0 {
			l.handle = everywhere
			return nil
		}
		candidates = Launcher{}.sonames()
	}
	for _, l.Path = range candidates {
		if l.handle = resident(l.Path); l.handle != 0 {
			l.Searched = []string{inProcess}
			return nil
		}
	}
	if !search {
		return errors.New("no MPI library is loaded in this process")
	}
	if path == "" {
		candidates = Launched().candidates()
	}

	setDefaults()
	defer keepSignals()()
	var reasons []string
	for _, l.Path = range candidates {
		l.Searched = append(l.Searched, l.Path)
		if l.handle, err = purego.Dlopen(l.Path, purego.RTLD_NOW|purego.RTLD_GLOBAL); err == nil {
			return nil
		}
		if path != "" {
			return fmt.Errorf("loading the MPI library %s: %w", path, err)
		}
		if !strings.HasPrefix(err.Error(), l.Path+": cannot open") { // it is there, and something that it needs is not
			reasons = append(reasons, fmt.Sprintf("; %s: %v", l.Path, err))
		}
	}
	return fmt.Errorf("found no MPI library: install one, or name it in KOLO_MPI_LIBRARY (tried %s%s)",
		strings.Join(candidates, ", "), strings.Join(reasons, ""))
}

// resident returns a library's handle if it is loaded already, and otherwise 0.
func resident(path string) uintptr {
	noLoad := 4
	if runtime.GOOS == "darwin" {
		noLoad = 0x10
	}
	handle, _ := purego.Dlopen(path, purego.RTLD_NOW|noLoad)
	return handle
}

func symbol(handle uintptr, name string) uintptr {
	address, _ := purego.Dlsym(handle, name)
	return address
}

func symbolIn(path, name string) uintptr {
	if handle := resident(path); handle != 0 {
		return symbol(handle, name)
	}
	return 0
}

// fileOf returns the path of the library that holds an address, or "".
func fileOf(address uintptr) string {
	dladdr := symbol(everywhere, "dladdr")
	if dladdr == 0 {
		return ""
	}
	var info struct {
		file    *byte
		_, _, _ uintptr
	}
	_, _, _ = purego.SyscallN(dladdr, address, uintptr(unsafe.Pointer(&info)))
	return unix.BytePtrToString(info.file)
}

// bind finds the functions, and tells the ABI by calls that are allowed before MPI_Init.
func (l *Library) bind() error {
	for f := range nFunctions {
		if l.functions[f] = symbol(l.handle, f.String()); l.functions[f] == 0 {
			return fmt.Errorf("it lacks %v", f)
		}
	}
	if file := fileOf(l.functions[fnLibraryVersion]); file != "" {
		l.Path = file
	}
	var text [8192]byte
	var length, major, minor int32
	_, _, _ = purego.SyscallN(l.functions[fnLibraryVersion], uintptr(unsafe.Pointer(&text)), uintptr(unsafe.Pointer(&length)))
	about := unix.ByteSliceToString(text[:])
	first := about[:strings.IndexAny(about+"\n", ",\n")]
	l.Version = strings.Join(strings.Fields(strings.Replace(first, "Version:", "", 1)), " ")

	if f := symbol(l.handle, "MPI_Abi_get_version"); f != 0 {
		_, _, _ = purego.SyscallN(f, uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)))
	}
	switch has := func(word string) bool { return strings.Contains(about, word) }; {
	case major >= 1:
		l.ABI = Standard
	case symbol(l.handle, "ompi_mpi_comm_world") != 0:
		l.ABI = OpenMPI
	case has("MPICH") || has("MVAPICH") || has("Intel") || has("ParaStation") || symbol(l.handle, "MPIR_Dup_fn") != 0:
		l.ABI = MPICH
	default:
		return fmt.Errorf("%q has neither Open MPI's ABI, nor MPICH's, nor the standard one", l.Version)
	}
	return l.resolve()
}

// setDefaults keeps the library from doing what Go cannot live with, unless the user has said otherwise.
func setDefaults() {
	for name, value := range map[string]string{
		// UCX takes over SIGSEGV and SIGHUP as it loads.
		"UCX_ERROR_SIGNALS": "", "UCX_DEBUG_SIGNO": "0",
		// These hooks never see Go give pages back, so a cache of registered memory would go stale.
		"UCX_MEM_EVENTS": "no", "OMPI_MCA_memory": "^patcher", "FI_MR_CACHE_MONITOR": "disabled",
		// Intel MPI's own collectives in shared memory deadlock when threads call them on several communicators at once.
		"I_MPI_COLL_INTRANODE": "pt2pt",
		// Its default MPI_Iallgatherv can hang on long parts of unequal sizes. This is Bruck's algorithm.
		"I_MPI_ADJUST_IALLGATHERV": "2",
	} {
		if _, set := os.LookupEnv(name); !set {
			_ = os.Setenv(name, value) // it fails only on a malformed name
		}
	}
}

// keepSignals returns a function that gives every signal back to the handler that it has now.
func keepSignals() (restore func()) {
	type action [32]uintptr // room for a struct sigaction, which starts with the handler
	sigaction := symbol(everywhere, "sigaction")
	read := func() (all [65]action) {
		for signal := 1; signal < len(all); signal++ {
			_, _, _ = purego.SyscallN(sigaction, uintptr(signal), 0, uintptr(unsafe.Pointer(&all[signal])))
		}
		return all
	}
	before := read()
	return func() {
		for signal, now := range read() {
			if now[0] != before[signal][0] {
				_, _, _ = purego.SyscallN(sigaction, uintptr(signal), uintptr(unsafe.Pointer(&before[signal])), 0)
			}
		}
	}
}
