package bench

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
)

func TestAStepIsCheckedAgainstItsRule(t *testing.T) {
	shapes := [][]int{{3, 50}, {7}}
	require.NoError(t, inproc.Run(t.Context(), 3, func(ctx context.Context, m distributed.ComputationModel) error {
		for _, r := range rules {
			got, err := runStep(ctx, m, shapes, r.name, r.name == "sgd", time.Nanosecond)
			assert.NoError(t, err)
			assert.Equal(t, 4*157, got.Size)

			w := r.workload(m, make([]float32, 157), make([]float32, 157))
			assert.NoError(t, w.reset())
			err = w.check(1) // with no step taken
			assert.ErrorContains(t, err, "gradient ")
			assert.ErrorContains(t, err, "weight 0 is 0")
		}
		_, err := runStep(ctx, m, shapes, "lion", false, time.Nanosecond)
		assert.ErrorContains(t, err, "choose from adam, sgd")
		return nil
	}))
}
