package driver_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/groups"
)

// alone is the smallest backend: a world of one rank, which has no bytes to move.
type alone struct{ host string }

func (alone) Rank() int                                      { return 0 }
func (a alone) Topology() groups.Topology                    { return groups.NewTopology([]string{a.host}) }
func (alone) AllGather(context.Context, []byte, []int) error { return nil }
func (alone) Broadcast(context.Context, []byte, int) error   { return nil }
func (alone) Abort(error)                                    {}
func (alone) Close() error                                   { return nil }

func (a alone) Split(_ context.Context, members groups.Set) (driver.Conn, error) {
	if members.Len() == 0 {
		return nil, nil
	}
	return a, nil
}

func init() {
	distributed.Register("alone", func(_ context.Context, cfg driver.Config) (driver.Conn, error) {
		return alone{host: cfg.Job.Host}, nil
	})
}

// Package distributed builds every collective on a Conn's AllGather and Broadcast.
func Example() {
	ctx := context.Background()
	m, err := distributed.Init(ctx, distributed.WithBackend("alone"))
	if err != nil {
		log.Fatal(err)
	}
	x, err := distributed.AllReduceValue(ctx, m, 3.0, distributed.Sum, distributed.Postscale(0.5))
	fmt.Println(m.Backend(), x, err, m.Close())
	// Output: alone 1.5 <nil> <nil>
}
