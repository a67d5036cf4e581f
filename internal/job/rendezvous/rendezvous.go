// Package rendezvous is where the processes of a job meet. Each brings its peer info,
// which says how to reach it, and leaves with everybody's. The ranks of a job meet
// here, and so do the launchers of a job that has one on each node.
//
// Ranks meet in rounds. A round completes when every rank has joined, and the next
// begins. Each has a generation, a number that tells it from all others. A rank sends one
// request on a connection and gets one reply. By closing its side of the connection it
// withdraws, and is told who was absent. Over a connection that lasts, a rank's [Reporter]
// tells a launcher whom the rank has lost, so that its own failure is not taken for the cause.
//
// Where workers come and go, package membership first assigns them ranks, over
// connections that this server hands it, and then admits them to a round here.
package rendezvous

import (
	"fmt"
	"strings"

	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/mismatch"
)

// Round is a completed meeting.
type Round struct {
	Generation uint64   // unique to the round, also across servers
	PeerInfo   [][]byte // in rank order
}

// ExitedError reports that a round cannot complete, because the launcher has
// seen a rank end.
type ExitedError struct {
	Rank int
	Host string // empty if the launcher did not say
	Why  string // as given to [Server.ExitedOn]
}

func (e *ExitedError) Error() string {
	return fmt.Sprintf("rank %d ended before all ranks had met: %s", e.Rank, e.Why)
}

type request struct {
	Rank, Size int
	PeerInfo   []byte
	Generation uint64 // in which Rank and Size were assigned, or 0
	Launcher   bool   // Rank and Size count nodes

	// These join no round.
	Reporter bool // the connection is a Reporter's, and PeerInfo is the rank's host
	Worker   bool // the connection is for package membership
	Trace    bool // the connection is for the job's trace
}

// A reply with none of its first four fields set is an acknowledgement.
type reply struct {
	Round   *packed
	Refused string
	Exited  *ExitedError
	Closed  bool

	Missing []int // ranks that never joined this round
	Left    []int // ranks that joined it and withdrew
}

// absent words who kept the round from completing.
func (r reply) absent() string {
	var parts []string
	if len(r.Missing) > 0 {
		parts = append(parts, mismatch.Ranks(groups.Of(r.Missing...))+" never came")
	}
	if len(r.Left) > 0 {
		parts = append(parts, mismatch.Ranks(groups.Of(r.Left...))+" came and left")
	}
	return strings.Join(parts, "; ")
}
