package transport

import (
	"io"
	"sync/atomic"

	"github.com/kolo-go/kolo/internal/sys/bufpool"
)

// creditStep is how many bytes a Stream consumes before it says so, unless its own data does.
const creditStep = 1 << 20

// Stream is one end of a stream, and its [Link] unless it has a Ring.
type Stream struct {
	peer *Peer
	key  key

	peerClosed atomic.Bool
	credited   atomic.Int64 // the bytes that the other end has consumed
	unflushed  atomic.Bool  // it is among the Peer's flushing

	use

	sentUpTo [Sockets]int64 // how far into each socket its frames reach; Peer.tx guards it

	// Peer.rx guards the rest.
	waiter                     *Waiter   // nil until this end is used
	selector                   *Selector // nil unless it reads this end
	dialErr                    error
	ring                       *Ring
	opened, peerOpened, closed bool
	asleep                     bool   // it counts among the Peer's sleepers
	inbox                      fifo   // arrived, and not yet consumed
	posted                     []byte // what a long Recv has yet to fill
	arrived                    int64
}

// use is the part of a Stream that belongs to the call that uses it.
type use struct {
	sent, consumed int64
	reported       int64 // consumed, as the other end was last told
	goal           goal
	needed         int
	reserved       []byte
	ping           uint64 // see Undelivered
}

// Rank returns the other end's rank in the job.
func (s *Stream) Rank() int { return s.peer.rank }

// Channel returns the stream's channel.
func (s *Stream) Channel() uint8 { return s.key.channel }

// failure returns why nothing more will arrive, or nil.
func (s *Stream) failure() error {
	if s.peerClosed.Load() {
		return &BrokenError{s.peer.rank, io.EOF}
	}
	if err := s.peer.broken.Load(); err != nil {
		return *err
	}
	return nil
}

func (s *Stream) ended() bool { return s.peerClosed.Load() || s.peer.broken.Load() != nil }

// awaitCredit waits until the window has room for n more bytes.
func (s *Stream) awaitCredit(n int) error {
	if err := s.waiter.pump(); err != nil {
		return err
	}
	s.needed = n
	if !s.hasCredit() {
		if err := s.await(credit); err != nil {
			return err
		}
	}
	return s.failure()
}

func (s *Stream) hasCredit() bool {
	return s.sent+int64(s.needed)-s.credited.Load() <= s.peer.net.window.Load()
}

// Send implements [Link].
func (s *Stream) Send(head, body []byte) error {
	if err := s.awaitCredit(len(head) + len(body)); err != nil {
		return err
	}
	return s.send(head, body)
}

// Reserve implements [Link].
func (s *Stream) Reserve(n int) ([]byte, error) {
	if err := s.awaitCredit(n); err != nil {
		return nil, err
	}
	s.reserved = bufpool.Get(n)
	return s.reserved, nil
}

// Commit implements [Link].
func (s *Stream) Commit() error {
	err := s.send(nil, s.reserved)
	bufpool.Put(s.reserved)
	s.reserved = nil
	return err
}

func (s *Stream) send(head, body []byte) error {
	s.sent, s.reported = s.sent+int64(len(head)+len(body)), s.consumed
	queued, err := s.peer.send(s, head, body)
	if queued {
		s.waiter.keepSending(s)
	}
	return err
}

// Peek implements [Link].
func (s *Stream) Peek(n int) ([]byte, error) {
	if arrived, ok := s.peek(n); ok {
		return arrived, nil
	}
	s.needed = n
	if err := s.await(data); err != nil {
		return nil, err
	}
	if arrived, ok := s.peek(n); ok {
		return arrived, nil
	}
	return nil, s.failure()
}

// peek returns the next n bytes, if they have all arrived.
func (s *Stream) peek(n int) (arrived []byte, ok bool) {
	s.peer.rx.Lock()
	if ok = s.inbox.size >= n; ok {
		arrived = s.inbox.peek(n)
	}
	s.peer.rx.Unlock()
	return arrived, ok
}

// Discard implements [Link].
func (s *Stream) Discard(n int) {
	s.peer.rx.Lock()
	s.inbox.drop(n)
	s.peer.rx.Unlock()
	s.consume(n)
}

// consume gives the other end credit for n more bytes.
func (s *Stream) consume(n int) {
	s.consumed += int64(n)
	if s.consumed-s.reported >= creditStep {
		s.reported = s.consumed
		s.peer.control(header{kind: dataFrame, key: s.key, value: uint64(s.consumed)})
	}
}

// Recv implements [Link]. A long buffer is posted, so that frames can land in it with no copy.
func (s *Stream) Recv(buf []byte) error {
	if len(buf) <= readAhead {
		arrived, err := s.Peek(len(buf))
		if err == nil {
			s.Discard(copy(buf, arrived))
		}
		return err
	}
	p := s.peer
	p.rx.Lock()
	s.posted = buf
	p.rx.Unlock()
	err := s.await(filled)
	p.rx.Lock()
	if err == nil && len(s.posted) > 0 {
		err = s.failure()
	}
	n := len(buf) - len(s.posted)
	p.unpost(s)
	p.rx.Unlock()
	s.consume(n)
	return err
}

// takes reports whether the next n bytes can go straight to the posted buffer. Peer.rx is held.
func (s *Stream) takes(n int) bool { return s != nil && s.inbox.size == 0 && len(s.posted) >= n }

// Arrived returns how many bytes have come, counting those of a frame that is not yet whole.
func (s *Stream) Arrived() int64 {
	p := s.peer
	p.rx.Lock()
	defer p.rx.Unlock()
	n := s.arrived
	for _, k := range p.sockets {
		if k != nil && p.begun && p.frame.key == s.key {
			n += int64(k.got)
		}
	}
	return n
}

// wake makes the stream's call look again, if it has one. Peer.rx is held.
func (s *Stream) wake() {
	if s.asleep || s.ring != nil && s.waiter != nil {
		s.rouse()
		s.waiter.Wake()
	}
}

// rouse ends the stream's count among the sleepers. Peer.rx is held.
func (s *Stream) rouse() {
	if s.asleep {
		s.asleep = false
		s.peer.sleepers--
	}
}

// close ends this end. No call is using it.
func (s *Stream) close() {
	p := s.peer
	p.rx.Lock()
	defer p.rx.Unlock()
	s.closed = true
	s.inbox.drop(s.inbox.size)
	if s.ring != nil {
		s.ring.closed()
	}
	if s.opened {
		p.control(header{kind: closeFrame, key: s.key})
	}
	p.forget(s)
}
