package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/job/netaddr"
	"github.com/kolo-go/kolo/internal/job/wire"
)

// In a job with a launcher on each node, the server's first round is the launchers'.
// They join it as ranks do, under their node ranks, with two differences: a launcher that
// does not fit the job fails the round for all, and each keeps its connection afterwards.
// The later rounds are the ranks'.

const (
	launcherDialTimeout = 5 * time.Second // for one attempt

	// refusalLinger is how long node 0 goes on telling arrivals why the launchers' round has failed.
	refusalLinger = 500 * time.Millisecond
)

// Admission is node 0's rule for the launchers' round. Given the peer info of all that
// wait, the newest last, it returns their number of ranks, or why they cannot be one job.
type Admission func(peerInfo [][]byte) (ranks int, err error)

// launcherRound is what a server needs until the launchers have met.
type launcherRound struct {
	admit   Admission
	ranks   int    // of those that wait
	refusal string // why the round has failed
}

// ServeLaunchers is node 0's part: it starts a server on l, and waits there for the other
// launchers. It returns their connections by node rank, and leaves the server running for the ranks.
func ServeLaunchers(ctx context.Context, l *netaddr.Listener, secret string, nodes int, peerInfo []byte, admit Admission,
) (*Server, Round, map[int]*wire.Conn, error) {
	s := newServer(l, nodes)
	s.launchers, s.kept = &launcherRound{admit: admit}, make(chan *caller, nodes)
	own := &caller{request: request{Size: nodes, PeerInfo: peerInfo, Launcher: true}, reply: make(chan reply, 1)}
	s.join(own)
	s.conns = wire.Serve(l, secret, s.serve)
	stop := context.AfterFunc(ctx, func() { s.withdraw(own) })
	r := <-own.reply
	stop()
	if r.Round != nil {
		conns := map[int]*wire.Conn{}
		for range nodes - 1 {
			c := <-s.kept
			conns[c.Rank] = c.conn
		}
		round, _ := r.Round.unpack(nodes) // this process has packed it
		return s, round, conns, nil
	}
	err := errors.New(r.Refused)
	if r.Refused == "" {
		err = fmt.Errorf("%s: %w", neverCame(r), context.Cause(ctx))
	}
	s.mu.Lock()
	s.refuseLaunchers(err.Error())
	s.mu.Unlock()
	select {
	case <-time.After(refusalLinger):
	case <-ctx.Done():
	}
	s.Close()
	return nil, Round{}, nil, err
}

// admitLauncher reports whether a launcher may go on to join the round. If not, it has had its reply.
func (s *Server) admitLauncher(c *caller) bool {
	l := s.launchers
	if l == nil {
		c.reply <- reply{Closed: true}
		return false
	}
	if l.refusal == "" {
		var all [][]byte
		for _, waiting := range s.waiting {
			all = append(all, waiting.PeerInfo)
		}
		var err error
		if l.ranks, err = l.admit(append(all, c.PeerInfo)); err == nil {
			return true
		}
		s.refuseLaunchers(err.Error())
	}
	c.reply <- reply{Refused: l.refusal}
	return false
}

func (s *Server) refuseLaunchers(why string) {
	s.launchers.refusal = why
	s.answerAll(reply{Refused: why})
}

// JoinLaunchers is the part of every other node, and returns its connection to node 0. It tries
// until node 0 listens, which may be before its name resolves. Until the time rejoinBy, it also
// tries again if node 0 has no round for it, as node 0 may still be running the job from before a restart.
func JoinLaunchers(ctx context.Context, addr, secret string, node, nodes int, peerInfo []byte, rejoinBy time.Time) (Round, *wire.Conn, error) {
	var r reply
	var round Round
	conn, err := wire.Retry(ctx, func() (*wire.Conn, error) {
		try, cancel := context.WithTimeout(ctx, launcherDialTimeout)
		defer cancel()
		conn, err := dial(try, addr, secret)
		if permanent(err) {
			return nil, backoff.Permanent(fmt.Errorf("node 0 at %s: %w", addr, err))
		} else if err != nil {
			return nil, fmt.Errorf("node 0 never came, at %s (%s)", addr, err.Error())
		}
		r, err = exchange(ctx, conn, request{Rank: node, Size: nodes, PeerInfo: peerInfo, Launcher: true})
		switch {
		case ctx.Err() != nil: // which has half closed the connection
			err = fmt.Errorf("%s: %w", neverCame(r), context.Cause(ctx))
		case err != nil:
			err = fmt.Errorf("lost node 0 at %s before the job began: %w", addr, err)
		case r.Round != nil:
			if round, err = r.Round.unpack(nodes); err == nil {
				return conn, nil
			}
			err = fmt.Errorf("node 0 at %s: %w", addr, err)
		case r.Refused != "":
			err = fmt.Errorf("node 0 gave up the job: %s", r.Refused)
		default:
			err = fmt.Errorf("the job at %s has begun, and another launcher has node rank %d", addr, node)
		}
		_ = conn.Close()
		if ctx.Err() == nil && r.Refused == "" && time.Now().Before(rejoinBy) {
			return nil, err
		}
		return nil, backoff.Permanent(err)
	})
	if err != nil {
		return Round{}, nil, err
	}
	return round, conn, nil
}

func neverCame(r reply) string {
	absent := slices.Concat(r.Missing, r.Left)
	switch len(absent) {
	case 0:
		return "node 0 has not begun the job"
	case 1:
		return fmt.Sprintf("node %d never came", absent[0])
	}
	return fmt.Sprintf("nodes %v never came", groups.Of(absent...))
}
