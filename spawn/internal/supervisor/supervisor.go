// Package supervisor decides what a launcher does during one run of a job: when ranks
// start, stop and are respawned, what the run's result is, and whether the job restarts.
//
// A [Supervisor] is a state machine with no I/O, clock or goroutine. Its caller reports
// the time with Tick and each event with the method of that name. It then performs what
// Actions returns until that is empty, and waits for the next event or for Deadline.
// Once Done is true it calls Finish, performs the last actions, and takes the Result.
// The scripts in testdata show whole runs.
//
// A host is a machine on which this launcher runs ranks. A node is one of several
// launchers of a job. Node 0 is the leader: it hears how every rank ends, and gives the
// others, its peers, the result. A policy decides what follows the end of a rank. Under
// the fixed policy a failure ends the job; under the others the rank is respawned, or
// the job is elastic and goes on without it, or it is a coordinator's, which decides.
//
// A job that has failed ends in three steps. In the report period the other ranks may
// end by themselves. They then get SIGTERM and the grace period, and at last are killed.
// A job that is stopped from outside begins at the second step.
package supervisor

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/hostlist"
	"github.com/kolo-go/kolo/internal/job/membership"
)

// Config holds the settings of a run.
type Config struct {
	Node int    // this launcher's node rank
	Host string // its host's name

	Report time.Duration
	Grace  env.Grace

	Restarts, MaxRestarts int // how many runs came before this one, and how many may
	MaxRespawns           int
	Elastic               *Elastic
	MPIRun                *MPIRun
	Guests                bool // the ranks are workers of a coordinator's job, and there is no rendezvous to tell

	// Blame makes the error that names a rank as the cause of a failure.
	Blame func(rank int, host string, err error) error
}

// MPIRun describes a job whose only process is mpirun, which starts the real ranks.
type MPIRun struct {
	StopSignal func(caught syscall.Signal) syscall.Signal // the one that makes it stop its ranks
	Repeat     bool                                       // that signal misses ranks that have not started yet
}

// Spec describes a rank to start.
type Spec struct {
	ID, Node int
	Host     string // its host's name in messages
	Listed   string // that host's name in the list of hosts, if there is a list
	Remote   string // what the remote shell is to reach; empty for the launcher's own host

	Size int // of the job, when the rank was planned
	Slot hostlist.Slot
	Env  map[string]string // only passed on
}

// Supervisor is the state of one run. It is for one goroutine.
type Supervisor struct {
	Config
	now     time.Time
	actions []Action
	policy  policy

	ranks   []*rank // of all nodes, by ID
	queue   []*rank // those that are to start
	started bool    // some rank has
	hosts   []*host // by ID
	peers   []*peer

	shutdown
	outcome
}

// A policy decides what follows the end of a rank.
type policy interface {
	// rankEnded reports whether the job goes on although the rank may have failed.
	rankEnded(r *rank, asked bool) (survived bool)

	// stranded takes in that a host has failed before these ranks could start.
	stranded(ranks []*rank, err error, lacksProgram bool)

	// roundEnded takes in that the ranks of a job that goes on have met, or are too few to.
	roundEnded(e membership.Event)

	// review acts on all that has happened, and reports whether the job must wait for
	// more ranks even if it has none.
	review() (waits bool)

	// deadlines returns the times at which review has more to do.
	deadlines() []time.Time
}

// New returns the supervisor of a job with these ranks, in the order of their IDs.
// An elastic job has none at first.
func New(c Config, ranks []Spec) *Supervisor {
	s := &Supervisor{Config: c}
	for _, spec := range ranks {
		s.addRank(spec)
	}
	switch {
	case c.Guests:
		s.policy = &guests{fixed: fixed{s}}
	case c.Elastic != nil:
		s.policy = newElastic(s)
	case c.MaxRespawns > 0:
		s.policy = newRespawner(s)
	default:
		s.policy = fixed{s}
	}
	return s
}

// Actions returns what the caller must do now, in order. Doing it may cause events and
// further actions, so the caller asks again until there are none.
func (s *Supervisor) Actions() []Action {
	if len(s.actions) == 0 && !s.killed {
		s.advance()
	}
	actions := s.actions
	s.actions = nil
	return actions
}

// advance starts what can be started, and moves a job with no more ranks to start towards its end.
func (s *Supervisor) advance() {
	waits := s.policy.review()
	if !s.stopping() {
		s.openHosts()
		s.startRanks()
	}
	switch {
	case !s.stopping() && (waits || len(s.queue) > 0):
	case !s.anyRank(func(r *rank) bool { return r.running }), s.MPIRun != nil && s.ranks[0].ended():
		s.kill()
	case !s.leftovers && !s.stopping() && !s.anyRank(func(r *rank) bool { return r.running && !r.ended() && !r.removed }):
		s.leftovers, s.deadline = true, s.now.Add(leftoverPeriod)
	}
}

// Deadline returns when Tick is due even if no event comes, or zero for never.
func (s *Supervisor) Deadline() (first time.Time) {
	if s.killed {
		return time.Time{}
	}
	for _, t := range append(s.policy.deadlines(), s.deadline, s.repeatAt) {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

// Done reports whether nothing is left of the ranks and, unless this launcher was
// interrupted, its peers are done too.
func (s *Supervisor) Done() bool {
	awaitsPeer := slices.ContainsFunc(s.peers, func(p *peer) bool { return !p.done })
	return s.killed && !slices.ContainsFunc(s.hosts, (*host).open) && (!awaitsPeer || s.interruption != nil)
}

func (s *Supervisor) anyRank(is func(*rank) bool) bool { return slices.ContainsFunc(s.ranks, is) }

func (s *Supervisor) due(t time.Time) bool { return !t.IsZero() && !s.now.Before(t) }

func (s *Supervisor) do(a Action) { s.actions = append(s.actions, a) }

func (s *Supervisor) say(format string, args ...any) {
	s.do(Action{Kind: Say, Text: fmt.Sprintf(format, args...)})
}

// firstLine leaves out the stack of a panic, say.
func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

// Count puts a number before a noun, in the plural if need be.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
