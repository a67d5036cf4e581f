package distributed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/sys/cpu"
)

func init() { Register(serialName, openSerial) }

// Register makes a backend available to [Init] under a name. A backend's
// package calls it from init. A later registration replaces an earlier one.
func Register(name string, open driver.Opener) {
	if open == nil {
		backend.Register(name, nil)
		return
	}
	backend.Register(name, func(ctx context.Context, cfg backend.Config) (driver.Conn, error) {
		if err := cfg.Hints.SecretErr; err != nil { // the backend may rely on the secret
			return nil, backend.Invalid("%w", err)
		}
		return open(ctx, cfg.Config)
	})
}

// Backends returns the sorted names of the backends in this program.
func Backends() []string { return backend.Names() }

// Init joins the job and returns its world. The context bounds only Init.
//
// The backend is the one named by [WithBackend], else by KOLO_BACKEND, else the
// one that suits the launcher: mpi under mpirun if it is imported, and tcp
// otherwise. With no launcher it is the serial model, rank 0 of 1. Init never
// falls back: a backend that cannot start is an error, and so is a world whose
// size is not the launcher's, or a world of one where the environment tells of
// other processes. KOLO_RANK=0 KOLO_WORLD_SIZE=1, or [WithJob], runs a process alone.
//
// Init takes the job's secret and the ways to the job out of the environment, so
// that a child process is no part of the job. A later Init still has them.
//
// Where Kolo's launcher replaces, adds or removes workers, or under a coordinator, each Init
// joins the next generation of the job, which assigns the rank and the size.
func Init(ctx context.Context, opts ...Option) (ComputationModel, error) {
	m, err := start(ctx, opts)
	if err != nil {
		return nil, fmt.Errorf("kolo: Init: %w", err)
	}
	return m, nil
}

// start is Init. It finds the job, from the options or the launcher, and opens the backend.
func start(ctx context.Context, opts []Option) (*model, error) {
	if ctx == nil {
		return nil, backend.Invalid("the context is nil")
	}
	c, err := configure(opts)
	if err != nil {
		return nil, err
	}
	if c.GivenJob == nil {
		if w, err := backend.WorkerOf(opts); err != nil {
			return nil, backend.Invalid("%w", err)
		} else if w != nil {
			defer env.Claim(false)
			return c.startMember(ctx, w)
		}
	}
	launch, err := c.launch()
	if err != nil {
		return nil, err
	}
	name := cmp.Or(c.Backend, backendFor(launch))
	if inJob := launch.Launcher != "" || launch.MPI; c.GivenJob == nil && inJob || launch.Size > 1 && name != "inproc" {
		defer env.Claim(name == "mpi")
	}
	var world *model
	open, err := c.opener(name)
	if err == nil {
		world, err = c.connect(ctx, launch, name, open)
	}
	unprepared := errors.Is(err, ErrInvalid) || errors.Is(err, ErrUnsupported)
	if unprepared && c.GivenJob == nil && launch.Size > 1 && !launch.Hosted {
		err = fmt.Errorf("%w (%s gives the size; %s)", err, launch.SizeVariable, env.RunAlone)
	}
	return world, err
}

// connect opens the world of a job whose rank and size are known.
func (c *config) connect(ctx context.Context, launch env.Launch, name string, open backend.Opener) (world *model, err error) {
	c.Job = launch.Job
	if launch.Size > 1 {
		cpu.KeepTwoProcessors()
	}
	started := c.announce(ctx, launch, name)
	defer func() { started(world) }()
	if c.StartTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.StartTimeout)
		defer cancel()
	}
	witnessed := c.newWitness(launch)
	defer func() { err = witnessed(world, err) }()
	traced := c.traceInit(ctx, launch)
	defer func() { traced(world, err) }()
	conn, err := open(ctx, backend.Config{Config: c.Config, Hints: launch.Hints, Saw: c.saw})
	if err != nil {
		return nil, fmt.Errorf("backend %s: %w", name, err)
	}
	if size := conn.Topology().Size(); launch.Launcher != "" && size != launch.Size {
		err = fmt.Errorf("%s started %d ranks (%s=%d), but backend %s finds a world of %d",
			launch.Launcher, launch.Size, launch.SizeVariable, launch.Size, name, size)
	} else if size == 1 && launch.Unsized != nil {
		err = backend.Invalid("%w", launch.Unsized)
	}
	if err != nil {
		conn.Abort(err)
		_ = conn.Close() // the mismatch is the error worth reporting
		return nil, err
	}
	return newModel(conn, name, c.Check), nil
}

// launch returns the job as WithJob or else the launcher describes it, under the options that override that.
func (c *config) launch() (launch env.Launch, err error) {
	if c.GivenJob == nil {
		if launch, err = env.Launched(); err != nil {
			return launch, backend.Invalid("%w", err)
		}
	} else {
		launch = env.Launch{Job: *c.GivenJob, SizeVariable: "size"}
		launch.Launcher = "WithJob"
		if launch.Rank < 0 || launch.Rank >= launch.Size {
			return launch, backend.Invalid("WithJob: there is no rank %d among %d", launch.Rank, launch.Size)
		}
	}
	launch.Host = cmp.Or(c.Host, launch.Host, env.Host())
	if !launch.Hosted && launch.Size > 1 {
		launch.Rendezvous = cmp.Or(c.Rendezvous, launch.Rendezvous)
	}
	if launch.Size > 1 {
		launch.Secret, launch.Hints.SecretErr = c.SecretFor(launch.Job)
	}
	return launch, nil
}

// backendFor returns the backend that suits a launcher, for a program that names none.
func backendFor(launch env.Launch) string {
	switch {
	case backend.Lookup("mpi") != nil && (launch.MPI || launch.Hints.PMI != 0 && backend.Lookup("tcp") == nil):
		return "mpi"
	case launch.Size > 1, launch.Launcher != "" && backend.Lookup("tcp") != nil:
		return "tcp"
	}
	return serialName
}

// opener returns the named backend, or an error that says how to get it.
func (c *config) opener(name string) (backend.Opener, error) {
	if c.Open != nil {
		return c.Open, nil
	}
	if open := backend.Lookup(name); open != nil {
		return open, nil
	}
	hint := ""
	if slices.Contains([]string{"tcp", "mpi", "nccl"}, name) {
		hint = fmt.Sprintf(`; add import _ "github.com/kolo-go/kolo/backends/%s"`, name)
	}
	return nil, fmt.Errorf("%w: backend %q is not in this program, which has %s%s",
		ErrUnsupported, name, strings.Join(Backends(), ", "), hint)
}

// New builds a model over a connection that is already open, and closes the
// connection with the model. Of the options, only [WithCheck] matters here.
func New(conn driver.Conn, backendName string, opts ...Option) (ComputationModel, error) {
	if conn == nil {
		return nil, fmt.Errorf("kolo: New: %w", backend.Invalid("the connection is nil"))
	}
	c, err := configure(opts)
	if err != nil {
		return nil, fmt.Errorf("kolo: New: %w", err)
	}
	return newModel(conn, backendName, c.Check), nil
}
