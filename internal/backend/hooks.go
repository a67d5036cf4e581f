package backend

import (
	"errors"

	"github.com/kolo-go/kolo/distributed/driver"
)

// Hooks are what a Conn of Kolo's own can do beyond the interfaces of package driver.
// Any field may be left unset.
type Hooks struct {
	// BeginCall runs once at the start of each collective that the program makes, however
	// many calls of the Conn that takes. An error fails the collective: inproc injects faults so.
	BeginCall func() error

	// Fault returns a [*driver.PeerError] if a rank has died, frozen or aborted, and otherwise
	// nil. A rank that closed is no fault, and nor are the failures that this caused: it had
	// finished the work. nccl asks it while it waits for its GPU. Fault does not wait for
	// other ranks, and may be called from any goroutine before Close.
	Fault func() error

	// Witness says where the failure began that this rank has just met, or with nil that it has survived it. The backend
	// puts that in the First of the [*driver.PeerError] by which other ranks learn that this one has then closed, aborted
	// or exited. It is called on a world's Conn, from any goroutine before Close, and does not wait for other ranks.
	Witness func(first *driver.Loss)

	// Blame breaks the Conn as Abort does, but lays the failure on another rank: all get a
	// [*driver.PeerError] that names it, after the loss that Witness was given. It may be called from any goroutine before Close.
	Blame func(rank int, cause error)

	// Packets is how the Conn carries envelopes and short messages. Without it they go by the Messenger.
	Packets Packets

	// SleepInRecv makes every later [Packets.Next] sleep at once, rather than spin first.
	// It is called before the Conn's first message.
	SleepInRecv func()

	// Queue is how an Accelerator's collectives run on a stream.
	Queue DeviceQueue

	// Host is the Conn that this one is built on, whose [driver.Relay] serves for both.
	Host driver.Conn

	// SumsWide says that the Conn's [driver.Reducer] takes every Sum of 16-bit floats, with
	// any Scale, and makes it as kernel.SumWide does: in float32, rounded once.
	SumsWide bool

	// KnowsXor says that the Conn's [driver.Reducer] may be asked about BitXor. Other
	// backends may accept every reduction without knowing this one.
	KnowsXor bool
}

// Hooked is a Conn that has hooks.
type Hooked interface{ Hooks() Hooks }

// HooksOf returns a Conn's hooks, which are all unset if it is not [Hooked].
func HooksOf(conn driver.Conn) Hooks {
	if hooked, ok := conn.(Hooked); ok {
		return hooked.Hooks()
	}
	return Hooks{}
}

// ErrClosedInCall is the cause with which a model's Close aborts the calls that are still running.
var ErrClosedInCall = errors.New("its model was closed during a call")
