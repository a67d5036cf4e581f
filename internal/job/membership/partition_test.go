package membership

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kolo-go/kolo/internal/job/env"
)

// A cluster runs the real state machines of coordinators and workers over a network that it
// delays, cuts and resets. Only the sockets, the worlds and the training loop are its own.
type cluster struct {
	*rand.Rand
	size    Size
	mode    env.Mode
	gentle  bool // workers die only by a kill that the one coordinator sees
	now     int  // in beats
	procs   []*proc
	coords  []*coord
	worlds  []*world // in the order of their rounds
	commits map[jobStep]commit
	goal    int // the step after which the training function returns, or 0
	fault   string
	counts  map[string]int
	tender  int      // for this many more actions a round is fresh, and faults are likelier
	log     []string // printed after a fault
}

const (
	beat    = 250 * time.Millisecond
	silence = 8 // beats, after which one end gives a connection up
)

type jobStep struct {
	job  int64
	step int
}

// A commit is a step's result, which stands for the worlds that made it and all before it.
type commit struct {
	step int
	sum  uint64
}

type coord struct {
	state
	side     int
	dead     bool
	finished bool
	links    []*link
}

// A link is a session.
type link struct {
	session
	p       *proc
	c       *coord
	w       *worker
	up      []message
	down    []view
	closed  bool // at the worker's end
	fin     bool // as by its death
	hungUp  bool // at the coordinator's end
	stalled int  // beats
}

func (c *cluster) check(ok bool, format string, args ...any) {
	if !ok && c.fault == "" {
		c.fault = fmt.Sprintf(format, args...)
	}
}

func (c *cluster) logf(format string, args ...any) {
	if c.log != nil {
		c.log = append(c.log, fmt.Sprint(c.now, " ", fmt.Sprintf(format, args...)))
	}
}

func (c *cluster) startCoordinator(side int) {
	c.logf("coordinator %d starts on side %d", len(c.coords)+1, side)
	self := int64(len(c.coords) + 1)
	c.coords = append(c.coords, &coord{state: newOpenState(c.size, self, uint64(self)<<32), side: side})
}

func (c *cluster) running() []*coord {
	return slices.DeleteFunc(slices.Clone(c.coords), func(k *coord) bool { return k.dead })
}

func (c *cluster) alive() []*proc {
	return slices.DeleteFunc(slices.Clone(c.procs), func(p *proc) bool { return p.dead })
}

func (l *link) open() bool { return l.p.side == l.c.side && !l.p.vanished }

// serve does one thing that a coordinator's end of a session would.
func (c *cluster) serve(l *link) {
	k := l.c
	switch {
	case l.hungUp:
		return
	case !l.open() && l.stalled < silence:
		return
	case !l.open():
		if l.hungUp = true; l.w != nil {
			k.silent(l.w, time.Second)
			k.detach(l.w, false)
		}
	case len(l.up) == 0 && !l.closed:
		return
	case len(l.up) == 0 || l.up[0].Op == opGone:
		if l.hungUp = true; l.w != nil {
			k.detach(l.w, l.fin || len(l.up) > 0)
		}
	case l.w != nil:
		k.hear(l.w, l.up[0])
		l.up = l.up[1:]
	default:
		var refusal string
		if l.w, refusal = k.attach(l.up[0].Hello); l.w == nil {
			l.down, l.hungUp = append(l.down, view{Refused: refusal}), true
		}
		l.up = l.up[1:]
	}
	c.perform(k)
}

func (c *cluster) perform(k *coord) {
	todo := k.ready()
	if todo.admit != nil {
		c.admit(k, todo.admit)
	}
	for _, w := range todo.tell {
		l := k.links[slices.IndexFunc(k.links, func(l *link) bool { return l.w == w })]
		l.down = append(l.down, l.trim(w.view))
	}
	for _, w := range c.worlds {
		w.failed = w.failed || todo.loss != nil && w.by == k
	}
	if todo.admit != nil {
		c.worlds[len(c.worlds)-1].failed = false
	}
	for _, e := range todo.events {
		c.logf("coordinator %d: %v", k.self, e)
		switch e.Kind {
		case Over:
			k.dead, k.finished = true, k.cause == ""
		case GivenUp:
			c.counts["given up: "+strings.Join(strings.Fields(e.Why)[:3], " ")]++
		}
	}
}

func (c *cluster) admit(k *coord, ids []int) {
	w := &world{job: k.history.Job, generation: k.generation, round: k.rounds, by: k}
	for _, id := range ids {
		w.members = append(w.members, &seat{p: c.procs[id]})
	}
	interim := k.members[0].view.Assignment.Interim
	c.check(interim || len(ids) >= c.size.Min && len(ids) <= max(c.size.Max, 2), "a world of %d", len(ids))
	for rank, id := range ids {
		c.check(c.mode == env.Elastic || interim || c.procs[id].Rank == rank, "a rank has moved")
	}
	if interim {
		c.counts["interim worlds"]++
	}
	if w.round == 1 && len(c.worlds) > 0 {
		c.counts["later jobs"]++
		c.check(!slices.ContainsFunc(c.alive(), func(p *proc) bool { return p.job() != 0 && p.side == k.side && p.link == nil && p.ignored > 1 }),
			"a new job began within reach of an old one")
	}
	for _, older := range c.worlds {
		older.failed = older.failed || older.by == k
	}
	c.worlds, c.tender = append(c.worlds, w), 8*len(ids)
}

// schedule starts workers as a scheduler would. It takes those that it cannot reach for dead.
func (c *cluster) schedule(side int) {
	here := slices.DeleteFunc(c.alive(), func(p *proc) bool { return p.side != side || p.leaving })
	for seat := range c.size.Max {
		if c.mode == env.Elastic && seat >= len(here) || c.mode == env.Respawn && !slices.ContainsFunc(here, func(p *proc) bool { return p.Rank == seat }) {
			c.startWorker(side, seat)
		}
	}
}

func (c *cluster) upset() {
	alive, running := c.alive(), c.running()
	if len(running) == 0 {
		c.gentle = false
		c.startCoordinator(c.IntN(2))
		return
	} else if len(alive) == 0 {
		c.schedule(running[0].side)
		return
	}
	p, k := alive[c.IntN(len(alive))], running[c.IntN(len(running))]
	kind := c.IntN(17)
	if c.gentle {
		kind %= 4
	}
	c.logf("upset %d, of worker %d or coordinator %d", kind, p.id, k.self)
	switch kind {
	case 0, 1:
		p.exit(c.gentle || c.IntN(10) > 0)
	case 2:
		c.schedule(k.side)
	case 3:
		if c.mode == env.Elastic {
			p.leaving = true
			p.send(message{Op: opLeave})
		}
	case 4:
		p.vanished = true
		p.exit(false)
	case 5, 6: // a partition, or another
		for _, p := range alive {
			p.side, p.ignored = c.IntN(2), 0
			c.logf("worker %d is on side %d", p.id, p.side)
		}
	case 7:
		for _, p := range alive {
			p.side, p.ignored = k.side, 0
		}
	case 8, 9, 10: // the next may be on the other side
		k.dead = true
		if c.IntN(3) > 0 {
			c.startCoordinator(c.IntN(2))
		}
	case 11: // the old one lives on
		c.startCoordinator(c.IntN(2))
	case 12:
		c.startWorker(c.IntN(2), c.IntN(c.size.Max))
	case 14, 15: // the scheduler cuts a worker off and replaces it, or finds it again
		p.side, p.ignored = 1-p.side, 0
		c.schedule(k.side)
	case 16: // the coordinator turns up on the other side, among the workers that it had lost
		k.dead = true
		c.startCoordinator(1 - k.side)
		c.schedule(1 - k.side)
	case 13: // a reset, which loses what was on its way
		if l := p.link; l != nil {
			l.up, l.down = nil, nil
			p.hangUp()
		}
	}
}

// pass lets a beat go by, in which faults may strike between any two actions.
func (c *cluster) pass(faults *int) {
	c.now++
	alive := c.alive()
	for range 6 * len(alive) {
		c.tender--
		if *faults > 0 && (c.IntN(40*len(alive)) == 0 || c.tender > 0 && c.IntN(10*len(alive)) == 0) {
			for more := true; more && *faults > 0; more = c.IntN(3) == 0 {
				*faults--
				c.upset()
			}
		}
		p := alive[c.IntN(len(alive))]
		if p.link != nil && !p.link.c.dead && c.IntN(3) > 0 {
			c.serve(p.link)
		}
		c.act(p)
	}
	for _, k := range c.running() {
		for _, l := range k.links {
			if l.closed || !l.open() {
				c.serve(l)
			}
		}
		if !k.dead {
			k.tick(beat)
			c.perform(k)
		}
		k.links = slices.DeleteFunc(k.links, func(l *link) bool { return l.hungUp })
		for _, l := range k.links {
			if l.closed {
				l.age()
			}
		}
	}
	for _, p := range c.alive() {
		p.age()
	}
}

func (l *link) age() {
	if l.stalled++; l.open() {
		l.stalled = 0
	}
}

// quorate reports whether the workers on side 0 must be able to go on with the first job. It asks
// for a plain majority of every world that may have started, and leaves out what a coordinator may know more.
func (c *cluster) quorate() bool {
	there := func(s *seat) bool { return !s.p.dead && !s.p.leaving && s.p.side == 0 && !s.p.doomed() }
	worlds := slices.DeleteFunc(slices.Clone(c.worlds), func(w *world) bool { return w.job != c.worlds[0].job })
	var base, last *world
	for _, w := range worlds {
		for _, s := range w.members {
			if s.done > 0 && there(s) && (base == nil || w.round > base.round) {
				base = w
			}
			if s.done > 0 && (last == nil || w.round > last.round) {
				last = w
			}
		}
	}
	holds := func(s *seat) bool { return there(s) && !s.p.Empty.Load() }
	if base == nil || !slices.ContainsFunc(base.members, holds) || !slices.ContainsFunc(last.members, holds) {
		return false
	}
	for _, w := range worlds {
		n := len(slices.DeleteFunc(slices.Clone(w.members), func(s *seat) bool { return !there(s) }))
		if (w == base || w.round > base.round) && (n == 0 || 2*n <= len(w.members) && !c.gentle) {
			return false
		}
	}
	return true
}

// run returns what went wrong. After the faults, side 0 has the one coordinator, and the other side may stay cut off.
func (c *cluster) run() string {
	faults := 1 + c.IntN(20)
	c.startCoordinator(0)
	c.schedule(0)
	for none := 0; len(c.commits) == 0 && c.now < 100; {
		if c.IntN(8) == 0 {
			c.pass(&faults)
		} else {
			c.pass(&none)
		}
	}
	for faults > 0 && c.fault == "" {
		if c.pass(&faults); len(c.alive()) == 0 {
			c.schedule(0)
		}
	}
	healed := c.IntN(2) == 0
	for _, p := range c.procs {
		if healed {
			p.side, p.ignored = 0, 0
		}
	}
	c.logf("the faults end; all sides are joined: %t", healed)
	running := c.running()
	for i, k := range running {
		k.side, k.dead = 0, i < len(running)-1
	}
	for range 2 * silence { // what has been decided is delivered
		c.pass(&faults)
	}
	if len(c.worlds) == 0 || !c.quorate() {
		for range 4 * silence {
			c.pass(&faults)
		}
		c.counts["no quorum"]++
		return c.fault
	}
	for at := range maps.Keys(c.commits) {
		c.goal = max(c.goal, at.step+2)
	}
	c.goal = cmp.Or(c.goal, 2)
	for end := c.now + 400; c.fault == "" && !slices.ContainsFunc(c.coords, func(k *coord) bool { return k.finished }); c.pass(&faults) {
		if len(c.running()) == 0 { // as after one has begun a younger job
			c.startCoordinator(0)
		}
		k := c.running()[0]
		if c.now%8 == 0 && !k.state.finished {
			c.schedule(0)
		}
		if c.now == end {
			c.check(false, "a quorum could talk, and the job did not end: %v", k.status())
		}
	}
	reached := slices.ContainsFunc(slices.Collect(maps.Keys(c.commits)), func(at jobStep) bool { return at.job == c.worlds[0].job && at.step >= c.goal })
	c.check(reached, "the first job did not go on")
	c.counts["went on"]++
	return c.fault
}

func newCluster(seed uint64, counts map[string]int) *cluster {
	c := &cluster{Rand: rand.New(rand.NewPCG(seed, 1)), mode: env.Elastic, commits: map[jobStep]commit{}, counts: counts, gentle: seed%8 == 7}
	c.size = Size{Max: 1 + c.IntN(7), Timeout: time.Hour}
	if c.size.Min = 1 + c.IntN(1+c.IntN(c.size.Max)); seed%5 == 0 {
		c.mode, c.size.Min = env.Respawn, c.size.Max
	}
	return c
}

func TestNoTwoWorldsCommitAndAQuorumGoesOn(t *testing.T) {
	counts := map[string]int{}
	for seed := range uint64(10_000) {
		if newCluster(seed, counts).run() != "" {
			c := newCluster(seed, counts)
			c.log = []string{fmt.Sprintf("seed %d, %v of %d to %d", seed, c.mode, c.size.Min, c.size.Max)}
			fault := c.run()
			t.Fatalf("%s\n%s", strings.Join(c.log, "\n"), fault)
		}
	}
	t.Log(counts)
	for outcome, least := range map[string]int{"went on": 4000, "no quorum": 500, "interim worlds": 5, "later jobs": 5, "came back stale": 100, "parted": 100} {
		assert.Greater(t, counts[outcome], least, outcome)
	}
}
