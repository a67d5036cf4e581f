package backend

import (
	"context"

	"github.com/kolo-go/kolo/distributed/driver"
)

// DeviceQueue lets the steps of a collective on a device follow each other with no wait between. From Begin to
// End, the collectives of the Conn's [driver.DeviceConn] return once their work is queued. So do this Memory's Scale,
// and its Copy within the device; its other copies first wait. What it allocates is scratch, for the same collective.
//
// All queued work on a device runs in order, whichever Conns and streams it came from.
type DeviceQueue interface {
	driver.Memory

	// Begin starts the named collective on a stream of the caller's, or with nil on the backend's. It returns the failure of earlier work.
	Begin(ctx context.Context, name string, stream *uintptr) error
	// Finish waits for a collective on the backend's stream.
	Finish() error
	End()

	// Follow makes the collective's later steps wait for what is now queued on another stream.
	Follow(stream uintptr) error

	// Group makes one launch of the calls in f, which are all Scales by one factor, or all collectives.
	Group(f func() error) error

	// Wait returns once the Conn's queued work is done, or how it failed. It may be called from any
	// goroutine before Close. If ctx ends, the work is given up.
	Wait(ctx context.Context) error
}
