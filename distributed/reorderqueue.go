package distributed

import (
	"context"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/backend"
)

// reorderedQueue renumbers the ranks in a queue's errors.
type reorderedQueue struct {
	backend.DeviceQueue
	*order
}

func (q reorderedQueue) Begin(ctx context.Context, name string, stream *uintptr) error {
	return q.blame(q.DeviceQueue.Begin(ctx, name, stream))
}
func (q reorderedQueue) Finish() error                  { return q.blame(q.DeviceQueue.Finish()) }
func (q reorderedQueue) Follow(stream uintptr) error    { return q.blame(q.DeviceQueue.Follow(stream)) }
func (q reorderedQueue) Wait(ctx context.Context) error { return q.blame(q.DeviceQueue.Wait(ctx)) }

// Group leaves alone an error of f's, which has been renumbered.
func (q reorderedQueue) Group(f func() error) error {
	var inner error
	err := q.DeviceQueue.Group(func() error {
		inner = f()
		return inner
	})
	if inner != nil {
		return inner
	}
	return q.blame(err)
}

func (q reorderedQueue) Copy(direction driver.Direction, dst, src [][]byte) error {
	return q.blame(q.DeviceQueue.Copy(direction, dst, src))
}

func (q reorderedQueue) Scale(t Type, buf []byte, f float64) (bool, error) {
	done, err := q.DeviceQueue.Scale(t, buf, f)
	return done, q.blame(err)
}
