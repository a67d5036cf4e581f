package membership

import (
	"slices"
	"time"
)

// A coordinator that hears of no job begins one. If an older job's workers turn up after that, they are
// strangers. The younger job gives way once the older could go on here. A few strangers may only be left over.

// meetStranger takes in a member of another job than the coordinator's.
func (s *state) meetStranger(w *worker, h hello) (_ *worker, refusal string) {
	switch {
	case h.History.Job > s.history.Job || s.elder.Job != 0 && h.History.Job > s.elder.Job:
		return nil, "its job began while an earlier one at this address was out of reach, and the earlier one goes on"
	case h.History.Job != s.elder.Job:
		s.elder = history{}
	}
	w.stranger, s.strangers = true, append(s.strangers, w)
	s.elder.merge(h.History, func(int) bool { return false })
	s.elder.learn(h.Assignment.Generation, h.Seen)
	return w, ""
}

// watchStrangers gives way to the older job, or after the timeout turns its workers away.
func (s *state) watchStrangers(d time.Duration) {
	if len(s.strangers) == 0 {
		return
	}
	present := setOf(ids(slices.Concat(s.strangers, s.workers)))
	if !s.finished && s.elder.Done == 0 && s.elder.shortfall(present, s.self) == nil {
		s.giveUp("an earlier job at this address is still running, and was out of reach when this one began; start the coordinator again for it")
	}
	for _, w := range s.strangers {
		if w.away += d; w.away >= s.Timeout && w.view.Refused == "" {
			w.view.Refused, s.out.tell = "another job has begun at this address", append(s.out.tell, w)
		}
	}
}
