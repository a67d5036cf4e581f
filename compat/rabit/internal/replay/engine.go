// Package replay is rabit's protocol: collectives that outlive the death of any
// rank, with no survivor going back.
//
// Every rank keeps the latest checkpoint and a journal of the results since, after
// those of the calls before the checkpoint was loaded. A call leaves the caller's
// memory alone until its result is in the journal. When a world breaks, all ranks
// join a new one and catch up: whoever is behind receives what it lacks from a rank
// that is furthest on. A call is then either in every journal, and is replayed from
// there with no communication, or in none, and runs again from its inputs.
//
// The worlds must have the agreement check on, so that no rank finishes a call that
// another has not begun.
package replay

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/coord/rejoin"
	"github.com/kolo-go/kolo/internal/errs"
)

var (
	// ErrLost reports that ranks died with the only copies of something that the job needs.
	ErrLost = errors.New("too much is lost to recover")
	// ErrDiverged reports that a respawned rank did not repeat the calls of the one that it replaces.
	ErrDiverged = errors.New("a replayed call differs")

	errFinalized = fmt.Errorf("%w: Finalize has been called", distributed.ErrClosed)
)

// Membership is the part of [rejoin.Membership] that an engine needs.
type Membership interface {
	Join(ctx context.Context) (distributed.ComputationModel, error)
	Finish(ctx context.Context) (done bool, err error)
	GiveUp(ctx context.Context, cause error) error
}

// Config describes one process's part in a job.
type Config struct {
	Membership Membership
	Respawns   bool          // dead ranks come back; otherwise nothing is kept, and a failure is final
	Replicas   int           // how many other ranks hold a rank's local model
	Timeout    time.Duration // the longest recovery, or 0 for no limit

	// OnCall, if set, runs on entering a collective or a checkpoint, replayed or not.
	OnCall func(name string, version, seqno int)
	// Original reports, after a Join, whether the job has had no world without this
	// process. If it is nil, that is so.
	Original func() bool

	replicaWait time.Duration // replaces usualReplicaWait in tests
}

// Engine is one rank. It runs one call at a time.
type Engine struct {
	config     Config
	world      distributed.ComputationModel
	rank, size int
	host       string

	holders, owners []int // its [partners] in this world, whose hosts may differ from the last one's

	busy       atomic.Bool
	refused    int         // the latest calls in a row that had bad arguments
	overlapped atomic.Bool // a call was refused because another was running
	failure    error       // why no call can succeed any more

	// What the job has done, as far as this rank knows.
	informed bool // false until it has caught up with the others once
	journal  journal
	saved    checkpoint
	pending  *checkpoint // the next version, while a call is saving it

	// Where this process's program is, which is behind the job during a replay.
	models  *models // what it loaded into, or nil before it has
	version atomic.Int64
	seqno   int // its calls since it loaded or saved a checkpoint
	next    int // the index in the journal of its next call
}

// Open joins the job. On a respawned rank it returns with all that a replay needs.
func Open(ctx context.Context, config Config) (*Engine, error) {
	e := &Engine{config: config, informed: !config.Respawns}
	if err := e.join(ctx); err != nil {
		return nil, e.fail(ctx, err)
	}
	return e, nil
}

// Unjoined returns the engine of a process that is in no job. Its calls fail with err.
func Unjoined(host string, err error) *Engine { return &Engine{size: 1, host: host, failure: err} }

// Rank returns this rank's number, which its replacements keep.
func (e *Engine) Rank() int { return e.rank }

// Size returns the number of ranks.
func (e *Engine) Size() int { return e.size }

// Host returns the name of this rank's host.
func (e *Engine) Host() string { return e.host }

// Version returns the version that the program last loaded or saved.
func (e *Engine) Version() int { return int(e.version.Load()) }

// Finalize returns once all ranks have called it and none can need this one again.
// It leaves the job even if it fails.
func (e *Engine) Finalize(ctx context.Context) error {
	return e.guard(ctx, "Finalize", func() error {
		if err := e.expectEnd("Finalize"); err != nil {
			return e.fail(ctx, err)
		}
		for done := false; !done; {
			err := e.barrier(ctx, "Finalize")
			if err == nil {
				done, err = e.config.Membership.Finish(ctx)
			}
			if !done && (err == nil || e.survives(err) && ctx.Err() == nil) {
				err = e.recover(ctx, err)
			}
			if err != nil {
				return e.fail(ctx, err)
			}
		}
		e.failure, e.journal, e.saved = errFinalized, journal{}, checkpoint{}
		return e.world.Close()
	})
}

// Stop ends the job for a reason that respawning would not cure.
func (e *Engine) Stop(ctx context.Context, cause error) { _ = e.fail(ctx, fatal{cause}) }

// errOverlapped ends a job, since the other ranks may have made the refused call, or made it first.
var errOverlapped = errors.New("a call was made while another was running, so the ranks may disagree on which is which")

// guard runs one call of the program's, unless another is running or the engine has failed. It puts the call's name in its error.
func (e *Engine) guard(ctx context.Context, name string, body func() error) error {
	var err error
	switch {
	case e.config.Membership == nil:
		return e.failure
	case ctx == nil:
		err = errs.Invalid("the context is nil")
	case e.busy.Swap(true):
		e.overlapped.Store(e.size > 1)
		err = distributed.ErrBusy
	default:
		defer e.busy.Store(false)
		err = e.failure
		if err == nil && !e.overlapped.Load() {
			err = body()
		}
		if errors.Is(err, distributed.ErrInvalid) {
			e.refused++
		} else {
			e.refused = 0
		}
		if e.failure == nil && e.overlapped.Load() {
			err = e.fail(ctx, fatal{errOverlapped})
		}
	}
	if err != nil {
		return fmt.Errorf("rabit: %s on rank %d: %w", name, e.rank, err)
	}
	return nil
}

func (e *Engine) enter(name string) {
	if e.config.OnCall != nil {
		e.config.OnCall(name, e.Version(), e.seqno)
	}
}

// obtain returns the result of the program's next call: from the journal if any rank
// has finished that call, and otherwise by run, which must leave its inputs alone.
func (e *Engine) obtain(ctx context.Context, sig signature, prepare func(), run func() (result, error)) (result, error) {
	if !e.replaying() && prepare != nil {
		prepare()
	}
	for !e.replaying() {
		var r result
		var err error
		if e.refused > 0 { // unless all ranks skipped as many calls, this one would meet the wrong partner
			err = e.barrier(ctx, fmt.Sprint("the call after ", e.refused, " with bad arguments"))
		}
		if err == nil {
			r, err = run()
		}
		switch {
		case err != nil:
			if err = e.handle(ctx, err); err != nil {
				return result{}, err
			}
		case e.config.Respawns:
			e.journal.add(entry{sig, r})
		default:
			e.seqno++
			return r, nil
		}
	}
	past := &e.journal.entries[e.next]
	if past.Call != sig {
		return result{}, e.fail(ctx, e.diverged(sig.String()))
	}
	e.next++
	e.seqno++
	return past.Result, nil
}

func (e *Engine) replaying() bool { return e.next < len(e.journal.entries) }

// expectEnd refuses a call that ends a version before the version's calls are replayed.
func (e *Engine) expectEnd(name string) error {
	if e.replaying() {
		return e.diverged(name)
	}
	return nil
}

func (e *Engine) diverged(call string) error {
	return fatal{fmt.Errorf("%w: call %d of version %d was %v, but rank %d now calls %s",
		ErrDiverged, e.seqno, e.Version(), e.journal.entries[e.next].Call, e.rank, call)}
}

// barrier returns once all ranks have reached a barrier of the same name.
func (e *Engine) barrier(ctx context.Context, name string) error {
	return distributed.AllReduce(ctx, e.world, []uint8(nil), distributed.Max, distributed.Tag(name))
}

// fatal marks an error that stops the whole job, and not only this process.
type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

// handle returns nil if the rank has recovered from a call's error.
func (e *Engine) handle(ctx context.Context, err error) error {
	if e.survives(err) && ctx.Err() == nil {
		if err = e.recover(ctx, err); err == nil {
			return nil
		}
	}
	return e.fail(ctx, err)
}

// survives reports whether respawning will cure an error.
func (e *Engine) survives(err error) bool { return e.config.Respawns && rejoin.LostPeer(err) }

// recover leaves the broken world and joins the next. The cause may be nil.
func (e *Engine) recover(ctx context.Context, cause error) error {
	e.leave(cause)
	if e.config.Timeout == 0 {
		return e.join(ctx)
	}
	limited, cancel := context.WithTimeout(ctx, e.config.Timeout)
	defer cancel()
	err := e.join(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fatal{fmt.Errorf("the ranks did not recover within %v: %w", e.config.Timeout, err)}
	}
	return err
}

// join joins generations until the ranks have caught up in one.
func (e *Engine) join(ctx context.Context) error {
	return rejoin.Loop{Join: e.config.Membership.Join, Run: e.resume, Retry: e.survives, Leave: e.leave}.Do(ctx)
}

// resume makes a new world the engine's.
func (e *Engine) resume(ctx context.Context, world distributed.ComputationModel) error {
	e.world = world
	if e.size == 0 {
		e.rank, e.size, e.host = world.Rank(), world.WorldSize(), world.Topology().Host(world.Rank())
	}
	if !e.config.Respawns {
		return nil
	}
	e.holders, e.owners = partners(place(world.Topology(), e.replicas()), e.rank)
	return e.catchUp(ctx)
}

// leave breaks the world for all its ranks, so that none waits for this one there.
func (e *Engine) leave(cause error) {
	if e.world == nil {
		return
	}
	if cause == nil {
		cause = errors.New("it has left to rejoin with a respawned rank")
	}
	e.world.Abort(cause)
	_ = e.world.Close() // it is broken, and the cause says how
	e.world = nil
}

// fail ends this rank's part in the job. If its replacement would only fail again, it ends the job.
func (e *Engine) fail(ctx context.Context, err error) error {
	_, stop := errors.AsType[fatal](err)
	_, mismatch := errors.AsType[*distributed.MismatchError](err)
	if e.config.Respawns && (stop || mismatch || errors.Is(err, distributed.ErrInvalid)) {
		_ = e.config.Membership.GiveUp(ctx, err) // with no launcher to tell, the caller's own error says why
	}
	e.leave(err)
	e.failure, e.journal, e.saved = err, journal{}, checkpoint{}
	return err
}
