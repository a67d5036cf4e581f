package async

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async/internal/negotiate"
	"github.com/kolo-go/kolo/distributed/tensor"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/kernel"
)

// task is a decision, with this rank's call unless it has joined.
type task struct {
	*negotiate.Decision
	op *operation
}

// plan arranges a round's decisions into transfers, and ends the calls that need none.
func (l *loop) plan(decisions []negotiate.Decision) {
	tasks := slices.Grow(l.tasks, len(decisions))[:len(decisions)]
	l.tasks = tasks
	rank := l.group.Rank()
	l.mu.Lock()
	for i := range decisions {
		d := &decisions[i]
		switch tasks[i].Decision = d; {
		case d.Joined.Contains(rank):
		case d.Slot >= 0:
			tasks[i].op = l.bySlot[d.Slot].pending.Load()
		default:
			tasks[i].op = l.names[d.Request.Name].pending.Load()
		}
		l.number(tasks[i].op, decisions[i].Joined.Len())
	}
	if len(l.duplicated) > 0 && l.state.Settled() && slices.ContainsFunc(decisions, isBarrier) {
		l.forgetDuplicates()
	}
	l.mu.Unlock()

	l.timing = timing{}
	if timeline := l.timeline.Load(); timeline != nil {
		l.timing = timing{timeline: timeline, engine: l.Engine, decided: time.Now()}
	}
	for _, t := range tasks {
		if t.op == nil {
			continue
		}
		t.op.left = len(t.op.tensors)
		if t.Err != nil || t.op.left == 0 {
			l.finish(t.op, t.refusal())
		}
	}
	l.batches = l.fusion.Batches(decisions)
}

// transferNext makes the round's next transfer, and ends the calls whose tensors are then through.
func (l *loop) transferNext(ctx context.Context) (err error) {
	tasks, batch, tr := l.tasks, l.batches[0], &l.timing
	l.batches = l.batches[1:]
	tr.begin()
	if len(batch) > 1 {
		err = l.fused(ctx, tasks, batch, tr)
	} else {
		t := tasks[batch[0].Decision]
		err = t.keepRefusal(l.single(ctx, t, batch[0].Tensor))
		tr.transferred(t.Request.Kind)
	}
	if err != nil {
		return err
	}
	l.transfer.Add(1)
	for _, part := range batch {
		t := tasks[part.Decision]
		tr.record(t, part.Tensor)
		if t.op == nil {
			continue
		}
		t.op.left--
		if t.op.left == 0 {
			l.finish(t.op, t.op.refused)
		}
	}
	return nil
}

func isBarrier(d negotiate.Decision) bool { return d.Request.Kind == negotiate.Barrier && d.Err == nil }

// refusal is this rank's error for a call that does not run.
func (t task) refusal() error {
	if t.op.invalid == nil {
		return t.Err
	}
	if _, differs := errors.AsType[*distributed.MismatchError](t.Err); differs {
		return fmt.Errorf("%w; %w", t.op.invalid, t.Err)
	}
	return t.op.invalid
}

// keepRefusal returns a transfer's error, unless that is about a destination. Only the
// transfer finds those. All ranks get one, and it fails the call and not the engine.
func (t task) keepRefusal(err error) error {
	if err == nil || !t.Request.Options.Into {
		return err
	}
	_, lost := errors.AsType[*distributed.PeerError](err)
	_, differs := errors.AsType[*distributed.MismatchError](err)
	if lost || !differs && !errors.Is(err, distributed.ErrInvalid) {
		return err
	}
	if t.op != nil {
		t.op.refused = cmp.Or(t.op.refused, err)
	}
	return nil
}

// destination returns the option that says where the i-th result goes. That of a joined rank goes to new memory.
func (t task) destination(i int) (into distributed.CallOption) {
	switch {
	case !t.Request.Options.Into:
		return into
	case t.op == nil:
		return distributed.CallOption(backend.SetInto(backend.Destination{}))
	}
	return t.op.into[i]
}

// single transfers the i-th tensor of a task by itself, with no copy.
func (l *loop) single(ctx context.Context, t task, i int) error {
	r, spec := t.Request, t.Request.Tensors[i]
	switch {
	case r.Objects:
		return l.allGatherObjects(ctx, t.op)
	case r.Kind == negotiate.ReduceScatter:
		return l.reduceScatter(ctx, r, &t.op.tensors[i], t.destination(i))
	case r.Kind == negotiate.AllToAll:
		return l.allToAll(ctx, &t.op.tensors[i], &t.op.rows[i], t.destination(i))
	case r.Kind == negotiate.AllGather && t.op != nil:
		t.op.divisor = l.divisor(t)
		return l.allGather(ctx, &t.op.tensors[i], &t.op.rows[i], t.destination(i))
	case t.op != nil:
		return l.inPlace(ctx, t, t.op.tensors[i].Buffer())
	}
	// This rank has joined, and stands by with memory of the engine's own.
	b, err := l.newBuffer(spec, spec.Len())
	defer b.Free()
	if err != nil {
		return err
	}
	if r.Kind == negotiate.AllGather {
		return l.allGather(ctx, new(tensor.OfBuffer(b, withRows(0, spec.Shape))), new([]int), t.destination(i))
	}
	return l.inPlace(ctx, t, b)
}

// divisor is the number of ranks that a task's Average is over.
func (l *loop) divisor(t task) int {
	if l.AverageOverAll {
		return l.group.WorldSize()
	}
	return l.group.WorldSize() - t.Joined.Len()
}

// newBuffer returns n elements of a spec's type, where it says.
func (l *loop) newBuffer(spec negotiate.Spec, n int) (distributed.Buffer, error) {
	if spec.OnDevice {
		return distributed.NewBuffer(l.group, spec.Type, n)
	}
	return distributed.Buffer{}.New(spec.Type, n)
}

// onHost lets f change a buffer's bytes, through a copy if they are on a device.
func onHost(b distributed.Buffer, f func([]byte)) error {
	t := tensor.OfBuffer(b, []int{b.Len()})
	host := t.Host()
	f(host.Buffer().Bytes())
	if t.OnDevice() {
		return t.CopyFrom(host)
	}
	return nil
}

// inPlace broadcasts or reduces a buffer, or several on a device. Those of a joined rank hold nothing yet.
func (l *loop) inPlace(ctx context.Context, t task, bufs ...distributed.Buffer) error {
	r := t.Request
	switch {
	case r.Kind == negotiate.Broadcast && len(bufs) == 1:
		return distributed.BroadcastBuffer(ctx, l.group, bufs[0], r.Root)
	case r.Kind == negotiate.Broadcast:
		return backend.Internals.BroadcastAll(ctx, l.group, pointersTo(bufs), r.Root)
	}
	options := r.Options
	if t.Joined.Len() > 0 {
		// Of the neutral elements, only zero stays neutral when it is scaled.
		scaleFirst := r.Op == distributed.Min || r.Op == distributed.Max || r.Op == distributed.Product
		for _, b := range bufs {
			if err := t.prepare(b, scaleFirst); err != nil {
				return err
			}
		}
		if scaleFirst {
			options.Prescale = 1
		}
		if r.Op == distributed.Average && options.Divisor == 0 {
			options.Divisor = l.divisor(t)
		}
	}
	if len(bufs) > 1 {
		return backend.Internals.AllReduceAll(ctx, l.group, pointersTo(bufs), r.Op, options)
	}
	return distributed.AllReduceBuffer(ctx, l.group, bufs[0], r.Op, asOption(options))
}

// prepare makes a buffer ready for a reduction that some ranks have joined.
func (t task) prepare(b distributed.Buffer, scaleFirst bool) error {
	switch r := t.Request; {
	case t.op == nil && (scaleFirst || r.Op == distributed.BitAnd):
		return onHost(b, func(data []byte) { kernel.Fill(b.Type(), r.Op, data) })
	case t.op == nil:
		return b.Zero()
	case scaleFirst && r.Options.Prescale != 1:
		return onHost(b, func(data []byte) { kernel.Scale(b.Type(), data, data, r.Options.Prescale) })
	}
	return nil
}

func pointersTo(bufs []distributed.Buffer) (pointers []backend.Buffer) {
	for _, b := range bufs {
		pointers = append(pointers, &b)
	}
	return pointers
}

// asOption returns a request's options as one. Its tag is left out, as tensors of different tags are fused.
func asOption(o backend.CallOptions) distributed.CallOption {
	return distributed.CallOption(backend.Set(backend.AllFields&^backend.Tag, o))
}

func withRows(rows int, shape []int) []int { return append([]int{rows}, shape[1:]...) }

func rowLen(shape []int) int { return negotiate.Spec{Shape: shape[1:]}.Len() }

func (l *loop) reduceScatter(ctx context.Context, r *negotiate.Request, t *tensor.Tensor, into distributed.CallOption) error {
	shape, options := t.Shape(), r.Options
	options.RowLen = max(1, rowLen(shape))
	share, err := distributed.ReduceScatterBuffer(ctx, l.group, t.Buffer(), r.Op, asOption(options), into)
	first, end := distributed.Share(l.group, shape[0])
	*t = tensor.OfBuffer(share, withRows(end-first, shape))
	return err
}

type raggedCall func(b distributed.Buffer, rowLen int, into distributed.CallOption) (distributed.Buffer, []int, error)

// byRows replaces t by the result of a ragged collective that counts in elements.
// Rows of no elements travel as a byte each, or their number would be lost.
func byRows(t *tensor.Tensor, rows *[]int, into distributed.CallOption, move raggedCall) error {
	shape, in := t.Shape(), t.Buffer()
	width := rowLen(shape)
	if width == 0 {
		in, into = distributed.BufferOf(make([]byte, shape[0])), distributed.CallOption{}
	}
	out, counts, err := move(in, max(width, 1), into)
	if err != nil {
		return err
	}
	for r := range counts {
		counts[r] /= max(width, 1)
	}
	shape = withRows(out.Len()/max(width, 1), shape)
	if width == 0 {
		out = t.Buffer()
	}
	*t, *rows = tensor.OfBuffer(out, shape), counts
	return nil
}

func (l *loop) allGather(ctx context.Context, t *tensor.Tensor, rows *[]int, into distributed.CallOption) error {
	return byRows(t, rows, into, func(b distributed.Buffer, _ int, into distributed.CallOption) (distributed.Buffer, []int, error) {
		return distributed.AllGatherBuffer(ctx, l.group, b, into)
	})
}

func (l *loop) allToAll(ctx context.Context, t *tensor.Tensor, rows *[]int, into distributed.CallOption) error {
	return byRows(t, rows, into, func(b distributed.Buffer, rowLen int, into distributed.CallOption) (distributed.Buffer, []int, error) {
		counts := slices.Clone(*rows)
		for r := range counts {
			counts[r] *= rowLen
		}
		return distributed.AllToAllBuffer(ctx, l.group, b, counts, into)
	})
}
