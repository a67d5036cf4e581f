package wire

import (
	"context"
	"fmt"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Dialer says what a connection is for. Its zero value suits any control connection.
type Dialer struct {
	// SameHost says that the listener should be on this host. If the socket's
	// addresses bear that out, the connection is not encrypted.
	SameHost bool

	// Bulk lets packets be as long as the path claims to carry. Other connections keep theirs
	// short, so that the job can still start and report a path that loses the long ones.
	Bulk bool

	// Reach, unless it is 0, bounds the time to connect, and not the handshake that follows.
	Reach time.Duration
}

// shortSegment fits in a packet on any network, tunnels included.
const shortSegment = 1024

// Dial is [Dialer.Dial] for a control connection.
func Dial(ctx context.Context, network, addr, secret string) (*Conn, error) {
	return Dialer{}.Dial(ctx, network, addr, secret)
}

// Dial connects over "tcp" or "unix" to a listener run by [Serve], and authenticates
// both ends, all within ctx.
func (d Dialer) Dial(ctx context.Context, network, addr, secret string) (*Conn, error) {
	dialer := net.Dialer{Timeout: d.Reach}
	if network == "tcp" && !d.Bulk {
		dialer.Control = func(_, _ string, raw syscall.RawConn) error {
			return raw.Control(func(fd uintptr) {
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, shortSegment) // the connection works without
			})
		}
	}
	raw, err := dialer.DialContext(ctx, network, addr)
	if err != nil {
		// The dialer's own timer can fire just before the context's.
		if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
			<-ctx.Done()
			return nil, fmt.Errorf("dial %s %s: %w", network, addr, ctx.Err())
		}
		return nil, err
	}
	conn := &Conn{Conn: raw, socket: raw.(socket), secret: secret, dialed: true}
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	err = conn.greetListener(d.tlsConfig(raw))
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("handshake with %s: %w", addr, err)
	}
	return conn, nil
}

// staysOnHost reports whether a connection needs no encryption.
func (d Dialer) staysOnHost(conn net.Conn) bool {
	remote, isTCP := conn.RemoteAddr().(*net.TCPAddr)
	return !isTCP || d.SameHost && (remote.IP.IsLoopback() || remote.IP.Equal(conn.LocalAddr().(*net.TCPAddr).IP))
}
