package elastic_test

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/distributed/elastic"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/coord/rejoin"
	"github.com/kolo-go/kolo/internal/job/membership"
)

var errKilled = errors.New("killed")

// fate is what befalls one generation.
type fate struct {
	victims  []int // the ranks that die
	transfer int   // in which, counted from 0; after the last, they die in Finish
	lucky    int   // a bit for each other rank that still completes that transfer
	arrivals int   // workers that are announced during it, and join the next
}

// sim is a launcher for workers that are goroutines.
type sim struct {
	fates []fate
	work  func(w *worker) error

	mu       sync.Mutex
	changed  *sync.Cond
	all      sync.WaitGroup
	alive    []*worker // oldest first
	rounds   int
	broken   bool // the current generation
	finished bool
	givenUp  error
	ended    []error // by id
	kills    int     // generations in which a victim died before Finish
}

type worker struct {
	*sim
	id             int
	late           bool
	waiting, voted bool
	world          distributed.ComputationModel
	fate           fate
}

// simulate runs a job that starts with n workers.
func simulate(n int, fates []fate, work func(w *worker) error) *sim {
	s := &sim{fates: fates, work: work}
	s.changed = sync.NewCond(&s.mu)
	s.mu.Lock()
	s.start(n)
	s.mu.Unlock()
	s.all.Wait()
	return s
}

func (s *sim) start(n int) {
	for range n {
		w := &worker{sim: s, id: len(s.ended), late: s.rounds > 0}
		s.alive, s.ended = append(s.alive, w), append(s.ended, nil)
		s.all.Go(func() {
			err := s.work(w)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.alive = slices.DeleteFunc(s.alive, func(other *worker) bool { return other == w })
			s.ended[w.id], s.broken = err, s.broken || w.world != nil
			s.changed.Broadcast()
		})
	}
}

func (w *worker) option() elastic.Option { return func(c *rejoin.Config) { c.Membership = w } }

func (w *worker) Join(context.Context) (distributed.ComputationModel, error) {
	_ = w.Leave(nil)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting, w.voted, w.broken = true, false, w.broken || w.world != nil
	w.changed.Broadcast()
	for w.waiting {
		switch {
		case w.finished || w.givenUp != nil:
			return nil, elastic.ErrRemoved
		case slices.ContainsFunc(w.alive, func(other *worker) bool { return !other.waiting }):
			w.changed.Wait()
		default:
			if err := w.round(); err != nil {
				return nil, err
			}
		}
	}
	return w.world, nil
}

func (s *sim) round() error {
	var f fate
	if s.rounds < len(s.fates) {
		f = s.fates[s.rounds]
	}
	models, err := inproc.New(len(s.alive))
	if err != nil {
		return err
	}
	var once sync.Once
	counted := func() { once.Do(func() { s.mu.Lock(); s.kills++; s.mu.Unlock() }) }
	for rank, w := range s.alive {
		if w.world, err = distributed.New(&mortal{under: models[rank], fate: f, died: counted}, "mortal"); err != nil {
			return err
		}
		w.waiting, w.fate = false, f
	}
	s.rounds, s.broken = s.rounds+1, false
	s.start(f.arrivals)
	s.changed.Broadcast()
	return nil
}

func (w *worker) Leave(cause error) error {
	if w.world == nil {
		return nil
	}
	if cause != nil {
		w.world.Abort(cause)
	}
	return w.world.Close()
}

func (w *worker) Recovers() bool { return true }
func (w *worker) Synced()        { w.late = false }
func (w *worker) Late() bool     { return w.late }

// Pending tells only the last rank, and only where nobody dies.
func (w *worker) Pending() rejoin.Change {
	if w.fate.arrivals > 0 && w.fate.victims == nil && w.world.Rank() == w.world.WorldSize()-1 {
		return membership.Added
	}
	return 0
}

func (w *worker) Finish(context.Context) (bool, error) {
	if slices.Contains(w.fate.victims, w.world.Rank()) {
		return false, errKilled
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.voted = true
	if !w.broken && !slices.ContainsFunc(w.alive, func(other *worker) bool { return other.world != nil && !other.voted }) {
		w.finished = true
		w.changed.Broadcast()
	}
	for !w.finished && !w.broken {
		w.changed.Wait()
	}
	return w.finished, nil
}

func (w *worker) GiveUp(_ context.Context, cause error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.givenUp = cause
	w.changed.Broadcast()
	return nil
}

// mortal is a connection whose fatal transfer ends for some ranks, and leaves
// garbage in the others' buffers. An inproc call ends for all or for none.
type mortal struct {
	under     distributed.ComputationModel
	fate      fate
	died      func()
	transfers int
}

func (c *mortal) Rank() int                 { return c.under.Rank() }
func (c *mortal) Topology() groups.Topology { return c.under.Topology() }
func (c *mortal) Close() error              { return c.under.Close() }
func (c *mortal) Abort(cause error)         { c.under.Abort(errors.New(cause.Error())) }

func (c *mortal) AllGather(ctx context.Context, buf []byte, bounds []int) error {
	parts, err := distributed.AllGather(ctx, c.under, buf[bounds[c.Rank()]:bounds[c.Rank()+1]])
	copy(buf[bounds[0]:], slices.Concat(parts...))
	return c.end(buf, err)
}

func (c *mortal) Broadcast(ctx context.Context, buf []byte, root int) error {
	if err := distributed.Broadcast(ctx, c.under, buf, root); err != nil || root == c.Rank() {
		return c.end(nil, err)
	}
	return c.end(buf, nil)
}

func (c *mortal) Split(context.Context, groups.Set) (driver.Conn, error) {
	return nil, distributed.ErrUnsupported
}

func (c *mortal) end(received []byte, err error) error {
	if c.transfers++; err != nil || c.transfers-1 != c.fate.transfer || c.fate.victims == nil {
		return err
	}
	if slices.Contains(c.fate.victims, c.Rank()) {
		c.died()
		return errKilled
	}
	if c.fate.lucky>>c.Rank()&1 == 1 {
		return nil
	}
	for i := len(received) / 2; i < len(received); i++ {
		received[i] = 0xA5
	}
	return &distributed.PeerError{Rank: c.fate.victims[0], Err: errors.New("it died")}
}

func (w *worker) Attend() func(error) { return func(error) {} }

func (w *worker) Part(context.Context, distributed.ComputationModel) error { return nil }
