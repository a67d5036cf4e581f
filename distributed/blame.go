package distributed

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
	"github.com/kolo-go/kolo/internal/job/status"
	"github.com/kolo-go/kolo/internal/mismatch"
	"github.com/kolo-go/kolo/internal/sys/printable"
)

// A rank whose call fails for the loss of another is likely to close or exit next, and would be blamed for that.
// So before the program gets the error, the rank tells its backend and its launcher of the first cause. They
// pass that on to whoever loses this rank in turn.

// witness is what a world knows of the first loss that it or its groups have met.
type witness struct {
	launcher *rendezvous.Reporter // nil unless Kolo's launcher started the rank
	logger   *slog.Logger         // nil in a model from New

	mu    sync.Mutex // held while first changes and is told, so that no call returns its error earlier
	first atomic.Pointer[Loss]
}

// newWitness connects a rank that is entering Init to its launcher, if that is Kolo's. Its result
// takes the outcome of Init, and returns the error with any lost rank named.
func (c *config) newWitness(launch env.Launch) (started func(*model, error) error) {
	w := &witness{logger: c.Logger}
	if launch.Hosted && !launch.Coordinated && launch.Size > 1 && launch.Secret != "" {
		w.launcher = rendezvous.NewReporter(launch.Job, launch.Hints.Generation)
	}
	return func(m *model, err error) error {
		if m != nil {
			m.witness.launcher, m.witness.logger = w.launcher, w.logger
			w.launcher.Started(func() status.Record { return status.Record{Given: true, Calls: m.recentCalls(), Checked: m.check} })
			return nil
		}
		if lost, ok := errors.AsType[*PeerError](err); ok {
			err = withWorldRank(err, lost, lost.Rank)
			lost, _ = errors.AsType[*PeerError](err)
			w.tell(launch.Rank, lost.First)
		}
		w.launcher.Close()
		return printable.Error(err)
	}
}

// lossError is a backend's error, with its PeerError completed.
type lossError struct {
	text  string
	peer  *PeerError
	cause error
}

func (e *lossError) Error() string   { return e.text }
func (e *lossError) Unwrap() []error { return []error{e.peer, e.cause} }

// nameLoss completes the PeerError in an error of m's backend.
func (m *model) nameLoss(err error) error {
	lost, ok := errors.AsType[*PeerError](err)
	if !ok || lost.Rank < 0 || lost.Rank >= m.size {
		return err
	}
	return withWorldRank(err, lost, m.members[lost.Rank])
}

// withWorldRank completes lost, which is within err. Backends share their errors, so it makes a copy.
func withWorldRank(err error, lost *PeerError, rank int) error {
	named := *lost
	named.WorldRank = rank
	if named.First == nil || named.First.Rank == rank {
		named.First = &Loss{Rank: rank, Host: lost.Host, Cause: fmt.Sprintf("%.2048s", fmt.Sprint(lost.Err))}
	}
	if err.Error() == lost.Error() {
		return &named
	}
	return &lossError{strings.Replace(err.Error(), lost.Error(), named.Error(), 1), &named, err}
}

// noteLoss tells of the loss that has broken m, if the program is about to get it in err.
func (m *model) noteLoss(err error) {
	failure := m.failure.Load()
	if failure == nil {
		return
	}
	lost, ok := (*failure).(*PeerError)                 //nolint:errorlint // one further in is what the program aborted with, perhaps another world's
	if e, wrapped := (*failure).(*lossError); wrapped { //nolint:errorlint // the same
		lost, ok = e.peer, true
	}
	if !ok || lost.First == nil || !errors.Is(err, lost) {
		return
	}
	m.world().noteFirst(lost.First)
}

// noteFirst tells of a world's loss, unless it has had an earlier one.
func (m *model) noteFirst(loss *Loss) {
	m.witness.mu.Lock()
	defer m.witness.mu.Unlock()
	if m.witness.first.Load() == nil {
		m.tell(loss)
	}
}

// survive forgets a world's first loss if a collective of g that the lost rank took part in has succeeded since.
func (m *model) survive(g *model) {
	m.witness.mu.Lock()
	defer m.witness.mu.Unlock()
	if first := m.witness.first.Load(); first != nil && g.owner == nil && slices.Contains(g.members, first.Rank) {
		m.tell(nil)
	}
}

// tell passes on a world's first loss, or with nil that it has been survived. witness.mu is held.
func (m *model) tell(first *Loss) {
	m.witness.first.Store(first)
	m.mu.Lock()
	if m.hooks.Witness != nil && !m.released {
		m.hooks.Witness(first)
	}
	m.mu.Unlock()
	m.witness.tell(m.rank, first)
}

func (w *witness) tell(rank int, first *Loss) {
	if first != nil && w.logger != nil {
		w.logger.Info("kolo: lost a rank", "lost", first.Rank, "host", printable.Line(first.Host), "cause", printable.Line(first.Cause), "rank", rank)
	}
	w.launcher.Report(first)
}

// explainFailure puts the call and this rank before an error, as the world counts it.
func (m *model) explainFailure(call string, err error) error {
	where := m.inGroup()
	switch {
	case m.rank < 0:
	case m.members[m.rank] == m.rank:
		where = fmt.Sprintf(" on rank %d%s", m.rank, where)
	default:
		where = fmt.Sprintf(" on rank %d (%d%s)", m.members[m.rank], m.rank, cmp.Or(where, " in the group"))
	}
	legend := ""
	if differs, ok := errors.AsType[*MismatchError](err); ok {
		legend = m.legend(differs.Ranks)
	}
	return printable.Error(fmt.Errorf("kolo: %s%s: %w%s", call, where, err, legend))
}

// legend is [backend.Internals.Legend]. It is empty if the world counts the ranks alike.
func (m *model) legend(ranks []int) string {
	var pairs []string
	for _, r := range ranks {
		if r >= 0 && r < len(m.members) && m.members[r] != r {
			pairs = append(pairs, fmt.Sprintf("%d is rank %d of the world", r, m.members[r]))
		}
	}
	return mismatch.When(pairs != nil, " (ranks count within the group: "+mismatch.List(pairs)+")")
}

// endNamedCall is [backend.Internals.EndCall].
func (m *model) endNamedCall(kind, name string, err error) error {
	m.addToRecord(0, 0, 0, name, cmp.Or(kind, "async"), err)
	if err == nil {
		return nil
	}
	if absent, ok := errors.AsType[*backend.AbsenceError](err); ok && absent.Rank < m.size {
		m.world().noteFirst(&Loss{Rank: m.members[absent.Rank], Host: m.topology.Host(absent.Rank), Cause: absent.Cause})
	}
	m.noteLoss(err)
	return m.explainFailure(strings.TrimSpace(kind+" "+strconv.Quote(name)), err)
}
