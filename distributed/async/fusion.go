package async

import (
	"context"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/negotiate"
)

// fusion holds the buffer through which small tensors travel together.
type fusion struct {
	negotiate.Fusion
	memory []byte
	free   func()
}

// newFusion fuses a tensor only while a transfer's latency costs more than
// copying it in and out: within a host that is microseconds, and between hosts it
// grows with the steps of a ring.
func newFusion(m distributed.ComputationModel, threshold int) fusion {
	largest := 32 << 10
	if m.NNodes() > 1 {
		largest = m.NNodes() << 20
	}
	return fusion{Fusion: negotiate.Fusion{Threshold: threshold, Largest: largest}, free: func() {}}
}

// fused transfers a batch of tensors through the fusion buffer.
func (l *loop) fused(ctx context.Context, tasks []task, batch []negotiate.Part, tr *trace) error {
	f, first, size := &l.fusion, tasks[batch[0].Decision], 0
	for _, part := range batch {
		size += tasks[part.Decision].Request.Tensors[part.Tensor].Bytes()
	}
	if size > len(f.memory) {
		f.free()
		// A multiple of 8 bytes is aligned for every type.
		f.memory, f.free = distributed.Alloc[byte](l.group, (min(2*size, f.Threshold)+7)&^7)
		tr.did("INIT_FUSION_BUFFER")
	}
	b, err := distributed.BufferOfBytes(first.Request.Tensors[batch[0].Tensor].Type, f.memory[:size])
	if err != nil {
		return err
	}
	// A rank has joined for all of a batch, or for none of it.
	each := func(do func(fused, own []byte) int) {
		for i, at := 0, 0; i < len(batch) && first.op != nil; i++ {
			at += do(f.memory[at:], tasks[batch[i].Decision].op.tensors[batch[i].Tensor].Buffer().Bytes())
		}
	}
	broadcast, root := first.Request.Kind == negotiate.Broadcast, first.Request.Root == l.group.Rank()
	if !broadcast || root {
		each(func(fused, own []byte) int { return copy(fused, own) })
		tr.did("MEMCPY_IN_FUSION_BUFFER")
	}
	if err := l.inPlace(ctx, first, b); err != nil {
		return err
	}
	tr.transferred(first.Request.Kind)
	if !broadcast || !root {
		each(func(fused, own []byte) int { return copy(own, fused) })
		tr.did("MEMCPY_OUT_FUSION_BUFFER")
	}
	return nil
}
