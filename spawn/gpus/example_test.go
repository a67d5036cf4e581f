package gpus_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kolo-go/kolo/spawn"
	"github.com/kolo-go/kolo/spawn/gpus"
)

func ExampleVisible() {
	list, err := gpus.Visible()
	if err != nil {
		log.Fatal(err)
	}
	for rank, gpu := range list {
		fmt.Printf("local rank %d gets %s, with %d MiB\n", rank, gpu.Name, gpu.Memory>>20)
	}
}

func ExampleOneRankEach() {
	err := spawn.Command(context.Background(), 0, []string{"./train"}, gpus.OneRankEach(), spawn.WithBackend("nccl"))
	if err != nil {
		log.Fatal(err)
	}
}
