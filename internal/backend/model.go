package backend

import (
	"context"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/codec"
	"github.com/kolo-go/kolo/internal/job/status"
	"github.com/kolo-go/kolo/internal/job/trace"
)

// Model is a distributed.ComputationModel, a type that this lower layer cannot name.
type Model interface{ WorldSize() int }

// Buffer is a pointer to a distributed.Buffer.
type Buffer interface{ Len() int }

// GroupOptions describe a group that one of Kolo's own layers has made for itself.
type GroupOptions struct {
	// Owner tells kolo status what the program waits for, in place of the group's own calls.
	Owner status.Owner

	// Idle says that receives wait for long, beside other work, and so should not spin.
	Idle bool

	// Closing is called when the group begins to close, as it does with its parent. Close returns its error.
	Closing func() error
}

// Internals reach the private parts of a model. Package distributed sets them when it is loaded.
var Internals struct {
	// EndCall records a named call that a group's owner has ended for the program, and
	// returns its error as the program is to get it. kind is empty if the call has none.
	EndCall func(group Model, kind, name string, err error) error

	// Legend returns the words that follow a message which counts these ranks within a group, and say what they are in the world.
	Legend func(group Model, ranks []int) string

	// Trace returns what records a model's calls for the job's trace, and how the trace knows the model. Both are nil if the job is not traced.
	Trace func(m Model) (*trace.Recorder, *trace.Group)

	// World returns the model that m is a group of, at any depth, or else m.
	World func(m Model) Model

	// Released reports whether a model has been closed, and its Stats are final.
	Released func(m Model) bool

	// AllGatherObjects is an allgather of encoded objects. A rank that has no pieces sends none.
	AllGatherObjects func(ctx context.Context, m Model, own codec.Pieces, take TakePiece) error

	// AllReduceAll and BroadcastAll are one collective on several buffers of one type on a
	// device, with no copy. The caller has seen to it that each has the same length on all ranks.
	AllReduceAll func(ctx context.Context, m Model, bufs []Buffer, op driver.Op, o CallOptions) error
	BroadcastAll func(ctx context.Context, m Model, bufs []Buffer, root int) error

	// SetGroupOptions applies options to a new group, before its first call.
	SetGroupOptions func(group Model, o GroupOptions)
}

// TakePiece is given the bytes of a rank's object of some size, from an offset on. They come in order, and it must not keep them.
type TakePiece func(from, size, offset int, data []byte)

// AbsenceError is an owner's error that one of its group's ranks has caused, by keeping a call
// waiting past its limit. [Internals.EndCall] tells of that rank as of one that is lost.
type AbsenceError struct {
	Rank  int // in the group
	Cause string
	Err   error
}

func (e *AbsenceError) Error() string { return e.Err.Error() }

// Unwrap returns the owner's error.
func (e *AbsenceError) Unwrap() error { return e.Err }
