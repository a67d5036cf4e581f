// Package membership decides who takes part in a job whose processes come and go, as
// they do when ranks are respawned or the job is elastic.
//
// A worker is a process that the launcher has started. It has an id, which lasts, and
// an attempt, which counts the times that the id was respawned. Workers enter rounds.
// When all that are awaited have entered, the round completes: it starts a generation,
// and assigns each of them a rank in it. They are then that generation's members, and
// go on to meet in package rendezvous as the ranks of any job do. A generation is
// broken once a member ends or enters another round. The job is finished when all
// members of an unbroken generation vote that their work is done, and is given up when
// no further round could complete. A stuck worker is one that runs but keeps others
// waiting for too long.
//
// A coordinator does the same for workers that a scheduler starts (open.go and gather.go). They choose
// their own ids, and come unannounced. It may die, or be cut off: the workers then bring the job's
// history to the next, and that keeps two worlds from both going on (history.go).
//
// All decisions are made by a state machine that has no I/O, clock or goroutine: events go in and
// actions come out. The scripts in testdata show what it does. [Server] runs it in the launcher or
// the coordinator, and [Worker] is the other end of the session that each worker keeps with that server.
package membership

import (
	"time"

	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
)

// EventKind says what an [Event] is about.
type EventKind int

// The kinds of event.
const (
	// Met is a completed round: the Round-th, from 1, of the workers IDs in rank order.
	Met EventKind = iota + 1
	// Short says that all survivors wait, and the workers IDs are too few. Met ends it.
	Short
	// Stuck says Why the worker ID, in its Attempt, counts as frozen, hung or cut off. No
	// round completes until the launcher has killed it, and called Replace or Died.
	Stuck
	// Finished says that all members have voted that the work is done, or that the
	// last member of an elastic job has exited cleanly.
	Finished
	// GivenUp says Why the job cannot recover. The launcher stops it.
	GivenUp
	// Note is for a coordinator's log, and Why is its text.
	Note
	// Over says that a coordinator is needed no more: its job has been given up, or has finished and its workers have gone.
	Over
)

// Event is what the launcher is told. Its kind says which fields are set.
type Event struct {
	Kind        EventKind
	Round       int
	IDs         []int
	ID, Attempt int
	Why         string
}

// Change is a set of ways in which the next round would differ from the last.
type Change uint8

// The changes.
const (
	Added   Change = 1 << iota // a new worker waits
	Removed                    // a member is to leave
)

// Assignment is a worker's part in a completed round.
type Assignment struct {
	Generation uint64 // never 0
	Rank, Size int
	Round      int // counted from 1
	Endings    int // how many of the job's workers had ended by then
	Since      int // the first round that assigned this worker a rank, whether or not its world started

	// Only a coordinator sets these.
	Stale      bool // a world has started without this worker, so what state it has is out of date
	Interim    bool // the round holds too many, to have a quorum: its world is to start and close, and do no work
	SpansHosts bool // not all members reach the coordinator over loopback
}

// op says what a worker's message is. A call is a message that gets an answer.
type op uint8

const (
	opHello    op = iota // the first message of a connection, before its session begins
	opEnter              // a call: it waits for the next round
	opVote               // a call: it is done with Generation
	opQuit               // it withdraws its call and leaves its generation, because of Why
	opOverdue            // it has waited for the start timeout, which is Why
	opGiveUp             // the job cannot recover, because of Why
	opLeave              // it is to be removed
	opGone               // it will never come back
	opLifeline           // in place of opHello, on a connection that then stays silent
	opStatus             // in place of opHello, from a process that only asks a coordinator
)

// message is what a worker sends.
type message struct {
	Op         op
	Hello      hello
	Call       uint64 // counts the worker's calls
	Again      bool   // the call was first made in an earlier session
	Generation uint64 // of the worker's latest assignment
	Seen       sightings
	Why        string
	Empty      bool // with opEnter: see [Worker.Empty]
}

// sightings are what a member has itself seen of its generation.
type sightings struct {
	Started           bool  // its world has, so all members have accepted their ranks
	Died, Unreachable []int // ranks
}

// kind is what all the workers of a coordinator's job must have in common.
type kind struct {
	Mode           env.Mode
	Check, Encrypt bool
}

// difference returns why a worker of this kind cannot join a job of another, or "".
func (k kind) difference(job kind) string {
	switch {
	case k.Mode != job.Mode:
		return "rabit's workers and elastic ones cannot share a job"
	case k.Check != job.Check:
		return "its KOLO_CHECK differs from that of the job's other workers"
	case k.Encrypt != job.Encrypt:
		return "its KOLO_ENCRYPT differs from that of the job's other workers"
	}
	return ""
}

type hello struct {
	ID, Attempt int
	PeerTimeout time.Duration // the silence after which it counts as stuck

	// The rest is for a coordinator.
	Coordinated       bool
	Kind              kind
	Seat, Size        int // in Respawn mode, the rank that it must have, and the world's size or 0
	Host              string
	PID               int
	Loopback          bool // it reaches the coordinator over loopback
	CollectiveTimeout time.Duration

	History        *history
	Assignment     Assignment // its latest
	Seen           sightings
	Empty, Leaving bool
}

// view is all that a worker is told. Each replaces the last.
type view struct {
	Answered   uint64     // the number of the latest call that has its answer
	Assignment Assignment // in its latest round
	Done       bool       // the outcome of its latest vote

	Change Change
	Loss   rendezvous.ExitedError // the first failure in the assignment's generation

	History *history // a coordinator's. It is sent only when it has changed
	Status  *Status  // the answer to opStatus

	// These are final.
	Removed bool
	GivenUp string
	Refused string
}
