package membership

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/testutil/scripttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// TestScripts plays the scripts in testdata. The events are:
//
//	new MODE LEAST N       a job that expects workers 0 to N-1, with limits of 9s (start) and 3s (collective)
//	running MODE LEAST N   the same, once all have started and met
//	wait SECONDS           time passes
//	connect ID ATTEMPT     a process says hello
//
// and these, each with a list of ids:
//
//	expect, start, replace, die, exit, remove        from the launcher
//	enter, enter-empty, vote, quit, overdue, giveup  from the worker, which connects first if need be
//	late-enter, late-giveup                          from the attempt that was last replaced
//	silent, disconnect                               from the worker's session
func TestScripts(t *testing.T) {
	scripttest.Run(t, func(s *scripttest.Script) func(string, []string) { return (&player{Script: s}).play })
}

func newState(mode env.Mode, least, n int) *state {
	s := &state{mode: mode, least: least}
	for id := range n {
		s.expect(id, 0, fmt.Sprint("host", id))
	}
	return s
}

// A player gives a script's events to a state machine, and writes down its actions.
type player struct {
	*state
	*scripttest.Script
	seen     map[*worker]view
	replaced *worker
}

func (p *player) play(event string, args []string) {
	switch event {
	case "new", "running":
		mode := map[string]env.Mode{"respawn": env.Respawn, "elastic": env.Elastic}[args[0]]
		p.state, p.seen = newState(mode, p.Number(args[1]), p.Number(args[2])), map[*worker]view{}
		p.limits = Limits{Start: 9 * time.Second, Collective: 3 * time.Second}
		if event == "running" {
			p.Quiet = true
			for _, id := range ids(p.workers) {
				p.started(id)
				p.give("enter", id)
				p.act()
			}
		}
	case "wait":
		for range p.Number(args[0]) {
			p.tick(time.Second)
			p.act()
		}
	case "connect":
		if _, refusal := p.attach(hello{ID: p.Number(args[0]), Attempt: p.Number(args[1])}); refusal != "" {
			p.Action("refused: %s", refusal)
		}
	default:
		for _, id := range args {
			p.give(event, p.Number(id))
			p.act()
		}
	}
}

var ops = map[string]op{
	"enter": opEnter, "enter-empty": opEnter, "vote": opVote, "quit": opQuit, "overdue": opOverdue, "giveup": opGiveUp,
}

func (p *player) give(event string, id int) {
	w := p.find(id)
	if rest, ok := strings.CutPrefix(event, "late-"); ok {
		event, w = rest, p.replaced
	}
	switch event {
	case "expect":
		p.expect(id, 0, "")
	case "start":
		p.started(id)
	case "replace":
		p.replaced = w
		if attempt, ok := p.replace(id, "killed"); ok {
			p.Action("launcher: start %d as attempt %d", id, attempt)
		}
	case "die":
		p.drop(id, "killed", true)
	case "exit":
		p.drop(id, "it exited", false)
	case "remove":
		p.remove(id)
	case "silent":
		p.silent(w, time.Second)
	case "disconnect":
		p.detach(w, true)
	default:
		require.Contains(p.T, ops, event)
		p.attach(hello{ID: id, Attempt: w.attempt})
		why := map[string]string{"overdue": "9s"}[event]
		p.hear(w, message{Op: ops[event], Call: w.call + 1, Generation: w.view.Assignment.Generation, Why: why, Empty: event == "enter-empty"})
	}
}

func (p *player) act() {
	todo := p.ready()
	if todo.admit != nil {
		p.Action("rendezvous: admit %v", todo.admit)
	}
	if todo.loss != nil {
		p.Action("rendezvous: fail, as rank %d left: %s", todo.loss.Rank, todo.loss.Why)
	}
	for _, w := range todo.tell {
		p.Action("worker %d: %s", w.id, describe(p.seen[w], w.view))
		p.seen[w] = w.view
	}
	for _, e := range todo.events {
		p.Action("launcher: %s", map[EventKind]string{
			Met:      fmt.Sprintf("%v met in round %d", e.IDs, e.Round),
			Short:    fmt.Sprintf("%v are too few", e.IDs),
			Stuck:    fmt.Sprintf("kill attempt %d of %d: %s", e.Attempt, e.ID, e.Why),
			Finished: "finished",
			GivenUp:  "given up: " + e.Why,
		}[e.Kind])
	}
}

// describe words what is new in a view.
func describe(old, v view) string {
	var news []string
	add := func(is bool, format string, args ...any) {
		if is {
			news = append(news, fmt.Sprintf(format, args...))
		}
	}
	add(v.Assignment != old.Assignment, "rank %d of %d", v.Assignment.Rank, v.Assignment.Size)
	add(v.Assignment == old.Assignment && v.Answered != old.Answered, "done is %t", v.Done)
	add(v.Change != old.Change, "pending: %s", []string{"nothing", "added", "removed", "added and removed"}[v.Change])
	add(v.Loss != old.Loss && v.Loss.Why != "", "lost rank %d: %s", v.Loss.Rank, v.Loss.Why)
	add(v.Removed != old.Removed, "dismissed")
	add(v.GivenUp != old.GivenUp, "given up: %s", v.GivenUp)
	add(v.Refused != old.Refused, "refused: %s", v.Refused)
	return strings.Join(news, "; ")
}
