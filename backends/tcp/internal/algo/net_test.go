package algo

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/kernel"
)

// network is the least that a Link promises: Window messages, counting the one
// being read. It counts what each rank does.
type network struct {
	mostMapped int // if not 0, longer mappings fail

	hosts   []string
	mu      sync.Mutex // guards pipes and costs
	pipes   map[route]*pipe
	stuck   chan struct{}
	ranks   []*Group
	costs   []cost
	arenas  [][]byte
	streams bool
	depth   int
	noMap   int // the rank that cannot map arenas, or -1
}

type cost struct {
	sent, messages, links int
	received, taken       int // bytes and messages
	abroad                int // bytes sent to other hosts
	rounds                int // the longest chain of messages that ends at this rank
}

// route names a pipe. Each group has its own, for collectives and for messages.
type route struct {
	channel  string
	from, to int
}

type pipe struct {
	messages chan message
	room     chan struct{}
	longest  int
}

type message struct {
	data   []byte
	rounds int
}

var errStuck = errors.New("deadlock")

// newNetwork gives each rank an arena of the given size, unless that is 0.
func newNetwork(hosts []string, arena int) *network {
	n := &network{pipes: map[route]*pipe{}, stuck: make(chan struct{}), costs: make([]cost, len(hosts)), noMap: -1, hosts: hosts, depth: leastDepth}
	topology := groups.NewTopology(hosts)
	for rank := range hosts {
		cfg := Config{Rank: rank, Topology: topology, Connect: func(peer int) (Link, error) {
			return n.link(route{"", rank, peer}, n.stuck), nil
		}}
		if arena > 0 {
			n.arenas, cfg.Memory = append(n.arenas, make([]byte, arena)), testMemory{n, rank}
		}
		n.ranks = append(n.ranks, New(cfg))
	}
	return n
}

func (n *network) crowd() {
	for _, g := range n.ranks {
		g.formStar()
	}
}

// stream lets the links carry long pieces.
func (n *network) stream() {
	n.streams = true
	for _, g := range n.ranks {
		g.streams = true
	}
	n.deepen(leastDepth)
}

// deepen sets the depth between hosts, before any link is made.
func (n *network) deepen(depth int) {
	n.depth = depth
	for _, g := range n.ranks {
		g.SetDepth(depth)
	}
}

func (n *network) isStream(r route) bool { return n.streams || n.hosts[r.from] != n.hosts[r.to] }

// link returns a rank's end of a link, whose calls fail once stuck is closed.
func (n *network) link(out route, stuck <-chan struct{}) *testLink {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.costs[out.from].links++
	return &testLink{
		net: n, stuck: stuck, cost: &n.costs[out.from], abroad: n.hosts[out.from] != n.hosts[out.to],
		out: n.pipe(out), in: n.pipe(route{out.channel, out.to, out.from}),
	}
}

func (n *network) pipe(key route) *pipe {
	if n.pipes[key] == nil {
		window, longest := Window, MaxMessage
		if n.isStream(key) {
			window, longest = n.depth+1, MaxStreamMessage
		}
		n.pipes[key] = &pipe{make(chan message, window), make(chan struct{}, window), longest}
	}
	return n.pipes[key]
}

// run calls f on every rank, and checks that no message is left over.
func (n *network) run(f func(g *Group) error) error {
	defer time.AfterFunc(time.Minute, func() { close(n.stuck) }).Stop()
	errs := make([]error, len(n.ranks))
	var ranks sync.WaitGroup
	for rank, g := range n.ranks {
		ranks.Go(func() { errs[rank] = f(g) })
	}
	ranks.Wait()
	for key, p := range n.pipes {
		if len(p.room) > 0 {
			errs = append(errs, fmt.Errorf("a message from %d to %d was not read", key.from, key.to))
		}
	}
	return errors.Join(errs...)
}

type testLink struct {
	net              *network
	stuck            <-chan struct{}
	cost             *cost
	out, in          *pipe
	reserved, unread []byte
	abroad           bool // it joins two hosts
	aside            bool // it runs beside the collectives, so its messages are in none of their chains
}

func (l *testLink) Reserve(n int) ([]byte, error) {
	if n < 1 || n > l.out.longest {
		return nil, fmt.Errorf("a message of %d bytes", n)
	}
	select {
	case l.out.room <- struct{}{}:
		l.reserved = make([]byte, n)
		return l.reserved, nil
	case <-l.stuck:
		return nil, errStuck
	}
}

func (l *testLink) Commit() error {
	l.net.mu.Lock()
	l.cost.sent += len(l.reserved)
	l.cost.messages++
	if l.abroad {
		l.cost.abroad += len(l.reserved)
	}
	m := message{l.reserved, l.cost.rounds + 1}
	l.net.mu.Unlock()
	l.out.messages <- m
	return nil
}

func (l *testLink) Send(head, body []byte) error {
	buf, err := l.Reserve(len(head) + len(body))
	if err != nil {
		return err
	}
	copy(buf[copy(buf, head):], body)
	return l.Commit()
}

func (l *testLink) Peek(n int) ([]byte, error) {
	if len(l.unread) == 0 {
		select {
		case m := <-l.in.messages:
			l.net.mu.Lock()
			if l.unread = m.data; !l.aside {
				l.cost.rounds = max(l.cost.rounds, m.rounds)
			}
			l.cost.received += len(m.data)
			l.cost.taken++
			l.net.mu.Unlock()
		case <-l.stuck:
			return nil, errStuck
		}
	}
	if n < 1 || n > len(l.unread) {
		return nil, fmt.Errorf("%d bytes of a message that has %d", n, len(l.unread))
	}
	return l.unread[:n], nil
}

func (l *testLink) Discard(n int) {
	clear(l.unread[:n]) // to expose a use after this
	if l.unread = l.unread[n:]; len(l.unread) == 0 {
		<-l.in.room
	}
}

func (l *testLink) Recv(buf []byte) error {
	data, err := l.Peek(len(buf))
	if err == nil {
		l.Discard(copy(buf, data))
	}
	return err
}

type testMemory struct {
	net  *network
	rank int
}

func (m testMemory) Lend(buf []byte, _ bool) (int, bool) {
	if len(buf) == 0 || m.net.arenas == nil {
		return 0, false
	}
	arena := m.net.arenas[m.rank]
	return cap(arena) - cap(buf), &arena[cap(arena)-1] == &buf[:cap(buf)][cap(buf)-1]
}

func (testMemory) Reclaim([]byte, bool) {}

func (m testMemory) Map(rank, size int) ([]byte, error) {
	if m.rank == m.net.noMap || m.net.mostMapped > 0 && size > m.net.mostMapped {
		return nil, nil
	}
	return kernel.Window(m.net.arenas[rank], 0, size), nil
}
