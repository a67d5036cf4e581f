package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/status"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:      "status",
		Usage:     "show what each rank of a running job is doing, and whom the others wait for",
		UsageText: "kolo status [options] [JOB]",
		Description: "Run it on any host of the job, as the job's user or as root. The job goes on undisturbed.\n" +
			"JOB is an id that it prints, or the process id of a rank on this host; the default is every job.\n" +
			"With --coordinator, run it anywhere with the job's secret: it lists that coordinator's workers.\n" +
			"The exit status is 1 if there is no such job.",
		HideHelpCommand: true,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "stacks", Usage: "also show the goroutine stacks of `RANKS`: all, awaited, or a list such as 0,4-7"},
			&cli.DurationFlag{Name: "timeout", Value: 2 * time.Second, Usage: "give each rank `TIME` to answer"},
			&cli.StringFlag{Name: "coordinator", Usage: "ask the coordinator at `HOST:PORT`; the default, on a host with no rank, is KOLO_COORDINATOR"},
			&cli.BoolFlag{Name: "json", Usage: "print a line of JSON for each job"},
		},
		Action: runStatus,
	}
}

func runStatus(ctx context.Context, cmd *cli.Command) error {
	timeout := cmd.Duration("timeout")
	stacks, err := status.ParseChoice(cmd.String("stacks"))
	switch {
	case err != nil:
		return usageError(cmd, fmt.Errorf("--stacks: %w", err))
	case timeout <= 0:
		return usageError(cmd, errors.New("--timeout must be positive"))
	case cmd.NArg() > 1:
		return usageError(cmd, errors.New("name at most one job"))
	case cmd.IsSet("coordinator") && (cmd.Args().Present() || cmd.IsSet("stacks")):
		return usageError(cmd, errors.New("--coordinator goes with neither a job nor --stacks; for stacks, run kolo status on a worker's host"))
	case cmd.IsSet("coordinator"):
		return askCoordinator(ctx, cmd, cmd.String("coordinator"))
	}
	jobs, err := findJobs(cmd.Args().First())
	if addr := env.Coordinator(); err != nil && addr != "" && !cmd.Args().Present() && !cmd.IsSet("stacks") {
		return askCoordinator(ctx, cmd, addr)
	} else if err != nil {
		return err
	}
	if !slices.ContainsFunc(jobs, func(j status.Job) bool { return stacks.Highest() < j.Size }) {
		return usageError(cmd, fmt.Errorf("--stacks: there is no rank %d", stacks.Highest()))
	}
	surveys := make([]status.Survey, len(jobs))
	var asking sync.WaitGroup
	for i, job := range jobs {
		asking.Go(func() { surveys[i] = job.Survey(ctx, timeout, stacks) })
	}
	asking.Wait()
	for i, s := range surveys {
		if cmd.Bool("json") {
			err = json.NewEncoder(os.Stdout).Encode(s)
		} else {
			_, err = fmt.Print(strings.Repeat("\n", min(i, 1)), s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// findJobs returns this host's jobs, or the one that is named.
func findJobs(name string) ([]status.Job, error) {
	host, where := os.Getenv(env.HostVar), "on this host"
	if host != "" {
		where = fmt.Sprintf("here with %s=%s", env.HostVar, host)
	}
	jobs, err := status.Find(host)
	if err != nil {
		return nil, err
	}
	if len(jobs) == 0 {
		return nil, fmt.Errorf("no job of yours has a rank %s (a rank is seen from Init until Close, and not from outside its container)", where)
	}
	var ids []string
	for _, j := range jobs {
		ids = append(ids, j.ID)
	}
	pid, notPID := strconv.Atoi(name)
	jobs = slices.DeleteFunc(jobs, func(j status.Job) bool { return name != "" && j.ID != name && (notPID != nil || !j.Has(pid)) })
	if len(jobs) == 0 {
		return nil, fmt.Errorf("there is no job %q %s: choose from %s", name, where, strings.Join(ids, ", "))
	}
	return jobs, nil
}
