// Package negotiate decides which named collectives all ranks have submitted,
// and in what order they run. It is a state machine with no I/O and no clock.
//
// No rank coordinates: each holds a [State], and all reach the same decisions
// from the same inputs. A round has one or two exchanges.
//
//  1. Ranks AND their votes: two bits for each cached request, which say whether
//     all ranks hold it and whether none does. A repeated step needs only this.
//  2. If a vote asked for it, they gather announcements: requests in full. These
//     wait in a table until every rank has announced the name, or joined.
//
// A name is in the cache or in the table, never both. Announcing a cached name
// evicts it, and the ranks that hold it then announce theirs.
package negotiate

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"time"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/mismatch"
)

// Announcement is what a rank tells all others in a round's second exchange.
type Announcement struct {
	Requests []Announced
	Join     bool
	GiveUp   bool // a request has stalled for too long
}

// Announced is a request, and how long its rank has held it.
type Announced struct {
	Request *Request
	Age     time.Duration
}

// Decision is a collective that all ranks now run, or refuse.
type Decision struct {
	Request  *Request
	Slot     int         // what Submit returned, or -1 if it was announced
	Joined   groups.Set  // the ranks that stand by without having submitted it
	Err      error       // why it does not run
	Arrivals []time.Time // when each rank submitted, if it was announced
}

// Outcome is the result of a round, and the same on all ranks.
type Outcome struct {
	Decisions []Decision
	LastJoin  int  // the last rank to join, once all have; otherwise -1
	GiveUp    bool // see Announcement
}

type held struct {
	request *Request
	since   time.Time
}

// entry is a name that only some ranks have announced.
type entry struct {
	first    *Request
	byRank   []*Request
	arrivals []time.Time
	since    time.Time
	missing  int // ranks that have neither announced nor joined
}

// State is one rank's copy of the negotiation.
type State struct {
	rank, size int

	// The same on all ranks.
	cache    cache
	table    map[string]*entry
	joined   groups.Set
	holdings bool // some rank holds a cached request
	confused bool // unnamed calls have been refused, so goroutines' numbers may differ between ranks

	// This rank's own.
	cached    []held   // by slot
	holds     []uint64 // a bit for each of them
	decisions []Decision
	unsaid    []held
	joining   bool
	giveUp    bool
	news      bool
	votes     []uint64
}

// New returns the state of a rank. All ranks use the same cache capacity, where 0 is no cache.
func New(rank, size, capacity int) *State {
	return &State{
		rank: rank, size: size, cache: cache{capacity: capacity, index: make(map[string]int)},
		table: make(map[string]*entry),
	}
}

// Submit adds a request of this rank's, between rounds. No other of its undecided requests has the name, and it has
// not joined. It returns the request's slot in the cache, or -1. Passing that back for the same request saves a search.
func (s *State) Submit(r *Request, slot int, now time.Time) int {
	s.news = true
	if slot < 0 || slot >= len(s.cache.slots) || s.cache.slots[slot].request != r {
		var ok bool
		if slot, ok = s.cache.index[r.Name]; !ok || !r.matches(s.cache.slots[slot].request) {
			s.unsaid = append(s.unsaid, held{r, now})
			return -1
		}
		s.cache.slots[slot].request = r // the same, and next time it may be the very same
	}
	s.cached[slot] = held{r, now}
	s.holds[slot/64] |= 1 << (slot % 64)
	return slot
}

// Join makes this rank stand by for all requests, until every rank has joined.
func (s *State) Join() {
	s.joining, s.news = true, true
	s.Expose(func(time.Time) bool { return true }) // its votes are about to say yes to everything
}

// Expose announces the cached requests that this rank has held since a time that
// old accepts. That puts them in the table, which knows who is missing.
func (s *State) Expose(old func(since time.Time) bool) {
	for i, h := range s.cached {
		if h.request != nil && old(h.since) {
			s.unsay(i)
		}
	}
}

func (s *State) release(slot int) {
	s.cached[slot] = held{}
	s.holds[slot/64] &^= 1 << (slot % 64)
}

func (s *State) unsay(slot int) {
	if h := s.cached[slot]; h.request != nil {
		s.release(slot)
		s.unsaid, s.news = append(s.unsaid, h), true
	}
}

// GiveUp makes the next round end the negotiation.
func (s *State) GiveUp() { s.giveUp, s.news = true, true }

// HasNews reports whether this rank needs a round.
func (s *State) HasNews() bool { return s.news }

// Settled reports whether the last round left no rank waiting. Then a rank that
// needs a round can just start it: nothing is decided before every other rank
// has news too, and so comes by itself.
func (s *State) Settled() bool { return !s.holdings && len(s.table) == 0 && s.joined.Len() == 0 }

// Vote starts a round. The caller ANDs the words across ranks in place, and calls Tally.
func (s *State) Vote() []uint64 {
	words := (len(s.cache.slots) + 63) / 64
	s.votes, s.news = slices.Grow(s.votes[:0], 1+2*words)[:1+2*words], false
	all, none := s.votes[1:1+words], s.votes[1+words:]
	standingBy := s.joined.Contains(s.rank)
	for i := range words {
		all[i], none[i] = 0, ^uint64(0)
		if standingBy {
			all[i] = ^uint64(0)
		}
	}
	for i, bits := range s.holds {
		all[i] |= bits
		none[i] &^= bits
	}
	s.votes[0] = 1
	if len(s.unsaid) > 0 || s.joining || s.giveUp {
		s.votes[0] = 0
	}
	return s.votes
}

// Tally decides the cached requests, in memory that the next round reuses.
// If more is true, the round goes on with Announce and Hear.
func (s *State) Tally() (o Outcome, more bool) {
	words := len(s.votes) / 2
	o.Decisions, o.LastJoin, s.holdings = s.decisions[:0], -1, false
	for w, all := range s.votes[1 : 1+words] {
		some := ^s.votes[1+words+w]
		s.holdings = s.holdings || some&^all != 0
		for ready := all & some; ready != 0; ready &= ready - 1 {
			i := 64*w + bits.TrailingZeros64(ready)
			s.cache.slots[i].used = true
			s.release(i)
			r := s.cache.slots[i].request
			o.Decisions = append(o.Decisions, Decision{Request: r, Slot: i, Joined: s.joined, Err: refusal(r, s.joined)})
		}
	}
	s.decisions = o.Decisions
	return o, s.votes[0] == 0
}

// Announce returns this rank's part of the second exchange.
func (s *State) Announce(now time.Time) Announcement {
	a := Announcement{Join: s.joining, GiveUp: s.giveUp}
	for _, h := range s.unsaid {
		a.Requests = append(a.Requests, Announced{h.request, now.Sub(h.since)})
	}
	// After joining it must vote once more, for what the others hold in the cache.
	s.unsaid, s.joining, s.giveUp, s.news = nil, false, false, s.joining
	return a
}

// Hear takes every rank's announcement, in rank order, and completes the outcome.
func (s *State) Hear(o *Outcome, all []Announcement, now time.Time) {
	var complete []string
	lastJoin := -1
	for rank, a := range all {
		o.GiveUp = o.GiveUp || a.GiveUp
		for _, announced := range a.Requests {
			if s.enter(rank, announced.Request, now.Add(-announced.Age)).missing == 0 {
				complete = append(complete, announced.Request.Name)
			}
		}
		if !a.Join {
			continue
		}
		lastJoin, s.joined = rank, groups.Of(append(s.joined.Ranks(), rank)...)
		for _, name := range slices.Sorted(maps.Keys(s.table)) {
			if e := s.table[name]; e.byRank[rank] == nil {
				e.missing--
				if e.missing == 0 {
					complete = append(complete, name)
				}
			}
		}
	}
	for _, name := range complete {
		o.Decisions = append(o.Decisions, s.conclude(name))
	}
	if s.joined.Len() == s.size {
		o.LastJoin, s.joined, s.news = lastJoin, groups.Set{}, false
	}
}

func (s *State) enter(rank int, r *Request, at time.Time) *entry {
	e := s.table[r.Name]
	if e == nil {
		if i, ok := s.cache.index[r.Name]; ok {
			s.evict(i)
		}
		e = &entry{first: r, byRank: make([]*Request, s.size), arrivals: make([]time.Time, s.size), since: at, missing: s.size - s.joined.Len()}
		s.table[r.Name] = e
	}
	e.byRank[rank], e.arrivals[rank] = r, at
	e.missing--
	if at.Before(e.since) {
		e.since = at
	}
	return e
}

func (s *State) evict(slot int) {
	s.unsay(slot)
	s.cache.remove(slot)
}

// conclude takes a name that no rank is missing from out of the table.
func (s *State) conclude(name string) Decision {
	e := s.table[name]
	delete(s.table, name)
	joined := e.without()
	d := Decision{Request: e.first, Slot: -1, Joined: joined, Err: refusal(e.first, joined), Arrivals: e.arrivals}
	if e.first.Caller != nil {
		d.Err = cmp.Or(s.checkCallers(e.byRank), d.Err)
	}
	if err := disagreement(e.byRank, e.first); err != nil {
		d.Err = err
	}
	if d.Err == nil && !e.first.Once && s.cache.capacity > 0 {
		if i := s.cache.victim(); i >= 0 {
			s.evict(i)
		}
		if s.cache.add(e.first); len(s.cache.slots) > len(s.cached) {
			s.cached = append(s.cached, held{})
		}
		if len(s.cached) > 64*len(s.holds) {
			s.holds = append(s.holds, 0)
		}
	}
	return d
}

// without returns the ranks that have not announced the name.
func (e *entry) without() groups.Set {
	var ranks []int
	for rank, r := range e.byRank {
		if r == nil {
			ranks = append(ranks, rank)
		}
	}
	return groups.Of(ranks...)
}

// refusal is the error of a request that is bad, or that would lose data on joined ranks.
func refusal(r *Request, joined groups.Set) error {
	switch {
	case r.Invalid != "":
		return fmt.Errorf("%w: %s", distributed.ErrInvalid, r.Invalid)
	case joined.Len() > 0 && (r.Kind == ReduceScatter || r.Kind == AllToAll):
		return fmt.Errorf("%w under Join: what is meant for %s would be lost", distributed.ErrUnsupported, mismatch.Ranks(joined))
	case r.Kind == Broadcast && joined.Contains(r.Root):
		return fmt.Errorf("%w under Join: the root, rank %d, has joined", distributed.ErrUnsupported, r.Root)
	}
	return nil
}

// Stall is a name that some ranks have submitted and others have not.
type Stall struct {
	Name    string
	Since   time.Time
	Missing groups.Set
}

// Stalls lists the table's names, oldest first.
func (s *State) Stalls() []Stall {
	var stalls []Stall
	for _, name := range slices.Sorted(maps.Keys(s.table)) {
		e := s.table[name]
		stalls = append(stalls, Stall{name, e.since, groups.Of(slices.DeleteFunc(e.without().Ranks(), s.joined.Contains)...)})
	}
	slices.SortStableFunc(stalls, func(a, b Stall) int { return a.Since.Compare(b.Since) })
	return stalls
}
