package distributed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/distributed/internal/matching"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/job/status"
)

// ComputationModel is one rank's handle on a set of ranks: the whole job, from
// [Init], or a group. The collectives are functions that take one. Its methods
// may be called from any goroutine.
//
// In a group, ranks, roots and nodes count within the group. An outsider's
// model has the group's sizes, -1 for each kind of rank, and no collectives.
//
// Only this package implements it, so it may gain methods. For a test, use [Serial]
// or package inproc; for a new transport, implement [driver.Conn].
type ComputationModel interface {
	// Rank returns this rank's number, from 0 to WorldSize()-1.
	Rank() int
	// WorldSize returns the number of ranks.
	WorldSize() int
	// LocalRank returns this rank's position on its node.
	LocalRank() int
	// NProcPerNode returns the number of ranks on this rank's node. Nodes may be uneven.
	NProcPerNode() int
	// NodeRank returns the number of this rank's node.
	NodeRank() int
	// NNodes returns the number of nodes.
	NNodes() int
	// Topology returns where every rank runs.
	Topology() groups.Topology
	// Backend returns the backend's name.
	Backend() string
	// Device returns where this rank computes.
	Device() Device
	// Stats returns this rank's work so far, on the model and its groups.
	Stats() Stats

	// Barrier returns once every rank has called it.
	Barrier(ctx context.Context) error

	// NewGroup makes a model of some of the ranks, or a private duplicate of all.
	// Every rank calls it with the same set, outsiders too. The members keep
	// their order, unless [GroupOrder] gives another. [GroupName] names the group.
	NewGroup(ctx context.Context, ranks groups.Set, opts ...GroupOption) (ComputationModel, error)

	// Split makes a group for each color, of the ranks that pass it, in rank order
	// or that of [GroupKey]. A negative color joins none. The ranks of this node are
	// Split(ctx, m.NodeRank()), and those across nodes Split(ctx, m.LocalRank()).
	Split(ctx context.Context, color int, opts ...GroupOption) (ComputationModel, error)

	// Abort breaks the model and those of its groups that hold this rank. Running
	// calls return, and the other ranks get a *PeerError that quotes the cause.
	Abort(cause error)

	// Close releases the model and its groups. Other ranks finish the calls that this
	// rank finished and fail in any later one. It waits until what this rank sent has
	// reached their hosts, and if it cannot make sure, its error names the rank.
	// A call that is still running is aborted. Closing again does nothing.
	// On MPI the last Close also waits for the others to close, as it finalizes MPI.
	Close() error

	core() *model
}

// The bits of model.state. One word holds them all, so that admitting
// and ending a call take one atomic operation each, and no lock.
const (
	stateClosed     = 1 << iota
	stateCollective // one is running
	stateMessage    // the unit in which running sends and receives are counted

	stateWatched = 1 << 23 // see [sampler]
	stateEnded   = 1 << 24 // the unit in which ended collectives are counted, until it wraps
	stateRunning = stateWatched - 1
)

// closeWait bounds Close's wait for aborted calls, which may be inside the caller's own function.
const closeWait = 5 * time.Second

// model is the one implementation of ComputationModel: a backend's Conn, and all that is the same on every backend.
type model struct {
	conn driver.Conn // nil for an outsider
	abilities

	backend    string
	check      bool // the agreement check is on
	rank, size int
	topology   groups.Topology

	parent *model // nil for a world

	state   atomic.Int64          // see stateClosed
	failure atomic.Pointer[error] // the first error that broke the model
	scratch scratch               // belongs to the running collective
	counts  callCounts
	record  callRecord // of a world
	witness witness    // of a world

	unreported atomic.Bool // a call was made with OnStream, and the program has had no failure since

	queue *matching.Queue // nil if it carries no messages

	mu sync.Mutex // guards what lifetime and monitoring say
	lifetime
	monitoring
}

// abilities are a Conn's optional interfaces. Each is nil if the Conn lacks it.
type abilities struct {
	reducer    driver.Reducer
	into       driver.IntoReducer
	allToAller driver.AllToAller
	checker    driver.Checker     // nil also with the agreement check off
	parts      driver.PartChecker // the same
	messenger  driver.Messenger
	allocator  driver.Allocator
	memory     driver.Memory
	inCall     driver.Memory // the same, as a collective uses it
	device     driver.DeviceConn
	hooks      backend.Hooks
}

// lifetime is the state of aborting and closing a model and its groups.
type lifetime struct {
	closeOnce sync.Once
	idle      chan struct{} // closed when the last call leaves a closed model
	gone      chan struct{} // closed when release has finished

	// model.mu guards the rest.
	released bool  // conn is closed or about to be
	aborted  error // the cause given to Abort, for a group that is being made or closed
	children map[*model]struct{}
	closing  func() error // see [backend.GroupOptions]
}

// monitoring is what Stats and kolo status know of a model.
type monitoring struct {
	name    string       // the same on all its ranks, and on no other model's
	label   string       // what the program calls it, or empty
	members []int        // the world's rank of each of its ranks
	team    string       // see teamOf
	watcher *watcher     // of a world from Init
	waited  atomic.Int64 // see [Stats.Waited]
	tracer  *tracer      // nil unless the job is traced

	// model.mu guards the rest.
	owner    status.Owner // nil if the program makes its calls
	sampler  *sampler     // of a world
	seen     observation  // of its collectives
	activity observation  // of all the program's calls on it and its groups
	retired  Stats        // of its closed groups
}

func newModel(conn driver.Conn, name string, check bool) *model {
	m := newOutsider(conn.Topology(), name)
	m.conn, m.rank, m.check = conn, conn.Rank(), check
	m.name, m.members = status.World, groups.Range(0, m.size).Ranks()
	m.abilities, m.team = abilitiesOf(conn), teamOf(m.members)
	if !check {
		m.checker, m.parts = nil, nil
	}
	m.openQueue()
	return m
}

// abilitiesOf returns what a Conn can do. A group in an order of its own has only what [reordered.offered] lists.
func abilitiesOf(conn driver.Conn) (a abilities) {
	if r, ok := conn.(*reordered); ok {
		return r.offered()
	}
	a.reducer, _ = conn.(driver.Reducer)
	a.into, _ = conn.(driver.IntoReducer)
	a.allToAller, _ = conn.(driver.AllToAller)
	a.checker, _ = conn.(driver.Checker)
	a.parts, _ = conn.(driver.PartChecker)
	a.messenger, _ = conn.(driver.Messenger)
	a.allocator, _ = conn.(driver.Allocator)
	a.hooks = backend.HooksOf(conn)
	if accelerator, ok := conn.(driver.Accelerator); ok {
		a.memory, a.device = accelerator.Memory(), accelerator.OnDevice()
		a.inCall = cmp.Or[driver.Memory](a.hooks.Queue, a.memory)
	}
	return a
}

// newOutsider returns the model of a rank that is not in a group. It has no Conn.
func newOutsider(topology groups.Topology, backend string) *model {
	return &model{
		backend: backend, rank: -1, size: topology.Size(), topology: topology,
		lifetime: lifetime{idle: make(chan struct{}), gone: make(chan struct{})},
	}
}

func (m *model) core() *model              { return m }
func (m *model) Rank() int                 { return m.rank }
func (m *model) WorldSize() int            { return m.size }
func (m *model) LocalRank() int            { return m.topology.LocalRank(m.rank) }
func (m *model) NProcPerNode() int         { return m.topology.LocalSize(m.rank) }
func (m *model) NodeRank() int             { return m.topology.NodeRank(m.rank) }
func (m *model) NNodes() int               { return m.topology.NNodes() }
func (m *model) Topology() groups.Topology { return m.topology }
func (m *model) Backend() string           { return m.backend }
func (m *model) Device() Device            { return Buffer{on: m.ownDevice()}.Device() }

// world returns the model that m is a group of, at any depth, or else m.
func (m *model) world() *model {
	for m.parent != nil {
		m = m.parent
	}
	return m
}

// enter admits a call that adds unit to the state. If it succeeds, leave must follow.
func (m *model) enter(unit int64) error {
	for {
		state := m.state.Load()
		switch {
		case state&stateClosed != 0:
			return ErrClosed
		case m.conn == nil:
			return ErrNotMember
		case m.failure.Load() != nil:
			return *m.failure.Load()
		case state&unit&stateCollective != 0:
			return ErrBusy
		case m.state.CompareAndSwap(state, state+unit):
			if state&stateWatched != 0 {
				m.stir()
			}
			return nil
		}
	}
}

// leave ends a call, by adding to the state.
func (m *model) leave(change int64) {
	if state := m.state.Add(change); state&(stateClosed|stateWatched) != 0 {
		m.left(state)
	}
}

// left is the rare part of leave.
func (m *model) left(state int64) {
	if state&stateWatched != 0 {
		m.stir()
	}
	if state&stateRunning == stateClosed {
		close(m.idle)
	}
}

// abort breaks the model with err, and gives the other ranks the cause.
func (m *model) abort(err, cause error) {
	m.mu.Lock() // first, or a caller that sees the failure could close the model before the others are told
	defer m.mu.Unlock()
	m.failure.CompareAndSwap(nil, &err)
	if m.conn != nil && !m.released {
		m.conn.Abort(cause)
		if m.queue != nil {
			m.queue.Aborted()
		}
	}
}

func (m *model) Abort(cause error) {
	if cause == nil {
		cause = errors.New("no cause was given")
	}
	m.mu.Lock()
	m.aborted = cause
	m.mu.Unlock()
	m.abort(fmt.Errorf("aborted: %w", cause), cause)
	for _, child := range m.groups() {
		child.Abort(cause)
	}
}

// adopt makes child a group of m, to be aborted and closed with it.
func (m *model) adopt(child *model) {
	child.parent = m
	m.mu.Lock()
	if m.children == nil {
		m.children = make(map[*model]struct{})
	}
	m.children[child] = struct{}{}
	m.mu.Unlock()
	child.inheritAbort()
}

// inheritAbort aborts m if a model above it is aborted, whose Abort may not have come as far.
func (m *model) inheritAbort() {
	for p := m.parent; p != nil; p = p.parent {
		p.mu.Lock()
		cause := p.aborted
		p.mu.Unlock()
		if cause != nil {
			m.Abort(cause)
			return
		}
	}
}

// groups returns the open groups that were made from m.
func (m *model) groups() []*model {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.children))
}

func (m *model) Close() (err error) {
	m.closeOnce.Do(func() {
		m.mu.Lock()
		closing := m.closing
		m.mu.Unlock()
		if closing != nil {
			err = closing()
		}
		err = errors.Join(err, m.finishQueued())
		if m.state.Or(stateClosed)&stateRunning == 0 {
			close(m.idle)
		} else {
			m.abort(ErrClosed, backend.ErrClosedInCall)
		}
		done := make(chan error, 1)
		go func() { done <- m.release() }()
		if err = errors.Join(err, m.awaitRelease(done)); err != nil {
			err = fmt.Errorf("kolo: Close: %w", err)
		}
	})
	return err
}

// awaitRelease bounds only the wait for calls, as a backend bounds its own Close.
func (m *model) awaitRelease(done <-chan error) error {
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(closeWait):
		}
		if m.stillRunning() {
			m.abort(ErrClosed, backend.ErrClosedInCall) // which may be a group's
			return fmt.Errorf("a call did not return within %v; the model is released when it does", closeWait)
		}
	}
}

// stillRunning reports whether a call is still running on m or one of its groups that is closed.
func (m *model) stillRunning() bool {
	state := m.state.Load() & stateRunning
	return state&stateClosed != 0 && state != stateClosed || slices.ContainsFunc(m.groups(), (*model).stillRunning)
}

// release closes the groups and then the connection, once no call uses them.
func (m *model) release() error {
	defer close(m.gone)
	<-m.idle
	m.inheritAbort()
	var errs []error
	children := m.groups()
	for _, child := range children {
		errs = append(errs, child.Close())
	}
	for _, child := range children {
		<-child.gone // its Close may have stopped waiting
	}
	if m.queue != nil {
		errs = append(errs, m.queue.Close())
	}
	m.closeRecord()
	m.mu.Lock()
	m.released = true
	if m.sampler != nil {
		m.sampler.timer.Stop()
	}
	m.mu.Unlock()
	if m.watcher != nil {
		m.watcher.server.Withdraw()
	}
	m.scratch = scratch{}
	if m.conn != nil {
		errs = append(errs, m.conn.Close())
	}
	if m.tracer != nil && m.parent == nil {
		m.tracer.Close()
	}
	if m.watcher != nil {
		m.watcher.server.Close()
	}
	if p := m.parent; p != nil {
		p.mu.Lock()
		p.retired.addCounts(m.stats())
		delete(p.children, m)
		p.mu.Unlock()
	}
	return errors.Join(errs...)
}
