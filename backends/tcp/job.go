package tcp

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kolo-go/kolo/backends/tcp/internal/liveness"
	"github.com/kolo-go/kolo/backends/tcp/internal/transport"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/job/wire"
	"github.com/kolo-go/kolo/internal/sys/shm"
)

// worldID is the id of the group of all ranks.
const worldID = 1

// job is what the groups of one rank share, from Init until the world is closed.
// Its ranks are the world's.
type job struct {
	cfg        backend.Config
	rank       int
	generation uint64                   // tells this world from an earlier one of the same ranks
	secret     string                   // see secretOf
	peers      []peerInfo               // by rank
	reachedAt  []atomic.Pointer[string] // by rank: the address that reached it
	policy     transport.WaitPolicy
	depth      int // of a pipeline between hosts; see agreeOnDepth

	listeners []net.Listener // TCP, and then Unix if the rank shares memory
	servers   []*wire.Server // one for each listener
	network   *transport.Network
	control   *liveness.Node
	arena     shm.Arena // the memory that Alloc hands out

	ctx     context.Context // ends the connections that are being made
	stop    context.CancelFunc
	dialing sync.WaitGroup
	warned  sync.Once // of the lack of shared memory

	mu        sync.Mutex
	conns     map[uint64]*conn // by id
	sockets   map[socketKey]socketState
	roundTrip time.Duration // the longest that this rank has seen to another host
}

func newJob(cfg backend.Config) *job {
	j := &job{cfg: cfg, rank: cfg.Job.Rank, conns: make(map[uint64]*conn), sockets: make(map[socketKey]socketState)}
	j.ctx, j.stop = context.WithCancel(context.Background())
	return j
}

// startTransport prepares the heartbeats and the links. Their connections are made later.
func (j *job) startTransport(hosts []string) (err error) {
	j.control = liveness.New(liveness.Config{Rank: j.rank, Hosts: hosts, Timeout: j.cfg.PeerTimeout, Dial: j.dialControl, Saw: j.cfg.Saw})
	j.policy = waitPolicyFor(j.peers, j.rank, j.cfg.StayAwake)
	j.network, err = transport.NewNetwork(transport.Config{
		Timeout: j.cfg.PeerTimeout, Workers: spareCores(j.peers, j.rank),
		Dial: j.startDial, Probe: j.control.Probe, Sever: j.control.Sever,
	})
	return err
}

// serve starts to answer the other ranks' dials.
func (j *job) serve() {
	for _, l := range j.listeners {
		j.servers = append(j.servers, wire.Serve(l, j.secretOf(j.rank), j.answer))
	}
}

// groupOf returns the open group that a hello names, or nil if there is none that holds its sender.
// A group exists on all its ranks before any dials, so an unknown one has been closed.
func (j *job) groupOf(h hello) *conn {
	j.mu.Lock()
	defer j.mu.Unlock()
	if c := j.conns[h.Group]; c != nil && c.members.Contains(h.From) {
		return c
	}
	return nil
}

// sharesMemory reports whether this rank and another can use shared memory.
func (j *job) sharesMemory(rank int) bool {
	own, other := j.peers[j.rank], j.peers[rank]
	return rank != j.rank && own.Host == other.Host && own.LocalAddr != "" && other.LocalAddr != ""
}

// warnNoSharedMemory logs, once, that a slower way is used.
func (j *job) warnNoSharedMemory(cause error) {
	j.warned.Do(func() {
		j.cfg.Logger.Warn("kolo: shared memory cannot be had, so sockets or copies are used instead", "rank", j.rank, "cause", cause)
	})
}

// close releases whatever has been started.
func (j *job) close() {
	if j.control != nil {
		j.control.Close()
	}
	j.stop()
	for _, l := range j.listeners { // TCP first, so that a rank refused locally is refused there too
		_ = l.Close()
	}
	for _, s := range j.servers {
		s.Close()
	}
	j.dialing.Wait()
	if j.network != nil {
		j.network.Close()
	}
	j.arena.Close()
}
