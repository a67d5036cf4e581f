package wire

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

// The handshake proves the secret without sending it:
//
//	dialer:   magic, version, nonce
//	listener: magic, version, nonce
//	dialer:   1 if TLS follows, or 0
//	both:     TLS 1.3's own handshake, if so; the rest is then within TLS
//	dialer:   HMAC(secret, "dialer", transcript)
//	listener: HMAC(secret, "listener", transcript), or zeros for a wrong proof
//
// The transcript is both greetings and the channel binding of TLS (RFC 9266). The roles keep a proof
// from being reflected, the nonces from being replayed, and the binding from being passed on by a
// process in the middle. The listener's certificate therefore need prove nothing, and is not checked.

const (
	magic   = "KOLO"
	version = 5 // of everything that processes say to each other
)

// The errors of a handshake that trying again will not mend.
var (
	ErrSecret   = errors.New("the other end has a different secret: it belongs to another job")
	ErrVersion  = errors.New("the other end speaks a different version of Kolo's protocol")
	ErrProtocol = errors.New("the other end does not speak Kolo's protocol")
)

// NewSecret returns a random secret for one job, as printable text.
func NewSecret() string { return rand.Text() }

// A greeting is the magic, the version and a nonce. Its layout is the same in
// every version, so that any two can tell that they differ.
type greeting [len(magic) + 1 + 16]byte

func newGreeting() (g greeting) {
	copy(g[:], magic)
	g[len(magic)] = version
	rand.Read(g[len(magic)+1:])
	return g
}

func readGreeting(r io.Reader) (g greeting, err error) {
	if _, err := io.ReadFull(r, g[:len(magic)]); err != nil {
		return g, err
	}
	if string(g[:len(magic)]) != magic {
		return g, ErrProtocol
	}
	_, err = io.ReadFull(r, g[len(magic):])
	return g, err
}

func checkVersion(theirs byte) error {
	if theirs != version {
		return fmt.Errorf("%w (%d there, %d here)", ErrVersion, theirs, version)
	}
	return nil
}

func proof(secret, role string, transcript []byte) []byte {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(role))
	mac.Write(transcript)
	return mac.Sum(nil)
}

func readProof(r io.Reader, want []byte) error {
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil {
		return err
	}
	if !hmac.Equal(got, want) {
		return ErrSecret
	}
	return nil
}

// tlsConfig returns the dialer's half of TLS, or nil if the connection does without.
func (d Dialer) tlsConfig(conn net.Conn) *tls.Config {
	if d.staysOnHost(conn) {
		return nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true}
	if d.Bulk {
		config.CurvePreferences = []tls.CurveID{tls.X25519} // whose handshake needs no long packet
	}
	return config
}

// listenerTLS is the listener's half, with a certificate that the process makes for itself.
var listenerTLS = sync.OnceValues(func() (*tls.Config, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	blank := new(x509.Certificate)
	certificate, err := x509.CreateCertificate(rand.Reader, blank, blank, public, private)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
	}, err
})

// transcript starts TLS, unless config is nil, and returns what the proofs cover.
func (c *Conn) transcript(dialer, listener greeting, start func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) ([]byte, error) {
	greetings := slices.Concat(dialer[:], listener[:])
	if config == nil {
		return greetings, nil
	}
	secure := start(c.Conn, config)
	if err := secure.Handshake(); err != nil { //nolint:noctx // closing the socket ends it
		return nil, markTampered(err)
	}
	c.Conn = secure
	state := secure.ConnectionState()
	binding, err := state.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, 32)
	return append(greetings, binding...), err
}

// greetListener is the dialer's half of the handshake.
func (c *Conn) greetListener(config *tls.Config) error {
	mine, start := newGreeting(), time.Now()
	if _, err := c.Write(mine[:]); err != nil {
		return err
	}
	theirs, err := readGreeting(c)
	if err != nil {
		return err
	}
	c.roundTrip = time.Since(start)
	if err := checkVersion(theirs[len(magic)]); err != nil {
		return err
	}
	var useTLS [1]byte
	if config != nil {
		useTLS[0] = 1
	}
	if _, err := c.Write(useTLS[:]); err != nil {
		return err
	}
	transcript, err := c.transcript(mine, theirs, tls.Client, config)
	if err != nil {
		return err
	}
	start = time.Now()
	if _, err := c.Write(proof(c.secret, "dialer", transcript)); err != nil {
		return err
	}
	err = readProof(c, proof(c.secret, "listener", transcript))
	c.roundTrip = min(c.roundTrip, time.Since(start))
	return err
}

// answerDialer is the listener's half, once it has the dialer's greeting. It
// sends nothing derived from the secret until the dialer has proved it.
func (c *Conn) answerDialer(theirs greeting) error {
	mine := newGreeting()
	if _, err := c.Write(mine[:]); err != nil {
		return err
	}
	if err := checkVersion(theirs[len(magic)]); err != nil {
		return err
	}
	var useTLS [1]byte
	var config *tls.Config
	_, err := io.ReadFull(c, useTLS[:])
	if err == nil && useTLS[0] != 0 {
		config, err = listenerTLS()
	}
	if err != nil {
		return err
	}
	transcript, err := c.transcript(theirs, mine, tls.Server, config)
	if err != nil {
		return err
	}
	if err := readProof(c, proof(c.secret, "dialer", transcript)); err != nil {
		_, _ = c.Write(make([]byte, sha256.Size))
		return err
	}
	_, err = c.Write(proof(c.secret, "listener", transcript))
	return err
}
