// Command elastic trains a classifier of handwritten digits on workers that come
// and go. It follows Horovod's elastic example.
//
//	go run ./examples/elastic -demo    starts four workers, loses rank 0, and gains two
//	go run ./examples/elastic          is alone
//	kolo run -np 2 --min-np 1 --host-discovery-script ./hosts.sh ./elastic -pause 100ms
//	KOLO_COORDINATOR=127.0.0.1:29400 ./elastic -pause 100ms
//
// In the third, kill workers or change what hosts.sh prints. Lines such as 127.0.0.2:1 are hosts
// on this machine. The last is one worker of a kolo coordinator: see docs/how-to/coordinator.md.
//
// The data is by E. Alpaydin and C. Kaynak, from the UCI Machine Learning
// Repository, under CC BY 4.0.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/kolo-go/kolo/compat/hvd"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/spawn"
)

var (
	demo    = flag.Bool("demo", false, "start an elastic job that loses rank 0 and gains two hosts")
	epochs  = flag.Int("epochs", 20, "passes over the training rows")
	batch   = flag.Int("batch", 16, "rows in one step on each rank")
	pause   = flag.Duration("pause", 0, "sleep for this long in each step, to leave time for changes")
	verbose = flag.Bool("v", false, "print a line for each commit")
	crash   = flag.Int("crash", 0, "the first worker kills itself in this `epoch`")
)

func main() {
	spawn.Main()
	flag.Parse()
	if err := run(context.Background()); err != nil && !errors.Is(err, hvd.ErrRemoved) {
		fmt.Fprintln(os.Stderr, "elastic:", err)
		os.Exit(spawn.ExitCode(err))
	}
}

func run(ctx context.Context) error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("%w: %q is not a flag", distributed.ErrInvalid, flag.Arg(0))
	case *epochs < 1 || *batch < 1:
		return fmt.Errorf("%w: -epochs and -batch must be at least 1", distributed.ErrInvalid)
	case *demo:
		return launch(ctx)
	}
	return train(ctx)
}

// launch runs this program on four hosts, and a second later finds two more.
func launch(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var hosts []spawn.Host
	for i := range 6 {
		hosts = append(hosts, spawn.Host{Name: fmt.Sprint("127.0.0.", i+1), Slots: 1})
	}
	start := time.Now()
	discover := func(context.Context) ([]spawn.Host, error) {
		if time.Since(start) < time.Second {
			return hosts[:4], nil
		}
		return hosts, nil
	}
	command := append(append([]string{self, "-crash=2", "-pause=10ms"}, os.Args[1:]...), "-demo=false")
	return spawn.Command(ctx, 4, command, spawn.WithElastic(spawn.Elastic{Min: 2, Discover: discover}), spawn.WithTags(false))
}
