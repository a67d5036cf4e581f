package nccl_test

import (
	"context"
	"fmt"
	"runtime/debug"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/conformance"
)

// conform runs the suite in this rank's world.
func conform(t *testing.T, size int) {
	debug.SetGCPercent(400) // the suite makes much garbage on a small heap
	conformance.Run(t, func(ctx context.Context, wanted int) ([]distributed.ComputationModel, error) {
		if wanted != size {
			return nil, distributed.ErrUnsupported
		}
		m, err := distributed.Init(ctx)
		if err != nil {
			return nil, fmt.Errorf("%v", err) //nolint:errorlint // no cause may pass for a size to skip
		}
		if m.Device().Kind != "cuda" {
			return nil, fmt.Errorf("the model is on %v", m.Device())
		}
		return []distributed.ComputationModel{m}, nil
	})
	released(t)
}

func TestConformance(t *testing.T) {
	sizes := []int{1, 2, 3}
	if inCI || onRealGPUs {
		sizes = append(sizes, 4, 7)
	}
	if race {
		sizes = []int{3} // which takes the paths of the others
	}
	for _, size := range sizes {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			out := onRanks(t, size, append(gpus(t, size), "KOLO_CONFORMANCE_HUGE="), func() { conform(t, size) })
			switch {
			case isRank:
			case len(narrowing(t)) > 0:
				require.Contains(t, out, fmt.Sprintf("--- PASS: %s/world=%d/", t.Name(), size), "-run names no check")
			default:
				require.Equal(t, size, passes(out, fmt.Sprintf("%s/world=%d/DeviceOps", t.Name(), size)), out)
			}
		})
	}
}
