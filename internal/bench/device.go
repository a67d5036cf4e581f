package bench

import (
	"cmp"
	"context"
	"slices"

	"github.com/kolo-go/kolo/distributed"
)

// onDevice moves a workload to m's device. Its input and result are copied there
// after each reset, and the result back before each check, so neither is timed.
// As in PyTorch, a batch of collectives is queued on the default stream, and then waited for once.
func onDevice(m distributed.ComputationModel, c call, w workload, hostIn distributed.Buffer) (workload, error) {
	hostResult := w.result
	if c.kind == allReduce || c.kind == reduce || c.kind == broadcast { // which work in place
		hostIn, _ = hostIn.Slice(0, 0)
	}
	in, errIn := distributed.NewBuffer(m, hostIn.Type(), hostIn.Len())
	result, errResult := distributed.NewBuffer(m, hostResult.Type(), hostResult.Len())
	release := func() {
		in.Free()
		result.Free()
		w.release()
	}
	if err := cmp.Or(errIn, errResult); err != nil {
		release()
		return workload{}, err
	}
	counts := slices.Repeat([]int{c.count}, m.WorldSize())
	queued := []distributed.CallOption{distributed.OnStream(0)}
	queuedInto := []distributed.CallOption{distributed.OnStream(0), distributed.IntoBuffer(result, nil)}
	run := func(ctx context.Context) (err error) {
		switch c.kind {
		case allReduce:
			err = distributed.AllReduceBuffer(ctx, m, result, c.op, queued...)
		case reduce:
			err = distributed.ReduceBuffer(ctx, m, result, c.op, c.root, queued...)
		case reduceScatter:
			_, err = distributed.ReduceScatterBuffer(ctx, m, in, c.op, queuedInto...)
		case allGather:
			_, _, err = distributed.AllGatherBuffer(ctx, m, in, queuedInto...)
		case broadcast:
			err = distributed.BroadcastBuffer(ctx, m, result, c.root, queued...)
		default:
			_, _, err = distributed.AllToAllBuffer(ctx, m, in, counts, queuedInto...)
		}
		return err
	}
	finish := func(ctx context.Context) error { return distributed.Synchronize(ctx, m) }
	switch c.kind { // messages wait for the device
	case sendRecv:
		run, finish = ring(m, in, result), nil
	case stream:
		run, finish = pairs(m, in, result)
	}
	return workload{
		call: run, finish: finish, limit: w.limit, result: result, release: release,
		reset: func() error {
			if err := w.reset(); err != nil {
				return err
			}
			return distributed.CopyBuffers([]distributed.Buffer{in, result}, []distributed.Buffer{hostIn, hostResult})
		},
		check: func(calls int) error {
			if err := distributed.CopyBuffer(hostResult, result); err != nil {
				return err
			}
			return w.check(calls)
		},
	}, nil
}
