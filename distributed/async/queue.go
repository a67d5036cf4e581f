package async

import (
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async/internal/negotiate"
	"github.com/kolo-go/kolo/distributed/tensor"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/coord/overlap"
)

// name is what this rank knows of a name that it has used.
type name struct {
	last       *negotiate.Request
	pending    atomic.Pointer[operation]  // the call that has the name now
	claims     []*overlap.Claim[claimant] // one for each tensor and destination of the last call, or none
	duplicates int                        // calls that got ErrDuplicateName
	slot       int                        // in the negotiation's cache, when it was last admitted
	traced     *traced                    // nil unless the job is traced
}

// repeat submits an allreduce that is the same as the last call of its name, and
// so needs no checks and no new request. For any other it returns nil.
func (e *Engine) repeat(label string, t tensor.Tensor, reduce distributed.Op, options backend.CallOptions) *Handle[tensor.Tensor] {
	e.mu.Lock()
	defer e.mu.Unlock()
	n := e.names[label]
	if n == nil || n.pending.Load() != nil || e.failure != nil || e.join != nil || e.timeline.Load() != nil {
		return nil
	}
	r := n.last
	if r.Kind != negotiate.AllReduce || r.Op != reduce || !r.Options.Same(&options) || r.Invalid != "" ||
		len(r.Tensors) != 1 || t.Err() != nil || t.Type() != r.Tensors[0].Type || !t.HasShape(r.Tensors[0].Shape) ||
		t.OnDevice() != r.Tensors[0].OnDevice || r.Once || r.Duplicates != n.duplicates {
		return nil
	}
	if _, holder := e.claim(n, overlap.Of(t.Buffer(), true)); holder != nil {
		return nil
	}
	both := new(struct {
		handle Handle[tensor.Tensor]
		op     operation
	})
	op := &both.op
	op.engine, op.request, op.details, op.one[0], op.tensors = e, r, noDetails, t, op.one[:]
	both.handle = Handle[tensor.Tensor]{op, oneTensor}
	e.push(op, n)
	return &both.handle
}

// enqueue puts a call, or a Join, in the queue.
func (e *Engine) enqueue(op *operation, join bool) {
	op.engine, op.submitted = e, time.Now()
	r := op.request
	if r.Name == "" && e.group.WorldSize() > 1 {
		r.Caller = e.callers.note()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if r.Name == "" && e.join == nil {
		e.unnamed++
		r.Name, r.Once = "noname."+strconv.Itoa(e.unnamed), true
	}
	n := e.names[r.Name]
	switch {
	case e.failure != nil:
		e.finish(op, e.failure)
	case e.join != nil:
		e.finish(op, fmt.Errorf("%w: this rank is in Join", distributed.ErrBusy))
	case join:
		e.join = op
		e.push(op, e.blankName())
	case n != nil && n.pending.Load() != nil:
		n.duplicates++
		if n.duplicates == 1 {
			e.duplicated = append(e.duplicated, n)
		}
		e.finish(op, ErrDuplicateName)
	default:
		if n == nil {
			n = e.newName(r.Name)
		}
		r.Duplicates = n.duplicates
		e.claimFor(op, n)
		e.push(op, n)
	}
}

// forgetDuplicates is for a point that all ranks have reached with no call left
// unanswered. No rank then still means to make a call that another has refused.
func (e *Engine) forgetDuplicates() {
	e.duplicated = slices.DeleteFunc(e.duplicated, func(n *name) bool {
		if n.pending.Load() == nil {
			n.duplicates = 0
		}
		return n.duplicates == 0
	})
}

// newName also forgets the idle names, once there are many more than the cache holds.
func (e *Engine) newName(label string) *name {
	if len(e.names) >= max(e.sweepAt, 2*e.CacheCapacity) {
		for label, n := range e.names {
			if n.pending.Load() == nil && n.duplicates == 0 {
				e.disclaim(n)
				delete(e.names, label)
			}
		}
		e.sweepAt = 2 * len(e.names)
	}
	n := e.blankName()
	e.names[label] = n
	return n
}

func (e *Engine) push(op *operation, n *name) {
	op.name, n.last = n, op.request
	if n.traced != nil {
		n.traced.begin(op, op == e.join)
	}
	n.pending.Store(op)
	e.queue = append(e.queue, op)
	e.queued()
}

// finish ends a call, and frees its name.
func (e *Engine) finish(op *operation, err error) {
	kind := ""
	if op.request.Kind != negotiate.Refused {
		kind = op.request.Kind.String()
	}
	err = backend.Internals.EndCall(e.group, kind, op.request.Name, err)
	if op.name != nil {
		if op.name.traced != nil {
			op.name.traced.end(err)
		}
		op.name.pending.Store(nil)
	}
	if op.inputs != nil {
		op.inputs = nil
	}
	op.end(err)
}
