package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/bench"
	"github.com/kolo-go/kolo/internal/job/env"
)

func benchCommand() *cli.Command {
	oneOf := func(names []string) string { return "`NAME`: " + strings.Join(names, ", ") }
	decimal := cli.IntegerConfig{Base: 10}
	return &cli.Command{
		Name:            "bench",
		Usage:           "time a collective and check its results, as one rank of any launcher's job",
		UsageText:       "kolo run -np N --no-tag kolo bench [options]",
		HideHelpCommand: true,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "collective", Value: "allreduce", Usage: oneOf(bench.Collectives())},
			&cli.StringFlag{Name: "type", Value: "float32", Usage: oneOf(bench.Types())},
			&cli.StringFlag{Name: "op", Value: "sum", Usage: oneOf(bench.Ops())},
			&cli.IntFlag{Name: "root", Usage: "the root `RANK` of reduce and broadcast", Config: decimal},
			&cli.StringFlag{Name: "min", Value: "8", Usage: "the smallest `SIZE` in bytes, as in 512, 64K or 16MiB"},
			&cli.StringFlag{Name: "max", Value: "64M", Usage: "the largest `SIZE`"},
			&cli.FloatFlag{Name: "factor", Value: 2, Usage: "each size is `F` times the one before"},
			&cli.StringFlag{Name: "sizes", Usage: "a `LIST` of sizes in place of the range, as in 8,1K,1M"},
			&cli.StringFlag{
				Name:  "workload",
				Usage: "time named allreduces on the async engine in place of sizes: a `LIST` out of " + strings.Join(bench.Workloads(), ","),
			},
			&cli.BoolFlag{Name: "host", Usage: "use slices even if the backend has a device"},
			&cli.BoolFlag{Name: "alloc", Usage: "use slices from distributed.Alloc"},
			&cli.DurationFlag{Name: "time", Value: 200 * time.Millisecond, Usage: "measure each size for `TIME`"},
			&cli.IntFlag{
				Name: "iterations", Usage: "time `N` calls of each size",
				DefaultText: "as many as fit in --time", Config: decimal,
			},
			&cli.BoolFlag{Name: "json", Usage: "print a line of JSON for each size"},
		},
		Action: runBench,
	}
}

func runBench(ctx context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return usageError(cmd, fmt.Errorf("%q is not an option", cmd.Args().First()))
	}
	sizes, err := benchSizes(cmd)
	config := bench.Config{
		Collective: cmd.String("collective"), Type: cmd.String("type"), Op: cmd.String("op"), Root: cmd.Int("root"),
		Sizes: sizes, Host: cmd.Bool("host"), Alloc: cmd.Bool("alloc"),
		Budget: cmd.Duration("time"), Iterations: cmd.Int("iterations"),
	}
	if cmd.IsSet("workload") {
		config.Workloads = strings.Split(cmd.String("workload"), ",")
	}
	if err := cmp.Or(err, config.Validate()); err != nil {
		return usageError(cmd, err)
	}

	_ = os.Unsetenv(env.CoordinatorVar) // a benchmark is no worker of a training job; it does not fail on Unix
	m, err := distributed.Init(ctx)
	if err != nil {
		return err
	}
	report := bench.Table(os.Stdout)
	if m.Rank() != 0 {
		report = func(bench.Result) error { return nil }
	} else if cmd.Bool("json") {
		report = bench.JSON(os.Stdout)
	}
	err = bench.Run(ctx, m, config, report)
	return errors.Join(err, m.Close())
}

func benchSizes(cmd *cli.Command) ([]int, error) {
	ranged := cmd.IsSet("min") || cmd.IsSet("max") || cmd.IsSet("factor")
	if cmd.IsSet("workload") && (ranged || cmd.IsSet("sizes")) {
		return nil, errors.New("--workload does not go with --sizes, --min, --max or --factor")
	}
	if cmd.IsSet("sizes") {
		if ranged {
			return nil, errors.New("--sizes does not go with --min, --max or --factor")
		}
		return bench.ParseSizes(cmd.String("sizes"))
	}
	first, errFirst := bench.ParseSize(cmd.String("min"))
	last, errLast := bench.ParseSize(cmd.String("max"))
	if err := cmp.Or(errFirst, errLast); err != nil {
		return nil, err
	}
	// A default gives way to the end that was typed.
	if !cmd.IsSet("max") {
		last = max(first, last)
	} else if !cmd.IsSet("min") {
		first = min(first, last)
	}
	return bench.Range(first, last, cmd.Float("factor"))
}
