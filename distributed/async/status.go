package async

import (
	"context"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/kolo-go/kolo/distributed/async/internal/negotiate"
	"github.com/kolo-go/kolo/internal/job/status"
	"github.com/kolo-go/kolo/internal/sys/goroutine"
)

// epoch is what Engine.active counts from.
var epoch = time.Now()

func (e *Engine) markActive(now time.Time) { e.active.Store(int64(now.Sub(epoch))) }

// owner is an Engine as the [status.Owner] of its group.
type owner struct{ *Engine }

func (e owner) Pending() (names []string, joined bool, active time.Time) {
	e.mu.Lock()
	for label, n := range e.names {
		if n.pending.Load() != nil {
			names = append(names, label)
		}
	}
	joined = e.join != nil
	e.mu.Unlock()
	slices.Sort(names)
	return names, joined, epoch.Add(time.Duration(e.active.Load()))
}

func (e owner) Abort(cause error) { e.abort(cause, cause) }

// waiters are the goroutines in [Handle.Wait].
type waiters struct {
	mu  sync.Mutex
	all []waiter
}

type waiter struct {
	op    *operation
	since time.Time // when Awaited first saw it
}

func (e owner) Awaited() (all []status.Awaited) {
	ws := &e.waiters
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for i := range ws.all {
		w := &ws.all[i]
		if w.since.IsZero() {
			w.since = time.Now()
		}
		a := status.Awaited{Name: w.op.request.Name, Since: w.since, Frame: goroutine.Frame{Function: "(*waiters).await", Argument: unsafe.Pointer(w.op)}}
		if r := w.op.request; r.Kind == negotiate.Refused && r.Name == "Join" {
			a.Name = ""
		}
		all = append(all, a)
	}
	return all
}

// await waits until a call has ended. If the context ends first, it breaks the engine.
func (ws *waiters) await(ctx context.Context, op *operation) {
	ws.mu.Lock()
	ws.all = append(ws.all, waiter{op: op})
	ws.mu.Unlock()
	defer ws.remove(op)
	if op.engine.assist(ctx, op); op.hasEnded() {
		return
	}
	select {
	case <-op.ended():
	case <-ctx.Done():
		op.giveUp(ctx)
		<-op.ended()
	}
}

func (ws *waiters) remove(op *operation) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	i := slices.IndexFunc(ws.all, func(w waiter) bool { return w.op == op })
	ws.all = slices.Delete(ws.all, i, i+1)
}
