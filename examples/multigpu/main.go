// Command multigpu averages a vector that stays on the GPUs, with one rank for each:
//
//	go build ./examples/multigpu
//	kolo run -np gpu ./multigpu
//	VISIBLE_DEVICES=0,2 kolo run -np gpu ./multigpu
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"

	_ "github.com/kolo-go/kolo/backends/all"
	"github.com/kolo-go/kolo/distributed"
)

func main() {
	n := flag.Int("n", 1<<20, "the vector has `N` elements")
	flag.Parse()
	if *n < 1 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "usage: multigpu [-n N], where N is at least 1")
		os.Exit(2)
	}
	if err := run(context.Background(), *n); err != nil {
		fmt.Fprintln(os.Stderr, "multigpu:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, n int) error {
	m, err := distributed.Init(ctx, distributed.WithBackend("nccl"))
	if err != nil {
		return fmt.Errorf("this needs an NVIDIA GPU for each rank, and NCCL (kolo doctor shows what is here): %w", err)
	}
	defer m.Close() //nolint:errcheck // every collective has reported by then

	// A real program would fill the buffer with a kernel, or use WrapBuffer on another library's memory.
	gradient, err := distributed.NewBuffer(m, distributed.TypeOf[float32](), n)
	if err != nil {
		return err
	}
	defer gradient.Free()
	xs := slices.Repeat([]float32{float32(m.Rank() + 1)}, n)
	if err := distributed.CopyBuffer(gradient, distributed.BufferOf(xs)); err != nil {
		return err
	}

	if err := distributed.AllReduceBuffer(ctx, m, gradient, distributed.Average); err != nil {
		return err
	}

	if err := distributed.CopyBuffer(distributed.BufferOf(xs), gradient); err != nil {
		return err
	}
	fmt.Printf("rank %d of %d on %v: %d averages from %.4g to %.4g\n", m.Rank(), m.WorldSize(), m.Device(), n, slices.Min(xs), slices.Max(xs))
	return nil
}
