package elastic

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/coord/agree"
	"github.com/kolo-go/kolo/internal/coord/rejoin"
	"github.com/kolo-go/kolo/internal/errs"
	"github.com/kolo-go/kolo/internal/job/membership"
)

// vote returns the changes that any rank passes.
func vote(ctx context.Context, m distributed.ComputationModel, about string, own rejoin.Change) (rejoin.Change, error) {
	all, err := distributed.AllReduceValue(ctx, m, uint8(own), distributed.BitOr, distributed.Tag(about))
	return rejoin.Change(all), err
}

func (s *State) pending() rejoin.Change {
	if s.run == nil {
		return 0
	}
	return s.run.membership.Pending()
}

// commit takes two votes. No rank adopts the commit before all have done the work
// that it records, and none returns before all have adopted it.
func (s *State) commit(ctx context.Context, m distributed.ComputationModel, change rejoin.Change) error {
	problem := s.stage()
	differing, err := agree.Compare(ctx, m, "elastic commit", s.digests, problem)
	if err != nil {
		return err
	}
	if differing >= 0 {
		return errs.Invalid("the field %q differs between ranks, and a reset would keep only one rank's value; "+
			"reduce or gather it before the commit, or wrap it in elastic.AnyRank if any rank's will do", s.fields[differing].name)
	}
	s.adopt(s.number + 1)
	change, err = vote(ctx, m, "elastic commit held", change|s.pending())
	if err == nil && change&membership.Removed != 0 && s.run != nil {
		err = s.run.membership.Part(ctx, m)
	}
	if err == nil && change != 0 {
		return &HostsUpdatedError{Added: change&membership.Added != 0, Removed: change&membership.Removed != 0}
	}
	return err
}

func (s *State) sync(ctx context.Context, m distributed.ComputationModel) error {
	offers, err := distributed.AllGatherObject(ctx, m, s.offer(), distributed.Tag("elastic sync"))
	if err != nil {
		return err
	}
	problem := s.checkFields(offers, 0)
	if m.Rank() == 0 {
		problem = s.stage()
	}
	if err := agree.Check(ctx, m, "elastic sync", nil, problem); err != nil {
		return err
	}
	if m.Rank() == 0 {
		s.adopt(s.number + 1)
	}
	problem = s.broadcast(ctx, m, 0, offers[0].Commit+1)
	// Unlike a reset, Sync does not send the program back to the top of its loop.
	for i, sampler := range s.samplers() {
		sampler.begun = problem == nil && offers[0].Begun[i]
	}
	err = agree.Check(ctx, m, "elastic sync held", nil, problem)
	return cmp.Or(problem, err)
}

// offer is what a rank knows as a generation starts.
type offer struct {
	Commit int64 // -1 from a worker that has missed a world, and has been given no commit since
	Resets int
	Worker uint64 // the same for all of a Run
	Fields []string
	Begun  []bool // of each sampler
}

func (s *State) offer() offer {
	o := offer{Commit: s.number, Resets: s.resets}
	for _, f := range s.fields {
		o.Fields = append(o.Fields, fmt.Sprintf("%q, %s", f.name, f.kind))
	}
	for _, sampler := range s.samplers() {
		o.Begun = append(o.Begun, sampler.begun)
	}
	return o
}

func (s *State) samplers() (all []*Sampler) {
	for _, f := range s.fields {
		if sampler, ok := f.item.(*Sampler); ok {
			all = append(all, sampler)
		}
	}
	return all
}

// newest returns the lowest rank that has the highest commit.
func newest(offers []offer) (source int) {
	for rank, o := range offers {
		if o.Commit > offers[source].Commit {
			source = rank
		}
	}
	return source
}

// checkFields returns an error if this rank's fields differ from the source's, so that it cannot load that state.
func (s *State) checkFields(offers []offer, source int) error {
	own, theirs := s.offer().Fields, offers[source].Fields
	if slices.Equal(own, theirs) {
		return nil
	}
	only := func(these, those []string) []string {
		return slices.DeleteFunc(slices.Clone(these), func(f string) bool { return slices.Contains(those, f) })
	}
	return errs.Invalid("the fields of the state differ from rank %d's: only here %v, only there %v", source, only(own, theirs), only(theirs, own))
}
