package spawn

import (
	"context"
	"errors"
	"os/exec"

	"github.com/kolo-go/kolo/internal/errs"
	"github.com/kolo-go/kolo/spawn/internal/executor"
)

// Command runs argv on n ranks and waits for them. The program is looked up as
// by [exec.LookPath], on each host.
//
// The error is a [*RankError] for the rank that failed first: the cause, rather
// than a rank that lost it and was quicker to exit. If the job was stopped before
// any rank failed, it is a [*SignalError] or wraps the context's error, however
// the ranks then end.
//
// If KOLO_COORDINATOR is set, in the environment or by [WithEnv], the ranks are workers of
// that coordinator's job, and need its secret. One's failure then does not end the others.
// It is respawned as far as [WithMaxRespawns] allows, or else is the error once all have ended.
func Command(ctx context.Context, n int, argv []string, opts ...Option) error {
	if len(argv) == 0 {
		return errs.Invalid("there is no command to run")
	}
	path, err := exec.LookPath(argv[0])
	p := program{Program: executor.Program{Path: path, Args: argv}}
	if err != nil {
		p.Path, p.missing = "", &startError{argv[0], errors.Unwrap(err)}
	}
	_, err = launch(ctx, n, p, opts)
	return err
}
