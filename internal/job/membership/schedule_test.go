package membership

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kolo-go/kolo/internal/job/env"
)

// An actor is a worker's process. It joins, works, votes, and joins again if the vote fails.
type actor struct {
	id, attempt int
	w           *worker
	asked       op // the call that awaits its answer, or opHello for none
	calls       uint64
	assignment  Assignment // of its open world
	age         int        // the first round that it was in

	removed, frozen, dead, clean, reaped bool
}

// A schedule runs actors and a launcher against the state machine, one random step at a time.
type schedule struct {
	*rand.Rand
	*state
	actors  []*actor
	nextID  int
	rosters map[int][]*actor // by round
	votes   map[int]bool     // by round
	fault   string
}

func (s *schedule) check(ok bool, what string) {
	if !ok && s.fault == "" {
		s.fault = what
	}
}

func (s *schedule) add() {
	s.expect(s.nextID, 0, "")
	s.actors = append(s.actors, &actor{id: s.nextID})
	s.nextID++
}

func (s *schedule) ask(a *actor, o op) {
	a.asked = o
	a.calls++
	s.hear(a.w, message{Op: o, Call: a.calls, Generation: a.assignment.Generation})
}

func (s *schedule) act(a *actor) {
	switch {
	case a.dead && a.w != nil && a.w.attached && s.IntN(2) == 0: // which may come before or after the launcher sees the exit
		s.detach(a.w, true)
	case a.dead:
		s.reap(a)
	case a.frozen:
	case a.w == nil:
		a.w, _ = s.attach(hello{ID: a.id, Attempt: a.attempt})
		s.ask(a, opEnter)
	case a.asked != opHello && a.w.view.Answered == a.calls:
		s.answered(a, a.w.view)
	case a.asked != opHello:
		s.check(!a.w.view.Removed || a.removed || s.finished, "a wanted worker was dismissed")
		a.dead, a.clean = a.w.view.Removed || a.w.view.GivenUp != "", a.w.view.Removed
	case a.w.view.Loss.Why != "" || a.w.view.Change != 0:
		s.ask(a, opEnter)
	case s.IntN(4) == 0:
		s.ask(a, opVote)
	}
}

func (s *schedule) answered(a *actor, v view) {
	if a.asked == opEnter {
		roster := s.rosters[v.Assignment.Round]
		s.check(len(roster) == v.Assignment.Size && roster[v.Assignment.Rank] == a, "a worker and the launcher differ on a round")
		a.assignment, a.asked = v.Assignment, opHello
		return
	}
	earlier, known := s.votes[a.assignment.Round]
	s.check(!known || earlier == v.Done, "members got different answers to one vote")
	if s.votes[a.assignment.Round] = v.Done; v.Done {
		a.dead, a.clean = true, true
	} else {
		s.ask(a, opEnter)
	}
}

func (s *schedule) reap(a *actor) {
	if a.reaped {
		return
	}
	a.reaped = true
	if a.clean || s.mode == env.Elastic {
		s.drop(a.id, "ended", !a.clean)
	} else if attempt, ok := s.replace(a.id, "killed"); ok {
		s.check(!s.finished && attempt == a.attempt+1, "a bad replacement")
		s.actors = append(s.actors, &actor{id: a.id, attempt: attempt})
	}
}

func (s *schedule) live(id int) *actor {
	return s.actors[slices.IndexFunc(s.actors, func(a *actor) bool { return a.id == id && !a.reaped })]
}

func (s *schedule) launch() {
	for _, e := range s.ready().events {
		switch e.Kind {
		case Met:
			s.onMet(e)
		case Stuck:
			s.check(s.live(e.ID).frozen || s.live(e.ID).dead, "a live worker was called stuck")
			s.live(e.ID).dead = true
		case Finished:
			s.check(!slices.ContainsFunc(s.rosters[s.rounds], func(a *actor) bool { return a.asked != opVote }), "finished without a vote")
		case GivenUp:
			s.check(s.mode == env.Elastic, "a job that respawns without limit was given up")
			s.check(!slices.ContainsFunc(s.actors, func(a *actor) bool { return a.age > 0 && !a.reaped && !a.removed }), "given up with state left")
		}
	}
	if s.mode == env.Elastic && !s.finished && s.cause == "" && s.short && len(s.workers) <= s.least+1 {
		s.add()
	}
}

func (s *schedule) onMet(e Event) {
	var roster []*actor
	for rank, id := range e.IDs {
		a := s.live(id)
		if a.age == 0 {
			a.age = e.Round
		}
		s.check(a.asked == opEnter && !a.removed, "a round holds a worker that should not be there")
		s.check(s.mode == env.Elastic || id == rank, "a respawned rank moved")
		s.check(s.mode == env.Respawn || rank == 0 || roster[rank-1].age <= a.age, "an older worker comes after a newer")
		roster = append(roster, a)
	}
	s.check(len(roster) >= s.least, "a round is too small")
	s.check(s.mode == env.Respawn || e.Round == 1 || roster[0].age < e.Round, "rank 0 holds no state")
	for _, a := range s.actors {
		s.check(a.reaped || a.removed || a.age == 0 && e.Round > 1 || slices.Contains(roster, a), "a round left a worker out")
	}
	s.rosters[e.Round] = roster
}

func (s *schedule) upset() {
	switch a, kind := s.actors[s.IntN(len(s.actors))], s.IntN(6); {
	case a.dead:
	case kind == 0 && a.w != nil:
		a.frozen = true
	case kind == 1 && s.mode == env.Elastic:
		a.removed = true
		s.remove(a.id)
	case kind < 4 && s.mode == env.Elastic:
		s.add()
	default:
		a.dead = true
	}
}

// run returns what went wrong. Once the faults stop, the job must end.
func (s *schedule) run(faults int) string {
	for step := 0; step < 20_000 && s.fault == ""; step++ {
		if faults > 0 && s.IntN(12) == 0 {
			faults--
			s.upset()
			s.launch()
		}
		s.act(s.actors[s.IntN(len(s.actors))])
		s.launch()
		if step%4 == 0 {
			for _, a := range s.actors {
				if a.w != nil && a.w.attached && (a.frozen || a.dead) && s.watching() && s.IntN(20) == 0 {
					s.silent(a.w, time.Second)
				}
			}
			s.tick(tickPeriod)
			s.launch()
		}
		if !slices.ContainsFunc(s.actors, func(a *actor) bool { return !a.reaped && !a.frozen }) {
			if s.finished || s.cause != "" {
				return s.fault
			}
			if s.rounds == 0 && s.mode == env.Elastic {
				s.add()
			}
		}
	}
	s.check(false, "the job hung")
	return s.fault
}

func TestRandomSchedules(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range uint64(4000) {
		s := &schedule{Rand: rand.New(rand.NewPCG(seed, 0)), rosters: map[int][]*actor{}, votes: map[int]bool{}}
		n := 1 + s.IntN(6)
		s.state = newState(env.Respawn, n, 0)
		if seed%2 == 1 {
			s.state = newState(env.Elastic, 1+s.IntN(n), 0)
		}
		for range n {
			s.add()
		}
		if fault := s.run(s.IntN(12)); fault != "" {
			t.Fatalf("seed %d: %s", seed, fault)
		}
		outcomes[fmt.Sprint(s.mode, " finished=", s.finished, " recovered=", s.rounds > 1)]++
	}
	t.Log(outcomes)
	for _, outcome := range []string{"respawn finished=true", "elastic finished=true", "elastic finished=false"} {
		assert.Greater(t, outcomes[outcome+" recovered=true"], 5, outcome)
	}
}
