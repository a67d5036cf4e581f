package conformance

import (
	"context"
	"fmt"
	"testing"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
)

func TestSerial(t *testing.T) {
	Run(t, func(_ context.Context, size int) ([]model, error) {
		if size > 1 {
			return nil, fmt.Errorf("%w: serial has one rank", distributed.ErrUnsupported)
		}
		return []model{distributed.Serial()}, nil
	})
}

func TestInproc(t *testing.T) {
	Run(t, func(_ context.Context, size int) ([]model, error) { return inproc.New(size) })
}

// unevenHosts gives hosts different numbers of ranks, which are not consecutive.
var unevenHosts = []string{"b", "a", "b", "c", "b", "a", "b"}

func TestInprocOnUnevenHosts(t *testing.T) {
	Run(t, func(_ context.Context, size int) ([]model, error) {
		return inproc.New(size, inproc.WithHosts(unevenHosts[:size]...))
	})
}
