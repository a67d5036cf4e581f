package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/membership"
	"github.com/kolo-go/kolo/internal/job/netaddr"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
	"github.com/kolo-go/kolo/internal/sys/printable"
	"github.com/kolo-go/kolo/spawn"
)

// mostWorkers is about the most whose addresses fit in one frame.
const mostWorkers = 1 << 16

func coordinatorCommand() *cli.Command {
	return &cli.Command{
		Name:      "coordinator",
		Usage:     "keep an elastic job going whose workers a scheduler starts",
		UsageText: "kolo coordinator --listen ADDR --min-np N --max-np M",
		Description: "It and the workers need the job's secret in KOLO_SECRET_FILE or KOLO_SECRET, and the workers its address in KOLO_COORDINATOR.\n" +
			"It exits with status 0 when the job is done. If it dies, start it again at the same address: the workers tell it of the job.",
		HideHelpCommand: true,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "listen", Required: true, Usage: "listen on `ADDR`, as in :29400, or 127.0.0.1:29400 for one host"},
			&cli.IntFlag{Name: "min-np", Required: true, HideDefault: true, Usage: "train only with at least `N` workers"},
			&cli.IntFlag{Name: "max-np", Required: true, HideDefault: true, Usage: "give ranks to at most `M` workers, and keep the others as spares"},
			&cli.FloatFlag{Name: "elastic-timeout", Value: 600, Usage: "give the job up once it has waited `SECONDS` for enough workers"},
		},
		Action: runCoordinator,
	}
}

func runCoordinator(ctx context.Context, cmd *cli.Command) error {
	size, seconds := membership.Size{Min: cmd.Int("min-np"), Max: cmd.Int("max-np")}, cmd.Float("elastic-timeout")
	_, _, err := net.SplitHostPort(cmd.String("listen"))
	switch {
	case err != nil:
		return usageError(cmd, fmt.Errorf("--listen: %w", err))
	case cmd.Args().Present():
		return usageError(cmd, fmt.Errorf("%q is not a flag; a coordinator starts no program", cmd.Args().First()))
	case size.Min < 1 || size.Min > size.Max || size.Max > mostWorkers:
		return usageError(cmd, fmt.Errorf("--min-np is %d and --max-np is %d, but they must be in order, from 1 to %d", size.Min, size.Max, mostWorkers))
	case !(seconds > 0 && seconds < math.MaxInt32):
		return usageError(cmd, errors.New("--elastic-timeout must be a positive number of seconds"))
	}
	size.Timeout = time.Duration(seconds * float64(time.Second))
	secret, err := coordinatorSecret(cmd)
	if err != nil {
		return err
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM) // as a container's first process, it would otherwise ignore them
	r, err := rendezvous.Listen(cmd.String("listen"), size.Max, secret)
	if err != nil {
		return err
	}
	defer r.Close()
	log.Printf("kolo: listening on %s, for %d to %d workers", r.Addr(), size.Min, size.Max)
	for server := membership.Coordinate(r, size); ; {
		select {
		case <-server.Changed():
		case sig := <-stop:
			if finished, _ := server.Outcome(); finished {
				return nil
			}
			return stoppedError{&spawn.SignalError{Signal: sig.(syscall.Signal)}}
		case <-ctx.Done():
			return ctx.Err()
		}
		for _, e := range server.TakeEvents() {
			switch e.Kind { //nolint:exhaustive // the others are a launcher's
			case membership.Met:
				log.Printf("kolo: round %d has a world of %d", e.Round, len(e.IDs))
			case membership.Note:
				log.Print("kolo: ", printable.Line(e.Why))
			case membership.Finished:
				log.Print("kolo: the job is done")
			case membership.Over:
				if _, cause := server.Outcome(); cause != "" {
					return &membership.GivenUpError{Cause: cause}
				}
				return nil
			}
		}
	}
}

// stoppedError has a signal's exit status, and does not say that the job has stopped.
type stoppedError struct{ *spawn.SignalError }

func (stoppedError) Error() string {
	return "the coordinator was stopped; any workers go on, and look for the next at its address"
}

func (e stoppedError) Unwrap() error { return e.SignalError }

func coordinatorSecret(cmd *cli.Command) (string, error) {
	secret, err := env.Secret()
	if err == nil && secret == "" {
		err = errors.New("the job's secret is not set: " + env.MakeSecret)
	}
	if err != nil {
		return "", usageError(cmd, err)
	}
	return secret, nil
}

// askCoordinator is kolo status for a coordinator's job.
func askCoordinator(ctx context.Context, cmd *cli.Command, addr string) error {
	if _, _, err := netaddr.SplitPort(addr); err != nil {
		return usageError(cmd, fmt.Errorf("the coordinator's address: %w", err))
	}
	secret, err := coordinatorSecret(cmd)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, cmd.Duration("timeout"))
	defer cancel()
	status, err := membership.Ask(ctx, addr, secret)
	switch {
	case err != nil:
	case cmd.Bool("json"):
		err = json.NewEncoder(os.Stdout).Encode(status)
	default:
		_, err = fmt.Print(status)
	}
	return err
}
