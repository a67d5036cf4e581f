package membership

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
)

const (
	// patience is how long the workers of a running job take to find a coordinator, at most. A coordinator waits
	// for that long before it takes newcomers for a new job, or a job for dead.
	patience = 3 * time.Second
	// briefPatience is how long a member that has no session may keep the other members waiting.
	briefPatience = 500 * time.Millisecond
	// lingering is how long a coordinator outlasts its job, to tell the workers that were just starting.
	lingering = time.Second
)

// Size is what a coordinator is told of its job.
type Size struct {
	Min, Max int           // ranks
	Timeout  time.Duration // for which the job may be unable to hold a round
}

// open is what the state machine needs more in a coordinator, where no launcher announces the workers or sees them
// end. Its workers are those that have a session, and the latest round's members for a short time without.
type open struct {
	Size
	self int64 // when this coordinator started, which tells it from others

	history   history
	published *history // what the views hold
	changed   bool     // since then

	lack      string        // why no round can be held, although no member is awaited
	lacking   time.Duration // for how long
	lastLack  string        // as it was at the last tick
	unchanged time.Duration // for how long
	strangers []*worker     // members of an older job than the one that began here
	elder     history       // theirs
	bars      []bar
	over      time.Duration // for which the job has been given up, or finished with no worker left
}

func newOpenState(size Size, self int64, serial uint64) state {
	return state{least: size.Min, serial: serial, endings: int(serial >> 32), open: &open{Size: size, self: self}}
}

// welcome returns the worker that has come to a coordinator, or why it cannot take part.
func (s *state) welcome(h hello) (_ *worker, refusal string) {
	w := &worker{
		id: h.ID, seat: h.Seat, kind: h.Kind, host: h.Host, pid: h.PID, loopback: h.Loopback, started: true, attached: true,
		empty: h.Empty, removed: h.Leaving, claim: h.Assignment.Since, view: view{Assignment: h.Assignment},
	}
	told := cmp.Or(h.History, &history{})
	foreign := told.Job != 0 && s.history.Job != 0 && told.Job != s.history.Job
	switch refusal := s.misfit(h); {
	case foreign && w.claim > 0:
		return s.meetStranger(w, h)
	case refusal != "":
		return nil, refusal
	case s.cause != "" && w.claim > 0: // its world may be well, and the next coordinator go on with it
		w.stranger = true
		return w, ""
	case foreign:
		told = &history{}
	}
	s.mode, s.limits.Collective = h.Kind.Mode, h.CollectiveTimeout
	if s.history.Job == 0 && told.Job != 0 {
		s.note("a job is under way, in round %d with %d workers", told.latest().Round, len(told.latest().IDs))
		for _, early := range slices.Clone(s.workers) {
			if why := early.kind.difference(told.Kind); why != "" {
				s.end(early, why, true)
			}
		}
	}
	if old := s.find(w.id); old != nil {
		s.forget(old)
	}
	s.workers = append(s.workers, w)
	if rank := slices.IndexFunc(s.members, func(m *worker) bool { return m.id == w.id }); rank >= 0 {
		s.members[rank], w.since = w, cmp.Or(w.claim, s.rounds)
	}
	s.changed = s.history.revive(w.id) || s.changed
	if s.history.merge(told, func(id int) bool { other := s.find(id); return other != nil && other.attached }) {
		s.publish() // the worker replaces its own history by this
	}
	s.learn(h.Assignment.Generation, h.Seen)
	return w, ""
}

// misfit returns why a worker does not suit the job, or "".
func (s *state) misfit(h hello) string {
	job := s.history.Kind
	if h.History != nil {
		job = cmp.Or(job, h.History.Kind)
	}
	if len(s.workers) > 0 {
		job = cmp.Or(job, s.workers[0].kind)
	}
	switch why := h.Kind.difference(cmp.Or(job, h.Kind)); {
	case why != "":
		return why
	case h.Kind.Mode != env.Respawn:
		return ""
	case s.Min != s.Max:
		return fmt.Sprintf("rabit's world has a fixed size, but the coordinator has --min-np %d and --max-np %d", s.Min, s.Max)
	case h.Size != 0 && h.Size != s.Max:
		return fmt.Sprintf("its scheduler started %d ranks, but the coordinator has --max-np %d", h.Size, s.Max)
	case h.Seat < 0 || h.Seat >= s.Max:
		return fmt.Sprintf("its rank is %d, but the coordinator has --max-np %d", h.Seat, s.Max)
	}
	return ""
}

// learn takes in what a worker has seen of a generation, and then follows the history.
func (s *state) learn(generation uint64, seen sightings) {
	s.changed = s.history.learn(generation, seen) || s.changed
	if latest := s.history.latest(); latest.Generation != s.generation {
		s.adopt(latest)
	}
	for _, m := range s.members {
		if !m.attached && !m.ended && slices.Contains(s.history.Gone, m.id) {
			s.part(m, "it died or left")
		}
	}
	if s.history.Done != 0 {
		s.finish()
	}
}

// adopt makes another coordinator's round the current one.
func (s *state) adopt(r roster) {
	if len(s.members) > 0 {
		s.leave(s.members[0], "another coordinator has held a round", true)
	}
	known := map[int]*worker{}
	s.workers = slices.DeleteFunc(s.workers, func(w *worker) bool { return !w.attached })
	for _, w := range s.workers {
		if w.voted {
			w.voted, w.view.Answered, w.view.Done = false, w.call, false
		}
		known[w.id], w.since = w, 0
	}
	s.rounds, s.generation, s.members, s.broken = max(s.rounds, r.Round), r.Generation, nil, false
	for _, id := range r.IDs {
		w := known[id]
		if w == nil {
			w = &worker{id: id, started: true}
			s.workers = append(s.workers, w)
		}
		w.since, s.broken = cmp.Or(w.claim, r.Round), s.broken || w.waiting
		s.members = append(s.members, w)
	}
}

// hungUp takes in the end of a worker's session with a coordinator. Unless the worker has died, it may come back.
func (s *state) hungUp(w *worker, died bool) {
	w.attached, w.waiting, w.voted = false, false, false
	s.strangers = slices.DeleteFunc(s.strangers, func(other *worker) bool { return other == w })
	died = died || slices.Contains(s.history.Gone, w.id)
	if now := s.find(w.id); died && (now == nil || now == w) {
		s.changed = s.history.bury(w.id) || s.changed
	}
	switch {
	case w.ended || w.stranger:
	case w.since == 0 || s.finished:
		s.end(w, "its connection to the coordinator ended", true)
	case died && w.removed:
		s.part(w, "it was asked to leave")
	case died:
		s.part(w, "it died, or exited before the work was done")
	default:
		s.leave(w, "its connection to the coordinator ended", true)
	}
}

// died takes in that a worker's lifeline has ended as it does with the process.
func (s *state) died(id int) {
	s.changed = s.history.bury(id) || s.changed
	if w := s.find(id); w != nil && !w.attached {
		s.hungUp(w, true)
	}
}

// part ends a member, and says so.
func (s *state) part(w *worker, why string) {
	s.note("lost %s: %s", s.name(w), why)
	s.end(w, why, true)
}

// forget takes out a worker that has come again over a new session.
func (s *state) forget(w *worker) {
	s.workers = slices.DeleteFunc(s.workers, func(other *worker) bool { return other == w })
	w.ended, w.waiting, w.voted = true, false, false
}

func (s *state) note(format string, args ...any) {
	s.report(Event{Kind: Note, Why: fmt.Sprintf(format, args...)})
}

func (s *state) publish() {
	snapshot := s.history
	s.published, s.changed = &snapshot, false
}

// age is tick's part in a coordinator. Deaths are published here, so that many at once cost one message to each worker.
func (s *state) age(d time.Duration) {
	if s.changed {
		s.publish()
	}
	limit := patience
	if s.any(func(w *worker) bool { return w.since > 0 && w.inCall() }) {
		limit = briefPatience
	}
	for _, w := range slices.Clone(s.workers) {
		if w.away += d; w.attached {
			w.away = 0
		} else if w.away > limit {
			s.part(w, "it does not reach the coordinator")
		}
	}
	s.watchStrangers(d)
	for i := range s.bars {
		s.bars[i].left -= d
	}
	if s.unchanged += d; s.lack != s.lastLack {
		s.lastLack, s.unchanged = s.lack, 0
	} else if s.unchanged == briefPatience && s.lack != "" && s.lack != lastCall && !s.finished {
		s.note("the job waits: %s", s.lack)
	}
	if s.lacking += d; s.lack == "" {
		s.lacking = 0
	}
	switch {
	case s.cause != "" || s.finished && len(s.workers) == 0:
		if s.over += d; s.over >= lingering && s.over-d < lingering {
			s.report(Event{Kind: Over})
		}
	case s.finished && !s.any((*worker).inCall), s.lack == lastCall:
	case s.lacking >= patience && s.history.extinct():
		s.giveUp("no worker that held the job's state is left (" + cmp.Or(s.missed, "all have died") + ")")
	case s.lacking >= s.Timeout:
		s.giveUp(fmt.Sprintf("for the elastic timeout of %v, %s", s.Timeout, s.lack))
	}
}

// record adds the round that has just completed to the history.
func (s *state) record() {
	s.history.Job, s.history.Kind = cmp.Or(s.history.Job, s.self), s.members[0].kind
	s.history.add(roster{s.generation, s.rounds, s.self, ids(s.members)})
	s.publish()
	members := setOf(ids(s.members))
	for _, w := range s.workers {
		if members[w.id] {
			w.claim = w.since
		} else if w.since = 0; w.view.Loss.Why == "" {
			w.view.Loss = rendezvous.ExitedError{Why: "it has gone on to a later round"}
		}
	}
}
