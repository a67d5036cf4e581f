package nccl

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync"
)

// A kernel of NCCL's waits on the GPU for its peers, and may keep later kernels from running. So any two ranks must launch
// the kernels that they share in the same order, though their groups, engines and messages race. They agree on one by Skeen's
// algorithm. Each rank of a call proposes a time by its GPU's logical clock, the latest proposal is the call's time, and
// a GPU launches a call once no other that it knows of can come earlier.
//
// A proposal holds up other calls until it is settled. So a rank proposes only when it knows that its peers are about to.

// A stamp is a time and a random number, which orders calls that have the same time. The later of two is their Max as uint64s.
type stamp [16]byte

func (s *stamp) time() uint64  { return binary.NativeEndian.Uint64(s[:8]) }
func (s *stamp) nonce() uint64 { return binary.NativeEndian.Uint64(s[8:]) }

func newStamp(time, nonce uint64) (s stamp) {
	binary.NativeEndian.PutUint64(s[:8], time)
	binary.NativeEndian.PutUint64(s[8:], nonce)
	return s
}

type ticket struct {
	stamp
	settled bool
}

// mayPrecede reports whether t's call comes before that of a settled ticket, or may turn out to.
func (t *ticket) mayPrecede(other *ticket) bool {
	if t.time() != other.time() {
		return t.time() < other.time()
	}
	return !t.settled || t.nonce() < other.nonce()
}

// sequencer gives a GPU to one launch at a time.
type sequencer struct {
	mu      sync.Mutex
	clock   uint64
	tickets []*ticket
	taken   bool
	changed chan struct{} // nil unless a call waits
}

func (s *sequencer) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if change(); s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// inTurn runs launch in its turn. settle replaces this rank's proposal by the Max of all the ranks' proposals.
// It is nil for work that involves no other rank. The wait ends as that of [await] does.
func (s *sequencer) inTurn(ctx context.Context, fault func() error, settle func(*stamp) error, launch func() error) error {
	var own *ticket
	if settle != nil {
		own = new(ticket)
		s.update(func() {
			s.clock++
			own.stamp, s.tickets = newStamp(s.clock, rand.Uint64()), append(s.tickets, own)
		})
		defer s.update(func() { s.tickets = slices.DeleteFunc(s.tickets, func(t *ticket) bool { return t == own }) })
		agreed := own.stamp
		if err := settle(&agreed); err != nil {
			return err
		}
		s.update(func() { own.stamp, own.settled, s.clock = agreed, true, max(s.clock, agreed.time()) })
	}
	for changed := s.take(own); changed != nil; changed = s.take(own) {
		if _, err := await(ctx, fault, changed); err != nil {
			return err
		}
	}
	defer s.update(func() { s.taken = false })
	return launch()
}

// take returns nil if it has taken the GPU, and otherwise a channel that closes when it may try again.
func (s *sequencer) take(own *ticket) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.taken && (own == nil || !slices.ContainsFunc(s.tickets, func(t *ticket) bool { return t != own && t.mayPrecede(own) })) {
		s.taken = true
		return nil
	}
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}
