package optim

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/tensor"
	"github.com/kolo-go/kolo/internal/coord/drift"
	"github.com/kolo-go/kolo/internal/coord/replica"
)

// Sharded is [Distributed] with the optimizer's slots divided among the ranks, as in the first stage of ZeRO. Each of n ranks
// gets the combined gradient for 1/n of every parameter and updates that part, and the ranks then gather each other's weights.
// Its methods may be called from any goroutine.
//
// It compares the ranks' weights and leaves unused parameters alone as Distributed does, and it compares their hyperparameters
// in every step. No rank can do another's part, so it does not work with [async.Engine.Join] or in an elastic state.
type Sharded struct {
	wrapper
	local *local
	group distributed.ComputationModel // the engine's, to ask for shares
	parts []Param                      // this rank's share of each gradient, as in names

	planned   bool // the ranks have agreed on the rounds
	rounds    []*round
	reduction reduction
}

// NewSharded takes over an [SGD] or an [Adam], which from then on keeps only this rank's part of its slots. Go on using that
// for the learning rate, and for LoadState on all ranks, but not for Step or State. It does not communicate.
//
// It takes the options of [NewDistributed], except for Adasum, compression and groups of gradients.
// Without [WithName], an engine's sharded optimizers match by the order in which they are made.
func NewSharded(e *async.Engine, inner Optimizer, opts ...Option) (*Sharded, error) {
	s := &Sharded{local: localOf(inner)}
	if err := s.wrap(e, inner, opts); err != nil {
		return nil, err
	}
	switch {
	case s.local == nil:
		return nil, fmt.Errorf("kolo: optimizer: %w: only SGD and Adam can be sharded, not %T", distributed.ErrUnsupported, inner)
	case s.op == distributed.Adasum || s.compression != NoCompression || s.groupCount > 0 || len(s.groups) > 0:
		return nil, fmt.Errorf("kolo: optimizer: %w: a sharded one takes no Adasum, compression or groups of gradients", distributed.ErrUnsupported)
	case s.local.sharded:
		return nil, invalid("the optimizer is already sharded")
	case s.local.viewed:
		return nil, invalid("the optimizer has given out shards of its whole state: take them from what NewSharded returns")
	}
	s.takeName(e, "sharded", "all")
	s.group, s.local.sharded = replica.GroupOf(e), true
	for _, p := range s.local.trained {
		p.first, p.end = distributed.Share(s.group, p.Value.Len())
		for i, slot := range p.slots {
			p.slots[i] = slot.Rows(p.first, p.end).Clone()
		}
		s.parts = append(s.parts, Param{Name: p.Name, Grad: p.Grad.Reshape(p.Grad.Len()).Rows(p.first, p.end)})
	}
	slices.SortFunc(s.parts, byName)
	s.reset()
	return s, nil
}

// Shards returns this rank's part of the state, as [Sharder] describes. The names and whole shapes are those
// of the optimizer that was wrapped, so a checkpoint loads on any number of ranks, sharded or not.
func (s *Sharded) Shards() []tensor.Shard {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.local.Shards()
}

// ZeroGrad sets every gradient to zero, or returns [ErrPending].
func (s *Sharded) ZeroGrad() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.zeroGrad()
}

// Ready is [Distributed.Ready]. From the second step on, gradients are reduced in the background, from
// the last of rank 0's parameters to the first. Each waits until those that were listed after it are ready.
func (s *Sharded) Ready(name string) error {
	m, err := s.member(name)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.countPass(m); err != nil {
		return err
	}
	s.marked.Store(true)
	s.advance()
	return nil
}

// Step combines the gradients as they stand, and updates the parameters unless that failed. The gradients are
// undefined afterwards. If a rank is lost while the weights are gathered, so are they: resume from a checkpoint.
func (s *Sharded) Step(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.reset()
	if err := s.plan(ctx); err != nil {
		return err
	}
	votes := s.vote()
	err := s.reduceRest(ctx)
	unused, disagreement := votes.Wait(ctx)
	if err := cmp.Or(err, disagreement); err != nil {
		return err
	}
	// An update overwrites any difference in the weights, so a comparison that is due cannot wait for the next step.
	s.drift.agreed = s.drift.agreed && !s.checkIsDue()
	if err := s.checkWeights(ctx); err != nil {
		return err
	}
	if s.maxNorm > 0 {
		s.norm, err = clip(s.parts, s.maxNorm, func(squares []float64) error {
			_, err := s.engine.AllReduce(s.callName("norm"), tensor.Of(squares), distributed.Sum).Wait(ctx)
			return err
		})
		if err != nil {
			return err
		}
	}
	return s.aroundStep(func() error {
		if len(unused) > 0 {
			s.local.Skip(unused...)
		}
		s.local.update()
		return s.gatherWeights(ctx)
	})
}

func (s *Sharded) reset() {
	s.marked.Store(false)
	s.reduction = reduction{}
	for _, m := range s.members {
		m.left, m.marked = s.passes, false
	}
}

// plan checks that the ranks have the same optimizer, until they once do, and lays out the rounds in rank 0's order.
func (s *Sharded) plan(ctx context.Context) error {
	if s.planned {
		return nil
	}
	type setup struct {
		Options string
		Params  map[string]string
		Order   []string
	}
	own := setup{Params: make(map[string]string), Order: namesOf(s.members)}
	own.Options = fmt.Sprintf("%s with %v, predivide %v, clip norm %v and drift check %d", s.local.kind, s.op, s.predivide, s.maxNorm, s.checkEvery)
	for _, p := range s.local.trained {
		own.Params[p.Name] = fmt.Sprintf("%v in the group %q", p.Value, p.group.name)
	}
	// The name has no parameter's in it, since those are in doubt.
	first, err := async.BroadcastObject(s.engine, s.name+":setup", own, 0).Wait(ctx)
	if err != nil {
		return err
	}
	if own.Options != first.Options {
		err = invalid("rank 0 has %s, and rank %d has %s", first.Options, s.engine.Rank(), own.Options)
	}
	for _, name := range slices.Concat(first.Order, own.Order) {
		if theirs, ours := cmp.Or(first.Params[name], "missing"), cmp.Or(own.Params[name], "missing"); err == nil && theirs != ours {
			err = invalid("the parameter %q is %s on rank 0, and %s on rank %d", name, theirs, ours, s.engine.Rank())
		}
	}
	if err := report(ctx, s.engine, s.name+":agreed", err); err != nil {
		return err
	}
	var order []*member
	for _, name := range slices.Backward(first.Order) { // as a backward pass goes
		order = append(order, s.byName[name])
	}
	s.planned, s.rounds = true, planRounds(order, s.group)
	return nil
}

// vote gives the parameters that no rank has used. It fails if the ranks' hyperparameters or step counts differ,
// which would show nowhere else: each rank would update its part in its own way, and all would have the same weights.
func (s *Sharded) vote() *async.Handle[[]string] {
	digest := s.local.digest()
	greatest := append(make([]int64, 0, 2+len(s.names)), digest, ^digest)
	for _, name := range s.names {
		var used int64
		if m := s.byName[name]; m.marked || m.Grad.Len() == 0 || !isZero(m.Grad) { // no round has touched one that is not marked
			used = 1
		}
		greatest = append(greatest, used)
	}
	return async.Then(s.engine.AllReduce(s.callName("used"), tensor.Of(greatest), distributed.Max), func(tensor.Tensor) (unused []string, _ error) {
		if greatest[0] != ^greatest[1] {
			return nil, invalid("the ranks' hyperparameters or step counts differ, and rank %d has the learning rate %v after %d steps: "+
				"call SetLR and LoadState on all ranks alike", s.engine.Rank(), s.local.LR(), s.local.steps)
		}
		for i, name := range s.names {
			if greatest[2+i] == 0 {
				unused = append(unused, name)
			}
		}
		return unused, nil
	})
}

// digest condenses the hyperparameters and the number of steps.
func (l *local) digest() int64 {
	sums := make(drift.Sums)
	sums.Add("", 0, tensor.Scalar(&l.steps).Buffer().Bytes())
	for _, g := range l.groups {
		for name, x := range g.hyper {
			sums.Add(g.hyperName(name), 0, tensor.Scalar(x).Buffer().Bytes())
		}
	}
	return sums.Digest()
}
