package replay

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/groups"
)

// progress is what a rank tells the others in a new world.
type progress struct {
	Informed  bool // otherwise it is new, and holds nothing
	Original  bool // no call can have finished without this process
	Version   int
	Calls     int  // the length of its journal
	Kept      int  // and what is left of that after a checkpoint
	Saving    bool // it is in the call that saves the next version
	Overtaken bool // its checkpoint is lazy, and the model has moved on to the next version
	Replicas  int  // how many other ranks are to hold each local model

	Holds, HoldsNext []int // whose local models it has, of its version and of the one that it is saving
}

func (e *Engine) progress() progress {
	s := progress{
		Informed: e.informed, Original: e.config.Original == nil || e.config.Original(),
		Version: e.saved.version, Calls: len(e.journal.entries), Kept: e.journal.kept,
		Saving: e.pending != nil, Overtaken: e.pending != nil && e.saved.lazy != nil,
		Replicas: e.replicas(), Holds: e.saved.owners(),
	}
	if s.Saving {
		s.HoldsNext = e.pending.owners()
	}
	return s
}

// plan is how the ranks catch up. Each works out the same one, from all their progress.
type plan struct {
	version   int
	transfers []transfer
}

// transfer is one message. All ranks take them in one order, so none waits in a circle.
type transfer struct {
	from, to int
	part     part
	at       int // the first entry, or the local model's owner
}

type part int

const (
	partEntries part = iota
	partGlobal
	partLocal
)

// catchUp gives every rank all that any rank has finished. A rank takes what it receives
// whole or not at all, and gives up nothing that another may need, so it is safe for
// some ranks to catch up and others to fail.
func (e *Engine) catchUp(ctx context.Context) error {
	all, err := distributed.AllGatherObject(ctx, e.world, e.progress())
	if err != nil {
		return err
	}
	p, err := e.plan(all)
	if err != nil {
		return fatal{err}
	}
	if e.informed && e.saved.version < p.version {
		e.commit()
	}
	var entries []entry
	got := checkpoint{version: p.version, locals: map[int][]byte{}}
	for _, t := range p.transfers {
		switch {
		case t.from == e.rank:
			err = e.give(ctx, t)
		case t.to != e.rank:
		case t.part == partEntries:
			entries, err = distributed.RecvObject[[]entry](ctx, e.world, t.from)
		case t.part == partGlobal:
			got.global, err = distributed.RecvObject[[]byte](ctx, e.world, t.from)
		default:
			got.locals[t.at], err = distributed.RecvObject[[]byte](ctx, e.world, t.from)
		}
		if err != nil {
			return err
		}
	}
	for _, past := range entries {
		e.journal.add(past)
	}
	if !e.informed {
		e.informed, e.saved = true, got
	}
	maps.Copy(e.saved.locals, got.locals)
	return nil
}

func (e *Engine) give(ctx context.Context, t transfer) error {
	switch t.part {
	case partEntries:
		return distributed.SendObject(ctx, e.world, e.journal.entries[t.at:], t.to)
	case partLocal:
		return distributed.SendObject(ctx, e.world, e.saved.locals[t.at], t.to)
	}
	if e.saved.lazy != nil {
		data, err := e.saved.lazy()
		if err != nil {
			return fatal{fmt.Errorf("the lazy checkpoint of version %d: %w", e.saved.version, err)}
		}
		e.saved.global, e.saved.lazy = data, nil
	}
	return distributed.SendObject(ctx, e.world, e.saved.global, t.to)
}

// plan chooses the version to go on from, and who sends what. It updates the progress to that version.
func (e *Engine) plan(all []progress) (plan, error) {
	var p plan
	if !slices.ContainsFunc(all, func(s progress) bool { return s.Informed }) {
		if slices.ContainsFunc(all, func(s progress) bool { return s.Original }) {
			return p, nil // the job has not begun
		}
		return p, fmt.Errorf("%w: every rank has died, and checkpoints live only in the ranks' memory", ErrLost)
	}
	for _, s := range all {
		p.version = max(p.version, s.Version)
	}
	hasGlobal := func(s progress) bool { return s.Informed && (s.Version < p.version || !s.Overtaken) }
	if !slices.ContainsFunc(all, hasGlobal) {
		// All survivors are saving the next version, and have no other. A lazy checkpoint
		// has no local model, so the new ranks have nothing to add to it, and start there.
		p.version++
	}
	furthest := absent
	for r := range all {
		s := &all[r]
		if !s.Informed {
			continue
		}
		if s.Version < p.version {
			if !s.Saving || s.Version+1 < p.version {
				return p, fmt.Errorf("%w: rank %d is within version %d, and others have reached %d", ErrLost, r, s.Version, p.version)
			}
			s.Version, s.Calls, s.Overtaken, s.Holds = p.version, s.Kept, false, s.HoldsNext
		}
		if furthest == absent || s.Calls > all[furthest].Calls {
			furthest = r
		}
	}
	for r, s := range all {
		if s.Calls < all[furthest].Calls {
			p.transfers = append(p.transfers, transfer{from: furthest, to: r, part: partEntries, at: s.Calls})
		}
		if !s.Informed && p.version > 0 {
			p.transfers = append(p.transfers, transfer{from: slices.IndexFunc(all, hasGlobal), to: r, part: partGlobal})
		}
	}
	if len(all[furthest].Holds) == 0 {
		return p, nil
	}
	return p, p.addLocals(all, e.world.Topology(), all[furthest].Replicas)
}

// addLocals gives each new rank its local model, and puts the replicas where this world's hosts
// call for them. So a survivor may get some too, if a rank has come back on another host.
func (p *plan) addLocals(all []progress, layout groups.Topology, count int) error {
	source := map[int]int{} // for each owner, a rank that has its model
	var dead []int
	var wanted []replica
	for r, s := range all {
		for _, owner := range s.Holds {
			source[owner] = r
		}
		if !s.Informed {
			dead, wanted = append(dead, r), append(wanted, replica{r, r})
		}
	}
	for _, w := range append(wanted, place(layout, count)...) {
		from, held := source[w.owner]
		if !held {
			return fmt.Errorf("%w: ranks %v died with every copy of rank %d's local model of version %d (rabit_local_replica is %d)",
				ErrLost, dead, w.owner, p.version, count)
		}
		if !slices.Contains(all[w.holder].Holds, w.owner) {
			p.transfers = append(p.transfers, transfer{from: from, to: w.holder, part: partLocal, at: w.owner})
		}
	}
	return nil
}
