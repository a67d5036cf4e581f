package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/urfave/cli/v3"

	"github.com/kolo-go/kolo/internal/cuda"
	"github.com/kolo-go/kolo/internal/settings"
	"github.com/kolo-go/kolo/spawn"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name:            "run",
		Usage:           "run a command on several ranks",
		UsageText:       "kolo run -np N [options] COMMAND [ARGUMENTS...]",
		StopOnNthArg:    new(1),
		HideHelpCommand: true,
		Flags: []cli.Flag{
			&cli.StringFlag{
				Name: "num-proc", Aliases: []string{"np"}, Required: true,
				Usage: "start `N` ranks, or with \"gpu\" one for each visible GPU",
			},
			&cli.StringFlag{
				Name: "backend", Usage: "the `NAME` of the ranks' backend, such as tcp or nccl",
				DefaultText: "KOLO_BACKEND, or tcp",
			},
			&cli.DurationFlag{
				Name: "grace-period", Usage: "`TIME` between asking ranks to stop and killing them",
				DefaultText: "KOLO_GRACE_PERIOD, or 5s",
			},
			&cli.DurationFlag{
				Name: "report-period", Usage: "`TIME` between a rank's failure and asking the others to stop",
				DefaultText: "3s",
			},
			&cli.BoolFlag{Name: "no-tag", Usage: "do not start each line of output with its rank"},
			&cli.BoolFlag{Name: "no-bind", Usage: "let every rank use every CPU"},
		},
		Action: run,
	}
}

func run(ctx context.Context, cmd *cli.Command) error {
	if !cmd.Args().Present() {
		return usageError(cmd, errors.New("there is no command to run"))
	}
	opts := []spawn.Option{
		spawn.WithTags(!cmd.Bool("no-tag")),
		spawn.WithBinding(!cmd.Bool("no-bind")),
		spawn.WithSignals(append(spawn.DefaultSignals(), syscall.SIGTSTP, syscall.SIGCONT)...),
	}
	n, err := strconv.Atoi(cmd.String("num-proc"))
	if strings.EqualFold(cmd.String("num-proc"), "gpu") {
		opts = append(opts, spawn.WithRankCount(countGPUs))
	} else if err != nil {
		return usageError(cmd, fmt.Errorf("invalid value %q for -np: want a number or gpu", cmd.String("num-proc")))
	}
	if cmd.IsSet("backend") {
		// Any name may be right: the command can have backends of its own.
		if strings.TrimSpace(cmd.String("backend")) == "" {
			return usageError(cmd, errors.New("--backend needs a name"))
		}
		opts = append(opts, spawn.WithBackend(cmd.String("backend")))
	}
	if cmd.IsSet("grace-period") {
		opts = append(opts, spawn.WithGracePeriod(cmd.Duration("grace-period")))
	}
	if cmd.IsSet("report-period") {
		opts = append(opts, spawn.WithReportPeriod(cmd.Duration("report-period")))
	}
	// Ranks are outside the terminal's job control, so one that read the terminal
	// would take the shell's input whenever the job is in the background.
	if info, err := os.Stdin.Stat(); err == nil && info.Mode()&os.ModeCharDevice == 0 {
		opts = append(opts, spawn.WithStdin(os.Stdin))
	}
	return spawn.Command(ctx, n, commandLine(cmd), opts...)
}

// countGPUs does without package spawn/gpus, whose go-nvml would fill the screen
// with C warnings when kolo is installed.
func countGPUs() (int, error) {
	s, err := settings.Read()
	if err != nil {
		return 0, err
	}
	return cuda.Ranks(s.CUDALibrary, s.VisibleDevices)
}

// commandLine returns the command as typed. The parser drops a "--" that comes
// right after its first word.
func commandLine(cmd *cli.Command) []string {
	parsed, typed := cmd.Args().Slice(), cmd.Root().Args().Slice()
	first := len(typed) - len(parsed)
	if first > 0 && typed[first] != parsed[0] {
		first--
	}
	return typed[first:]
}
