package distributed

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/backend"
)

// How a collective is made
//
// Every collective has the same three parts. BroadcastBuffer, in broadcast.go, is the shortest.
//
//   - It describes its arguments in a [call]. A bad argument is recorded with [call.reject]
//     and not returned, since the other ranks must hear of it.
//   - It passes the call and a body to [model.collective], which admits one call at a time,
//     counts it, and turns a failure into the caller's error.
//   - The body begins with the agreement check (check.go), in which the ranks compare a digest
//     of their calls. It then moves the data through the [driver.Conn].
//
// docs/design/extending.md has the steps that add one.

// absent is the count of a call whose lengths may differ, and the root of one that has none.
const absent = math.MinInt

// call is what a rank asked for: all that the ranks must agree on.
type call struct {
	kind        kind
	typ         Type
	op          Op
	takesInto   bool // set before describe by a call that otherwise allocates its result
	takesStream bool // the same, by a call on a Buffer
	count       int  // of typ, and so in bytes for structs
	root        int
	backend.CallOptions
	object  objectType  // of the object forms, and of structs and arrays
	group   *groupCall  // of NewGroup and Split
	on      *allocation // of the buffer, if it is on a device
	given   int         // the bytes that this rank passes to a call with no count
	invalid error       // why the arguments are bad

	total int    // the elements of all ranks, in an AllGatherInto of unequal shares
	dst   Buffer // what Into gave, or the zero Buffer

	// These are for a call on a device.
	fresh  *allocation   // of the result, unless that is dst
	more   []*allocation // of the buffers after the first
	stream *uintptr      // what OnStream gave
}

// describe fills in a call on elements of type t.
func (c *call) describe(k kind, t Type, opts []CallOption) {
	c.kind, c.typ, c.count, c.root = k, t, absent, absent
	c.Prescale, c.Postscale, c.RowLen = 1, 1, 1
	if t.Size() == 0 && !kinds[k].untyped {
		c.reject("the buffer has no element type")
	}
	if len(opts) > 0 {
		c.CallOptions = backend.ReadCallOptions(opts...)
		if c.OnStream && c.takesStream {
			c.setStream(opts)
		}
		c.rejectFor(c.Check(kinds[k].name, kinds[k].scales))
		if c.Into && !c.takesInto {
			c.reject("this form of %v returns no new slice, and so takes no Into", k)
		}
	}
}

// rejectFor keeps err if it is the first about a bad argument. The rank still takes
// part in the agreement check, so that the others do not wait for it.
func (c *call) rejectFor(err error) {
	if err != nil && c.invalid == nil {
		c.invalid = err
	}
}

func (c *call) reject(format string, args ...any) { c.rejectFor(backend.Invalid(format, args...)) }

// wholeRows rejects a length that splits a row.
func (c *call) wholeRows(count int) {
	if c.RowLen > 1 && count%c.RowLen != 0 {
		c.reject("%d elements are not a whole number of rows of %d", count, c.RowLen)
	}
}

// setCount records a length that all ranks must share.
func (c *call) setCount(count int) {
	c.count = count * c.unit()
	c.wholeRows(count)
}

func (c *call) setOp(op Op) {
	c.op = op
	if c.invalid == nil {
		c.invalid = c.CheckOp(c.typ, op)
	}
}

func (c *call) setRoot(m *model, root int) {
	c.root = root
	if root < 0 || root >= m.size {
		c.reject("root %d is outside 0 to %d", root, m.size-1)
	}
}

// nilModel stands in for a nil model, so that a call on one is an error.
var nilModel = &model{rank: -1}

func coreOf(m ComputationModel) *model {
	if m == nil {
		return nilModel
	}
	return m.core()
}

// begin admits a call. If it succeeds, leave must follow.
func (m *model) begin(ctx context.Context, unit int64) error {
	if m == nilModel || ctx == nil {
		return backend.Invalid("the model or the context is nil")
	}
	return m.enter(unit)
}

// collective runs one collective. The body starts with the agreement check, by
// itself or within its first transfer, and touches no buffer before that.
func (m *model) collective(ctx context.Context, c *call, body func() error) (err error) {
	if ctx == nil { // a bad argument like any other, so that the other ranks' calls do not meet this rank's next
		c.reject("the context is nil")
		ctx = context.Background()
	}
	if err := m.begin(ctx, stateCollective); err != nil {
		return m.notAdmitted(c, err)
	}
	returned := false
	defer func() {
		if !returned { // the caller's own function panicked, midway through
			cause := errors.New("it panicked in " + c.kind.String())
			m.abort(cause, cause)
			err = cause
		}
		if m.tracer != nil {
			m.endTrace(err)
		}
		m.leave(stateEnded - stateCollective)
	}()
	m.countCall(c)
	if m.tracer != nil {
		m.beginTrace(c)
	}
	if m.hooks.BeginCall != nil {
		err = m.hooks.BeginCall()
	}
	if err == nil {
		err = ctx.Err()
	}
	switch {
	case err != nil:
	case c.invalid != nil:
		err = m.agree(ctx, c)
	case c.on != nil:
		err = m.runOnDevice(ctx, c, body)
	default:
		err = body()
	}
	if err != nil || c.invalid != nil {
		err = m.callerError(ctx, c, err)
		m.countFailure()
		if m.failure.Load() != nil {
			m.unreported.Store(false)
		}
		err = m.wrap(c, err)
	} else {
		m.scratch.release()
		if w := m.world(); w.witness.first.Load() != nil {
			w.survive(m)
		}
	}
	returned = true
	return err
}

// notAdmitted returns the error of a collective that could not start. Two at once break the
// model: either may be the one that the other ranks make first, and their later calls
// would each meet the wrong one of this rank's.
func (m *model) notAdmitted(c *call, err error) error {
	if errors.Is(err, ErrBusy) && m.size > 1 {
		// This does not wrap ErrBusy, or a caller that tries again on that would never stop.
		cause := fmt.Errorf("it called %v while another collective was running on the same model "+
			"(give each goroutine a group, or use package async)", c.kind)
		m.abort(fmt.Errorf("broken, since %w", cause), cause)
	}
	return m.wrap(c, err)
}

// callerError turns the outcome of a collective that failed, or had a bad argument, into the
// caller's error. If the ranks' calls differed, all are here, and they gather the explanation.
func (m *model) callerError(ctx context.Context, c *call, err error) error {
	if err == nil || errors.Is(err, errRefused) {
		return c.invalid
	}
	if errors.Is(err, driver.ErrDiffers) {
		var mismatch *MismatchError
		if mismatch, err = m.explain(ctx, c); err == nil {
			if c.invalid != nil {
				return fmt.Errorf("%w: %w", ErrInvalid, mismatch)
			}
			return mismatch
		}
	}
	return m.transferFailed(ctx, c, err)
}

// transferFailed records that a transfer failed, and returns the error that broke the
// model. A failure of this rank's own is passed on to the others.
func (m *model) transferFailed(ctx context.Context, c *call, err error) error {
	_, lost := errors.AsType[*PeerError](err) // before the context's cause, which may be another model's loss
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("gave up on %v: %w", c.kind, contextError(ctx, err))
	}
	if lost {
		err = m.nameLoss(err)
		m.failure.CompareAndSwap(nil, &err)
	} else {
		m.abort(err, err)
	}
	first := *m.failure.Load()
	if errors.Is(err, backend.ErrBufferInUse) && !errors.Is(first, backend.ErrBufferInUse) {
		return fmt.Errorf("%w %w", first, backend.ErrBufferInUse)
	}
	return first
}

// contextError adds the cause to the error of a context that has ended.
func contextError(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); !errors.Is(err, cause) {
		return fmt.Errorf("%w (%w)", err, cause)
	}
	return err
}

// wrap makes the error that a call returns.
func (m *model) wrap(c *call, err error) error {
	if m.owner == nil { // an owner's calls fail also when the job ends well, and it tells of those that matter
		m.noteLoss(err)
	}
	return m.explainFailure(c.kind.String(), err)
}

func (m *model) Barrier(ctx context.Context) error {
	var c call
	c.describe(kindBarrier, 0, nil)
	return m.collective(ctx, &c, func() error {
		if native, ok := m.conn.(driver.Native); ok && !m.check {
			return native.Barrier(ctx)
		}
		return m.compare(ctx, c.digest())
	})
}
