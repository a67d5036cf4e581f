package supervisor

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kolo-go/kolo/internal/job/membership"
)

// fixed is the policy under which any failure ends the job.
type fixed struct{ *Supervisor }

func (s fixed) rankEnded(r *rank, asked bool) bool {
	switch {
	case !s.leads():
		s.tell(Note{Kind: RankEnded, Rank: r.ID, Status: r.Status, Err: r.Err, Asked: asked, Bystander: r.Bystander})
	case r.Err != nil:
		s.do(Action{Kind: Abort, Rank: r.Spec, Text: r.Err.Error()})
	default:
		s.do(Action{Kind: Abort, Rank: r.Spec, Text: "exit status 0"})
	}
	return false
}

func (s fixed) stranded(_ []*rank, err error, _ bool) { s.Interrupt(err) }
func (fixed) roundEnded(membership.Event)             {}
func (fixed) review() bool                            { return false }
func (fixed) deadlines() []time.Time                  { return nil }

// respawner is the policy that starts a failed rank again while the others keep running.
type respawner struct {
	fixed
	used int
}

func newRespawner(s *Supervisor) *respawner {
	for _, r := range s.ranks {
		s.do(Action{Kind: Expect, Rank: r.Spec})
	}
	return &respawner{fixed: fixed{s}}
}

func (p *respawner) rankEnded(r *rank, _ bool) bool {
	switch {
	case r.Err == nil || p.finished || p.final || p.doomed():
	case r.Bystander && !r.bySignal():
		p.noteFailure(r)
		p.giveUp(fmt.Errorf("rank %d failed on losing a peer, so the program does not recover by itself", r.ID))
	case p.used == p.MaxRespawns:
		p.recentFailures = nil
		p.noteFailure(r)
		p.giveUp(fmt.Errorf("it has used its %s", Count(p.used, "respawn")))
	default:
		p.used++
		p.noteFailure(r)
		p.do(Action{Kind: Replace, Rank: r.Spec, Text: firstLine(r.Err)})
		p.respawn(r, p.used)
		return true
	}
	p.release(r)
	return false
}

func (p *respawner) stranded(_ []*rank, err error, _ bool) {
	if len(p.recentFailures) == 0 {
		p.Interrupt(err)
	} else {
		p.giveUp(errors.New(err.Error())) // not wrapped, so that the job's status is the failed rank's
	}
}

func (p *respawner) roundEnded(e membership.Event) {
	if e.Kind == membership.Met {
		p.recentFailures = nil
	}
}

// The rest is shared by the policies under which a job survives.

// respawn starts a failed rank again, as the job's nth respawn.
func (s *Supervisor) respawn(r *rank, nth int) {
	r.attempt++
	s.say("%s; respawning it (%d of %d)", firstLine(s.blame(r)), nth, s.MaxRespawns)
	s.killRank(r) // its children
	s.enqueue(r)
}

// MembershipChanged takes in an event of the job's membership. One that says the job has
// finished or been given up must come before the end of any rank that knew of it.
func (s *Supervisor) MembershipChanged(e membership.Event) {
	switch e.Kind {
	case membership.Stuck: // once killed, it ends as any other rank
		if r := s.ranks[e.ID]; r.attempt == e.Attempt && r.running && r.pending() {
			r.stuck = e.Why
			s.killRank(r)
		}
	case membership.Finished:
		s.finished = true
	case membership.GivenUp:
		s.giveUp(errors.New(e.Why))
	case membership.Met, membership.Short:
		if !s.doomed() {
			s.policy.roundEnded(e)
		}
	}
}

// release tells the rendezvous that a rank has ended for good.
func (s *Supervisor) release(r *rank) {
	if r.Err == nil {
		s.do(Action{Kind: Left, Rank: r.Spec})
	} else {
		s.do(Action{Kind: Died, Rank: r.Spec, Text: firstLine(r.Err)})
	}
}

// noteFailure keeps a copy of a failed rank's record, which a respawn would overwrite.
func (s *Supervisor) noteFailure(r *rank) { s.recentFailures = append(s.recentFailures, new(*r)) }

// giveUp ends a job that cannot recover.
func (s *Supervisor) giveUp(cause error) {
	if s.doomed() {
		return
	}
	s.do(Action{Kind: GiveUp, Text: firstLine(cause)})
	s.givenUp, s.failed, s.queue = cause, slices.Clone(s.recentFailures), nil
	s.fail()
}
