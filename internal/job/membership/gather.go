package membership

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/mismatch"
)

// lastCall is what a new job waits for once it has enough workers.
const lastCall = "a job that is under way may yet show up"

// gather is tryRound in a coordinator.
func (s *state) gather() {
	keeper := s.keeper()
	var came []*worker
	for _, w := range s.workers {
		switch {
		case w.removed && w != keeper:
		case w.waiting:
			came = append(came, w)
		case w.since > 0:
			s.lack = ""
			return
		}
	}
	for s.evict(came) {
		came = slices.DeleteFunc(came, func(w *worker) bool { return w.ended })
	}
	inBase := setOf(s.history.Base.IDs)
	stale := func(w *worker) bool { return len(inBase) > 0 && !inBase[w.id] }
	chosen, rest := s.choose(came, stale)
	ranks := len(chosen)
	chosen, short := s.quorum(chosen, rest)
	switch {
	case short != nil:
		s.lack = fmt.Sprintf("%d workers of round %d have come, and %d are out of reach and may have gone on without them",
			short.present, short.Round, short.absent)
	case ranks < s.Min && s.mode == env.Respawn:
		s.lack = s.emptySeats(came)
	case ranks < s.Min:
		s.lack = fmt.Sprintf("it has %d of at least %d workers", ranks, s.Min)
	case ranks == 1 && chosen[0].removed:
		s.lack = "its last worker is leaving, and no other has come to take the state"
	case s.history.Job == 0 && (s.lack != lastCall || s.lacking < patience):
		if s.lack != lastCall {
			s.lack, s.lacking = lastCall, 0
		}
	default:
		for _, w := range chosen {
			w.stale = stale(w)
			if w.since = w.claim; w.stale {
				w.since = 0
			}
		}
		s.lack, s.lacking = "", 0
		s.complete(chosen, len(chosen) > ranks)
	}
}

// emptySeats words which ranks of a job of fixed size are missing, and which have come more than once.
func (s *state) emptySeats(came []*worker) string {
	count := make([]int, s.Max)
	for _, w := range came {
		count[w.seat]++
	}
	var empty, crowded []int
	for seat, n := range count {
		if n == 0 {
			empty = append(empty, seat)
		} else if n > 1 {
			crowded = append(crowded, seat)
		}
	}
	return "it lacks " + mismatch.Ranks(groups.Of(empty...)) +
		mismatch.When(crowded != nil, ", and has several processes for "+mismatch.Ranks(groups.Of(crowded...)))
}

// keeper returns the leaving worker that must first hand the state on, as no staying one has it, or nil.
func (s *state) keeper() (keeper *worker) {
	for _, w := range s.workers {
		switch {
		case s.finished || !w.attached || !w.hasState():
		case !w.removed:
			return nil
		case keeper == nil:
			keeper = w
		}
	}
	return keeper
}

// choose splits the workers that came into those that get a rank and the rest. Those that
// hold the state go first, then those that were in a round, and then those that came first.
func (s *state) choose(came []*worker, stale func(*worker) bool) (chosen, rest []*worker) {
	order := func(w *worker) int {
		switch {
		case w.claim == 0 || stale(w) && w.since == 0:
			return math.MaxInt
		case stale(w) || w.empty && w.claim > 1:
			return math.MaxInt - 1
		}
		return w.claim
	}
	slices.SortStableFunc(came, func(a, b *worker) int { return cmp.Compare(order(a), order(b)) })
	most, taken := s.Max, map[int]bool{}
	if s.keeper() != nil {
		most = max(most, 2)
	}
	for _, w := range came {
		if len(chosen) == most || s.mode == env.Respawn && taken[w.seat] || s.barred(w) {
			rest = append(rest, w)
		} else {
			chosen, taken[w.seat] = append(chosen, w), true
		}
	}
	for s.mode == env.Elastic && len(chosen) < s.Min && len(rest) > 0 { // a barred worker is better than none
		chosen, rest = append(chosen, rest[0]), rest[1:]
	}
	return chosen, rest
}

// quorum adds as many of the rest to the chosen as they need to be a quorum, or returns where all of them fall short.
func (s *state) quorum(chosen, rest []*worker) (_ []*worker, short *tally) {
	present := setOf(ids(chosen))
	for {
		if short = s.history.shortfall(present, s.self); short == nil {
			return chosen, nil
		}
		i := slices.IndexFunc(rest, func(w *worker) bool { return !present[w.id] && slices.Contains(short.IDs, w.id) })
		if i < 0 {
			return chosen, short
		}
		chosen, present[rest[i].id] = append(chosen, rest[i]), true
	}
}

// hasRoom reports whether a newcomer is worth a new round. It is not while a member is
// out of the coordinator's reach: the world may be well, and the round would cost it that member.
func (s *state) hasRoom() bool {
	return len(s.members) < s.Max && !slices.ContainsFunc(s.members, func(w *worker) bool { return !w.attached })
}
