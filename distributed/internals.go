package distributed

import (
	"context"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/codec"
	"github.com/kolo-go/kolo/internal/job/trace"
)

// Kolo's other packages reach these parts of a model through package backend, so that they are no part of the API.
func init() {
	core, in := func(m backend.Model) *model { return m.(ComputationModel).core() }, &backend.Internals
	in.EndCall = func(m backend.Model, kind, name string, err error) error {
		return core(m).endNamedCall(kind, name, err)
	}
	in.Legend = func(m backend.Model, ranks []int) string { return core(m).legend(ranks) }
	in.World = func(m backend.Model) backend.Model { return core(m).world() }
	in.Released = func(m backend.Model) bool { return core(m).isGone() }
	in.Trace = func(m backend.Model) (*trace.Recorder, *trace.Group) {
		if t := core(m).tracer; t != nil {
			return t.Recorder, t.group()
		}
		return nil, nil
	}
	in.AllGatherObjects = func(ctx context.Context, m backend.Model, own codec.Pieces, take backend.TakePiece) error {
		var c call
		c.describe(kindAllGatherObject, driver.Uint8, nil)
		return core(m).gatherObjects(ctx, &c, own, take)
	}
	in.AllReduceAll = func(ctx context.Context, m backend.Model, bufs []backend.Buffer, op Op, o backend.CallOptions) error {
		var c call
		parts := c.describeAll(core(m), kindAllReduce, bufs, set(backend.AllFields&^backend.Tag, o))
		c.setOp(op)
		return core(m).collective(ctx, &c, func() error { return core(m).allReduceOnDevice(ctx, &c, parts...) })
	}
	in.BroadcastAll = func(ctx context.Context, m backend.Model, bufs []backend.Buffer, root int) error {
		var c call
		parts := c.describeAll(core(m), kindBroadcast, bufs)
		c.setRoot(core(m), root)
		return core(m).collective(ctx, &c, func() error { return core(m).broadcastOnDevice(ctx, &c, parts...) })
	}
	in.SetGroupOptions = func(group backend.Model, o backend.GroupOptions) {
		m := core(group)
		if o.Idle && m.hooks.SleepInRecv != nil {
			m.hooks.SleepInRecv()
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.owner, m.closing = o.Owner, o.Closing
	}
}
