// Package liveness tells every rank of the tcp backend what has become of the others:
// who is lost, and which groups are broken or closed.
//
// Each process has one [Node]. It keeps a [wire.Session], apart from the links that carry
// data, with the ranks 1, 2, 4 and so on ahead of it, and so has O(log n) neighbours. When
// one leaves, the next rank takes its place. A notice is a piece of news that each Node
// passes on to its neighbours, until the whole job has it. A rank is lost if its session
// ends with no goodbye, or falls silent. A connection is severed if it fails while both ranks
// may be alive, which breaks the groups that hold both. A [Fault] is a notice as one [Group] sees it.
//
// When a rank freezes, as under SIGSTOP or when its host is cut off:
//
//  1. Its heartbeats stop. A rank that is merely slow keeps sending them, from a goroutine
//     of the session's.
//  2. Each neighbour counts the silence. Just before the peer timeout is up, the first of
//     them publishes a notice that the rank is lost (Node.listen).
//  3. Every Node that hears the notice passes it on (Node.hear), records a Fault in each
//     group that has the rank as a member, and wakes that group's calls (Node.lose).
//  4. Those calls, and all later ones, find the Fault, and the backend returns a PeerError
//     that names the frozen rank. Groups without that rank go on.
//  5. The neighbours send the frozen rank the notice too, and hang up. Should it wake, it
//     learns that it was given up, and blames nobody else.
//
// Nothing here kills the frozen process: that is for the launcher. If the whole job is
// suspended, no Node runs to count the silence, and the job resumes unharmed.
package liveness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"sync"
	"time"

	"github.com/kolo-go/kolo/distributed/driver"
)

// ErrGone is what Config.Dial wraps when the rank has left the job.
var ErrGone = errors.New("it has left the job")

// Config describes a process and its job.
type Config struct {
	Rank    int
	Hosts   []string      // by rank
	Timeout time.Duration // the silence after which a neighbour is lost

	// Dial connects to a rank, which passes its end to Accept.
	Dial func(ctx context.Context, rank int) (net.Conn, error)
	// Saw, unless it is nil, is told of each rank that this Node has itself seen die or be out of reach.
	Saw func(rank int, died bool)
}

// Node is one process's part in watching the job.
type Node struct {
	cfg     Config
	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	noLoss  context.Context // ends with the first loss
	onLoss  context.CancelFunc
	running sync.WaitGroup

	mu         sync.Mutex
	neighbours map[*neighbour]bool
	left       []bool   // by rank: it is known to have gone, lost or not
	losses     []notice // of ranks and of connections, in the order heard
	seen       []uint64 // by rank: the number of its latest notice
	groups     map[uint64]*Group
	firstLoss  map[int]*driver.Loss // of this rank and its neighbours; see Witness
	ended      bool                 // closed, or given up by the others
}

// New returns a Node that can accept neighbours. Connect dials its own.
func New(cfg Config) *Node {
	n := &Node{
		cfg: cfg, neighbours: make(map[*neighbour]bool), groups: make(map[uint64]*Group), firstLoss: make(map[int]*driver.Loss),
		left: make([]bool, len(cfg.Hosts)), seen: make([]uint64, len(cfg.Hosts)),
	}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.noLoss, n.onLoss = context.WithCancel(n.ctx)
	return n
}

// wanted returns the ranks that this one should have dialed: at each distance, the first that has not left.
func (n *Node) wanted() map[int]bool {
	ranks := make(map[int]bool)
	for distance := 1; distance <= len(n.cfg.Hosts)/2 && !n.ended; distance *= 2 {
		for d := distance; d < len(n.cfg.Hosts); d++ {
			if rank := (n.cfg.Rank + d) % len(n.cfg.Hosts); !n.left[rank] {
				ranks[rank] = true
				break
			}
		}
	}
	return ranks
}

// DialError reports that a neighbour could not be reached.
type DialError struct {
	Rank int
	Err  error
}

func (e *DialError) Error() string { return fmt.Sprintf("reaching rank %d: %v", e.Rank, e.Err) }

// Unwrap returns the cause.
func (e *DialError) Unwrap() error { return e.Err }

// Connect dials the neighbours, and waits for the first try at each. One that fails is a
// [*DialError], and does not stop the others, over which the news must travel.
// The loss of any rank stops them all.
func (n *Node) Connect(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.noLoss, cancel)()
	n.mu.Lock()
	wanted := n.wanted()
	results := make(chan error, len(wanted))
	for rank := range wanted {
		n.dial(rank, func(context.Context, int) (net.Conn, error) {
			conn, err := n.cfg.Dial(ctx, rank)
			if err != nil {
				err = &DialError{rank, err}
			}
			results <- err
			return conn, err
		})
	}
	n.mu.Unlock()
	for range wanted {
		err = cmp.Or(err, <-results)
	}
	n.Flush()
	return err
}

// Accept takes over a connection from another rank's Node.
func (n *Node) Accept(rank int, conn net.Conn) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ended || n.loss(rank) != nil {
		_ = conn.Close()
	} else {
		n.add(rank, conn)
	}
}

// BrokenConnection words the failure of this rank's connection to another.
func (n *Node) BrokenConnection(rank int, cause error) string {
	return fmt.Sprintf("the connection between hosts %s and %s broke: %v", n.cfg.Hosts[n.cfg.Rank], n.cfg.Hosts[rank], cause)
}

// Sever tells all ranks that this one's connection to another is of no more use.
func (n *Node) Sever(rank int, cause error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sever(rank, cause)
}

// Saw is Config.Saw.
func (n *Node) Saw(rank int, died bool) {
	if n.cfg.Saw != nil {
		n.cfg.Saw(rank, died)
	}
}

func (n *Node) sever(rank int, cause error) {
	n.Saw(rank, false)
	n.publish(notice{Kind: severed, Rank: rank, Cause: n.BrokenConnection(rank, cause)})
}

// Probe asks a rank for a sign of life, by way of the neighbours. Its result tells whether one has come since.
func (n *Node) Probe(rank int) (answered func() bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	before := n.seen[rank]
	n.publish(notice{Kind: probe, Rank: rank})
	return func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.seen[rank] > before
	}
}

// flushLimit bounds the wait for a neighbour whose socket is full, or that is being dialed.
const flushLimit = 100 * time.Millisecond

// Flush waits briefly until what this Node knows is on its way to its
// neighbours. A process that may exit on a failure calls it first, so that the
// others hear of the cause before they see the exit.
func (n *Node) Flush() {
	n.mu.Lock()
	neighbours := maps.Clone(n.neighbours)
	n.mu.Unlock()
	deadline := time.Now().Add(flushLimit)
	for nb := range neighbours {
		nb.Flush(time.Until(deadline))
	}
}

// Close says goodbye to the neighbours, and waits at most a second for them to hear it.
func (n *Node) Close() {
	n.mu.Lock()
	n.end()
	n.mu.Unlock()
	n.stop()
	n.running.Wait()
}

func (n *Node) end() {
	n.ended = true
	for nb := range n.neighbours {
		n.drop(nb)
	}
}
