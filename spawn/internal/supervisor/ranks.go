package supervisor

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kolo-go/kolo/distributed/driver"
)

var errNotStarted = errors.New("the rank was not started")

// Exit says how a rank's process ended.
type Exit struct {
	Err       error        // nil for success
	Status    int          // as a shell would give it, or [NoStatus]
	Bystander bool         // it had lost a peer, so it is not the cause of a failure
	Lost      *driver.Loss // the first cause that it had reported, if any
	Value     []byte       // what its function returned
}

// NoStatus is the status of a process that could not be executed, or whose end was not seen.
const NoStatus = -1

// bySignal also counts the status by which a shell passes on a command's signal.
func (e Exit) bySignal() bool { return e.Status > 128 && e.Status <= 128+64 }

// rank is the record of a rank's latest process.
type rank struct {
	Spec
	Exit
	host    *host // nil if a peer runs it
	attempt int

	started bool
	running bool      // from its start until its process group is empty
	stuck   string    // why the supervisor has killed it
	endedAt time.Time // zero until its process has ended

	// In an elastic job.
	member  bool // it has met the others
	removed bool // the job no longer depends on it
}

func (r *rank) ended() bool   { return !r.endedAt.IsZero() }
func (r *rank) pending() bool { return !r.ended() }

// host is the record of one executor. A machine that is reached again gets a new one.
type host struct {
	id     int
	remote string // empty for this machine
	ranks  []*rank

	opened, ready, dismissed, ended bool
}

func (h *host) open() bool { return h.opened && !h.ended }

// rank finds a rank by its ID. Only those of guests may begin above 0.
func (s *Supervisor) rank(id int) *rank { return s.ranks[id-s.ranks[0].ID] }

func (s *Supervisor) addRank(spec Spec) *rank {
	r := &rank{Spec: spec}
	s.ranks = append(s.ranks, r)
	if r.Node == s.Node {
		s.enqueue(r)
	} else {
		s.addPeerRank(r)
	}
	return r
}

// enqueue queues a rank to start. Unless it has a host that is still usable, it gets one.
func (s *Supervisor) enqueue(r *rank) {
	s.queue = append(s.queue, r)
	i := slices.IndexFunc(s.hosts, func(h *host) bool { return h.remote == r.Remote && !h.ended && !h.dismissed })
	if i < 0 {
		i = len(s.hosts)
		s.hosts = append(s.hosts, &host{id: i, remote: r.Remote})
	}
	if r.host != s.hosts[i] {
		r.host = s.hosts[i]
		r.host.ranks = append(r.host.ranks, r)
	}
}

func (s *Supervisor) openHosts() {
	for _, h := range s.hosts {
		if !h.opened {
			h.opened = true
			s.do(Action{Kind: Open, Host: h.id, Text: h.remote})
		}
	}
}

// startRanks starts the queued ranks whose hosts are ready. None starts before all the
// first hosts have answered, and a respawned one waits until its process group is empty.
func (s *Supervisor) startRanks() {
	if !s.started && slices.ContainsFunc(s.hosts, func(h *host) bool { return h.open() && !h.ready }) {
		return
	}
	s.queue = slices.DeleteFunc(s.queue, func(r *rank) bool {
		if !r.host.ready || r.host.ended || r.running {
			return false
		}
		s.started, r.started, r.running = true, true, true
		r.Exit, r.stuck, r.endedAt = Exit{}, "", time.Time{}
		s.do(Action{
			Kind: Start, Host: r.host.id, Rank: r.Spec, Attempt: r.attempt,
			Share: slices.Index(r.host.ranks, r), Sharers: len(r.host.ranks),
		})
		return true
	})
}

// killRank kills what is left of a rank's process group.
func (s *Supervisor) killRank(r *rank) {
	if r.running {
		s.do(Action{Kind: KillRank, Host: r.host.id, Rank: r.Spec})
	}
}

// HostReady says that a host can start ranks.
func (s *Supervisor) HostReady(id int) { s.hosts[id].ready = true }

// HostEnded says that a host has ended, or could not be opened. The error is nil if a [Kill] ended it.
func (s *Supervisor) HostEnded(id int, err error, lacksProgram bool) {
	h := s.hosts[id]
	h.ended = true
	_, isFixed := s.policy.(fixed)
	if !isFixed && !s.killed {
		s.do(Action{Kind: Release, Host: id})
	}
	stranded := slices.DeleteFunc(slices.Clone(s.queue), func(r *rank) bool { return r.host != h && !isFixed })
	if err != nil && len(stranded) > 0 {
		s.policy.stranded(stranded, err, lacksProgram)
	} else if err != nil && h.remote != "" && slices.ContainsFunc(h.ranks, (*rank).pending) {
		s.say("%v", err) // the job's error comes only when all ranks have ended
	}
	for _, r := range h.ranks {
		lost := r.running && r.pending() && err != nil
		r.running = false
		if lost {
			s.lose(r, err)
		}
	}
	if !s.leads() && !slices.ContainsFunc(s.hosts, (*host).open) {
		s.tell(Note{Kind: NodeDone, Err: s.outputErr, Final: s.final || s.outputErr != nil})
	}
}

// StartFailed says that a [Start] could not even be asked of the host.
func (s *Supervisor) StartFailed(id int, err error) {
	r := s.rank(id)
	r.running, r.started = false, false
	s.Interrupt(fmt.Errorf("starting rank %d: %w", id, err))
}

// Exited says that a rank's process has ended, or with [NoStatus] that its program
// could not be executed. Its children may still run.
func (s *Supervisor) Exited(id int, e Exit) {
	r := s.rank(id)
	if e.Status == NoStatus {
		r.running = false
		s.final = true // no respawn or restart would help
	}
	if r.stuck != "" && e.Err != nil {
		e.Err = fmt.Errorf("%s, and was %w", r.stuck, e.Err)
	}
	s.end(r, e, s.stopping())
}

// Gone says that the process group of a rank that has exited is empty.
func (s *Supervisor) Gone(id int) { s.rank(id).running = false }

// lose ends a rank whose host or launcher has gone. That is a cause of failure even if
// the ranks that lost it have already brought the job to a stop.
func (s *Supervisor) lose(r *rank, err error) {
	s.end(r, Exit{Err: err, Status: NoStatus}, s.interruption != nil || s.stoppedBy != nil)
}

// end records a rank's end. If the rank was asked to stop, it has not failed the job.
func (s *Supervisor) end(r *rank, e Exit, asked bool) {
	r.Exit, r.endedAt = e, s.now
	survived := s.policy.rankEnded(r, asked)
	if r.Err != nil && !asked && !survived {
		s.failed = append(s.failed, r)
		s.fail()
	}
}
