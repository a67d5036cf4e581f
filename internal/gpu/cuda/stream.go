package cuda

import "github.com/kolo-go/kolo/internal/gpu/dl"

// Stream is a CUstream: a queue whose work runs in order. Zero is the context's default stream.
type Stream uintptr

// PerThreadStream means a different stream on each thread. The default stream waits for them all.
const PerThreadStream Stream = 2

// Event is a CUevent: a mark in a stream.
type Event uintptr

// NewStream returns a stream that does not wait for the default one.
func (d *Driver) NewStream() (Stream, error) {
	const nonBlocking = 1
	return obtain[Stream](d, cuStreamCreate, nonBlocking)
}

// StreamDone reports whether all of the stream's work is done, without waiting.
func (d *Driver) StreamDone(s Stream) (bool, error) { return d.query(cuStreamQuery, uintptr(s)) }

// Synchronize waits for the stream's work. Nothing can interrupt it, so poll
// [Driver.StreamDone] instead for work that depends on other ranks.
func (d *Driver) Synchronize(s Stream) error { return d.call(cuStreamSynchronize, uintptr(s)) }

// DestroyStream releases a stream. Its queued work still runs.
func (d *Driver) DestroyStream(s Stream) error { return d.call(cuStreamDestroy, uintptr(s)) }

// NewEvent returns an event that keeps no time.
func (d *Driver) NewEvent() (Event, error) {
	const disableTiming = 2
	return obtain[Event](d, cuEventCreate, disableTiming)
}

// Record moves the event to the end of the work now queued on a stream of its context.
func (d *Driver) Record(e Event, s Stream) error {
	return d.call(cuEventRecord, uintptr(e), uintptr(s))
}

// StreamWait makes a stream's later work wait for the event's latest record, if it has had one.
func (d *Driver) StreamWait(s Stream, e Event) error {
	return d.call(cuStreamWaitEvent, uintptr(s), uintptr(e), 0)
}

// EventDone reports whether the work before the event's latest record is done, without waiting.
func (d *Driver) EventDone(e Event) (bool, error) { return d.query(cuEventQuery, uintptr(e)) }

// DestroyEvent releases an event. Streams that wait for it still do.
func (d *Driver) DestroyEvent(e Event) error { return d.call(cuEventDestroy, uintptr(e)) }

func (d *Driver) query(f dl.Function, handle uintptr) (bool, error) {
	code := d.code(f, handle)
	if code == codeNotReady {
		return false, nil
	}
	return code == 0, d.check(f, code)
}
