package idist_test

import (
	"context"
	"fmt"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/compat/idist"
	"github.com/kolo-go/kolo/distributed"
)

// The program's main function starts with idist.Main().
var training = idist.Register("training", func(ctx context.Context, localRank int, base float64) (float64, error) {
	return idist.AllReduceValue(ctx, base+float64(localRank))
})

func Example() {
	ctx := context.Background()
	p, err := idist.NewParallel(ctx, "gloo", idist.Config{NProcPerNode: 2})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(idist.Run(ctx, p, training, 0.25))
	fmt.Println(p.Close())
	// Output:
	// [1.5 1.5] <nil>
	// <nil>
}

func ExampleNew() {
	err := inproc.Run(context.Background(), 3, func(ctx context.Context, m distributed.ComputationModel) error {
		d := idist.New(m)
		hosts, err := idist.AllGatherValue(ctx, d.Hostname(), idist.On(d))
		if err != nil {
			return err
		}
		return d.OneRankOnly(ctx, func() error {
			_, err := fmt.Println(hosts, d.GetNNodes())
			return err
		})
	}, inproc.WithHosts("a", "b", "a"))
	fmt.Println(err)
	// Output:
	// [a b a] 2
	// <nil>
}
