package supervisor

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/hostlist"
	"github.com/kolo-go/kolo/internal/job/membership"
	"github.com/kolo-go/kolo/internal/testutil/scripttest"
)

// TestScripts runs the scripts in testdata. The events are:
//
//	job HOST... [KEY=VALUE...]  a new run, with a rank on each HOST; "here" is this one, and "nodeN" a launcher's
//	running HOST... [...]       the same, and its hosts are ready; the actions are not shown
//	ready H | ended H [ERROR]   of host number H; an ERROR that starts with "lacks" is a missing program
//	exit R STATUS [bystander] [lost=R] [children]  the process of rank R ends and, unless it has children, is gone
//	gone R | noexec R | nostart R
//	wait DURATION | signal NAME | cancel | output-failed
//	met ROUND ID... | short | finished | given-up WHY | stuck ID ATTEMPT WHY   of the membership
//	discover HOST:SLOTS... | discover ! ERROR
//	note NODE KIND ... | lost NODE                                             of a peer
//
// When the supervisor is done, the run is finished and its result is shown. The report
// period is 3s, and the grace periods are 5s after a failure and 30s after a stop.
func TestScripts(t *testing.T) {
	scripttest.Run(t, func(s *scripttest.Script) func(string, []string) { return (&script{file: s}).event })
}

type script struct {
	*Supervisor
	file     *scripttest.Script
	finished bool
}

func (s *script) duration(word string) time.Duration {
	d, err := time.ParseDuration(word)
	require.NoError(s.file, err)
	return d
}

func (s *script) hostList(words []string) (list []hostlist.Host) {
	for _, word := range words {
		name, slots, _ := strings.Cut(word, ":")
		list = append(list, hostlist.Host{Name: name, Slots: s.file.Number(slots)})
	}
	return list
}

func (s *script) spec(id int, host string) (Spec, error) {
	spec := Spec{ID: id, Host: host, Listed: host}
	if node, isNode := strings.CutPrefix(host, "node"); isNode {
		spec.Node = s.file.Number(node)
	} else if host != "here" {
		spec.Remote = host
	}
	return spec, nil
}

func (s *script) begin(args []string) {
	c := Config{
		Host: "here", Report: 3 * time.Second, Grace: env.Grace{Stopped: 30 * time.Second, Ended: 5 * time.Second},
		Blame: func(rank int, host string, err error) error {
			return fmt.Errorf("rank %d on %s failed: %w", rank, host, err)
		},
	}
	e := &Elastic{Max: 99, Timeout: time.Minute, Plan: s.spec, Random: func(time.Duration) time.Duration { return 0 }}
	numbers := map[string]*int{
		"node": &c.Node, "restarts": &c.Restarts, "max-restarts": &c.MaxRestarts, "max-respawns": &c.MaxRespawns,
		"elastic": &e.Initial, "min": &e.Min, "max": &e.Max, "reset-limit": &e.ResetLimit,
	}
	var ranks []Spec
	for _, arg := range args {
		switch key, value, isSetting := strings.Cut(arg, "="); {
		case !isSetting:
			spec, _ := s.spec(len(ranks), arg)
			ranks = append(ranks, spec)
		case key == "hosts":
			e.Hosts = s.hostList(strings.Split(value, ","))
		case key == "cooldown":
			least, most, _ := strings.Cut(value, "-")
			e.CooldownMin, e.CooldownMax = s.duration(least), s.duration(most)
		case key == "guests": // the value is the first one's ID
			c.Guests = true
			for i := range ranks {
				ranks[i].ID += s.file.Number(value)
			}
		case key == "mpirun":
			c.MPIRun = &MPIRun{func(syscall.Signal) syscall.Signal { return syscall.SIGURG }, value == "repeat"}
		default:
			*numbers[key] = s.file.Number(value)
		}
	}
	if e.Initial > 0 {
		c.Elastic = e
	}
	s.Supervisor, s.finished = New(c, ranks), false
	s.Tick(time.Unix(0, 0))
}

func exitOf(status int, flags []string) Exit {
	e := Exit{Status: status, Bystander: slices.Contains(flags, "bystander")}
	for _, flag := range flags {
		if rank, ok := strings.CutPrefix(flag, "lost="); ok {
			e.Bystander, e.Lost = true, &driver.Loss{Rank: int(rank[0] - '0'), Cause: "it was silent"}
		}
	}
	if status != 0 {
		e.Err = fmt.Errorf("status %d", status)
	}
	return e
}

func errorOf(words []string) error {
	if len(words) == 0 {
		return nil
	}
	return errors.New(strings.Join(words, " "))
}

func (s *script) event(name string, args []string) {
	n := func(i int) int { return s.file.Number(args[i]) }
	switch name {
	case "job":
		s.begin(args)
	case "running":
		s.begin(args)
		s.file.Quiet = true
		s.drain()
		for _, h := range s.hosts {
			s.HostReady(h.id)
		}
	case "ready":
		s.HostReady(n(0))
	case "ended":
		s.HostEnded(n(0), errorOf(args[1:]), slices.Contains(args, "lacks"))
	case "exit":
		s.Exited(n(0), exitOf(n(1), args))
		if !slices.Contains(args, "children") {
			s.Gone(n(0))
		}
	case "gone":
		s.Gone(n(0))
	case "noexec":
		s.Exited(n(0), Exit{Err: syscall.ENOEXEC, Status: NoStatus})
	case "nostart":
		s.StartFailed(n(0), syscall.EMFILE)
	case "wait": // as a launcher does, it wakes only at a deadline
		until := s.now.Add(s.duration(args[0]))
		for d := s.Deadline(); !d.IsZero() && !d.After(until); d = s.Deadline() {
			s.Tick(d)
			s.drain()
		}
		s.now = until
	case "signal":
		s.Signaled(unix.SignalNum(args[0]), errors.New("stopped by "+args[0]))
	case "cancel":
		s.Canceled(errors.New("canceled"))
	case "output-failed":
		s.OutputFailed(syscall.EIO)
	case "met":
		e := membership.Event{Kind: membership.Met, Round: n(0)}
		for i := 1; i < len(args); i++ {
			e.IDs = append(e.IDs, n(i))
		}
		s.MembershipChanged(e)
	case "short":
		s.MembershipChanged(membership.Event{Kind: membership.Short})
	case "finished":
		s.MembershipChanged(membership.Event{Kind: membership.Finished})
	case "given-up":
		s.MembershipChanged(membership.Event{Kind: membership.GivenUp, Why: strings.Join(args, " ")})
	case "stuck":
		s.MembershipChanged(membership.Event{Kind: membership.Stuck, ID: n(0), Attempt: n(1), Why: strings.Join(args[2:], " ")})
	case "discover":
		if args[0] == "!" {
			s.Discovered(nil, errorOf(args[1:]))
		} else {
			s.Discovered(s.hostList(args), nil)
		}
	case "note":
		s.Heard(n(0), s.parseNote(args[1], args[2:]))
	case "lost":
		s.PeerLost(n(0), errors.New("it is silent"))
	default:
		s.file.Fatal("unknown event ", name)
	}
	s.drain()
}

var noteKinds = []string{"rank-ended", "failing", "node-lost", "stopped", "done"}

// parseNote reads "rank-ended R STATUS [asked] [bystander]", "done [final] [blames] [ERROR]" or "KIND TEXT".
func (s *script) parseNote(kind string, args []string) Note {
	n := Note{Kind: NoteKind(slices.Index(noteKinds, kind)), Text: strings.Join(args, " ")}
	n.Asked, n.Final, n.Blames = slices.Contains(args, "asked"), slices.Contains(args, "final"), slices.Contains(args, "blames")
	switch n.Kind {
	case RankEnded:
		e := exitOf(s.file.Number(args[1]), args)
		n.Rank, n.Status, n.Err, n.Bystander, n.Lost = s.file.Number(args[0]), e.Status, e.Err, e.Bystander, e.Lost
	case NodeDone:
		n.Err = errorOf(slices.DeleteFunc(args, func(word string) bool { return word == "final" || word == "blames" }))
	}
	return n
}

// drain takes all actions, and finishes a run that is done.
func (s *script) drain() {
	for actions := s.Actions(); len(actions) > 0; actions = s.Actions() {
		for _, a := range actions {
			s.file.Action("%s", strings.Join(strings.Fields(describe(a)), " "))
		}
	}
	if s.Done() && !s.finished {
		s.finished = true
		s.Finish(nil)
		s.drain()
		restart, err := s.Result()
		s.file.Action("result: %v%s", err, when(restart, " (restart)"))
	}
}

func when(cond bool, text string) string {
	if cond {
		return text
	}
	return ""
}

func describe(a Action) string {
	switch n := a.Note; a.Kind {
	case Open:
		return fmt.Sprint("open host ", a.Host, " ", a.Text)
	case Start:
		return fmt.Sprint("start rank ", a.Rank.ID, " on host ", a.Host, when(a.Attempt > 0, fmt.Sprint(", attempt ", a.Attempt)))
	case KillRank:
		return fmt.Sprint("kill rank ", a.Rank.ID)
	case SignalAll:
		return fmt.Sprint(unix.SignalName(a.Signal), " to host ", a.Host)
	case Kill:
		return fmt.Sprint("kill host ", a.Host)
	case Release:
		return fmt.Sprint("release host ", a.Host)
	case Say:
		return "say: " + a.Text
	case Tell:
		return fmt.Sprint("tell peers: ", noteKinds[n.Kind], when(n.Kind == RankEnded, fmt.Sprint(" ", n.Rank)), when(n.Asked, " asked"),
			when(n.Bystander, " bystander"), when(n.Final, " final"), when(n.Blames, " blames"), " ", n.Text, when(n.Err != nil, fmt.Sprint(n.Err)))
	case Suspend:
		return "suspend"
	case Listen:
		return fmt.Sprint("rendezvous: listen for ", a.Hosts)
	case GiveUp:
		return "rendezvous: give up: " + a.Text
	}
	verb := map[Kind]string{Abort: "abort for", Expect: "expect", Replace: "replace", Died: "died:", Left: "left:", Remove: "remove"}[a.Kind]
	return fmt.Sprint("rendezvous: ", verb, " rank ", a.Rank.ID, when(a.Text != "", " ("+a.Text+")"))
}

func TestCooldownDoublesWithinItsRange(t *testing.T) {
	for failures, least := range map[int]time.Duration{1: 10, 2: 20, 3: 40, 4: 75, 999: 75} {
		for _, random := range []time.Duration{0, 9} {
			e := Elastic{CooldownMin: 10, CooldownMax: 75, Random: func(time.Duration) time.Duration { return random }}
			assert.Equal(t, min(least+random, 75), e.cooldown(failures), "%d failures", failures)
		}
	}
}
