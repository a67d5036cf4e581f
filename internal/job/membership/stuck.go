package membership

import (
	"fmt"
	"slices"
	"time"

	"github.com/kolo-go/kolo/internal/job/env"
)

// shortestLimit keeps a short timeout from having a worker killed for a hiccup.
const shortestLimit = time.Second

// Limits bound how long a worker that is not frozen may keep others waiting, before
// it is reported as [Stuck]. 0 is no limit.
type Limits struct {
	Start      time.Duration // for one that is not connected, as a respawned one before its Init
	Collective time.Duration // for a member that does not come to a round or a vote
}

// delay is how long a worker has kept others waiting in one generation.
type delay struct {
	generation uint64
	time       time.Duration
}

// watching reports whether a worker can still hold the job up. Otherwise neither its
// silence nor its delay counts.
func (s *state) watching() bool { return s.cause == "" && (!s.finished || s.any((*worker).inCall)) }

// silent takes in that a worker's session has heard nothing for the timeout.
func (s *state) silent(w *worker, timeout time.Duration) {
	w.waiting = false
	if s.open == nil {
		s.markStuck(w, fmt.Sprintf("it was silent for %v", timeout))
	} else {
		w.away = patience // it has had its time
	}
}

func (s *state) markStuck(w *worker, why string) {
	if s.open != nil { // nobody kills it, so it is told to go
		s.part(w, why)
	} else if !w.stuck && !w.ended {
		w.stuck = true
		s.report(Event{Kind: Stuck, ID: w.id, Attempt: w.attempt, Why: why})
		s.leave(w, why, true)
	}
}

// tick adds time during which the launcher ran to the delays of the workers for whom others wait.
// A newcomer's wait does not count against members: they may all be busy, and hold the state.
func (s *state) tick(d time.Duration) {
	if s.open != nil {
		s.age(d)
	}
	if !s.watching() {
		return
	}
	anyWaits := s.rounds > 0 && s.any((*worker).inCall)
	memberWaits := s.any(func(w *worker) bool { return w.since > 0 && w.inCall() })
	voting := slices.ContainsFunc(s.members, func(w *worker) bool { return w.voted && !w.ended })
	for _, w := range slices.Clone(s.workers) {
		var limit time.Duration
		var why string
		awaited := memberWaits && (w.stays() || s.needed(w) || voting && slices.Contains(s.members, w))
		switch {
		case w.inCall() || !w.started:
		case w.since == 0 && anyWaits && s.mode == env.Respawn, awaited && !w.attached:
			limit, why = s.limits.Start, "it did not call Init within the start timeout of %v"
		case awaited:
			limit, why = s.limits.Collective, "it kept the others waiting for the collective timeout of %v"
		}
		if limit == 0 || w.delay.generation != s.generation {
			w.delay = delay{generation: s.generation}
		}
		if limit == 0 {
			continue
		}
		limit = max(limit, shortestLimit)
		w.delay.time += d
		if w.delay.time >= limit {
			s.markStuck(w, fmt.Sprintf(why, limit))
		}
	}
}
