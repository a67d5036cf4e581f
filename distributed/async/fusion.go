package async

import (
	"context"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async/internal/negotiate"
)

// fusion holds the buffer through which small tensors travel together.
type fusion struct {
	negotiate.Fusion
	memory []byte
	free   func()

	onDevice map[distributed.Type]distributed.Buffer
	own      []distributed.Buffer // the tensors of a batch on a device
}

// newFusion fuses a tensor only while a transfer's latency costs more than
// copying it in and out: within a host that is microseconds, and between hosts it
// grows with the steps of a ring.
func newFusion(m distributed.ComputationModel, threshold int) fusion {
	largest := 32 << 10
	if m.NNodes() > 1 {
		largest = m.NNodes() << 20
	}
	return fusion{
		Fusion: negotiate.Fusion{Threshold: threshold, Largest: largest},
		free:   func() {}, onDevice: make(map[distributed.Type]distributed.Buffer),
	}
}

func (f *fusion) release() {
	f.free()
	for _, b := range f.onDevice {
		b.Free()
	}
}

// fusionBuffer returns n elements like a spec's, and grows the memory if need be.
func (l *loop) fusionBuffer(spec negotiate.Spec, n int, tr *timing) (b distributed.Buffer, err error) {
	f, size := &l.fusion, spec.Type.Size()
	roomy := min(2*n*size, f.Threshold)
	if !spec.OnDevice {
		if n*size > len(f.memory) {
			f.free()
			f.memory, f.free = distributed.Alloc[byte](l.group, (roomy+7)&^7) // which aligns it for every type
			tr.did("INIT_FUSION_BUFFER")
		}
		return distributed.BufferOfBytes(spec.Type, f.memory[:n*size])
	}
	b = f.onDevice[spec.Type]
	if b.Type() == 0 || n > b.Len() {
		b.Free()
		if b, err = l.newBuffer(spec, roomy/size); err != nil {
			return b, err
		}
		f.onDevice[spec.Type] = b
		tr.did("INIT_FUSION_BUFFER")
	}
	return b.Slice(0, n)
}

// fused transfers a batch of tensors through the fusion buffer.
func (l *loop) fused(ctx context.Context, tasks []task, batch []negotiate.Part, tr *timing) error {
	first, n := tasks[batch[0].Decision], 0
	for _, part := range batch {
		n += tasks[part.Decision].Request.Tensors[part.Tensor].Len()
	}
	spec := first.Request.Tensors[batch[0].Tensor]
	if spec.OnDevice {
		return l.grouped(ctx, tasks, batch, n, tr)
	}
	b, err := l.fusionBuffer(spec, n, tr)
	if err != nil {
		return err
	}
	broadcast, root := first.Request.Kind == negotiate.Broadcast, first.Request.Root == l.group.Rank()
	if !broadcast || root {
		eachPart(tasks, batch, b.Bytes(), func(own, slot []byte) int { return copy(slot, own) })
		tr.did("MEMCPY_IN_FUSION_BUFFER")
	}
	if err := l.inPlace(ctx, first, b); err != nil {
		return err
	}
	tr.transferred(first.Request.Kind)
	if broadcast && root {
		return nil
	}
	eachPart(tasks, batch, b.Bytes(), func(own, slot []byte) int { return copy(own, slot) })
	tr.did("MEMCPY_OUT_FUSION_BUFFER")
	return nil
}

// eachPart calls move with each tensor of a batch on the host, and the fusion buffer from its place on. move returns its length.
func eachPart(tasks []task, batch []negotiate.Part, fused []byte, move func(own, slot []byte) int) {
	for _, part := range batch {
		if op := tasks[part.Decision].op; op != nil { // a rank has joined for all of a batch, or for none of it
			fused = fused[move(op.tensors[part.Tensor].Buffer().Bytes(), fused):]
		}
	}
}

// grouped transfers a batch of n elements on a device where its tensors lie. Only a rank that has joined needs the fusion buffer.
func (l *loop) grouped(ctx context.Context, tasks []task, batch []negotiate.Part, n int, tr *timing) (err error) {
	f, first := &l.fusion, tasks[batch[0].Decision]
	var spare distributed.Buffer
	if first.op == nil {
		if spare, err = l.fusionBuffer(first.Request.Tensors[batch[0].Tensor], n, tr); err != nil {
			return err
		}
	}
	f.own = f.own[:0]
	defer func() { clear(f.own) }()
	for i, at := 0, 0; i < len(batch); i++ {
		t := tasks[batch[i].Decision]
		length := t.Request.Tensors[batch[i].Tensor].Len()
		b, _ := spare.Slice(at, at+length) // the lengths add up to n, if there is a spare
		if at += length; t.op != nil {
			b = t.op.tensors[batch[i].Tensor].Buffer()
		}
		f.own = append(f.own, b)
	}
	defer tr.transferred(first.Request.Kind)
	return l.inPlace(ctx, first, f.own...)
}
