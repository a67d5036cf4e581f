package distributed

import (
	"cmp"
	"context"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kolo-go/kolo/distributed/internal/matching"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
	"github.com/kolo-go/kolo/internal/job/trace"
)

// traceDialLimit bounds the wait for a launcher that collects a trace.
const traceDialLimit = 10 * time.Second

// tracedWorlds counts the traced worlds that this process has started. Where the job's
// membership is fixed all ranks start the same ones, so that their numbers tell them apart.
var tracedWorlds atomic.Uint64

// tracer records a model's calls for the job's trace. A model has none unless the launcher collects one.
type tracer struct {
	*trace.Recorder                     // the world's
	group           func() *trace.Group // which it describes at the first call, when it has its name and owner

	// These belong to the running collective.
	span  trace.Span
	calls int64
}

// traceInit records that a rank is entering Init, if the job is traced. The function that it
// returns takes the outcome. A rank that cannot reach the launcher warns, and runs untraced.
func (c *config) traceInit(ctx context.Context, launch env.Launch) (started func(*model, error)) {
	if !launch.Traced {
		return func(*model, error) {}
	}
	w := trace.World{
		ID: cmp.Or(launch.Hints.Generation, tracedWorlds.Load()), Rank: launch.Rank, Size: launch.Size,
		Host: launch.Host, PID: os.Getpid(), Clock: trace.ClockID(),
	}
	r, err := c.startRecorder(ctx, launch, w)
	if err != nil {
		c.Logger.Warn("kolo: the trace will lack this rank", "rank", launch.Rank, "cause", err)
		return func(m *model, _ error) { countWorld(m) }
	}
	span := &trace.Span{Label: trace.Label{Kind: trace.Init, Function: "Init", Group: new(trace.Group)}, Peer: trace.NoPeer}
	r.Begin(span)
	return func(m *model, err error) {
		if countWorld(m); m == nil {
			r.End(span, trace.Outcome{Err: err})
			r.Close()
			return
		}
		w.Rank, w.Size, w.Backend = m.rank, m.size, m.backend
		r.SetWorld(w)
		r.End(span, trace.Outcome{})
		m.startTracing(r)
	}
}

func countWorld(m *model) {
	if m != nil {
		tracedWorlds.Add(1)
	}
}

func (c *config) startRecorder(ctx context.Context, launch env.Launch, w trace.World) (*trace.Recorder, error) {
	secret, err := c.SecretFor(launch.Job) // which a world of one has not read
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, traceDialLimit)
	defer cancel()
	conn, err := rendezvous.DialTrace(ctx, launch.Rendezvous, secret)
	if err != nil {
		return nil, err
	}
	return trace.Start(conn, w, c.Logger)
}

// startTracing has a new world or group record its calls.
func (m *model) startTracing(r *trace.Recorder) {
	m.tracer = &tracer{Recorder: r, group: sync.OnceValue(func() *trace.Group {
		g := &trace.Group{ID: m.name, Name: m.label}
		if m.size < m.world().size {
			g.Members = slices.Sorted(slices.Values(m.members))
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		g.Engine = m.owner != nil
		return g
	})}
}

// beginTrace records the collective that has just been admitted.
func (m *model) beginTrace(c *call) {
	t := m.tracer
	t.calls++
	s, l := &t.span, &t.span.Label
	*l = trace.Label{Kind: trace.Collective, Group: t.group(), Function: c.kind.String(), Type: c.object.name, Name: c.Tag}
	s.Peer, s.Number, s.Bytes = trace.NoPeer, t.calls, int64(c.given)
	if l.Type == "" && c.typ != 0 {
		l.Type = c.typ.String()
	}
	if c.op != 0 {
		l.Op = c.op.String()
	}
	if c.count > 0 {
		s.Bytes = int64(c.count * c.typ.Size())
	}
	if uint(c.root) < uint(m.size) {
		s.Peer = int32(m.members[c.root])
	}
	t.Begin(s)
}

func (m *model) endTrace(err error) { m.tracer.End(&m.tracer.span, trace.Outcome{Err: err}) }

var traceKinds = [...]trace.Kind{matching.Send: trace.Send, matching.RecvInto: trace.Recv, matching.Recv: trace.Recv, matching.Probe: trace.Probe}

// beginMessageTrace records a message call that has just been admitted. An engine's are left out: they only wake other ranks.
func (m *model) beginMessageTrace(op *messageOp) {
	group := m.tracer.group()
	if group.Engine {
		return
	}
	s := &trace.Span{Peer: trace.NoPeer, Bytes: int64(op.Size)}
	s.Label = trace.Label{Kind: traceKinds[op.Action], Group: group, Function: messageKinds[op.Action].String(), Name: op.Tag}
	if op.Type != 0 {
		s.Label.Type = op.Type.String()
	}
	if op.Rank != AnyRank {
		s.Peer = int32(m.members[op.Rank])
	}
	op.span = s
	m.tracer.Begin(s)
}

func (m *model) endMessageTrace(op *messageOp, err error) {
	o := trace.Outcome{Err: err}
	if err == nil && op.Action != matching.Send {
		o.Received = &trace.Received{From: int32(m.members[op.Got.From]), Tag: op.Got.Tag, Bytes: int64(op.Got.Size)}
	}
	m.tracer.End(op.span, o)
}
