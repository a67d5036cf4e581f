package membership

import (
	"cmp"
	"slices"
)

// A roster is a completed round of a coordinator's.
type roster struct {
	Generation uint64
	Round      int
	By         int64 // the coordinator that held it
	IDs        []int // in rank order
}

// history is what a coordinator must know of a job to go on with it. Every worker keeps the
// latest that it was told, and brings it to the next coordinator. Its slices are never changed in place.
//
// It keeps two worlds from both committing by dynamic voting. A world starts only if all its members
// accept it, and commits only while all of them stay in it. A round must hold a quorum of the last world that is
// known to have started, and of each round since, which may have started unseen. Any two quorums of a roster
// share a worker, which is in one world at a time and tells the later round of the earlier.
type history struct {
	Job   int64 // the coordinator that held its first round, or 0 before that
	Kind  kind
	Base  roster   // the latest round whose world is known to have started
	Tried []roster // the later rounds, in order
	Gone  []int    // those of their workers that are known to have ended
	Done  uint64   // the generation whose members all voted that the work is done, or 0
}

// rosters returns the rounds of which the next needs a quorum.
func (h *history) rosters() []roster {
	if h.Base.Round == 0 {
		return h.Tried
	}
	return append([]roster{h.Base}, h.Tried...)
}

// find returns the roster of a generation, or else the zero one.
func (h *history) find(generation uint64) roster {
	for _, r := range h.rosters() {
		if r.Generation == generation {
			return r
		}
	}
	return roster{}
}

func (h *history) latest() roster {
	if len(h.Tried) == 0 {
		return h.Base
	}
	return h.Tried[len(h.Tried)-1]
}

func (h *history) lists(id int) bool {
	return slices.ContainsFunc(h.rosters(), func(r roster) bool { return slices.Contains(r.IDs, id) })
}

// The methods that change a history report whether they did.

func (h *history) add(r roster) bool {
	if r.Round <= h.Base.Round || h.find(r.Generation).Round > 0 {
		return false
	}
	h.Tried = append(slices.Clone(h.Tried), r)
	slices.SortStableFunc(h.Tried, func(a, b roster) int { return cmp.Compare(a.Round, b.Round) })
	return true
}

// start notes that a round's world has started, and forgets what came before.
func (h *history) start(r roster) bool {
	if r.Round <= h.Base.Round {
		return false
	}
	h.Base = r
	h.Tried = slices.DeleteFunc(slices.Clone(h.Tried), func(other roster) bool { return other.Round <= r.Round })
	h.Gone = slices.DeleteFunc(slices.Clone(h.Gone), func(id int) bool { return !h.lists(id) })
	return true
}

func (h *history) bury(id int) bool {
	if slices.Contains(h.Gone, id) || !h.lists(id) {
		return false
	}
	h.Gone = append(slices.Clip(h.Gone), id)
	return true
}

// revive takes back the end of a worker that has shown up after all.
func (h *history) revive(id int) bool {
	i := slices.Index(h.Gone, id)
	if i >= 0 {
		h.Gone = slices.Delete(slices.Clone(h.Gone), i, i+1)
	}
	return i >= 0
}

// learn adds what a member has seen of a generation.
func (h *history) learn(generation uint64, seen sightings) bool {
	r := h.find(generation)
	changed := seen.Started && h.start(r)
	for _, rank := range seen.Died {
		changed = rank >= 0 && rank < len(r.IDs) && h.bury(r.IDs[rank]) || changed
	}
	return changed
}

// merge adds what another history of the same job knows, but for the end of a worker that is alive.
func (h *history) merge(other *history, alive func(id int) bool) bool {
	changed := h.start(other.Base)
	for _, r := range other.Tried {
		changed = h.add(r) || changed
	}
	for _, id := range other.Gone {
		changed = !slices.Contains(h.Gone, id) && !alive(id) && h.bury(id) || changed
	}
	changed = changed || h.Done == 0 && other.Done != 0
	h.Job, h.Kind, h.Done = cmp.Or(h.Job, other.Job), cmp.Or(h.Kind, other.Kind), cmp.Or(h.Done, other.Done)
	return changed
}

// A tally counts the workers of a roster.
type tally struct {
	roster
	present, absent int // the others are gone
}

// shortfall returns the first roster of which the present workers are no quorum, or nil. A quorum is more than half
// of those that are not gone. Just half will do for the coordinator that held the round, as there is only one of it.
func (h *history) shortfall(present map[int]bool, coordinator int64) *tally {
	gone := setOf(h.Gone)
	for _, r := range h.rosters() {
		t := tally{roster: r}
		for _, id := range r.IDs {
			if present[id] {
				t.present++
			} else if !gone[id] {
				t.absent++
			}
		}
		if t.present == 0 || t.present < t.absent || t.present == t.absent && r.By != coordinator {
			return &t
		}
	}
	return nil
}

// extinct reports whether all workers of a roster are gone. Its world may have made the latest commit.
func (h *history) extinct() bool {
	gone := setOf(h.Gone)
	return slices.ContainsFunc(h.rosters(), func(r roster) bool {
		return !slices.ContainsFunc(r.IDs, func(id int) bool { return !gone[id] })
	})
}

func setOf(ids []int) map[int]bool {
	set := make(map[int]bool, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}
