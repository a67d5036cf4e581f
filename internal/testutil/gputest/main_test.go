package gputest_test

import (
	"math"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/gpu/libnccl"
	"github.com/kolo-go/kolo/internal/testutil/gputest"
)

// A script is what each rank of a case does, in a process of its own.
type script func(r *rank)

func TestMain(m *testing.M) {
	name := os.Getenv("SCRIPT")
	if name == "" {
		os.Exit(m.Run())
	}
	runtime.LockOSThread()
	r := &rank{me: must(strconv.Atoi(os.Getenv("ME"))), size: must(strconv.Atoi(os.Getenv("SIZE")))}
	r.Driver = must(cuda.Open(os.Getenv("KOLO_CUDA_LIBRARY")))
	r.q.Library = must(libnccl.Open(os.Getenv("KOLO_NCCL_LIBRARY")))
	r.use(r.me % must(r.Count()))
	r.q.Stream = must(r.NewStream())
	if rule, ok := rules[name]; ok {
		rule.script(r)
	} else {
		behaviours[name].script(r)
	}
}

// play runs a script on size ranks, and returns their output and whether all succeeded.
// Once one fails the others, which would wait for it, are killed.
func play(t *testing.T, name string, size int, env []string) (string, bool) {
	t.Helper()
	id := must(must(libnccl.Open(gputest.Library(t))).NewID())
	log := must(os.Create(t.TempDir() + "/log"))
	var ranks []*exec.Cmd
	results := make(chan error)
	for me := range size {
		cmd := exec.CommandContext(t.Context(), os.Args[0])
		cmd.Env = slices.Concat(env, []string{"SCRIPT=" + name, "ME=" + strconv.Itoa(me), "SIZE=" + strconv.Itoa(size), "GORACE=atexit_sleep_ms=0"})
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(string(id.Bytes[:])), log, log
		require.NoError(t, cmd.Start())
		ranks = append(ranks, cmd)
		go func() { results <- cmd.Wait() }()
	}
	stop := func() {
		for _, cmd := range ranks {
			_ = cmd.Process.Kill()
		}
	}
	defer time.AfterFunc(time.Minute, stop).Stop()
	passed := true
	for range ranks {
		if <-results != nil {
			passed = false
			stop()
		}
	}
	require.NoError(t, log.Close())
	return string(must(os.ReadFile(log.Name()))), passed
}

type rank struct {
	*cuda.Driver
	q        libnccl.Queue
	me, size int
}

func must[T any](v T, err error) T {
	ok(err)
	return v
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

func (r *rank) use(gpu int) { ok(r.SetCurrent(must(r.RetainPrimary(gpu)))) }

func (r *rank) id() (id libnccl.ID) {
	must(os.Stdin.Read(id.Bytes[:]))
	return id
}

func (r *rank) start() { r.q.Comm = must(r.q.Library.Init(r.id(), r.me, r.size)) }

func (r *rank) join() {
	r.start()
	r.settle()
}

func (r *rank) settle() {
	for !must(r.q.Library.Ready(r.q.Comm)) {
		time.Sleep(50 * time.Microsecond)
	}
}

// finish takes the result of a launch, and waits for its work.
func (r *rank) finish(err error) {
	ok(err)
	r.settle()
	ok(r.Synchronize(r.q.Stream))
}

// elsewhere runs f on another thread, on which GPU 0 is current.
func (r *rank) elsewhere(f func()) {
	done := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		r.use(0)
		f()
		close(done)
	}()
	<-done
}

func bytesOf[T any](xs []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&xs[0])), len(xs)*int(unsafe.Sizeof(xs[0])))
}

func upload[T any](r *rank, xs ...T) cuda.Pointer {
	p := must(r.Alloc(len(bytesOf(xs))))
	ok(r.CopyToDevice(p, bytesOf(xs), r.q.Stream))
	ok(r.Synchronize(r.q.Stream))
	runtime.KeepAlive(xs)
	return p
}

func download[T any](r *rank, p cuda.Pointer, n int) []T {
	xs := make([]T, n)
	ok(r.CopyToHost(bytesOf(xs), p, r.q.Stream))
	ok(r.Synchronize(r.q.Stream))
	return xs
}

// symbol serves the calls that package nccl would not let a test get wrong.
func symbol(name string) uintptr {
	return must(purego.Dlsym(must(purego.Dlopen(os.Getenv("KOLO_NCCL_LIBRARY"), purego.RTLD_NOW)), name))
}

func raw(name string, args ...uintptr) { purego.SyscallN(symbol(name), args...) }

type config struct {
	size           uint64
	magic, version uint32
	blocking       int32
	limits         [3]int32
	_              uintptr // netName
	splitShare, _  int32
}

func (r *rank) startWith(change func(*config)) libnccl.Result {
	const unset = math.MinInt32
	cfg := config{size: 48, magic: 0xcafebeef, version: 21801, limits: [3]int32{unset, unset, unset}, splitShare: unset}
	change(&cfg)
	var start func(*libnccl.Comm, int32, libnccl.ID, int32, *config) libnccl.Result
	purego.RegisterFunc(&start, symbol("ncclCommInitRankConfig"))
	return start(&r.q.Comm, int32(r.size), r.id(), int32(r.me), &cfg)
}

// call makes a call of the driver that Kolo has no use for.
//
//go:uintptrescapes
func call(name string, args ...uintptr) {
	code, _, _ := purego.SyscallN(symbol(name), args...)
	equal(int32(code), 0)
}

func releasePrimary() { call("cuDevicePrimaryCtxRelease_v2", 0) }
