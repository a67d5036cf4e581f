package membership

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
	"github.com/kolo-go/kolo/internal/mismatch"
)

// state is the state machine. Its events are method calls: expect, started, replace,
// drop, remove and giveUp from the launcher; attach, hear, silent and detach from the
// workers' sessions; and tick. After each, the caller takes the actions from ready.
type state struct {
	mode   env.Mode
	least  int // ranks in an elastic round
	limits Limits
	*open  // nil in a launcher

	workers []*worker // those that have not ended, in the order in which they were expected
	members []*worker // of the current generation, in rank order
	rounds  int
	endings int // of workers, so far

	serial     uint64 // the latest generation that began here
	generation uint64
	broken     bool   // the current generation is over
	missed     string // what became of the first rank not to be respawned, or of the last elastic member to go
	short      bool   // the Short event of this round has gone out
	finished   bool
	cause      string // why the job was given up

	paths    []path       // that broke in the current generation
	suspects map[int]bool // the ids on those of the last

	out actions
}

// actions is what the state machine asks for, to be done in this order.
type actions struct {
	admit  []int                   // let these workers, in rank order, meet in the new generation
	loss   *rendezvous.ExitedError // fail the generation's meeting
	tell   []*worker               // send these their views
	events []Event                 // for the launcher
}

// worker is one attempt of an id.
type worker struct {
	id, attempt int
	seat        int // its rank in Respawn mode
	host        string
	since       int  // the first round that it was in, or 0
	initial     bool // the first round waits for it

	started  bool // its process has
	attached bool // it has a session
	removed  bool // the job no longer wants it, though it may not have been told
	stuck    bool // the launcher has been told to kill it
	ended    bool

	call           uint64 // its latest
	waiting, voted bool   // that call is an opEnter or an opVote, and has no answer yet
	empty          bool   // as its latest opEnter said

	delay      delay
	view, told view

	// In a coordinator, since is 0 unless the worker was in the latest round.
	claim    int           // its since when it was last in one
	stale    bool          // it has missed a world
	stranger bool          // its job is another
	away     time.Duration // for which it has had no session, or has been a stranger
	kind     kind
	pid      int
	loopback bool
}

// ready draws all conclusions from the events so far, and returns what is to be done.
func (s *state) ready() actions {
	if s.cause == "" {
		s.countVotes()
		s.dismiss()
		s.tryRound()
	}
	var change Change
	room := s.open == nil || s.hasRoom()
	for _, w := range s.workers {
		if room && w.waiting && w.since == 0 && !w.stuck && (s.open == nil || !s.barred(w)) {
			change |= Added
		} else if w.removed && w.since > 0 && w.view.Assignment.Generation == s.generation {
			change |= Removed
		}
	}
	for _, w := range s.workers {
		w.view.Change, w.view.GivenUp = change, s.cause
		if s.open != nil {
			w.view.History = s.published
		}
		if w.attached && w.view != w.told {
			w.told, s.out.tell = w.view, append(s.out.tell, w)
		}
	}
	out := s.out
	s.out = actions{}
	return out
}

func (s *state) report(e Event) { s.out.events = append(s.out.events, e) }

func (s *state) any(is func(*worker) bool) bool { return slices.ContainsFunc(s.workers, is) }

func (s *state) find(id int) *worker {
	if i := slices.IndexFunc(s.workers, func(w *worker) bool { return w.id == id }); i >= 0 {
		return s.workers[i]
	}
	return nil
}

func (s *state) name(w *worker) string {
	name := fmt.Sprint("worker ", w.id)
	switch {
	case s.open != nil && w.pid == 0:
		name = fmt.Sprint("rank ", slices.Index(s.members, w))
	case s.mode == env.Respawn:
		name = fmt.Sprint("rank ", w.seat)
	case s.open != nil:
		name = fmt.Sprint("process ", w.pid)
	}
	if w.host != "" {
		name += " on " + w.host
	}
	return name
}

func (s *state) expect(id, attempt int, host string) {
	if s.find(id) == nil {
		s.workers = append(s.workers, &worker{id: id, seat: id, attempt: attempt, host: host, initial: s.rounds == 0})
	}
}

func (s *state) started(id int) {
	if w := s.find(id); w != nil {
		w.started = true
	}
}

// replace ends a worker and expects its successor, unless the job is over.
func (s *state) replace(id int, why string) (attempt int, ok bool) {
	w := s.find(id)
	if w == nil || w.removed || s.finished || s.cause != "" {
		s.drop(id, why, true)
		return 0, false
	}
	s.end(w, why, true)
	s.expect(id, w.attempt+1, w.host)
	return w.attempt + 1, true
}

// drop ends a worker for good.
func (s *state) drop(id int, why string, failed bool) {
	w := s.find(id)
	if w == nil {
		return
	}
	s.end(w, why, failed)
	if s.mode == env.Elastic && !failed && w.stays() && !s.any((*worker).stays) {
		s.finish() // a program that does not vote has run to its end
	}
	if s.missed == "" && s.mode == env.Respawn {
		s.missed = s.name(w) + ": " + why
	}
}

func (s *state) end(w *worker, why string, failed bool) {
	s.workers = slices.DeleteFunc(s.workers, func(other *worker) bool { return other == w })
	s.endings++
	if (s.mode == env.Elastic || s.open != nil) && w.mayHaveState() {
		s.missed = s.name(w) + ": " + why
	}
	w.ended, w.waiting = true, false
	if w.view.Refused = why; s.open == nil {
		w.view.Refused = "the launcher has seen it end: " + why
	}
	if w.attached {
		s.out.tell = append(s.out.tell, w)
	}
	s.leave(w, why, failed)
}

// mayHaveState reports whether the worker has been a member and has not been dismissed.
func (w *worker) mayHaveState() bool { return w.since > 0 && !w.view.Removed }

// hasState reports whether the worker is known to have the job's state.
func (w *worker) hasState() bool { return w.mayHaveState() && (w.since == 1 || !w.empty) }

// stays reports whether the worker may carry the job's state into the next round.
func (w *worker) stays() bool { return w.since > 0 && !w.removed }

// inCall reports whether the worker waits for a round or a vote.
func (w *worker) inCall() bool { return w.waiting || w.voted }

// needed reports whether a removed worker must first hand the state to those that stay.
func (s *state) needed(w *worker) bool {
	if s.open != nil {
		return w == s.keeper()
	}
	return w.hasState() && !s.finished && s.any((*worker).stays) &&
		!s.any(func(other *worker) bool { return other.stays() && other.hasState() })
}

func (s *state) remove(id int) {
	if w := s.find(id); w != nil && s.mode == env.Elastic {
		w.removed = true
	}
}

const noCause = "no cause was given"

func (s *state) giveUp(cause string) {
	if s.cause == "" {
		s.cause = cmp.Or(cause, noCause)
		s.report(Event{Kind: GivenUp, Why: s.cause})
	}
}

func (s *state) finish() {
	if !s.finished && s.cause == "" {
		s.finished = true
		if s.open != nil {
			s.history.Done = cmp.Or(s.history.Done, s.generation)
			s.publish()
		}
		s.report(Event{Kind: Finished})
	}
}

// attach returns the worker that a process says it is, or why it is not.
func (s *state) attach(h hello) (_ *worker, refusal string) {
	w := s.find(h.ID)
	switch {
	case h.Coordinated != (s.open != nil):
		return nil, "it takes a launcher for a coordinator, or a coordinator for a launcher"
	case h.Coordinated:
		return s.welcome(h)
	case w == nil:
		return nil, "the launcher does not expect it"
	case w.attempt != h.Attempt:
		return nil, fmt.Sprintf("it is attempt %d, and the launcher expects attempt %d", h.Attempt, w.attempt)
	case w.attached:
		return nil, "another process has already joined as that worker"
	}
	w.attached, w.view.Answered, w.told = true, 0, view{}
	return w, ""
}

// detach takes in the end of a worker's session. died says that it ended as it does with the process,
// which counts only in a coordinator: a launcher sees for itself.
func (s *state) detach(w *worker, died bool) {
	if s.open != nil {
		s.hungUp(w, died)
		return
	}
	w.attached, w.waiting = false, false
	s.leave(w, "its connection to the launcher ended", false)
}

// leave breaks the current generation, if w is a member. The other members are told only
// of a failure: otherwise w has sent what slower ranks need to complete their Init.
func (s *state) leave(w *worker, why string, failed bool) {
	rank := slices.Index(s.members, w)
	if rank < 0 {
		return
	}
	loss := rendezvous.ExitedError{Rank: rank, Host: w.host, Why: cmp.Or(why, noCause)}
	if !s.broken {
		s.broken, s.out.loss = true, &loss
	}
	for _, m := range s.members {
		if failed && m.view.Loss.Why == "" {
			m.view.Loss = loss
		}
	}
}

// hear takes in what an attached worker says.
func (s *state) hear(w *worker, m message) {
	if w.ended || w.stranger {
		return
	}
	if s.open != nil {
		s.learn(m.Generation, m.Seen)
	}
	switch m.Op {
	case opEnter:
		if m.Generation == s.generation {
			s.notePaths(w, m.Seen.Unreachable)
		}
		w.call, w.waiting, w.voted, w.empty = m.Call, true, false, m.Empty
		s.leave(w, "it has gone on to the next round", false)
	case opVote:
		w.call, w.waiting, w.voted = m.Call, false, m.Generation == s.generation && slices.Contains(s.members, w)
		again := s.open != nil && m.Again && m.Generation == s.history.Done // it has missed the answer
		if !w.voted || again {
			w.voted, w.view.Answered, w.view.Done = false, w.call, again
		}
	case opQuit:
		w.waiting, w.voted = false, false
		s.leave(w, m.Why, true)
	case opOverdue:
		s.overdue(m.Why)
	case opGiveUp:
		if s.open == nil || w.since > 0 {
			s.giveUp(m.Why)
		} else { // anybody may come to a coordinator
			s.end(w, m.Why, true)
		}
	case opLeave:
		s.remove(w.id)
	}
}

// overdue ends the first round's wait for workers that have not entered it.
func (s *state) overdue(timeout string) {
	var absent []int
	for _, w := range s.workers {
		if s.rounds == 0 && !w.waiting {
			absent, w.initial = append(absent, w.id), false
		}
	}
	if len(absent) > 0 && s.mode == env.Respawn && s.open == nil {
		s.giveUp(fmt.Sprintf("%s did not call Init within the start timeout of %s", mismatch.Ranks(groups.Of(absent...)), timeout))
	}
}
