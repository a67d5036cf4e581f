package hvd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	_ "github.com/kolo-go/kolo/backends/tcp" // what Gloo is to Horovod
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/groups"
)

// ErrNotInitialized reports a call before [Init] or after Shutdown.
var ErrNotInitialized = errors.New("hvd is not initialized: call Init first")

// Instance is one rank's Horovod. Its methods may be called from any goroutine.
// The nil Instance acts as one that has been shut down.
type Instance struct {
	model      distributed.ComputationModel
	world      distributed.ComputationModel // a private duplicate, and the parent of every process set
	owned      io.Closer                    // the outermost model that was made here
	engineOpts []async.Option
	logger     *slog.Logger
	global     *ProcessSet
	closed     atomic.Bool

	changing sync.Mutex // held for the whole of adding or removing a set

	mu        sync.Mutex
	sets      []*registration // by id, with nil for an id that is free
	recording *recording
}

// New starts an instance over m, on all of m's ranks. The model stays the caller's:
// it is free for other calls, and Shutdown leaves it open.
func New(ctx context.Context, m distributed.ComputationModel, opts ...InitOption) (*Instance, error) {
	if m == nil {
		return nil, fmt.Errorf("hvd: New: %w", invalid("the model is nil"))
	}
	return start(ctx, new(ProcessSet), append(slices.Clip(opts), WithModel(m)))
}

func start(ctx context.Context, global *ProcessSet, opts []InitOption) (*Instance, error) {
	h := &Instance{global: global}
	if err := h.start(ctx, opts); err != nil {
		return nil, errors.Join(fmt.Errorf("hvd: starting: %w", err), h.Shutdown())
	}
	return h, nil
}

func (h *Instance) start(ctx context.Context, opts []InitOption) (err error) {
	c, problem := configure(opts)
	h.model, h.engineOpts, h.logger = c.model, c.engineOptions(), c.logger
	if h.model == nil {
		if h.model, err = distributed.Init(ctx, c.modelOptions()...); err != nil {
			return err
		}
		h.owned = h.model
	}
	if c.comm != nil {
		if h.model, err = h.group(ctx, *c.comm); err != nil {
			return err
		}
	}
	everyone := groups.Range(0, h.model.WorldSize())
	if h.world, err = h.group(ctx, everyone); err != nil {
		return err
	}
	if err := h.register(ctx, h.global, everyone); err != nil {
		return cmp.Or(problem, err)
	}

	if problem == nil && c.Timeline != "" {
		problem = h.StartTimeline(c.Timeline, c.MarkCycles)
	}
	var sets []string
	for _, set := range c.processSets {
		sets = append(sets, set.String())
	}
	if err := h.agree(ctx, "Init", strings.Join(sets, " "), problem); err != nil {
		return err
	}
	for _, set := range c.processSets {
		if set == h.global {
			continue
		}
		if _, err := h.AddProcessSet(ctx, set); err != nil {
			return err
		}
	}
	return nil
}

// group makes a group of the model, to be closed at Shutdown.
func (h *Instance) group(ctx context.Context, ranks groups.Set) (distributed.ComputationModel, error) {
	m, err := h.model.NewGroup(ctx, ranks)
	if h.owned == nil && err == nil {
		h.owned = m
	}
	return m, err
}

// Shutdown completes the timeline and releases all that the instance made, without
// waiting for other ranks. Calls that are still pending fail, here and there.
// Process sets can then be registered anew. A second Shutdown does nothing.
func (h *Instance) Shutdown() error {
	if h == nil {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed.Swap(true) {
		return nil
	}
	var errs []error
	for _, r := range h.sets {
		if r != nil {
			errs = append(errs, r.release())
		}
	}
	h.sets = nil
	if h.owned != nil {
		errs = append(errs, h.owned.Close())
	}
	return errors.Join(append(errs, h.record(nil))...)
}

// IsInitialized reports whether the instance is running.
func (h *Instance) IsInitialized() bool { return h != nil && !h.closed.Load() }

// Model returns the model that the instance runs on, or nil when it is not initialized.
func (h *Instance) Model() distributed.ComputationModel {
	if !h.IsInitialized() {
		return nil
	}
	return h.model
}
