package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/codec"
	"github.com/kolo-go/kolo/internal/errs"
)

const loadName = "LoadCheckPoint"

// Model refers to a value of the program's. The zero Model stands for none.
type Model struct {
	name   string
	bad    error
	roots  []codec.Root
	encode func() ([]byte, error)
	decode func([]byte) error
}

// ModelOf refers to *v.
func ModelOf[T any](v *T) Model {
	m := Model{
		name:   objectName[T](),
		bad:    codec.Check[T](),
		roots:  []codec.Root{codec.RootOf(fmt.Sprintf("(%v)", reflect.TypeFor[T]()), v)},
		encode: func() ([]byte, error) { return codec.MarshalFrom(v) },
		decode: func(data []byte) error { return decode(data, v) },
	}
	if v == nil {
		m.bad = errors.New("the model is nil")
	}
	return m
}

// Both refers to two models as one.
func Both(a, b Model) Model {
	return Model{
		name:  a.name + " " + b.name,
		bad:   errors.Join(a.bad, b.bad),
		roots: slices.Concat(a.roots, b.roots),
		encode: func() ([]byte, error) {
			first, errFirst := a.save()
			second, errSecond := b.save()
			if err := errors.Join(errFirst, errSecond); err != nil {
				return nil, err
			}
			return codec.Marshal([2][]byte{first, second})
		},
		decode: func(data []byte) error {
			var pair [2][]byte
			if err := decode(data, &pair); err != nil {
				return err
			}
			return errors.Join(a.load(pair[0]), b.load(pair[1]))
		},
	}
}

func (m Model) save() ([]byte, error) {
	if m.encode == nil {
		return nil, nil
	}
	return m.encode()
}

func (m Model) load(data []byte) error {
	if m.decode == nil {
		return nil
	}
	return m.decode(data)
}

// models names the types of a job's checkpoints, which are the same in all of them.
type models struct{ global, local string }

func (m models) String() string {
	if m.local == "" {
		return m.global + " with no local model"
	}
	return m.global + " with the local model " + m.local
}

// checkpoint is one version, as one rank holds it.
type checkpoint struct {
	version int
	global  []byte
	lazy    func() ([]byte, error) // encodes the global model, if that is yet to be done
	locals  map[int][]byte         // by owner: this rank's and its replicas of others; empty if there are none
}

// owners returns the ranks whose local models it holds.
func (c *checkpoint) owners() []int { return slices.Sorted(maps.Keys(c.locals)) }

// replicas returns how many other ranks hold a local model.
func (e *Engine) replicas() int { return min(e.config.Replicas, e.size-1) }

// Load fills the models from the job's latest checkpoint, and returns its version.
// At version 0 it leaves them alone.
func (e *Engine) Load(ctx context.Context, global, local Model) (version int, err error) {
	err = e.guard(ctx, loadName, func() error {
		if err := errors.Join(global.bad, local.bad); err != nil {
			return errs.Invalid("%w", err)
		}
		if e.models != nil {
			return errs.Invalid("the checkpoint has been loaded already")
		}
		types := models{global.name, local.name}
		sig := signature{loadName, types.String(), 0, absent, absent}
		if local.name != "" {
			sig.Type += fmt.Sprintf(" in %d replicas", e.replicas())
		}
		_, err := e.obtain(ctx, sig, nil, func() (result, error) { return result{}, e.barrier(ctx, sig.String()) })
		if err != nil {
			return err
		}
		if e.saved.version > 0 {
			if err = global.load(e.saved.global); err == nil && len(e.saved.locals) > 0 {
				err = local.load(e.saved.locals[e.rank])
			}
			if err != nil {
				return e.fail(ctx, fatal{fmt.Errorf("loading version %d: %w", e.saved.version, err)})
			}
		}
		e.models, e.seqno, version = &types, 0, e.saved.version
		e.version.Store(int64(version))
		return nil
	})
	return version, err
}

// Save makes the models the next version, and returns how many bytes of them this rank keeps.
func (e *Engine) Save(ctx context.Context, global, local Model) (globalBytes, localBytes int, err error) {
	err = e.save(ctx, "CheckPoint", global, local, func(c *checkpoint) (err error) {
		if roots := slices.Concat(global.roots, local.roots); len(roots) > 1 {
			if err := codec.Disjoint(roots...); err != nil {
				return err
			}
		}
		if c.global, err = global.save(); err == nil && local.name != "" {
			c.locals = map[int][]byte{}
			c.locals[e.rank], err = local.save()
			localBytes = len(c.locals[e.rank])
		}
		globalBytes = len(c.global)
		return err
	})
	return globalBytes, localBytes, err
}

// SaveLazily is [Engine.Save] that encodes the model only if a respawned rank needs it.
// The model may change only between the version's last collective and the next checkpoint.
func (e *Engine) SaveLazily(ctx context.Context, global Model) error {
	return e.save(ctx, "LazyCheckPoint", global, Model{}, func(c *checkpoint) error {
		c.lazy = global.save
		return nil
	})
}

func (e *Engine) save(ctx context.Context, name string, global, local Model, fill func(*checkpoint) error) error {
	return e.guard(ctx, name, func() error {
		switch types, bad := (models{global.name, local.name}), errors.Join(global.bad, local.bad); {
		case bad != nil:
			return errs.Invalid("%w", bad)
		case e.models == nil:
			return errs.Invalid("call %s first, or a respawned rank could not use the checkpoint", loadName)
		case types != *e.models:
			return errs.Invalid("it saves %v, but %s took %v", types, loadName, *e.models)
		}
		next := checkpoint{version: e.saved.version + 1}
		if !e.config.Respawns {
			e.enter(name)
			e.saved = next
		} else if err := e.install(ctx, name, &next, fill); err != nil {
			return err
		}
		e.version.Store(int64(next.version))
		e.seqno, e.next = 0, e.journal.kept
		return nil
	})
}

// install fills the next checkpoint, and makes it the current one once all ranks hold it.
func (e *Engine) install(ctx context.Context, name string, next *checkpoint, fill func(*checkpoint) error) error {
	if err := fill(next); err != nil {
		return errs.Invalid("%w", err)
	}
	e.enter(name)
	if err := e.expectEnd(name); err != nil {
		return e.fail(ctx, err)
	}
	e.pending = next
	for e.pending != nil { // catching up commits it if another rank has
		if err := e.replicate(ctx); err == nil {
			e.commit()
		} else if err = e.handle(ctx, err); err != nil {
			return err
		}
	}
	return nil
}

// usualReplicaWait is how long a rank waits for replicas before it asks what the others are doing.
const usualReplicaWait = time.Second

// replicate returns once every rank holds the pending checkpoint, with its replicas.
func (e *Engine) replicate(ctx context.Context) error {
	own, hasLocal := e.pending.locals[e.rank]
	if !hasLocal || len(e.holders) == 0 {
		return e.barrier(ctx, "CheckPoint")
	}
	// What arrived in an earlier world may be from a process that has died since.
	locals := map[int][]byte{e.rank: own}
	e.pending.locals = locals
	tasks, ctx := errgroup.WithContext(ctx)
	arrived := make(chan struct{})
	tasks.Go(func() error {
		for _, holder := range e.holders {
			if err := distributed.SendObject(ctx, e.world, own, holder); err != nil {
				return err
			}
		}
		return nil
	})
	tasks.Go(func() error {
		for _, owner := range e.owners {
			replica, err := distributed.RecvObject[[]byte](ctx, e.world, owner)
			if err != nil {
				return err
			}
			locals[owner] = replica
		}
		close(arrived)
		return nil
	})
	tasks.Go(func() error { return e.confirm(ctx, arrived) })
	return tasks.Wait()
}

// confirm returns once the replicas have arrived on every rank, which takes one round.
// Messages have no check, so one from a rank that is in another call would never come.
// A rank that has waited too long therefore enters the round early and says so. Then the
// check finds the mismatch, or else a second round follows the replicas.
func (e *Engine) confirm(ctx context.Context, arrived <-chan struct{}) error {
	const name = "CheckPoint with a local model"
	waiting := []bool{false}
	select {
	case <-arrived:
	case <-time.After(cmp.Or(e.config.replicaWait, usualReplicaWait)):
		waiting[0] = true
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := distributed.AllReduce(ctx, e.world, waiting, distributed.Max, distributed.Tag(name)); err != nil || !waiting[0] {
		return err
	}
	select {
	case <-arrived:
		return e.barrier(ctx, name)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (e *Engine) commit() {
	e.saved, e.pending = *e.pending, nil
	e.journal.restart()
}
