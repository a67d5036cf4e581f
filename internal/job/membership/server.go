package membership

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
	"github.com/kolo-go/kolo/internal/job/wire"
	"github.com/kolo-go/kolo/internal/sys/wake"
)

// tickPeriod is the unit in which a worker's delay is counted.
const tickPeriod = 100 * time.Millisecond

// Server is a rendezvous whose workers come and go. It feeds the state machine what the launcher and the
// workers say, and carries out its actions.
type Server struct {
	*rendezvous.Server
	queued wake.Signal // the backlog has grown

	mu       sync.Mutex
	state    state
	sessions map[*worker]*session
	watching bool    // the sessions have their timeouts
	backlog  []Event // not yet read by the launcher
}

type session struct {
	*wire.Session[message, view]
	timeout time.Duration
	history *history // the last that it was sent
}

// Serve lets the workers of a rendezvous come and go, in Respawn or Elastic mode, until
// that closes. least is the fewest ranks of an elastic round. The launcher must then call
// [Server.Expect] for all the first workers before it starts any. Each needs [env.Membership.Env].
func Serve(r *rendezvous.Server, mode env.Mode, least int) *Server {
	return serve(r, state{mode: mode, least: least, serial: rand.Uint64() >> 1})
}

// Coordinate makes a rendezvous the coordinator of a job, new or under way, until it closes. The
// caller need only take the events: the last is [Over].
func Coordinate(r *rendezvous.Server, size Size) *Server {
	return serve(r, newOpenState(size, time.Now().UnixNano(), rand.Uint64()>>1))
}

func serve(r *rendezvous.Server, initial state) *Server {
	s := &Server{Server: r, queued: wake.New(), state: initial, sessions: map[*worker]*session{}, watching: true}
	r.HandleWorkers(s.serve)
	go s.run()
	return s
}

// Changed receives when there may be events to take.
func (s *Server) Changed() <-chan struct{} { return s.queued }

// TakeEvents returns what the launcher has yet to hear, in order. An event is there before any worker knows of it.
func (s *Server) TakeEvents() []Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	events := s.backlog
	s.backlog = nil
	return events
}

// Limit sets the limits for stuck workers, of which there are none at first.
func (s *Server) Limit(l Limits) { s.step(func() { s.state.limits = l }) }

// Expect announces a worker, before it starts. Its id is its KOLO_RANK, which in an
// elastic job may be above KOLO_WORLD_SIZE, and is never used for another.
func (s *Server) Expect(id int, host string) { s.step(func() { s.state.expect(id, 0, host) }) }

// Started says that a worker's process has started. Only then can it be stuck.
func (s *Server) Started(id int) { s.step(func() { s.state.started(id) }) }

// Replace says that a worker has died, and returns the attempt with which to start
// it again. If the job has finished or been given up, ok is false and it is as [Server.Died].
func (s *Server) Replace(id int, why string) (attempt int, ok bool) {
	s.step(func() {
		s.Forget(id)
		attempt, ok = s.state.replace(id, why)
	})
	_, cause := s.Outcome() // the death itself may have ended the job
	return attempt, ok && cause == ""
}

// Died says that a worker has failed and is not replaced. The job is given up once
// a Respawn round needs it, or if it was the last to hold an elastic job's state.
func (s *Server) Died(id int, why string) { s.step(func() { s.state.drop(id, why, true) }) }

// Left says that a worker has exited cleanly. The job is given up if a Respawn round needs it.
func (s *Server) Left(id int) { s.step(func() { s.state.drop(id, "it exited with status 0", false) }) }

// Remove takes a worker out of an elastic job. A member goes on until the next
// round, or longer for [Worker.Empty], and there gets [ErrRemoved]. Its end is
// reported like any other.
func (s *Server) Remove(id int) { s.step(func() { s.state.remove(id) }) }

// GiveUp fails all rounds and votes, now and later. The first cause counts.
func (s *Server) GiveUp(cause string) { s.step(func() { s.state.giveUp(cause) }) }

// Outcome returns what the Finished and GivenUp events say, which may not have
// been read yet. The cause is empty unless the job has been given up.
func (s *Server) Outcome() (finished bool, cause string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.finished, s.state.cause
}

// step gives the state machine an event, and carries out the actions that follow.
func (s *Server) step(event func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	event()
	todo := s.state.ready()
	if todo.admit != nil {
		s.Admit(s.state.generation, todo.admit)
	}
	if todo.loss != nil {
		s.ExitedOn(todo.loss.Host, todo.loss.Rank, todo.loss.Why)
	}
	for _, w := range todo.tell {
		session := s.sessions[w]
		session.Send(session.trim(w.view))
	}
	if watching := s.state.watching() || s.state.open != nil; watching != s.watching {
		s.watching = watching
		for _, session := range s.sessions {
			session.watch(watching)
		}
	}
	s.backlog = append(s.backlog, todo.events...)
	if len(todo.events) > 0 {
		s.queued.Notify()
	}
}

// trim leaves the history out of a view if the session has been sent it.
func (s *session) trim(v view) view {
	if v.History == s.history {
		v.History = nil
	} else {
		s.history = v.History
	}
	return v
}

func (s *session) watch(on bool) {
	if on {
		s.SetTimeout(s.timeout)
	} else {
		s.SetTimeout(0)
	}
}

// run counts time until the rendezvous closes.
func (s *Server) run() {
	for ticks := time.Tick(tickPeriod); ; {
		select {
		case <-ticks:
			s.step(func() { s.state.tick(tickPeriod) })
		case <-s.Context().Done():
			return
		}
	}
}

// serve holds a connection that a worker keeps for as long as it lives.
func (s *Server) serve(conn *wire.Conn) {
	stop := context.AfterFunc(s.Context(), func() { _ = conn.Close() })
	m, err := wire.Read[message](conn)
	if err == nil && m.Op == opLifeline {
		s.holdLifeline(conn, m.Hello.ID)
	}
	if !stop() || err != nil || m.Op == opLifeline {
		_ = conn.Close()
		return
	}
	peer := wire.NewSession[message, view](conn, 0)
	defer peer.Close()
	defer context.AfterFunc(s.Context(), peer.Close)()
	if m.Op == opStatus {
		peer.Send(s.status())
		return
	}
	var w *worker
	var refusal string
	s.step(func() {
		w, refusal = s.state.attach(m.Hello)
		if w != nil {
			s.sessions[w] = &session{Session: peer, timeout: max(m.Hello.PeerTimeout, shortestLimit)}
			s.sessions[w].watch(s.watching)
		}
	})
	if w == nil {
		peer.Send(view{Refused: refusal})
		return
	}
	for m, err = peer.Receive(); err == nil && m.Op != opGone; m, err = peer.Receive() {
		s.step(func() { s.state.hear(w, m) })
	}
	if silence, ok := errors.AsType[*wire.SilenceError](err); ok {
		s.step(func() { s.state.silent(w, silence.Timeout) })
	}
	if s.Context().Err() == nil { // otherwise the launcher has ended the session, and no worker is to blame
		s.step(func() {
			delete(s.sessions, w)
			// A process that dies closes its sockets. A reset proves nothing, as a firewall or a closed socket sends one too.
			s.state.detach(w, err == nil || errors.Is(err, io.EOF) && !errors.Is(err, wire.ErrGoodbye))
		})
	}
}

// holdLifeline waits for the end of a connection on which nothing is sent. The kernel resets a dead process's
// session if that has a heartbeat unread, but it closes this one. A worker that lives on first sends a byte.
func (s *Server) holdLifeline(conn *wire.Conn, id int) {
	if n, err := conn.Read(make([]byte, 1)); n == 0 && errors.Is(err, io.EOF) {
		s.step(func() {
			if s.state.open != nil {
				s.state.died(id)
			}
		})
	}
}
