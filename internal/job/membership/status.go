package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/kolo-go/kolo/internal/job/rendezvous"
	"github.com/kolo-go/kolo/internal/job/wire"
	"github.com/kolo-go/kolo/internal/sys/printable"
)

// Status is what a coordinator knows of its job.
type Status struct {
	Round   int            `json:"round"` // 0 before the first
	Min     int            `json:"min_np"`
	Max     int            `json:"max_np"`
	State   string         `json:"state"`
	Workers []WorkerStatus `json:"workers"` // the members by rank, and then the others
}

// WorkerStatus is one worker's line in a [Status].
type WorkerStatus struct {
	Rank  int    `json:"rank"` // in the latest round, or -1
	Host  string `json:"host"` // empty, like the PID, if it has never reached this coordinator
	PID   int    `json:"pid"`
	State string `json:"state"`
}

// Ask returns the status of the coordinator at addr.
func Ask(ctx context.Context, addr, secret string) (*Status, error) {
	conn, err := rendezvous.DialWorker(ctx, addr, secret, 0)
	if err != nil {
		return nil, fmt.Errorf("the coordinator at %s is not reachable: %w", addr, err)
	}
	_ = wire.Write(conn, message{Op: opStatus}) // the session finds a broken connection
	session := wire.NewSession[view, message](conn, 0)
	defer session.End(net.ErrClosed)
	defer context.AfterFunc(ctx, func() { session.End(ctx.Err()) })()
	v, err := session.Receive()
	if err == nil && v.Status == nil {
		err = errors.New("it is a launcher")
	}
	if err != nil {
		return nil, fmt.Errorf("the coordinator at %s: %w", addr, err)
	}
	return v.Status, nil
}

func (s *Server) status() view {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state.open == nil {
		return view{}
	}
	return view{Status: s.state.status()}
}

func (s *state) status() *Status {
	status := &Status{Round: s.rounds, Min: s.Min, Max: s.Max, State: "running", Workers: []WorkerStatus{}}
	switch {
	case s.cause != "":
		status.State = "given up: " + s.cause
	case s.finished:
		status.State = "finished"
	case s.lack != "":
		status.State = "waiting: " + s.lack
	case s.any(func(w *worker) bool { return w.since > 0 && w.waiting }):
		status.State = "regrouping"
	}
	for rank, w := range s.members {
		status.Workers = append(status.Workers, WorkerStatus{rank, w.host, w.pid, s.doing(w)})
	}
	for _, w := range s.workers {
		if w.since == 0 {
			status.Workers = append(status.Workers, WorkerStatus{-1, w.host, w.pid, s.doing(w)})
		}
	}
	return status
}

func (s *state) doing(w *worker) string {
	switch {
	case w.ended && slices.Contains(s.history.Gone, w.id):
		return "gone"
	case w.ended || !w.attached:
		return "out of reach"
	case w.removed:
		return "leaving"
	case w.voted || s.finished:
		return "finished"
	case s.barred(w):
		return "held back, as its host had no path to a member"
	case w.since == 0:
		return "waiting for a place"
	case w.waiting:
		return "waiting for the next round"
	}
	return "working"
}

// String returns a line about the job, and a table of its workers.
func (s *Status) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "round %d of a job of %d to %d workers: %s\n", s.Round, s.Min, s.Max, printable.Line(s.State))
	if len(s.Workers) == 0 {
		return b.String()
	}
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "RANK\tHOST\tPID\tSTATE") // a Builder does not fail
	for _, w := range s.Workers {
		rank, pid := "-", "-"
		if w.Rank >= 0 {
			rank = fmt.Sprint(w.Rank)
		}
		if w.PID != 0 {
			pid = fmt.Sprint(w.PID)
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", rank, cmp.Or(printable.Line(w.Host), "-"), pid, printable.Line(w.State))
	}
	_ = table.Flush()
	return b.String()
}
