package conformance_test

import (
	"context"
	"testing"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/conformance"
)

// A backend's test gives Run a function that starts a world of any size.
func ExampleRun() {
	_ = func(t *testing.T) { // func TestConformance(t *testing.T)
		conformance.Run(t, func(_ context.Context, size int) ([]distributed.ComputationModel, error) {
			return inproc.New(size)
		})
	}
}
