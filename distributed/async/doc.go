// Package async runs named collectives in the background, over any
// [distributed.ComputationModel]. Ranks submit them in any order, from any
// goroutine, and each runs once all ranks have submitted its name:
//
//	e, err := async.New(ctx, m)
//	...
//	defer e.Close()
//	h := e.AllReduce("layer3.weight", tensor.Of(gradient), distributed.Average)
//	// Go on computing.
//	_, err = h.Wait(ctx)
//
// An [Engine] runs one rank's calls on a goroutine of its own, or on one that waits
// for a call. A [Handle] stands for one call.
//
// A submitted tensor belongs to the engine until its handle is done.
// A call that would write memory which a pending call uses, or read what one writes,
// is refused on all ranks. A name can be used again once its handle is done.
//
// Calls with the empty name match by the order in which each rank submits them,
// and are slower. Make them from one goroutine. Where several goroutines could make
// them in another order on each rank, all ranks get [distributed.ErrInvalid].
//
// Small allreduces and broadcasts that are ready together are fused into one
// transfer. On more than two ranks the order of a float sum can then vary from
// run to run, unless it is [distributed.Manual]; all ranks always get the same bits.
//
// # Errors
//
// Errors are those of package distributed, and arrive through the handle. Ranks
// that submit different calls under one name all get a
// [*distributed.MismatchError], whose Field may also be "shape" or "tensors".
// That, a bad argument and [ErrDuplicateName] leave the engine usable. A lost
// rank or a [*StallError] fails every call, then and later.
package async
