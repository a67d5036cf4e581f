package membership

import (
	"io"
	"slices"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/job/env"
)

// A proc is a worker's process in a cluster. It runs the loop of package elastic.
type proc struct {
	*Worker
	side           int
	dead, vanished bool
	link           *link
	ignored        int // beats without a link, on its present side
	parting        int // beats since it was told to leave

	asked op // the call that awaits its answer, or opHello for none
	world *world
	seat  *seat
	held  commit
}

// A world's collectives are numbered: 1 starts it, 2 shares the state, and each pair
// that follows is the two votes of a commit. A member ends one only if all have begun it.
type world struct {
	job        int64
	generation uint64
	round      int
	by         *coord
	members    []*seat
	failed     bool // its rendezvous has
	met        bool
}

type seat struct {
	p           *proc
	begun, done int
	left        bool
	leaving     bool // as it told the others
	offer       commit
	changes     map[int]bool // by collective
	stalled     int
}

func (c *cluster) startWorker(side, seat int) {
	w := NewWorker(env.Launch{Job: driver.Job{Rank: seat}, Membership: env.Membership{Mode: c.mode, Coordinated: true}})
	w.Close() // no goroutine will use its context
	w.id = len(c.procs)
	c.logf("worker %d starts on side %d, for seat %d", w.id, side, seat)
	w.Empty.Store(true)
	p := &proc{Worker: w, side: side}
	c.procs = append(c.procs, p)
	p.ask(opEnter)
}

func (p *proc) job() int64 {
	if p.view.History == nil {
		return 0
	}
	return p.view.History.Job
}

// doomed reports whether the process is about to exit.
func (p *proc) doomed() bool {
	last := func(v view) bool { return v.GivenUp+v.Refused != "" || v.Removed }
	return last(p.view) || p.link != nil && slices.ContainsFunc(p.link.down, last) || p.missed && p.Mode == env.Respawn
}

func (p *proc) send(m message) {
	if m = p.stamp(m); p.link != nil {
		p.link.up = append(p.link.up, m)
	}
}

func (p *proc) ask(o op) {
	if o == opEnter && p.seat != nil {
		p.seat.left, p.seat, p.world = true, nil, nil
	}
	p.asked = o
	p.calls++
	p.send(message{Op: o, Call: p.calls, Generation: p.view.Assignment.Generation})
}

func (p *proc) hangUp() {
	p.link.closed, p.link = true, nil
	p.goOffline(io.EOF)
}

func (p *proc) exit(fin bool) {
	if p.dead = true; p.link != nil {
		p.link.closed, p.link.fin = true, fin
	}
}

func (p *proc) age() {
	if p.ignored++; p.link != nil {
		p.ignored = 0
		p.link.age()
	}
	if p.seat != nil {
		p.seat.stalled++
	}
	if p.leaving {
		if p.parting++; p.parting > int(partingTime/beat) {
			p.exit(true)
		}
	}
}

// converse does what the goroutine of a worker's session would.
func (c *cluster) converse(p *proc) {
	switch l := p.link; {
	case p.view.GivenUp+p.view.Refused != "" || p.view.Removed:
	case l == nil:
		here := slices.DeleteFunc(c.running(), func(k *coord) bool { return k.side != p.side })
		if len(here) == 0 {
			return
		}
		k := here[c.IntN(len(here))]
		p.link = &link{p: p, c: k, up: p.greeting()}
		k.links = append(k.links, p.link)
	case l.open() && len(l.down) > 0 && (!l.c.dead || l.c.cause != "" || c.IntN(4) > 0):
		v := l.down[0]
		c.check(v.check() == nil, "a bad view: %+v", v)
		p.take(v)
		if l.down = l.down[1:]; v.GivenUp+v.Refused != "" || v.Removed {
			p.send(message{Op: opGone})
		}
	case l.open() && (l.c.dead || l.hungUp), l.stalled >= silence+c.IntN(silence):
		p.hangUp()
	}
}

func (c *cluster) act(p *proc) {
	if p.dead {
		return
	}
	c.converse(p)
	switch v := p.view; {
	case p.asked == opHello:
		c.work(p)
	case v.Answered == p.calls && p.asked == opEnter:
		c.enter(p, v.Assignment)
	case v.Answered == p.calls && !v.Done:
		p.ask(opEnter)
	case v.Answered == p.calls, v.GivenUp+v.Refused != "", v.Removed:
		p.exit(true)
	}
}

func (c *cluster) enter(p *proc, a Assignment) {
	if _, replaced := p.accept(a); replaced {
		p.exit(true)
		return
	}
	if a.Stale && p.worked {
		c.counts["came back stale"]++
	}
	p.asked, p.world = opHello, c.worlds[slices.IndexFunc(c.worlds, func(w *world) bool { return w.generation == a.Generation })]
	p.seat = p.world.members[a.Rank]
	c.check(p.seat.p == p && a.Size == len(p.world.members), "a worker and its coordinator differ on a round")
	p.seat.changes = map[int]bool{}
}

// work takes a member one step through its world's collectives.
func (c *cluster) work(p *proc) {
	w, s := p.world, p.seat
	if s.done == 0 && (p.view.Loss.Why != "" || !w.met && (w.failed || w.by.dead)) {
		p.send(message{Op: opQuit, Why: "it could not start"})
		p.ask(opEnter)
		return
	}
	if s.begun == s.done {
		if s.done == 0 && p.side != w.by.side {
			return
		}
		s.begun, s.leaving = s.begun+1, p.leaving
		s.stalled, s.changes[s.begun] = 0, p.member.Pending() != 0 && (p.Mode == env.Elastic || p.doomed())
		if s.offer = offerOf(s, p); s.begun == 2 {
			_, superseded := c.commits[jobStep{w.job, s.offer.step + 1}]
			c.check(s.offer.step < 0 || !superseded, "worker %d offers step %d, which is out of date", p.id, s.offer.step)
		} else if s.begun == 1 {
			w.met = !slices.ContainsFunc(w.members, func(other *seat) bool { return other.begun == 0 })
		}
	}
	complete, lost := true, false
	for _, other := range w.members {
		far := other.p.side != p.side || other.p.vanished
		complete = complete && other.begun >= s.begun && !far
		lost = lost || w.met && (far && s.stalled >= silence || !far && (other.p.dead || other.left))
	}
	switch {
	case lost && s.leaving && s.begun > 2 && s.begun%2 == 0: // the others may have heard that it leaves
		p.exit(true)
	case lost && (!complete || s.begun > 1 && !w.ends(s) && c.IntN(2) == 0):
		c.fail(p)
	case complete:
		s.done++
		c.finishCall(p)
	}
}

// offerOf returns what a member brings to the sharing of the state.
func offerOf(s *seat, p *proc) commit {
	switch {
	case s.begun != 2:
		return s.offer
	case p.Empty.Load() && p.member.Since > 1:
		return commit{step: -1}
	}
	return p.held
}

// ends reports whether the members have all that they need of each other, because the world ends in order with this call.
func (w *world) ends(s *seat) bool {
	return !slices.ContainsFunc(w.members, func(other *seat) bool { return (other.p.dead || other.left) && other.done < s.begun })
}

func (c *cluster) fail(p *proc) {
	for rank, other := range p.world.members {
		switch {
		case other.p.side != p.side || other.p.vanished:
			p.member.Saw(rank, false)
		case other.p.dead && !other.left && other.done > 0 && c.IntN(4) > 0:
			p.member.Saw(rank, true)
		}
	}
	if p.seat.done == 0 {
		p.send(message{Op: opQuit, Why: "it could not start"})
	}
	p.ask(opEnter)
}

func (c *cluster) finishCall(p *proc) {
	w, s := p.world, p.seat
	switch {
	case s.done == 1:
		c.logf("worker %d starts round %d", p.id, w.round)
		if p.member.started(); p.member.Interim {
			p.ask(opEnter)
		}
	case s.done == 2:
		newest := slices.MaxFunc(w.members, func(a, b *seat) int { return a.offer.step - b.offer.step }).offer
		if newest.step < 0 {
			p.asked = opGiveUp
			p.calls++
			p.send(message{Op: opGiveUp, Why: "the state is lost"})
			return
		}
		p.held = newest
		p.Empty.Store(false)
		if earlier, known := c.commits[jobStep{w.job, newest.step}]; known {
			c.check(earlier == newest, "round %d went on from a step %d that was not the committed one", w.round, newest.step)
		}
	case s.done%2 == 1:
		p.held = commit{p.held.step + 1, p.held.sum*1099511628211 + w.generation}
	default:
		at := jobStep{w.job, p.held.step}
		earlier, known := c.commits[at]
		c.check(!known || earlier == p.held, "two worlds committed step %d", at.step)
		c.commits[at] = p.held
		if c.goal > 0 && at.step >= c.goal {
			p.ask(opVote)
		} else if slices.ContainsFunc(w.members, func(other *seat) bool { return other.changes[s.done] }) {
			c.part(p)
		}
	}
}

// part ends a generation at a commit, where the members tell each other who leaves. One may fail to hear it.
func (c *cluster) part(p *proc) {
	w, own := p.world, p.seat
	leaving := p.leaving
	p.leaving = own.leaving
	_ = p.member.Part(func(bool) (all []bool, err error) {
		for _, s := range w.members {
			if all = append(all, s.leaving); s.done < own.done && (s.left || !s.leaving && c.IntN(20) == 0) {
				return nil, io.EOF
			}
		}
		return all, nil
	})
	if p.leaving = leaving; p.parted {
		c.counts["parted"]++
		p.exit(c.IntN(2) == 0)
		return
	}
	p.ask(opEnter)
}
