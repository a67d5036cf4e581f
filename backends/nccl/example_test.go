package nccl_test

import (
	"context"
	"fmt"
	"log"

	_ "github.com/kolo-go/kolo/backends/nccl"
	"github.com/kolo-go/kolo/distributed"
)

// Under kolo run -np gpu --backend nccl the buffer is on this rank's GPU. Alone, the same code runs on the host.
func Example() {
	ctx := context.Background()
	m, err := distributed.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}
	xs := []float32{1, 2, 3}
	if err := averageOnDevice(ctx, m, xs); err != nil {
		log.Fatal(err)
	}
	fmt.Println(xs)
	if err := m.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: [1 2 3]
}

func averageOnDevice(ctx context.Context, m distributed.ComputationModel, xs []float32) error {
	b, err := distributed.NewBuffer(m, distributed.TypeOf[float32](), len(xs))
	if err != nil {
		return err
	}
	defer b.Free()
	if err := distributed.CopyBuffer(b, distributed.BufferOf(xs)); err != nil {
		return err
	}
	if err := distributed.AllReduceBuffer(ctx, m, b, distributed.Average); err != nil {
		return err
	}
	return distributed.CopyBuffer(distributed.BufferOf(xs), b)
}
