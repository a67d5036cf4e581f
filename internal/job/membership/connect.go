package membership

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/job/netaddr"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
	"github.com/kolo-go/kolo/internal/job/wire"
)

const (
	// longestSilence is how long a worker stays with a silent coordinator, as another may have its address by then.
	longestSilence = 10 * time.Second
	// dialTimeout keeps a try that goes nowhere from hiding a new coordinator for longer than that one's patience.
	dialTimeout = 2 * time.Second
)

func (w *Worker) loopback() bool { return netaddr.AllLoopback(w.Rendezvous) }

// connect starts the first session, unless there has been one.
func (w *Worker) connect(ctx context.Context, cfg driver.Config) error {
	w.dialing.Lock()
	defer w.dialing.Unlock()
	w.mu.Lock()
	connected := w.session != nil
	if !connected {
		w.cfg = cfg
	}
	w.mu.Unlock()
	if connected {
		return nil
	}
	if cfg.StartTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cfg.StartTimeout)
		defer cancel()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.life, cancel)()
	conn, err := w.dial(ctx, rendezvous.IsFinal)
	switch refused, ok := errors.AsType[*rendezvous.RefusedError](err); {
	case err != nil && w.hasParted():
		return ErrRemoved
	case ok:
		return w.refusal(refused.Why)
	case err != nil && w.Coordinated:
		return fmt.Errorf("the coordinator at %s is not reachable: %w", w.Rendezvous, err)
	case err != nil:
		return fmt.Errorf("the rendezvous at %s is not reachable: %w", w.Rendezvous, err)
	}
	go w.keep(w.begin(conn))
	return nil
}

// dial connects to a launcher, which listens before its workers start, or waits for a coordinator until an error is final.
func (w *Worker) dial(ctx context.Context, final func(error) bool) (*wire.Conn, error) {
	if !w.Coordinated {
		return rendezvous.DialWorker(ctx, w.Rendezvous, w.Secret, 0)
	}
	return wire.Retry(ctx, func() (*wire.Conn, error) {
		conn, err := w.try(ctx)
		if err != nil && final(err) {
			return nil, backoff.Permanent(err)
		}
		if err != nil {
			w.mu.Lock()
			w.offline = err
			w.mu.Unlock()
		}
		return conn, err
	})
}

// try dials a coordinator once. One that is busy with many workers has longer for the handshake than the network has to find it.
func (w *Worker) try(ctx context.Context) (*wire.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, longestSilence)
	defer cancel()
	return rendezvous.DialWorker(ctx, w.Rendezvous, w.Secret, dialTimeout)
}

// begin starts a session, and repeats the call that an earlier one left open. Nobody
// watches for a launcher's silence: should it die, its reaper ends the worker.
func (w *Worker) begin(conn *wire.Conn) (session *wire.Session[view, message]) {
	w.update(func() {
		var timeout time.Duration
		if w.Coordinated {
			timeout = min(max(w.cfg.PeerTimeout, shortestLimit), longestSilence)
		}
		greeting := w.greeting()
		_ = conn.SetWriteDeadline(time.Now().Add(longestSilence)) // the session finds a broken connection
		_ = wire.Write(conn, greeting[0])
		_ = conn.SetWriteDeadline(time.Time{})
		session = wire.NewSession[view, message](conn, timeout)
		for _, m := range greeting[1:] {
			session.Send(m)
		}
		w.session, w.offline = session, nil
	})
	return session
}

// greeting returns the messages that begin a session. mu is held.
func (w *Worker) greeting() []message {
	if w.pending == nil {
		return []message{w.hello()}
	}
	w.pending.Again = true
	return []message{w.hello(), w.stamp(*w.pending)}
}

// keep holds a session for as long as the job wants the worker: one with a launcher, or one with each coordinator in turn.
func (w *Worker) keep(session *wire.Session[view, message]) {
	for {
		cut := w.tieLifeline()
		err := w.listen(session)
		cut(err != nil && w.life.Err() == nil)
		if err == nil && w.Coordinated {
			w.send(message{Op: opGone})
		}
		if err == nil || !w.Coordinated || w.life.Err() != nil {
			session.End(net.ErrClosed)
			if err != nil {
				w.update(func() { w.lost = fmt.Errorf("the connection to the launcher at %s ended: %w", w.Rendezvous, err) })
			}
			return
		}
		w.update(func() { w.goOffline(err) })
		w.cfg.Logger.Info("kolo: lost the coordinator, and looking for it again", "address", w.Rendezvous, "cause", err)
		session.Close() // with a goodbye, or the coordinator would take this worker for dead
		conn, err := w.dial(w.life, func(error) bool { return false })
		if err != nil {
			w.update(func() { w.lost = err })
			return
		}
		session = w.begin(conn)
	}
}

// tieLifeline connects to the coordinator a second time, in the background. See [Server.holdLifeline].
func (w *Worker) tieLifeline() (cut func(livesOn bool)) {
	if !w.Coordinated {
		return func(bool) {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	tied := make(chan *wire.Conn, 1)
	go func() {
		defer close(tied)
		if conn, err := w.try(ctx); err == nil { // without it, fewer deaths are seen
			_ = wire.Write(conn, message{Op: opLifeline, Hello: hello{ID: w.id}})
			tied <- conn
		}
	}()
	return func(livesOn bool) {
		cancel()
		if conn := <-tied; conn != nil {
			if livesOn {
				_, _ = conn.Write([]byte{0})
			}
			_ = conn.Close()
		}
	}
}

// goOffline ends a start that may be under way, as the members meet at the coordinator. mu is held.
func (w *Worker) goOffline(cause error) {
	w.offline, w.view.Change = cause, 0
	if w.view.Loss.Why == "" {
		w.view.Loss = w.lostCoordinator()
	}
}

// lostCoordinator is the loss of a member that cannot meet the others. mu is held.
func (w *Worker) lostCoordinator() rendezvous.ExitedError {
	return rendezvous.ExitedError{Rank: w.view.Assignment.Rank, Host: w.cfg.Job.Host, Why: "it lost the coordinator"}
}

// listen takes in views until the session ends, or returns nil after the worker's last.
func (w *Worker) listen(session *wire.Session[view, message]) error {
	defer context.AfterFunc(w.life, func() { session.End(net.ErrClosed) })()
	for {
		v, err := session.Receive()
		if err == nil {
			err = v.check()
		}
		if err != nil {
			return err
		}
		w.update(func() { w.take(v) })
		if v.Refused != "" || w.Coordinated && (v.Removed || v.GivenUp != "") {
			return nil
		}
	}
}

func (v view) check() error {
	if p := v.Assignment; v.Answered > 0 && (p.Rank < 0 || p.Rank >= p.Size || v.Loss.Rank < 0 || v.Loss.Rank >= p.Size) {
		return fmt.Errorf("it named a rank outside 0 to %d", p.Size-1)
	}
	return nil
}
