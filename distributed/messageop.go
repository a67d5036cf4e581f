package distributed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/kolo-go/kolo/distributed/internal/matching"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/job/trace"
)

// messageOp is a send, receive or probe as the program asked for it. Package matching carries it out.
type messageOp struct {
	matching.Request
	on       *allocation // of the buffer, if it is on a device
	received *Envelope   // see Received
	invalid  error       // why the arguments are bad
	span     *trace.Span // nil unless the job is traced
}

var messageKinds = [...]kind{matching.Send: kindSend, matching.RecvInto: kindRecv, matching.Recv: kindRecv, matching.Probe: kindProbe}

func (op *messageOp) describe(action matching.Action, rank int, opts []CallOption) {
	op.Action, op.Rank, op.RowLen = action, rank, 1
	if len(opts) == 0 {
		return
	}
	o := backend.ReadCallOptions(opts...)
	if o.ForReceive && action != matching.Send {
		o.ForReceive = false
		for i := range opts {
			opt := (*backend.CallOption)(&opts[i])
			op.AnyTag = op.AnyTag || opt.Sets(backend.AnyTag)
			op.received = cmp.Or((*Envelope)(opt.Envelope()), op.received)
		}
	}
	if op.RowLen = uint32(o.RowLen); !op.AnyTag {
		op.Tag = o.Tag
	}
	op.rejectFor(o.Check(kinds[messageKinds[action]].name, false))
	if o.Into {
		op.rejectFor(backend.Invalid("messages take no Into: use RecvInto"))
	}
	if len(op.Tag) > matching.LongestTag {
		op.rejectFor(backend.Invalid("the tag has %d bytes, and a message's may have at most %d", len(op.Tag), matching.LongestTag))
	}
}

// sendOptions leaves out the options that only a receive takes.
func sendOptions(opts []CallOption) []CallOption {
	forReceive := func(o CallOption) bool { return backend.CallOption(o).Sets(backend.AnyTag | backend.Received) }
	if !slices.ContainsFunc(opts, forReceive) {
		return opts
	}
	return slices.DeleteFunc(slices.Clone(opts), forReceive)
}

func (op *messageOp) rejectFor(err error) {
	if op.invalid == nil {
		op.invalid = err
	}
}

// setData records the memory of a call, which holds count elements.
func (op *messageOp) setData(data []byte, count int) {
	op.Buf, op.Size = data, len(data)
	if op.RowLen > 1 && count%int(op.RowLen) != 0 {
		op.rejectFor(backend.Invalid("%d elements are not a whole number of rows of %d", count, op.RowLen))
	}
}

func describeSlice[T any](op *messageOp, action matching.Action, xs []T, rank int, opts []CallOption) {
	op.describe(action, rank, opts)
	e := elementOf[T]()
	if op.rejectFor(e.err); e.err == nil {
		op.Type, op.Width, op.Fingerprint = e.typ, uint32(e.size), e.layout
		op.setData(view[byte](xs), len(xs))
	}
}

func (op *messageOp) describeBuffer(m *model, action matching.Action, b Buffer, rank int, opts []CallOption) {
	op.describe(action, rank, opts)
	op.Type, op.Width, op.on, op.OnDevice = b.typ, uint32(b.typ.Size()), b.on, b.on != nil
	op.setData(b.data, b.Len())
	if b.on != nil || op.Width == 0 {
		var c call
		c.describeBuffer(m, messageKinds[action], b, nil)
		op.rejectFor(c.invalid)
	}
}

// describeObject takes the type of an object from a call that describes it.
func (op *messageOp) describeObject(c *call, action matching.Action, data []byte, rank int, opts []CallOption) {
	op.describe(action, rank, opts)
	op.Type, op.Fingerprint, op.Buf, op.Size = c.typ, c.object.fingerprint, data, len(data)
	op.rejectFor(c.invalid)
}

// checkMessage returns why a model cannot carry out a call, whatever its state.
func (m *model) checkMessage(ctx context.Context, op *messageOp) error {
	switch {
	case m == nilModel || ctx == nil:
		return backend.Invalid("the model or the context is nil")
	case m.conn == nil:
		return ErrNotMember
	case uint(op.Rank) >= uint(m.size) && op.Rank != NoRank && (op.Rank != AnyRank || op.Action == matching.Send):
		return backend.Invalid("rank %s is outside 0 to %d", rankText(op.Rank), m.size-1)
	case op.invalid != nil:
		return op.invalid
	case m.queue == nil:
		return fmt.Errorf("%w: backend %s carries no messages", ErrUnsupported, m.backend)
	}
	return nil
}

func rankText(rank int) string {
	if rank == AnyRank {
		return "AnyRank"
	}
	return strconv.Itoa(rank)
}

// admitMessage reports whether a call is for the queue to run, and if so leave must follow. Otherwise it has its outcome.
func (m *model) admitMessage(ctx context.Context, op *messageOp) (run bool, err error) {
	if err = m.checkMessage(ctx, op); err != nil {
		return false, err
	}
	sending := op.Action == matching.Send
	if err = m.enter(stateMessage); err != nil {
		if sending || op.on != nil || !m.enterOpen() { // a Send on a device leaves nothing unread
			return false, err
		}
		m.abort(err, err) // so that the backend waits for no message that has yet to be sent
		err = nil
	}
	switch ended := ctx.Err(); { // one look, or a receive whose context ends between two would break the model
	case op.Rank == NoRank:
		op.Got.From, op.Got.Type = NoRank, op.Type
	case ended != nil && !sending:
		err = matching.ErrWithdrawn
	case ended != nil:
		err = m.failMessage(ctx, op.Action, ended)
	case op.on == nil:
		return true, nil
	default:
		if err = op.on.ready(ctx, sending); err == nil {
			return true, nil
		}
		err = m.failMessage(ctx, op.Action, err)
	}
	m.leave(-stateMessage)
	return false, err
}

// enterOpen admits a message call to a model that is open, broken or not. If it reports true, leave must follow.
func (m *model) enterOpen() bool {
	for state := m.state.Load(); state&stateClosed == 0; state = m.state.Load() {
		if m.state.CompareAndSwap(state, state+stateMessage) {
			if state&stateWatched != 0 {
				m.stir()
			}
			return true
		}
	}
	return false
}

// failMessage breaks the model because of a request.
func (m *model) failMessage(ctx context.Context, action matching.Action, err error) error {
	return m.transferFailed(ctx, &call{kind: messageKinds[action]}, err)
}

// openQueue gives a model its matching queue, unless its backend carries no messages.
func (m *model) openQueue() {
	if m.messenger == nil && m.size > 1 {
		return
	}
	m.queue = matching.New(matching.Config{
		Rank: m.rank, Size: m.size, Packets: m.hooks.Packets, Host: m.messenger, Device: m.device, Memory: m.memory,
		Fail: m.failMessage,
	})
}

// endMessage turns the outcome of a call into the caller's error, and tells what it received.
func (m *model) endMessage(ctx context.Context, op *messageOp, err error) error {
	if op.span != nil {
		m.endMessageTrace(op, err)
	}
	m.recordMessage(op, err)
	switch {
	case err == nil:
	case errors.Is(err, matching.ErrDiffers):
		err = m.messageMismatch(op)
	case errors.Is(err, matching.ErrWithdrawn):
		return m.messageError(op, contextError(ctx, ctx.Err()))
	case errors.Is(err, matching.ErrClosed):
		return m.messageError(op, ErrClosed)
	default:
		return m.messageError(op, err)
	}
	if op.received != nil {
		*op.received = op.envelope()
	}
	return m.messageError(op, err)
}

func (m *model) messageError(op *messageOp, err error) error {
	if err == nil {
		return nil
	}
	return m.wrap(&call{kind: messageKinds[op.Action]}, err)
}

func (op *messageOp) envelope() Envelope {
	got := &op.Got
	return Envelope{From: got.From, Tag: got.Tag, Type: got.Type, Len: got.Size / int(max(got.Width, 1))}
}

func (m *model) messageMismatch(op *messageOp) *MismatchError {
	got, want := op.Got, op.Shape
	if op.Action == matching.Recv {
		want.Size = got.Size
	}
	field := "device"
	switch {
	case got.Type != want.Type || got.Fingerprint != want.Fingerprint:
		field = "type"
	case got.Size != want.Size:
		field = "count"
	case got.RowLen != want.RowLen:
		field = "row length"
	}
	sent := shapeText(got.Shape)
	if got.Tag != "" {
		sent += " with tag " + strconv.Quote(got.Tag)
	}
	return &MismatchError{
		Field: field, Ranks: slices.Compact([]int{min(got.From, m.rank), max(got.From, m.rank)}),
		Calls: fmt.Sprintf("rank %d sent %s; rank %d expects %s", got.From, sent, m.rank, shapeText(want)),
	}
}

func shapeText(s matching.Shape) (text string) {
	switch {
	case s.Width == 0:
		text = fmt.Sprintf("an object of type %08x", uint32(s.Fingerprint))
	case s.Fingerprint != 0:
		text = fmt.Sprintf("%d of a type of %d bytes with the layout %08x", s.Size/int(s.Width), s.Width, uint32(s.Fingerprint))
	default:
		text = fmt.Sprintf("%d of %v", s.Size/int(s.Width), s.Type)
	}
	if s.OnDevice {
		text += " on a device"
	}
	if s.RowLen != 1 {
		text += fmt.Sprint(" in rows of ", s.RowLen)
	}
	return text
}
