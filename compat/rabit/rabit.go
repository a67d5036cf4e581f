package rabit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	_ "github.com/kolo-go/kolo/backends/tcp" // the standard engine
	"github.com/kolo-go/kolo/compat/rabit/internal/replay"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/coord/rejoin"
	"github.com/kolo-go/kolo/internal/errs"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/membership"
)

var (
	// ErrNotInitialized reports a call before [Init] or after [Finalize].
	ErrNotInitialized = errors.New("rabit is not initialized: call Init first")
	// ErrLost reports that ranks died with the only copies of a checkpoint. The job stops.
	ErrLost = replay.ErrLost
	// ErrDiverged reports that a respawned rank did not repeat the calls of the one that it replaces. The job stops.
	ErrDiverged = replay.ErrDiverged
)

// session is the process's part in a job, from Init to Finalize.
type session struct {
	arguments
	engine *replay.Engine

	versionBegan time.Time // these two are for report_stats
	reducing     time.Duration
}

var (
	lifecycle sync.Mutex // held through Init and Finalize
	current   atomic.Pointer[session]
)

// active returns the session. Before Init and after Finalize that is one of a single rank, whose calls all fail.
func active() *session {
	if s := current.Load(); s != nil {
		return s
	}
	return &session{engine: replay.Unjoined(env.Host(), ErrNotInitialized)}
}

// Init joins the job. It reads rabit's name=value arguments from args, which is
// usually os.Args[1:], and returns the others. The context bounds only Init.
func Init(ctx context.Context, args []string, opts ...distributed.Option) (rest []string, err error) {
	lifecycle.Lock()
	defer lifecycle.Unlock()
	s := new(session)
	switch {
	case ctx == nil:
		err = errs.Invalid("the context is nil")
	case current.Load() != nil:
		err = errs.Invalid("it has been called already")
	default:
		rest, err = s.start(ctx, args, opts)
	}
	if err != nil {
		return nil, fmt.Errorf("rabit: Init: %w", err)
	}
	current.Store(s)
	return rest, nil
}

func (s *session) start(ctx context.Context, args []string, opts []distributed.Option) (rest []string, err error) {
	policy := rejoin.Policy()
	w, _ := backend.WorkerOf(opts) // Join reports the error
	if w != nil && w.Coordinated {
		rank, size, err := env.Index()
		if err != nil {
			return nil, errs.Invalid("a worker of a coordinator needs a rank that lasts: %w", err)
		}
		w.TakeSeat(rank, size)
		policy.Mode = env.Respawn
	}
	respawns := policy.Mode == env.Respawn
	s.arguments, rest, err = parse(args, policy.Attempt)
	switch {
	case err != nil:
	case w == nil && underTracker():
		err = errs.Invalid("DMLC_TRACKER_URI is set, but %w", errNoTracker)
	case policy.Mode == env.Elastic:
		err = fmt.Errorf("%w: rabit's world has a fixed size; use --max-respawns, and not an elastic job", distributed.ErrUnsupported)
	case respawns && s.engineName == engineMPI:
		err = fmt.Errorf("%w: the mpi engine cannot recover, so it does not run under --max-respawns or a coordinator", distributed.ErrUnsupported)
	}
	if err != nil {
		if w != nil && !w.Coordinated { // a respawned rank would have the same arguments
			_ = w.GiveUp(ctx, err.Error())
		}
		return nil, err
	}
	opts = slices.Clip(opts)
	switch s.engineName {
	case engineMPI:
		opts = append(opts, distributed.WithBackend("mpi"))
	case engineStandard:
		if launch, err := env.Launched(); err == nil && launch.Size > 1 {
			opts = append(opts, distributed.WithBackend("tcp"))
		}
	}
	if respawns {
		opts = append(opts, distributed.WithCheck(true))
	}
	config := replay.Config{
		Membership: rejoin.NewLauncher(opts...), Respawns: respawns, Replicas: s.replicas, Timeout: s.recoveryLimit(),
		Original: func() bool { return original(w) },
	}
	if len(s.mocks) > 0 {
		config.OnCall = s.dieIfMocked
	}
	if s.engine, err = replay.Open(ctx, config); err != nil {
		return nil, err
	}
	if err := s.fit(s.engine.Size()); err != nil {
		s.engine.Stop(ctx, err)
		return nil, err
	}
	return rest, nil
}

// original reports whether this process was in the launcher's first round. A respawned
// one was, if the one before it died before Init.
func original(w *membership.Worker) bool {
	return w == nil || w.Attempt == 0 && !w.Coordinated || w.Member().Since == 1
}

// underTracker reports whether DMLC's launcher started this process, whose workers would each run alone.
func underTracker() bool {
	uri := os.Getenv("DMLC_TRACKER_URI")
	launch, err := env.Launched()
	return uri != "" && uri != "NULL" && err == nil && launch.Launcher == ""
}

// Finalize leaves the job, once every rank has called it. Until then this rank can
// still help another to recover, so a program must call it, unless it has failed.
func Finalize(ctx context.Context) error {
	lifecycle.Lock()
	defer lifecycle.Unlock()
	s := current.Load()
	if s == nil {
		return ErrNotInitialized
	}
	err := s.engine.Finalize(ctx)
	if ctx != nil && !errors.Is(err, distributed.ErrBusy) {
		current.Store(nil)
	}
	return err
}

// GetRank returns this worker's rank, which is the same after a respawn. It is 0 before [Init].
func GetRank() int { return active().engine.Rank() }

// GetWorldSize returns the number of workers. It is 1 before [Init].
func GetWorldSize() int { return active().engine.Size() }

// IsDistributed reports whether there is more than one worker.
func IsDistributed() bool { return GetWorldSize() > 1 }

// GetProcessorName returns the name of this worker's host.
func GetProcessorName() string { return active().engine.Host() }

// VersionNumber returns the version that was last loaded or saved, which is how many checkpoints the job had made.
func VersionNumber() int { return active().engine.Version() }

// TrackerPrint has the launcher show a line, by way of standard output. A rank that replays prints again.
func TrackerPrint(message string) { fmt.Fprintln(os.Stdout, strings.TrimSuffix(message, "\n")) }

// TrackerPrintf is [TrackerPrint] with the formatting of package fmt.
func TrackerPrintf(format string, args ...any) { TrackerPrint(fmt.Sprintf(format, args...)) }
