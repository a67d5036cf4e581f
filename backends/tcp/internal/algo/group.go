// Package algo holds the collective algorithms, over links that it is given. It
// knows no sockets. docs/design/tcp.md prices each in steps and bytes.
//
// A team is an ordered list of ranks that run one algorithm together. A vector
// is cut into a segment for each member of a team, and travels in pieces. The
// local team is a host's ranks. A rail is the team of the ranks that have one local
// rank, one from each host; there are as many rails as the smallest host has ranks.
//
// Every checked collective begins with the exchange (exchange.go), which compares
// the ranks' digests. A short payload is piggybacked on it. A longer one goes on to:
//
//   - a ring (ring.go) or recursive halving and doubling (reduce.go), for a reduction;
//   - work in the ranks' own buffers, if all are in shared memory (direct.go) or the sender's is (show.go);
//   - a sum in float32 (wide.go), for 16-bit floats;
//   - a tree or a chain (broadcast.go), for a broadcast;
//   - a ring, Bruck's algorithm or pairwise swaps (move.go), for the others.
package algo

import (
	"slices"
	"time"

	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/kernel"
	"github.com/kolo-go/kolo/internal/sys/bufpool"
)

// Link carries messages to and from one rank. Each Send or Commit makes one
// message, of 1 to MaxMessage bytes, and Window of them can be sent before the peer takes
// any. A message is taken in parts that do not span two messages. A link between hosts is a
// stream, which carries up to MaxStreamMessage bytes, with a window of one more than the Group's depth.
type Link interface {
	// Send sends a copy of head and body as one message.
	Send(head, body []byte) error
	// Reserve returns the memory of the next message, to fill and Commit.
	Reserve(n int) ([]byte, error)
	// Commit sends the reserved message.
	Commit() error
	// Recv fills buf with the next bytes.
	Recv(buf []byte) error
	// Peek returns the next n bytes in place, until Discard.
	Peek(n int) ([]byte, error)
	// Discard drops the n bytes that Peek returned.
	Discard(n int)
}

const (
	pieceSize  = 128 << 10 // stays in L2
	shortPiece = 64 << 10  // for a ring within one host, whose two links' buffers then stay there too
	longPiece  = 512 << 10 // on streams, where each piece costs system calls and acknowledgements
	leastDepth = 3         // pieces that a pipeline keeps on each link

	// MaxMessage is the longest message that a Link must carry.
	MaxMessage = headerSize + pieceSize
	// MaxStreamMessage is the same for a stream.
	MaxStreamMessage = headerSize + longPiece
	// Window is how many unread messages a Link must hold.
	Window = leastDepth + 1
)

// pipeline is how a vector travels on a link: in pieces of so many bytes, with so many under way.
type pipeline struct{ piece, depth int }

// DepthFor returns the depth that fills a link of 10 Gbit/s with a given round trip, up to 50 ms.
func DepthFor(roundTrip time.Duration) int {
	const bytesPerSecond = 10e9 / 8
	return leastDepth + int(min(roundTrip, 50*time.Millisecond).Seconds()/2*bytesPerSecond/longPiece)
}

// Config describes one rank's view of a group.
type Config struct {
	Rank     int
	Topology groups.Topology

	// Connect makes the link to a rank, when it is first needed.
	Connect func(rank int) (Link, error)

	// Memory is non-nil on all ranks or none: when they share one host's memory.
	Memory Memory

	// Streams is set on all ranks or none: when every link is a stream, within a host too.
	Streams bool

	// Crowded is set on all ranks or none: when they take turns on the cores.
	Crowded bool
}

// Group runs collectives for one rank, one at a time. After an error other than
// driver.ErrDiffers it is of no further use.
type Group struct {
	rank, size int
	connect    func(rank int) (Link, error)
	links      []Link

	all   team // every rank, host by host, so that a ring leaves each host once
	local team // the ranks of this host
	cross team // this rank's rail; empty if it is in none
	rails int  // how many rails there are

	uneven bool // some ranks are in no rail

	topology       groups.Topology
	streams        bool // see Config
	steps          []step
	isHub          bool // of a star
	piggybackLimit int  // the longest payload that travels with the check
	direct         direct
	opening        opening

	scratch
}

// scratch is a Group's working memory. A steady state allocates none.
type scratch struct {
	head     [headerSize]byte
	acc      bufpool.Scratch // a payload, until the check has passed; or a tile of a reduction in place
	work     bufpool.Scratch // a short vector that must stay as it is
	sums     bufpool.Scratch // 16-bit floats as float32
	payloads [][]byte        // at the hub of a star
	terms    [][]byte        // of a wide sum
	segments [][]byte        // by position in a team
	results  [][]byte        // where the segments end up
}

// Release follows each collective, and gives back the working memory that it borrowed.
func (g *Group) Release() {
	g.acc.Release()
	g.work.Release()
	g.sums.Release()
}

// team is the ranks that run an algorithm together, in their order for it.
type team struct {
	ranks    []int
	me       int // this rank's position
	pipeline     // which all its links can carry
}

func teamOf(ranks []int, rank int) team { return team{ranks: ranks, me: slices.Index(ranks, rank)} }

func (t *team) size() int { return len(t.ranks) }

// position returns the position that is offset steps from this rank's, around the team.
func (t *team) position(offset int) int {
	i := (t.me + offset) % t.size()
	if i < 0 {
		i += t.size()
	}
	return i
}

// at returns the rank that is offset steps from this one, around the team.
func (t *team) at(offset int) int { return t.ranks[t.position(offset)] }

// New returns a Group. It connects to nobody yet.
func New(cfg Config) *Group {
	topo := cfg.Topology
	g := &Group{
		rank: cfg.Rank, size: topo.Size(), connect: cfg.Connect, links: make([]Link, topo.Size()),
		local: teamOf(topo.Node(topo.NodeRank(cfg.Rank)).Ranks(), cfg.Rank),
		rails: topo.Size(), direct: direct{Arenas: Arenas{Memory: cfg.Memory}}, topology: topo, streams: cfg.Streams,
	}
	var all, cross []int
	for node := range topo.NNodes() {
		ranks := topo.Node(node)
		all = append(all, ranks.Ranks()...)
		cross = append(cross, ranks.ParentRank(g.local.me))
		g.rails = min(g.rails, ranks.Len())
	}
	g.all = teamOf(all, cfg.Rank)
	if g.local.me < g.rails {
		g.cross = teamOf(cross, cfg.Rank)
	}
	g.uneven = g.rails*topo.NNodes() < g.size
	g.SetDepth(leastDepth)
	g.steps = g.schedule()
	if cfg.Crowded {
		g.formStar()
	}
	g.piggybackLimit = piggybackLimit(g.size, cfg.Memory != nil)
	return g
}

// SetDepth changes how many pieces are under way between hosts. All ranks do so alike, between the same two collectives.
func (g *Group) SetDepth(depth int) {
	g.cross.pipeline = pipeline{longPiece, max(depth, leastDepth)}
	g.local.pipeline = pipeline{pieceSize, leastDepth}
	if g.direct.Memory != nil {
		g.local.piece = shortPiece
	}
	g.all.pipeline = g.local.pipeline
	if g.streams {
		g.local.piece, g.all.pipeline = longPiece, g.cross.pipeline
	}
}

// pipelineTo returns the pipeline for a link by itself, given the piece to use within a host.
func (g *Group) pipelineTo(rank, localPiece int) pipeline {
	if g.streams || g.topology.NodeRank(rank) != g.topology.NodeRank(g.rank) {
		return g.cross.pipeline
	}
	return pipeline{localPiece, leastDepth}
}

// ringsThroughAll reports whether an allreduce on several hosts takes one ring through all ranks, and does not go by host. With
// uneven hosts the rails' ranks would send up to three times the vector, and the ring's steps that cost time are those between hosts.
// The choice sets the order of a sum, so no measured time may enter it.
func (g *Group) ringsThroughAll(bytes int) bool {
	return g.uneven && (g.size <= 3 || bytes >= g.topology.NNodes()*ringSegment)
}

// piggybackLimit weighs the rounds that piggybacking saves against the bytes that it adds.
// Two ranks send the same bytes either way, so they piggyback while a frame is one
// packet of the kernel's, which holds under 64 KiB.
func piggybackLimit(size int, sharedMemory bool) int {
	switch {
	case sharedMemory:
		return 8 << 10
	case size == 2:
		return 62 << 10
	}
	return 32 << 10
}

// link returns the link to a rank, which it makes the first time.
func (g *Group) link(rank int) (Link, error) {
	if l := g.links[rank]; l != nil {
		return l, nil
	}
	l, err := g.connect(rank)
	if err == nil {
		g.links[rank] = l
	}
	return l, err
}

func lengthOf(segments [][]byte) (length int) {
	for _, segment := range segments {
		length += len(segment)
	}
	return length
}

func longestOf(segments [][]byte) (longest int) {
	for _, segment := range segments {
		longest = max(longest, len(segment))
	}
	return longest
}

// cut returns where the i-th of n nearly equal segments of size bytes starts.
// Cuts fall between cache lines, and so between elements.
func cut(size, n, i int) int {
	const cacheLine = 64
	if i >= n {
		return size
	}
	lines := size / cacheLine
	return (i*(lines/n) + min(i, lines%n)) * cacheLine
}

// split cuts dst and src alike into n segments, followed by empty ones up to the
// team's size. The lists are scratch memory, and the caller calls forgetSegments.
func (g *Group) split(t team, dst, src []byte, n int) (results, segments [][]byte) {
	results, segments = kernel.Grow(&g.results, t.size()), kernel.Grow(&g.segments, t.size())
	from := 0
	for i := range segments {
		to := cut(len(src), n, i+1)
		results[i], segments[i], from = dst[from:to], src[from:to], to
	}
	return results, segments
}

// forgetSegments drops split's references to the caller's memory.
func (g *Group) forgetSegments() {
	clear(g.results[:cap(g.results)])
	clear(g.segments[:cap(g.segments)])
}

// parts cuts buf at bounds that are given by rank. The caller clears the result, which is scratch memory.
func (g *Group) parts(buf []byte, bounds []int) [][]byte {
	segments := kernel.Grow(&g.segments, g.size)
	for i, r := range g.all.ranks {
		segments[i] = buf[bounds[r]:bounds[r+1]]
	}
	return segments
}
