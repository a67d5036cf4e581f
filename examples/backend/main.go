// Command backend runs on a backend that is not one of Kolo's: package huddle, in the
// directory below, which uses the public API alone.
//
//	go run ./examples/backend -np 4      runs four ranks
//	go test ./examples/backend/huddle    holds the backend to the conformance suite
//
// A backend of your own takes the same three steps:
//
//  1. Implement driver.Conn: rank, topology, allgather, broadcast, split, abort and
//     close. Package distributed builds every other collective on those.
//  2. Call distributed.Register from init, so that an import makes the backend
//     available to distributed.WithBackend and KOLO_BACKEND.
//  3. Give conformance.Run a function that starts a world.
//
// To stay short, huddle keeps its ranks in one process, so -np starts goroutines here
// and a launcher cannot start them. It has no optional interface, and so no Send or
// Recv, and heeds only the context, not KOLO_COLLECTIVE_TIMEOUT. A backend between
// processes finds the launcher's rank, size and secret in the same driver.Config.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/kolo-go/kolo/distributed"
	_ "github.com/kolo-go/kolo/examples/backend/huddle"
	"github.com/kolo-go/kolo/spawn"
)

// work is the life of one rank.
func work(ctx context.Context, opts ...distributed.Option) error {
	m, err := distributed.Init(ctx, append(opts, distributed.WithBackend("huddle"))...)
	if err != nil {
		return err
	}
	defer m.Close() //nolint:errcheck // every collective has reported by then

	// The backend does no arithmetic: package distributed builds this on its AllGather.
	sum, err := distributed.AllReduceValue(ctx, m, m.Rank(), distributed.Sum)
	if err == nil && m.Rank() == 0 {
		fmt.Printf("ranks: %d, backend: %s, sum of the ranks: %d\n", m.WorldSize(), m.Backend(), sum)
	}
	return err
}

func main() {
	np := flag.Int("np", 0, "run `N` ranks, as goroutines; without it, run alone")
	flag.Parse()

	if err := run(context.Background(), *np); err != nil {
		fmt.Fprintln(os.Stderr, "backend:", err)
		os.Exit(spawn.ExitCode(err))
	}
}

func run(ctx context.Context, np int) error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("%w: %q is not a flag", distributed.ErrInvalid, flag.Arg(0))
	case np < 0:
		return fmt.Errorf("%w: -np must be at least 1, not %d", distributed.ErrInvalid, np)
	case np == 0:
		return work(ctx)
	}
	ranks, ctx := errgroup.WithContext(ctx)
	secret := rand.Text() // huddle's ranks find each other by it
	for rank := range np {
		ranks.Go(func() error { return work(ctx, distributed.WithJob(rank, np, "", secret)) })
	}
	return ranks.Wait()
}
