// Package distributed is collective communication for Go. A program is written
// once against a [ComputationModel], and [Init] picks the backend when it starts:
//
//	m, err := distributed.Init(ctx)
//	if err != nil {
//		return err
//	}
//	defer m.Close()
//	err = distributed.AllReduce(ctx, m, gradients, distributed.Average)
//
// A backend is available once it is imported, as with database/sql:
//
//	import _ "github.com/kolo-go/kolo/backends/tcp"
//
// A rank is one of the job's processes, numbered from 0. The world is all of them, a
// group is some, and a node is those of one host. A model is one rank's handle on
// the world or on a group. A collective is a call that all ranks of a model make
// together, and a message goes from one rank to another.
//
// # Collectives
//
// Every rank of a model makes the same collective calls in the same order, one
// at a time. A second call while one runs gets [ErrBusy], and breaks the model; for
// concurrency, make groups. Slices may be nil or empty, and of any length. Apart
// from its result, a call needs a bounded amount of memory.
//
// # Errors
//
// Ranks whose calls differ all get a [*MismatchError], and ranks that all pass
// the same bad argument get [ErrInvalid]. Either way the buffers are untouched
// and the model stays usable.
//
// When a rank dies, freezes, aborts, gives up on its context or closes early,
// the others get a [*PeerError] that names it. That breaks the model: the
// buffers of the call are undefined, and later calls fail at once. A lost
// process breaks every model that holds it, an abandoned call only its own.
//
// # Arithmetic
//
// A reduction is Horovod's: prescale, combine in the element type, postscale.
// But 16-bit floats are summed in float32, and an average never overflows.
// All ranks get the same bits, and the same again from the same call on the
// same layout. See [Op] and [Manual].
package distributed
