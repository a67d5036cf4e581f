package async_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
)

// afterPromptWaits runs body on engines that count on a wait after each call, as no time passes on the fake clock.
func afterPromptWaits(t *testing.T, body func(r rank), opts ...async.Option) {
	synctest.Test(t, func(t *testing.T) {
		on(t, backends["inproc"], 2, func(r rank) {
			for range 20 {
				r.usable()
			}
			r.barrier()
			time.Sleep(time.Second)
			body(r)
		}, opts...)
	})
}

func TestACallRunsThoughTheExpectedWaitNeverComes(t *testing.T) {
	afterPromptWaits(t, func(r rank) {
		for _, pause := range []time.Duration{2 * time.Millisecond, time.Nanosecond} { // only the first is late
			before := r.Stats().Transfers
			h := r.AllReduce("usable", vector(1), distributed.Sum)
			time.Sleep(pause)
			assert.Equal(t, before+1, r.Stats().Transfers)
			holds(r, wait(r, h), []int{2})
		}
	})
}

func TestDoneBeginsACallAtOnce(t *testing.T) {
	afterPromptWaits(t, func(r rank) {
		began := time.Now()
		<-r.AllReduce("usable", vector(1), distributed.Sum).Done()
		assert.Zero(t, time.Since(began))
	})
}

func TestAWaitLeavesTheRestOfItsRoundToTheEngine(t *testing.T) {
	afterPromptWaits(t, func(r rank) {
		before := r.Stats().Transfers
		first, second := r.AllReduce("first", vector(1), distributed.Sum), r.AllReduce("second", vector(2), distributed.Sum)
		holds(r, wait(r, first), []int{2})
		time.Sleep(time.Nanosecond)
		assert.Equal(t, before+2, r.Stats().Transfers)
		holds(r, wait(r, second), []int{4})
	}, async.WithFusionThreshold(0))
}

func TestAWaitThatRunsTheRoundCanBeEnded(t *testing.T) {
	for _, after := range []time.Duration{time.Microsecond, time.Second} {
		for _, want := range []error{context.Canceled, distributed.ErrClosed} {
			afterPromptWaits(t, func(r rank) {
				if r.me == 0 {
					ctx, cancel := context.WithCancel(r.ctx)
					defer cancel()
					time.AfterFunc(after, map[error]func(){context.Canceled: cancel, distributed.ErrClosed: func() { _ = r.Close() }}[want])
					_, err := r.AllReduce("usable", vector(1), distributed.Sum).Wait(ctx)
					assert.ErrorIs(t, err, want)
				}
				r.barrier()
				assert.Error(t, failure(r, r.Barrier("later")))
			})
		}
	}
}
