package spawn

import (
	"context"
	"errors"
	"os/exec"
)

// Command runs argv on n ranks and waits for them. The program is looked up as
// by [exec.LookPath].
//
// The error is a [*RankError] for the rank that failed first: the cause, rather
// than a rank that lost it and was quicker to exit. If the job was stopped before
// any rank failed, it is a [*SignalError] or wraps the context's error, however
// the ranks then end.
func Command(ctx context.Context, n int, argv []string, opts ...Option) error {
	if len(argv) == 0 {
		return invalid("there is no command to run")
	}
	path, err := exec.LookPath(argv[0])
	if err != nil {
		return &startError{argv[0], errors.Unwrap(err)}
	}
	_, err = launch(ctx, n, program{path: path, args: argv}, opts)
	return err
}
