package hvd

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/kolo-go/kolo/spawn"
)

var (
	lifecycle     sync.Mutex // held through Init and Shutdown
	current       atomic.Pointer[Instance]
	defaultGlobal ProcessSet // the same across Shutdown and Init, since programs keep it
)

// Init joins the job, with the backend that [distributed.Init] picks, and makes the
// default instance. It does nothing if there is one. The context bounds only Init.
// In an elastic job it waits for the next generation, and may give [ErrRemoved].
func Init(ctx context.Context, opts ...InitOption) error {
	lifecycle.Lock()
	defer lifecycle.Unlock()
	if IsInitialized() {
		return nil
	}
	_ = Default().Shutdown() // only waits, in case a Shutdown of the instance itself is under way
	h, err := start(ctx, &defaultGlobal, opts)
	current.Store(h)
	return err
}

// Shutdown is [Instance.Shutdown] on the default instance. Init may then be called again.
func Shutdown() error {
	lifecycle.Lock()
	defer lifecycle.Unlock()
	return current.Swap(nil).Shutdown()
}

// Default returns the instance that the package's functions use, which is nil before [Init] and after [Shutdown].
func Default() *Instance { return current.Load() }

// GlobalProcessSet returns the default instance's set of all ranks. It is the same before and after every [Init].
func GlobalProcessSet() *ProcessSet { return &defaultGlobal }

// Run is horovod.run: it calls f with arg on numProc new processes of this program,
// and returns their results in rank order. See [spawn.Register] and [spawn.Main].
func Run[A, R any](ctx context.Context, f *spawn.Func[A, R], arg A, numProc int, opts ...spawn.Option) ([]R, error) {
	results, err := f.Run(ctx, numProc, arg, opts...)
	if err != nil {
		return nil, err
	}
	values := make([]R, len(results))
	for rank, r := range results {
		values[rank] = r.Value
	}
	return values, nil
}
