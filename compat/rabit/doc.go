// Package rabit is rabit for Go: collectives and checkpoints with which a job outlives
// the death of any worker.
//
//	if _, err := rabit.Init(ctx, os.Args[1:]); err != nil {
//		return err
//	}
//	var model Model
//	version, err := rabit.LoadCheckPoint(ctx, &model)
//	for ; err == nil && version < rounds; version++ {
//		if err = rabit.Allreduce(ctx, gradient, rabit.Sum, func() { model.Gradient(data, gradient) }); err == nil {
//			model.Step(gradient)
//			err = rabit.CheckPoint(ctx, &model)
//		}
//	}
//	if err != nil {
//		return err
//	}
//	return rabit.Finalize(ctx)
//
// Under `kolo run --max-respawns N` only a dead worker starts again. It takes the
// checkpoint from the memory of the others, which wait in their calls, and is given
// the results that it missed. So a program must repeat its calls when it is given the
// same checkpoint and results. So it is under `kolo coordinator`, where a scheduler
// starts the worker again and gives it its rank. Otherwise a death ends the job.
//
// One call runs at a time. After [distributed.ErrInvalid] for a bad argument the rank
// may go on. After a failed collective it has left the job, and should exit with an error.
// Importing this package makes the tcp backend available.
//
// docs/reference/rabit.md maps each of rabit's names and lists the differences.
package rabit
