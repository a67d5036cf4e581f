package rendezvous

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/kolo-go/kolo/internal/job/netaddr"
	"github.com/kolo-go/kolo/internal/job/wire"
)

const (
	// withdrawTimeout bounds the wait, after the context has ended, for the
	// server to say who was absent.
	withdrawTimeout = 2 * time.Second

	// A silent address must not keep Join from asking the others again. So tries
	// are cut short, each later than the last, which lets a slow server answer.
	firstDialTimeout, lastDialTimeout = time.Second, 32 * time.Second

	// strangerGrace lets another job's meeting pass without a word.
	strangerGrace = 2 * time.Second
)

// Options are what [Join] may need to know beyond the server's address.
type Options struct {
	// Hosted says that a launcher hosts the server. That server listens before
	// any rank starts and outlives them all, so failing to reach it is final.
	Hosted bool
	// Generation is that of the rank's assignment, or 0 if the job's membership is fixed.
	Generation uint64

	// Find, if set, is asked for the address and the secret before each try.
	Find func(context.Context) (addr, secret string, err error)
	// MayBeStale says that the address may belong to another program or an earlier
	// run. A failed handshake then means "look again", not "give up".
	MayBeStale bool
	// OnWrongSecret, if set, is called once if Join keeps trying although what answers has another secret.
	OnWrongSecret func(error)
}

// ErrNotPosted is what Options.Find wraps while it should be asked again.
var ErrNotPosted = errors.New("rank 0 has not left its address")

// ErrLost is in the error of a [Join] whose server has gone.
var ErrLost = errors.New("the rendezvous has gone")

type lostError struct{ error }

func (e lostError) Unwrap() []error { return []error{e.error, ErrLost} }

// joiner is the state of one call of Join.
type joiner struct {
	Options
	request      request
	addr, secret string
	peerInfo     func(local net.Addr) ([]byte, error) // nil once it has been called

	dialTimeout  time.Duration
	refusedSince time.Time // when another secret first answered, if nothing else has since
}

// Join takes part in the next round of the server at addr, and returns when the round
// completes. addr may list several, with commas between. It calls peerInfo at most once,
// with the local address that reached the server.
//
// Unless the server is hosted, rank 0 is taken to run it for one round at a
// time, and Join tries again while nothing listens or an earlier round's server
// is closing. When ctx ends, the error wraps the context's and names the absent
// ranks; a round that has completed by then is still returned.
func Join(ctx context.Context, addr, secret string, rank, size int,
	peerInfo func(local net.Addr) ([]byte, error), opts Options,
) (Round, error) {
	req := request{Rank: rank, Size: size, Generation: opts.Generation}
	j := &joiner{Options: opts, request: req, addr: addr, secret: secret, peerInfo: peerInfo, dialTimeout: firstDialTimeout}
	round, err := wire.Retry(ctx, func() (Round, error) { return j.try(ctx) })
	switch gaveUp, ok := errors.AsType[*wire.RetryError](err); {
	case !ok:
		return round, err
	case errors.Is(gaveUp.Last, ctx.Err()):
		return round, fmt.Errorf("%s was not reachable: %w", j.name(), gaveUp.Last)
	default:
		return round, fmt.Errorf("%s was not reachable (%w): %w", j.name(), gaveUp.Last, ctx.Err())
	}
}

// try makes one attempt to join. It marks an error that another would not mend as permanent.
func (j *joiner) try(ctx context.Context) (Round, error) {
	if j.Find != nil {
		addr, secret, err := j.Find(ctx)
		if errors.Is(err, ErrNotPosted) || err != nil && ctx.Err() != nil {
			j.noteRefusal(err)
			return Round{}, err
		} else if err != nil {
			return Round{}, backoff.Permanent(err)
		}
		j.addr, j.secret = addr, secret
	}
	conn, err := j.connect(ctx)
	if err != nil {
		return Round{}, j.classify(ctx, err)
	}
	defer conn.Close() //nolint:errcheck // nothing is left to send
	if j.peerInfo != nil {
		if j.request.PeerInfo, err = j.peerInfo(conn.LocalAddr()); err != nil {
			return Round{}, backoff.Permanent(err)
		}
		j.peerInfo = nil
	}
	r, err := exchange(ctx, conn, j.request)
	if err == nil && r.Closed && !j.Hosted && slices.Contains(r.Missing, 0) {
		err = errors.New("it closed") // a closing server that rank 0 never came to is the last round's
	}
	if err != nil {
		return Round{}, j.classify(ctx, err)
	}
	round, err := j.outcome(ctx, r)
	return round, backoff.Permanent(err)
}

// classify marks a failure to reach the server as permanent, unless the server may yet appear.
func (j *joiner) classify(ctx context.Context, err error) error {
	if ctx.Err() == nil && (j.Hosted || !j.MayBeStale && IsFinal(err)) {
		return backoff.Permanent(lostError{fmt.Errorf("%s is not reachable: %w", j.name(), err)})
	}
	j.noteRefusal(err)
	return err
}

// noteRefusal warns once another secret has been the only answer for strangerGrace.
func (j *joiner) noteRefusal(err error) {
	switch {
	case j.OnWrongSecret == nil || !errors.Is(err, wire.ErrSecret):
		j.refusedSince = time.Time{}
	case j.refusedSince.IsZero():
		j.refusedSince = time.Now()
	case time.Since(j.refusedSince) >= strangerGrace:
		j.OnWrongSecret(err)
		j.OnWrongSecret = nil
	}
}

func (j *joiner) name() string {
	if j.addr == "" {
		return "the rendezvous"
	}
	return "the rendezvous at " + j.addr
}

func (j *joiner) connect(ctx context.Context) (*wire.Conn, error) {
	if j.Hosted || !j.MayBeStale && len(netaddr.Split(j.addr)) == 1 {
		return dial(ctx, j.addr, j.secret)
	}
	try, cancel := context.WithTimeout(ctx, j.dialTimeout)
	defer cancel()
	conn, err := dial(try, j.addr, j.secret)
	if try.Err() != nil {
		j.dialTimeout = min(2*j.dialTimeout, lastDialTimeout)
	}
	return conn, err
}

// RefusedError reports that a server has no workers that come and go.
type RefusedError struct{ Why string }

func (e *RefusedError) Error() string { return e.Why }

// DialWorker connects a worker to the function that the server's [Server.HandleWorkers] was given.
// It gives the network up to reach to find the server, or with 0 all the time that ctx has.
func DialWorker(ctx context.Context, addr, secret string, reach time.Duration) (*wire.Conn, error) {
	conn, err := dialWith(ctx, wire.Dialer{Reach: reach}, addr, secret)
	if err != nil {
		return nil, err
	}
	r, err := exchange(ctx, conn, request{Worker: true})
	if err = cmp.Or(ctx.Err(), err); err == nil && r.Refused != "" { // the context's end has half closed the connection
		err = &RefusedError{r.Refused}
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// dial connects to whichever address of the list first proves the secret.
func dial(ctx context.Context, list, secret string) (*wire.Conn, error) {
	return dialWith(ctx, wire.Dialer{}, list, secret)
}

func dialWith(ctx context.Context, dialer wire.Dialer, list, secret string) (*wire.Conn, error) {
	conn, _, err := netaddr.Dial(ctx, netaddr.Split(list), func(ctx context.Context, addr string) (*wire.Conn, error) {
		return dialer.Dial(ctx, "tcp", addr, secret)
	})
	return conn, err
}

// IsFinal reports whether dialing a server again would not mend an error.
func IsFinal(err error) bool { return netaddr.Every(err, permanent) }

func permanent(err error) bool {
	_, badAddr := errors.AsType[*net.AddrError](err)
	return badAddr || errors.Is(err, wire.ErrSecret) || errors.Is(err, wire.ErrVersion) || errors.Is(err, wire.ErrProtocol)
}

// exchange sends the request and awaits the reply. When ctx ends, it withdraws the request.
func exchange(ctx context.Context, conn *wire.Conn, req request) (reply, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now().Add(withdrawTimeout)) })()
	if err := wire.Write(conn, req); err != nil {
		return reply{}, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.CloseWrite() })()
	return wire.Read[reply](conn)
}

func (j *joiner) outcome(ctx context.Context, r reply) (Round, error) {
	var err error
	switch {
	case r.Round != nil:
		round, err := r.Round.unpack(j.request.Size)
		if err != nil {
			err = fmt.Errorf("the rendezvous at %s: %w", j.addr, err)
		}
		return round, err
	case r.Refused != "":
		return Round{}, fmt.Errorf("the rendezvous at %s refused rank %d: %s", j.addr, j.request.Rank, r.Refused)
	case r.Exited != nil:
		err = r.Exited
	case ctx.Err() != nil:
		return Round{}, fmt.Errorf("waiting for %d ranks at %s: %s: %w", j.request.Size, j.addr, r.absent(), ctx.Err())
	case r.Closed:
		err = lostError{fmt.Errorf("the rendezvous at %s closed before all %d ranks had met", j.addr, j.request.Size)}
	default:
		err = fmt.Errorf("the rendezvous at %s ended the wait without a round", j.addr)
	}
	if absent := r.absent(); absent != "" {
		err = fmt.Errorf("%w (%s)", err, absent)
	}
	return Round{}, err
}
