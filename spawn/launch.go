package spawn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/kolo-go/kolo/internal/errs"
	"github.com/kolo-go/kolo/internal/sys/printable"
	"github.com/kolo-go/kolo/spawn/internal/executor"
	"github.com/kolo-go/kolo/spawn/internal/supervisor"
)

const maxRanks = 1 << 16

// program is what every rank executes.
type program struct {
	executor.Program
	missing error // why this host cannot run it
}

// launch runs a job until it succeeds or may not restart. It returns what became of this
// launcher's ranks in the last run that began, or nil if none could.
func launch(ctx context.Context, n int, prog program, opts []Option) (ranks []supervisor.RankResult, err error) {
	c, err := newConfig(opts, prog)
	switch {
	case !mainCalled():
		return nil, errs.Invalid("call spawn.Main() first in main, or in TestMain")
	case err != nil:
		return nil, err
	case prog.missing != nil && !c.namesHosts() && c.mpi == nil:
		return nil, prog.missing
	case ctx.Err() != nil:
		return nil, contextError(ctx)
	}
	if n, err = c.size(n); err != nil {
		return nil, err
	}
	trace, err := c.openTrace()
	if err != nil {
		return nil, err
	}
	caught := make(chan os.Signal, 16)
	if len(c.signals) > 0 {
		// Catching SIGPIPE turns a closed standard output into an error.
		signal.Notify(caught, append([]os.Signal{syscall.SIGPIPE}, c.signals...)...)
		defer signal.Stop(caught)
	}
	defer func() { err = c.closeTrace(trace, err) }() // while signals are still caught
	// A restart reads the input again, unless it is a pipe or there is none.
	inputStart, _ := c.stdin.Seek(0, io.SeekCurrent)
	for restarts := 0; ; {
		j := &job{plan: newPlan(c, prog, restarts), caught: caught}
		j.trace = trace
		if err := j.prepare(ctx, n); err != nil {
			return ranks, err
		}
		restart, err := j.run(ctx)
		if results := j.supervisor.Ranks(); results != nil {
			ranks = results
		}
		if !restart {
			return ranks, printable.Error(err)
		}
		restarts = j.Restarts + 1
		_, _ = c.stdin.Seek(inputStart, io.SeekStart)
	}
}

func contextError(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("the job was stopped: %w: %w", ctx.Err(), cause)
	}
	return fmt.Errorf("the job was stopped: %w", context.Cause(ctx))
}
