package wire

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kolo-go/kolo/internal/sys/wake"
)

const (
	minTick, maxTick = time.Millisecond, time.Second

	// Close waits for linger at most, or for shortLinger if the other end has
	// missed heartbeats and so is unlikely to answer.
	linger, shortLinger = time.Second, 100 * time.Millisecond
)

// ErrGoodbye ends a [Session] that the other end has closed in good order. It wraps
// [io.EOF], which by itself means that the stream ended with no goodbye.
var ErrGoodbye = fmt.Errorf("it said goodbye: %w", io.EOF)

// SilenceError ends a [Session] whose other end is frozen or cut off.
type SilenceError struct{ Timeout time.Duration }

func (e *SilenceError) Error() string { return fmt.Sprintf("it has been silent for %v", e.Timeout) }

// Session is one end of a lasting conversation. It receives messages of type In and
// sends messages of type Out, each in one frame: of at most 16 MiB, or 4 GiB on a [Pipe].
// A longer one ends the session. Its methods may be called concurrently.
//
// Both ends send a heartbeat at each tick, which is a twentieth of the shorter of
// their two timeouts, or a second if that is ten or more. Silence is counted in the ticks that
// this process saw, not by the clock, so a job that is suspended whole resumes.
//
// A session has ended once nothing more will be received. After silence it still
// sends, so that a process that wakes can learn why it was given up. The caller
// must always call Close or End.
type Session[In, Out any] struct {
	limit   int64 // of a frame's body
	in      chan In
	ended   context.Context // its cause is what Receive returns
	end     context.CancelCauseFunc
	closed  context.Context // ends when the stream is closed
	hangUp  func()
	writing wake.Signal // the writer has work
	retime  wake.Signal // a timeout has changed

	timeout, theirTimeout atomic.Int64
	heard                 atomic.Bool  // a byte has arrived since the last tick
	held                  atomic.Bool  // a message waits for Receive, so nothing is being read
	silentTicks           atomic.Int64 // since a byte arrived

	mu      sync.Mutex
	queue   []Out
	flushes []chan struct{}
	leaving bool // the goodbye follows the queue
}

// NewSession starts a session on a [Conn] or a [Pipe], which it owns from now on. The
// session ends when the other end has been silent for nearly timeout, or never if that is 0.
func NewSession[In, Out any](stream io.ReadWriteCloser, timeout time.Duration) *Session[In, Out] {
	s := &Session[In, Out]{limit: maxBody, in: make(chan In), writing: wake.New(), retime: wake.New()}
	if _, ok := stream.(pipes); ok {
		s.limit = maxPipeBody
	}
	s.ended, s.end = context.WithCancelCause(context.Background())
	closed, cancel := context.WithCancel(context.Background())
	s.closed, s.hangUp = closed, sync.OnceFunc(func() {
		_ = stream.Close()
		cancel()
	})
	s.timeout.Store(int64(timeout))
	go func() { s.End(s.read(bufio.NewReaderSize(noting{stream, &s.heard}, 512))) }()
	go s.write(stream)
	go s.watch()
	return s
}

// Pipe joins two one-way streams, such as ssh's output and input, to carry a
// [Session]. Closing it closes w. Whoever owns r must close that.
func Pipe(r io.Reader, w io.WriteCloser) io.ReadWriteCloser { return pipes{r, w} }

type pipes struct {
	io.Reader
	io.WriteCloser
}

// SetTimeout changes how long the other end may be silent.
func (s *Session[In, Out]) SetTimeout(d time.Duration) {
	if s.timeout.Swap(int64(d)) != int64(d) {
		s.retime.Notify()
	}
}

// Send queues a message, which must not change afterwards. It never waits.
func (s *Session[In, Out]) Send(msg Out) { s.enqueue(func() { s.queue = append(s.queue, msg) }) }

// Flush waits until all that was sent has been written, for at most limit.
func (s *Session[In, Out]) Flush(limit time.Duration) {
	flushed := make(chan struct{})
	s.enqueue(func() { s.flushes = append(s.flushes, flushed) })
	select {
	case <-flushed:
	case <-s.closed.Done():
	case <-time.After(limit):
	}
}

// Receive returns the next message, or why the session has ended: [ErrGoodbye],
// [io.EOF], a [*SilenceError], another failure of the stream, or what End was given.
func (s *Session[In, Out]) Receive() (msg In, err error) {
	select {
	case msg = <-s.in:
		return msg, nil
	case <-s.ended.Done():
		return msg, context.Cause(s.ended)
	}
}

// Done closes when the session has ended.
func (s *Session[In, Out]) Done() <-chan struct{} { return s.ended.Done() }

// End closes the stream at once, with no goodbye. Receive returns err, unless the
// session had ended already.
func (s *Session[In, Out]) End(err error) {
	s.end(err)
	s.hangUp()
}

// Close sends what is queued and a goodbye, and gives the other end up to a second to
// hang up first. Hanging up with its heartbeats unread would reset a TCP connection,
// and that could lose the last messages.
func (s *Session[In, Out]) Close() {
	s.end(net.ErrClosed)
	s.enqueue(func() { s.leaving = true })
	limit := linger
	if s.silentTicks.Load() > 2 {
		limit = shortLinger
	}
	select {
	case <-s.closed.Done():
	case <-time.After(limit):
		s.hangUp()
	}
}

// enqueue gives the writer more work.
func (s *Session[In, Out]) enqueue(add func()) {
	s.mu.Lock()
	add()
	s.mu.Unlock()
	s.writing.Notify()
}

const heartbeatLen = headerLen + binary.MaxVarintLen64

// write sends a heartbeat and the queue each time that it is woken. It leaves a broken
// stream for the reader to find, which may still have the other end's last messages to read.
func (s *Session[In, Out]) write(w io.Writer) {
	room := make([]byte, 0, heartbeatLen)
	for leaving := false; !leaving; {
		select {
		case <-s.writing:
		case <-s.closed.Done():
			return
		}
		s.mu.Lock()
		queue, flushes := s.queue, s.flushes
		s.queue, s.flushes, leaving = nil, nil, s.leaving
		s.mu.Unlock()
		frames := appendFrame(room, heartbeatFrame, binary.AppendVarint(make([]byte, 0, binary.MaxVarintLen64), s.timeout.Load()))
		for _, msg := range queue {
			var err error
			if frames, err = appendMessage(frames, msg, s.limit); err != nil {
				s.End(err)
				return
			}
		}
		if leaving {
			frames = appendFrame(frames, goodbyeFrame, nil)
		}
		_, _ = w.Write(frames)
		for _, flushed := range flushes {
			close(flushed)
		}
	}
}

// read hands messages to Receive, and returns what ended the stream. Once the session
// has ended it discards them, so that it still sees the other end hang up.
func (s *Session[In, Out]) read(r io.Reader) error {
	for room := make([]byte, heartbeatLen); ; {
		kind, body, err := readFrame(r, s.limit, room)
		switch {
		case err != nil:
			return err
		case kind == goodbyeFrame:
			return ErrGoodbye
		case kind == heartbeatFrame:
			timeout, _ := binary.Varint(body)
			if s.theirTimeout.Swap(timeout) != timeout {
				s.retime.Notify()
			}
			continue
		}
		msg, err := decode[In](kind, body)
		if err != nil {
			return err
		}
		s.held.Store(true)
		select {
		case s.in <- msg:
		case <-s.ended.Done():
		}
		s.held.Store(false)
	}
}

// noting counts every byte as a sign of life, so a long message on a slow link is no silence.
type noting struct {
	r     io.Reader
	heard *atomic.Bool
}

func (n noting) Read(p []byte) (int, error) {
	got, err := n.r.Read(p)
	if got > 0 {
		n.heard.Store(true)
	}
	return got, err
}

// watch asks for a heartbeat at each tick, and counts the other end's silence.
func (s *Session[In, Out]) watch() {
	var silence, period time.Duration
	ticker := time.NewTicker(maxTick) // unlike a timer for each tick, it does not add up its delays
	defer ticker.Stop()
	for {
		timeout := time.Duration(s.timeout.Load())
		if tick := min(tickFor(timeout), tickFor(time.Duration(s.theirTimeout.Load()))); tick != period {
			period = tick
			ticker.Reset(tick)
		}
		s.writing.Notify()
		select {
		case <-ticker.C:
		case <-s.retime:
			continue
		case <-s.closed.Done():
			return
		}
		if s.heard.Swap(false) || s.held.Load() || timeout == 0 {
			silence = 0
		} else {
			silence += period
		}
		s.silentTicks.Store(int64(silence / period))
		// The last byte may be a tick older than the count, and the next tick would be too late.
		if silence > 0 && silence+2*period >= timeout {
			s.end(&SilenceError{timeout})
		}
	}
}

func tickFor(timeout time.Duration) time.Duration {
	if timeout == 0 || timeout >= 10*maxTick { // a coordinator may have thousands of such sessions
		return maxTick
	}
	return max(timeout/20, minTick)
}
