package nccl

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

var errStopped = errors.New("the communicator was aborted")

// poll calls done until it reports true or fails, or until stop is closed. After
// a short spin it sleeps for an eighth of the time waited so far, which bounds
// both the delay that it adds and the processor time of a long wait.
func poll(stop <-chan struct{}, done func() (bool, error)) error {
	const spin, longest = 20 * time.Microsecond, 5 * time.Millisecond
	for start := time.Now(); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-stop:
			return errStopped
		default:
		}
		switch waited := time.Since(start); {
		case waited < spin:
		case waited/8 < time.Millisecond: // Go's timers would round it up to that
			pause := unix.NsecToTimeval(int64(waited / 8))
			_, _ = unix.Select(0, nil, nil, nil, &pause) // a signal only shortens it
		default:
			time.Sleep(min(waited/8, longest))
		}
	}
}

// watchPeriod is how often a wait asks whether it can still succeed.
const watchPeriod = 10 * time.Millisecond

// await receives from a channel, unless ctx ends or fault returns an error first.
func await[T any](ctx context.Context, fault func() error, from <-chan T) (value T, err error) {
	tick := time.NewTicker(watchPeriod)
	defer tick.Stop()
	for err == nil {
		select {
		case value = <-from:
			return value, nil
		case <-ctx.Done():
			err = ctx.Err()
		case <-tick.C:
			err = fault()
		}
	}
	return value, err
}
