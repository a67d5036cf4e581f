// Command step times the averaging of ResNet-50's gradients and an optimizer's step, and prints
// a line for each optimizer as `kolo bench --json` does. bench/python/time_step.py times PyTorch's.
//
//	kolo run -np 2 step -time 3s adam sgd
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"os"
	"time"

	_ "github.com/kolo-go/kolo/backends/tcp"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/bench"
)

func main() {
	alloc := flag.Bool("alloc", false, "keep the gradients in memory from distributed.Alloc")
	budget := flag.Duration("time", 3*time.Second, "how long to measure each optimizer")
	flag.Parse()
	if flag.NArg() == 0 || *budget <= 0 {
		log.Fatal("step: name adam, sgd or both, and give a positive time")
	}
	if err := run(context.Background(), flag.Args(), *alloc, *budget); err != nil {
		log.Fatal("step: ", err)
	}
}

func run(ctx context.Context, optimizers []string, alloc bool, budget time.Duration) (err error) {
	m, err := distributed.Init(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	for _, optimizer := range optimizers {
		result, err := bench.RunStep(ctx, m, optimizer, alloc, budget)
		if err == nil && m.Rank() == 0 {
			err = json.NewEncoder(os.Stdout).Encode(result)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
