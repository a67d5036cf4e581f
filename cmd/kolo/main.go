// Command kolo starts and measures jobs of communicating processes, and checks what they can run on.
//
// Each subcommand has a file here that turns its flags into a call: run calls package spawn with what
// internal/runflags has parsed, coordinator calls job/membership, status calls job/status, bench calls
// package bench, and doctor calls internal/doctor. The subcommand checkpoint is all in cmd/internal/inspect. Bad usage exits with status 2.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/urfave/cli/v3"

	_ "github.com/kolo-go/kolo/backends/all"
	"github.com/kolo-go/kolo/cmd/internal/inspect"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/sys/printable"
	"github.com/kolo-go/kolo/internal/version"
	"github.com/kolo-go/kolo/spawn"
)

func main() {
	spawn.Main()
	root := &cli.Command{
		Name:           "kolo",
		Usage:          "collective communication for Go programs",
		Version:        version.String(),
		Commands:       []*cli.Command{runCommand(), coordinatorCommand(), statusCommand(), inspect.Command(), benchCommand(), doctorCommand()},
		Action:         noCommand,
		OnUsageError:   onUsageError,
		ExitErrHandler: func(context.Context, *cli.Command, error) {}, // main reports
	}
	for _, cmd := range root.Commands {
		cmd.OnUsageError = onUsageError
	}
	if err := root.Run(context.Background(), os.Args); err != nil {
		printFailure(err)
		os.Exit(spawn.ExitCode(err))
	}
}

func printFailure(err error) {
	code := spawn.ExitCode(err)
	if _, stopped := errors.AsType[*spawn.SignalError](err); stopped {
		// Having been told to stop, do not hang on a standard error that nobody reads.
		time.AfterFunc(time.Second, func() { os.Exit(code) })
	}
	fmt.Fprintln(os.Stderr, "kolo:", printable.Error(err))
}

func noCommand(_ context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return usageError(cmd, fmt.Errorf("there is no command %q", cmd.Args().First()))
	}
	return cli.ShowRootCommandHelp(cmd)
}

func onUsageError(_ context.Context, cmd *cli.Command, err error, _ bool) error {
	return usageError(cmd, err)
}

// usageError makes kolo exit with status 2.
func usageError(cmd *cli.Command, err error) error {
	return fmt.Errorf("%w: %w (see %s --help)", distributed.ErrInvalid, err, cmd.FullName())
}
