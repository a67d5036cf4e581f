package distributed_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
)

func TestStatsCountCallsBytesAndWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, inproc.Run(t.Context(), 2, func(ctx context.Context, m distributed.ComputationModel) error {
			assert.Zero(t, m.Stats())
			g, err := m.Split(ctx, 0)
			for range 1000 { // rank 0 waits for 10 s in all, in waits far shorter than a sample
				time.Sleep(time.Duration(10+10*m.Rank()) * time.Millisecond)
				err = errors.Join(err, distributed.AllReduce(ctx, g, make([]float32, 2), distributed.Sum))
			}
			_, errGather := distributed.AllGather(ctx, g, make([]int16, 5))
			if m.Rank() == 0 {
				err = errors.Join(err, distributed.Send(ctx, m, make([]byte, 3), 1))
			} else {
				err = errors.Join(err, distributed.RecvInto(ctx, m, make([]byte, 3), 0))
			}
			assert.Equal(t, int64(1001), g.Stats().Calls)
			err = errors.Join(err, errGather, g.Close())

			s := m.Stats()
			assert.Equal(t, distributed.Stats{Calls: 1002, Messages: 1, Bytes: 8000 + 10 + 3, Waited: s.Waited}, s)
			assert.InDelta(t, 10*(1-m.Rank()), s.Waited.Seconds(), 3.5) // over 6 standard deviations
			time.Sleep(time.Duration(m.Rank()) * 5 * time.Second)
			err = errors.Join(err, m.Barrier(ctx))
			assert.InDelta(t, 5*(1-m.Rank()), (m.Stats().Waited - s.Waited).Seconds(), 0.1)
			return err
		}))
	})
}
