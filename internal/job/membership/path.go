package membership

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kolo-go/kolo/internal/job/env"
)

// barTime is how long a coordinator keeps newcomers waiting on a host that had no path to a member.
// The scheduler is likely to start the same worker there again, and each try would stall the job.
const barTime = 10 * time.Minute

// A path is two members, of which one could not reach the other.
type path [2]*worker

// A bar keeps a host's newcomers out while a member stays.
type bar struct {
	host   string
	member int
	left   time.Duration
}

// notePaths takes in the ranks of the current generation that w could not reach.
func (s *state) notePaths(w *worker, ranks []int) {
	for _, rank := range ranks {
		if rank >= 0 && rank < len(s.members) && s.members[rank] != w && !slices.Contains(s.paths, path{s.members[rank], w}) {
			s.paths = append(s.paths, path{w, s.members[rank]})
		}
	}
}

// evict takes one end of a broken path out of an elastic job, and reports whether it did. came are the workers that
// wait for the round. A path counts if both ends are among them, and one was on a broken path in the generation before too.
func (s *state) evict(came []*worker) bool {
	if s.mode != env.Elastic || len(came) <= s.least {
		return false
	}
	var ends []*worker
	count, other := map[*worker]int{}, map[*worker]*worker{}
	for _, p := range s.paths {
		if slices.Contains(came, p[0]) && slices.Contains(came, p[1]) && (s.suspects[p[0].id] || s.suspects[p[1].id]) {
			ends = append(ends, p[:]...)
			count[p[0]]++
			count[p[1]]++
			other[p[0]], other[p[1]] = p[1], p[0]
		}
	}
	ends = slices.DeleteFunc(ends, func(w *worker) bool { // the job cannot spare the last with the state
		return !slices.ContainsFunc(came, func(stays *worker) bool { return stays != w && stays.hasState() })
	})
	if len(ends) == 0 {
		return false
	}
	w := slices.MaxFunc(ends, func(a, b *worker) int {
		return cmp.Or(cmp.Compare(count[a], count[b]), cmp.Compare(a.view.Assignment.Rank, b.view.Assignment.Rank))
	})
	if s.open != nil && w.host != other[w].host {
		s.bars = append(slices.DeleteFunc(s.bars, func(b bar) bool { return b.left <= 0 }), bar{w.host, other[w].id, barTime})
	}
	s.markStuck(w, fmt.Sprintf("the path between it and %s is broken", s.name(other[w])))
	return true
}

// suspect keeps the ends of the generation's broken paths for the next, which begins.
func (s *state) suspect() {
	s.suspects = map[int]bool{}
	for _, p := range s.paths {
		s.suspects[p[0].id], s.suspects[p[1].id] = true, true
	}
	s.paths = nil
}

func (s *state) barred(w *worker) bool {
	return w.since == 0 && slices.ContainsFunc(s.bars, func(b bar) bool { return b.left > 0 && b.host == w.host && s.find(b.member) != nil })
}
