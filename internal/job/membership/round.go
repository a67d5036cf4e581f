package membership

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kolo-go/kolo/internal/job/env"
)

// countVotes answers the voters once all members have voted, or as soon as the generation breaks.
func (s *state) countVotes() {
	done := !s.broken
	if len(s.members) == 0 || done && slices.ContainsFunc(s.members, func(w *worker) bool { return !w.voted }) {
		return
	}
	for _, w := range s.members {
		if w.voted {
			w.voted, w.view.Answered, w.view.Done = false, w.call, done
		}
	}
	if done {
		s.finish()
	}
}

// dismiss tells the workers that are not wanted, once they are in no generation.
func (s *state) dismiss() {
	for _, w := range s.workers {
		w.removed = w.removed || s.finished && w.since == 0
		if w.removed && (w.waiting || w.since == 0) && !s.needed(w) {
			if w.mayHaveState() {
				s.missed = s.name(w) + ": it was removed"
			}
			w.waiting, w.view.Removed = false, true
		}
	}
}

// tryRound completes the round if it can, and gives the job up if it never could.
func (s *state) tryRound() {
	if s.open != nil {
		s.gather()
		return
	}
	var present []*worker
	awaited := false
	for _, w := range s.workers {
		switch {
		case w.removed && !s.needed(w):
		case w.waiting && !w.stuck:
			present = append(present, w)
		case s.mode == env.Respawn, w.since > 0, w.initial && s.rounds == 0:
			awaited = true
		}
	}
	switch {
	case s.mode == env.Elastic && s.rounds > 0 && !s.any((*worker).stays):
		if !s.finished && !s.any((*worker).mayHaveState) {
			s.giveUp("no worker that held the training state is left (" + s.missed + ")")
		}
	case len(present) == 0:
	case s.mode == env.Respawn && s.missed != "":
		s.giveUp("the other ranks still need " + s.missed)
	case awaited, s.evict(present):
	case s.mode == env.Respawn || len(present) >= s.least:
		s.complete(present, false)
	case s.finished:
		s.giveUp(fmt.Sprintf("only %d of at least %d workers are left, and none is started after the job has finished", len(present), s.least))
	case !s.short:
		s.short = true
		s.report(Event{Kind: Short, IDs: ids(present)})
	}
}

// complete starts a generation. A respawned worker keeps its id as its rank. In an elastic
// job the oldest come first, so that rank 0 has the state to give to the others.
func (s *state) complete(present []*worker, interim bool) {
	s.suspect()
	s.rounds++
	s.serial++
	s.generation = s.serial
	for _, w := range present {
		w.since = cmp.Or(w.since, s.rounds)
	}
	slices.SortFunc(present, func(a, b *worker) int {
		if s.mode == env.Respawn {
			return cmp.Compare(a.seat, b.seat)
		}
		return cmp.Or(cmp.Compare(a.since, b.since), cmp.Compare(a.id, b.id))
	})
	s.members, s.broken, s.short = present, false, false
	a := Assignment{Generation: s.generation, Size: len(present), Round: s.rounds, Endings: s.endings, Interim: interim}
	a.SpansHosts = s.open != nil && slices.ContainsFunc(present, func(w *worker) bool { return !w.loopback })
	for rank, w := range present {
		a.Rank, a.Since, a.Stale = rank, w.since, w.stale
		w.waiting, w.view = false, view{Answered: w.call, Assignment: a}
	}
	if s.open != nil {
		s.record()
	}
	s.out.admit, s.out.loss = ids(present), nil
	s.report(Event{Kind: Met, Round: s.rounds, IDs: ids(present)})
}

func ids(workers []*worker) []int {
	ids := make([]int, len(workers))
	for i, w := range workers {
		ids[i] = w.id
	}
	return ids
}
