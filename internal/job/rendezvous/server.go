package rendezvous

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/netaddr"
	"github.com/kolo-go/kolo/internal/job/wire"
)

// flushTimeout bounds how long Close waits for a rank that does not read.
const flushTimeout = 5 * time.Second

// Server hosts the rounds of one job.
type Server struct {
	addr   string
	conns  *wire.Server
	ctx    context.Context // ends at Close
	cancel context.CancelFunc

	mu         sync.Mutex
	size       int
	generation uint64
	waiting    map[int]*caller
	left       map[int]bool // ranks that withdrew from this round
	exited     *ExitedError // the first rank to end
	reports

	handleWorker func(*wire.Conn) // nil if the job's membership is fixed
	ids          []int            // of the admitted workers, by rank; -1 once forgotten

	handleTrace func(context.Context, net.Conn)
	tracing     chan struct{} // closed once handleTrace is set

	launchers *launcherRound // nil unless the launchers have yet to meet
	kept      chan *caller   // takes them, with their open connections, when they have
}

// A caller is a rank's request, which gets exactly one reply.
type caller struct {
	request
	conn  *wire.Conn
	reply chan reply
}

// Listen starts a server for a job of size ranks on a TCP address.
func Listen(addr string, size int, secret string) (*Server, error) {
	if size < 1 {
		return nil, fmt.Errorf("rendezvous: a job needs at least 1 rank, not %d", size)
	}
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("rendezvous: %w", err)
	}
	return Serve(&netaddr.Listener{Listener: l, Addrs: []string{l.Addr().String()}}, size, secret), nil
}

// Serve starts a server for a job of size ranks on l, which it closes in the end.
func Serve(l *netaddr.Listener, size int, secret string) *Server {
	s := newServer(l, size)
	s.conns = wire.Serve(l, secret, s.serve)
	return s
}

func newServer(l *netaddr.Listener, size int) *Server {
	s := &Server{
		addr: l.List(), size: size, tracing: make(chan struct{}),
		generation: rand.Uint64(), waiting: map[int]*caller{}, left: map[int]bool{}, reports: newReports(),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Addr returns where the server is reached, as KOLO_RENDEZVOUS holds it.
func (s *Server) Addr() string { return s.addr }

// Context returns a context that ends at [Server.Close].
func (s *Server) Context() context.Context { return s.ctx }

// ExitedOn records that the process of a rank has ended, on a host that may be empty. The pending round and
// all later ones, until the next [Server.Admit], fail at once with an [ExitedError] for the first such rank.
func (s *Server) ExitedOn(host string, rank int, why string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.exited == nil {
		s.exited = &ExitedError{rank, host, why}
	}
	s.answerAll(s.withAbsent(reply{Exited: s.exited}))
}

// Close stops the server once the answers of completed rounds have gone out.
// Ranks that still wait are told who was absent.
func (s *Server) Close() {
	s.mu.Lock()
	s.answerAll(s.withAbsent(reply{Closed: true}))
	s.cancel()
	s.hangups.close()
	s.mu.Unlock()
	s.conns.Close()
}

// HandleWorkers has the server pass handle the connections from [DialWorker]. From then on
// only admitted workers may join. Close waits for handle, which must return when the server's context ends.
func (s *Server) HandleWorkers(handle func(*wire.Conn)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handleWorker = handle
}

// Admit fails the pending round, and opens one for a generation whose workers have these ids, in rank order.
func (s *Server) Admit(generation uint64, ids []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answerAll(reply{Exited: errSuperseded})
	s.generation, s.size, s.ids, s.exited = generation, len(ids), ids, nil
	clear(s.left)
	s.reports = newReports()
}

var errSuperseded = &ExitedError{Why: "it has gone on to a later round"}

// Forget keeps what a worker has reported, or has yet to, from counting for its successor with the same id.
func (s *Server) Forget(id int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.accounts, id)
	if rank := slices.Index(s.ids, id); rank >= 0 {
		s.ids[rank] = -1
	}
}

// serve answers a connection's one request. A worker's then goes to package membership,
// and a launcher's that has met the others to [ServeLaunchers].
func (s *Server) serve(conn *wire.Conn) {
	stop := context.AfterFunc(s.ctx, func() {
		_ = conn.SetReadDeadline(time.Now())
		_ = conn.SetWriteDeadline(time.Now().Add(flushTimeout))
	})
	defer stop()
	req, err := wire.Read[request](conn)
	if err != nil {
		_ = conn.Close()
		return
	}
	if req.Reporter {
		s.serveReporter(conn, req)
		return
	}
	if req.Trace {
		stop()
		s.serveTrace(conn)
		return
	}
	s.mu.Lock()
	handle := s.handleWorker
	s.mu.Unlock()
	if req.Worker && handle != nil {
		stop()
		_ = wire.Write(conn, reply{}) // the handler finds a broken connection
		handle(conn)
		return
	}
	c := &caller{req, conn, make(chan reply, 1)}
	r := s.await(c)
	_ = wire.Write(conn, r) // the caller sees whether its reply arrived
	if c.Launcher && r.Round != nil {
		stop()
		s.kept <- c
	} else {
		_ = conn.Close()
	}
}

// await joins a caller to the round, withdraws it if it hangs up, and returns its reply.
// The watch for that ends first, so that it takes no byte of what follows the reply.
func (s *Server) await(c *caller) reply {
	s.join(c)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		_, _ = c.conn.Read(make([]byte, 1))
		s.withdraw(c)
	})
	r := <-c.reply
	_ = c.conn.SetReadDeadline(time.Now())
	watcher.Wait()
	_ = c.conn.SetReadDeadline(time.Time{})
	return r
}

func (s *Server) join(c *caller) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.Launcher && !s.admitLauncher(c) {
		return
	}
	fixed := s.handleWorker == nil
	switch {
	case s.launchers != nil && !c.Launcher:
		c.reply <- reply{Refused: "the job's launchers have not met yet"}
	case c.Worker:
		c.reply <- reply{Refused: "the job's membership is fixed"}
	case !fixed && c.Generation == 0:
		c.reply <- reply{Refused: "the job's membership can change, but its " + env.MembershipVar + " does not say so"}
	case !fixed && (c.Generation != s.generation || s.ids == nil):
		c.reply <- reply{Exited: errSuperseded}
	case s.ctx.Err() != nil:
		c.reply <- s.withAbsent(reply{Closed: true})
	case c.Size != s.size:
		c.reply <- reply{Refused: fmt.Sprintf("it expects %d ranks, but the job has %d", c.Size, s.size)}
	case c.Rank < 0 || c.Rank >= s.size:
		c.reply <- reply{Refused: fmt.Sprintf("it is outside 0 to %d", s.size-1)}
	case s.waiting[c.Rank] != nil:
		c.reply <- reply{Refused: "another process has already joined with that rank"}
	default:
		s.waiting[c.Rank] = c
		delete(s.left, c.Rank)
		if s.exited != nil {
			s.answerAll(s.withAbsent(reply{Exited: s.exited}))
		} else if len(s.waiting) == s.size {
			s.complete()
		}
	}
}

func (s *Server) complete() {
	round := Round{Generation: s.generation, PeerInfo: make([][]byte, s.size)}
	for rank, c := range s.waiting {
		round.PeerInfo[rank] = c.PeerInfo
	}
	s.answerAll(reply{Round: pack(round)})
	if s.launchers != nil {
		s.size, s.launchers = s.launchers.ranks, nil
	}
	if s.handleWorker == nil {
		s.generation++
	}
	clear(s.left)
}

func (s *Server) withdraw(c *caller) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting[c.Rank] == c {
		s.answer(c, s.withAbsent(reply{}))
	}
}

func (s *Server) answerAll(r reply) {
	for _, c := range s.waiting {
		s.answer(c, r)
	}
}

func (s *Server) answer(c *caller, r reply) {
	c.reply <- r
	delete(s.waiting, c.Rank)
	s.left[c.Rank] = true
}

func (s *Server) withAbsent(r reply) reply {
	for rank := range s.size {
		if s.left[rank] {
			r.Left = append(r.Left, rank)
		} else if s.waiting[rank] == nil {
			r.Missing = append(r.Missing, rank)
		}
	}
	return r
}
