package conformance

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/groups"
)

func checkDeviceMoves(r *rank) {
	for _, e := range elements {
		e.everyMoveOnDevice(r)
	}
	for _, n := range []int{0, 1, r.bulk() + 1} {
		uint8s.broadcastOnDevice(r, n)
		uint8s.gatherOnDevice(r, func(int) int { return n })
		uint8s.gatherOnDevice(r, func(rank int) int { return ragged(r, n, rank, 0) })
		uint8s.exchangeOnDevice(r, func(_, _ int) int { return n })
		uint8s.exchangeOnDevice(r, func(from, to int) int { return ragged(r, n, from, to) })
	}
	// Some ranks have nothing to do in these.
	int32s.gatherOnDevice(r, func(rank int) int { return choose(rank == r.size-1, 5, 0) })
	int32s.exchangeOnDevice(r, func(from, to int) int { return choose(from == 0 && to == r.size/2, 5, 0) })
}

// everyMoveOnDevice shows that the type's size and bits survive. The types take turns among the calls.
func (e element[T]) everyMoveOnDevice(r *rank) {
	switch n := e.count(tiny); e.typ % 3 {
	case 0:
		e.broadcastOnDevice(r, n)
	case 1:
		e.gatherOnDevice(r, func(rank int) int { return n + rank })
	default:
		e.exchangeOnDevice(r, func(from, to int) int { return n + 2*from + to })
	}
}

func (r *rank) someRoot() int { return int(r.seed % uint64(r.size)) }

func (e element[T]) broadcastOnDevice(r *rank, n int) {
	r.step("BroadcastBuffer of %d %v on the device", n, e)
	b, done := e.upload(r, e.noise(r, n, r.me, 0))
	r.ok(distributed.BroadcastBuffer(r.ctx, r.m, b, r.someRoot()))
	identical(r, "the result", e.download(r, b), e.noise(r, n, r.someRoot(), 0))
	done()
}

// joined returns a check of a result whose parts lie end to end on the device.
func (e element[T]) joined(r *rank, want [][]T) func(distributed.Buffer, []int, error) {
	return func(all distributed.Buffer, counts []int, err error) {
		r.ok(err)
		r.equal("the list of counts", counts, lengthsOf(want))
		identical(r, "the result", e.take(r, all), slices.Concat(want...))
	}
}

func (e element[T]) gatherOnDevice(r *rank, length func(rank int) int) {
	r.step("AllGatherBuffer of %v on the device", e)
	want := parts(r, func(rank int) []T { return e.noise(r, length(rank), rank, 0) })
	b, done := e.upload(r, want[r.me])
	e.joined(r, want)(distributed.AllGatherBuffer(r.ctx, r.m, b))

	r.note("GatherBuffer of %v %v on the device", lengthsOf(want), e)
	if all, counts, err := distributed.GatherBuffer(r.ctx, r.m, b, r.someRoot()); r.me == r.someRoot() {
		e.joined(r, want)(all, counts, err)
	} else {
		r.ok(err)
		r.equal("the length of the result away from the root", all.Len()+len(counts), 0)
	}
	identical(r, "the input", e.download(r, b), want[r.me])
	done()
}

func (e element[T]) exchangeOnDevice(r *rank, length func(from, to int) int) {
	r.step("AllToAllBuffer of %v on the device", e)
	send := parts(r, func(to int) []T { return e.noise(r, length(r.me, to), r.me, to) })
	want := parts(r, func(from int) []T { return e.noise(r, length(from, r.me), from, r.me) })
	b, done := e.upload(r, slices.Concat(send...))
	e.joined(r, want)(distributed.AllToAllBuffer(r.ctx, r.m, b, lengthsOf(send)))

	r.note("ScatterBuffer of %v on the device", e)
	own := must(distributed.ScatterBuffer(r.ctx, r.m, b, lengthsOf(send), r.someRoot()))
	identical(r, "the result", e.take(r, own), want[r.someRoot()])
	identical(r, "the input", e.download(r, b), slices.Concat(send...))
	done()
}

func exerciseDevice(r *rank) {
	int32s.by(distributed.Sum).onDevice(r, int32s.count(tiny), 1)
	uint8s.exchangeOnDevice(r, func(from, to int) int { return 3*from + to })
}

// checkDeviceGroups uses the groups in one order, as those that share a device must be.
func checkDeviceGroups(r *rank) {
	r.step("Split by parity")
	m := must(r.m.Split(r.ctx, r.me%2))
	half, tail := r.in(m, r.me%2), r.group(groups.Range(r.size/2, r.size))
	for _, g := range []*rank{half, tail, half.duplicate(), r} {
		if g.me >= 0 {
			r.equal("the group's device", g.m.Device(), r.m.Device())
			exerciseDevice(g)
		}
	}

	// Rank 0 closes the group first, and the others only after another call.
	g := r.duplicate()
	exerciseDevice(g)
	if r.me == 0 {
		r.ok(g.m.Close())
	}
	exerciseDevice(r)

	r.step("Close straight after a large BroadcastBuffer")
	want := uint8s.noise(r, r.bulk(), 0, 0)
	b, done := uint8s.upload(r, choose(r.me == 0, want, make([]byte, len(want))))
	r.ok(distributed.BroadcastBuffer(r.ctx, r.m, b, 0))
	r.ok(r.m.Close())
	identical(r, "the result", uint8s.download(r, b), want)
	done()
}

// checkDeviceMessages passes messages round a ring while collectives run.
func checkDeviceMessages(r *rank) {
	r.needMessages()
	next, previous := r.neighbours()
	r.step("a ring of messages on the device, beside collectives")
	lengths := []int{1, 0, float32s.count(r.bulk()), 7}
	sent := r.beside(func(r *rank) {
		for i, n := range lengths {
			b, done := float32s.upload(r, float32s.noise(r, n, r.me, i))
			r.ok(distributed.SendBuffer(r.ctx, r.m, b, next))
			done()
		}
	})
	exerciseDevice(r.in(r.m, 1))
	if r.hasDevice() { // collectives pass the unread message
		r.mismatch(distributed.RecvInto(r.ctx, r.m, []float32{0}, previous), "device", []int{min(r.me, previous), max(r.me, previous)})
	}
	reduced := r.beside(exerciseDevice)
	for i, n := range lengths {
		b, done := float32s.upload(r, make([]float32, n))
		r.ok(distributed.RecvBuffer(r.ctx, r.m, b, previous))
		identical(r, "a message", float32s.download(r, b), float32s.noise(r, n, previous, i))
		done()
	}
	sent()
	reduced()

	r.step("a ring of messages on the device that one goroutine starts")
	out, freeOut := float32s.upload(r, float32s.noise(r, 7, r.me, 0))
	in, freeIn := float32s.upload(r, make([]float32, 7))
	sending, receiving := distributed.SendBufferAsync(r.ctx, r.m, out, next), distributed.RecvBufferAsync(r.ctx, r.m, in, previous)
	r.ok(sending.Wait(r.ctx))
	r.ok(receiving.Wait(r.ctx))
	identical(r, "a message", float32s.download(r, in), float32s.noise(r, 7, previous, 0))
	freeOut()
	freeIn()
}

func checkDeviceMismatch(r *rank) {
	odd := r.size - 1
	r.step("AllReduceBuffer with another count on rank %d", odd)
	want := int32s.noise(r, choose(r.me == odd, 8, 9), r.me, 0)
	b, done := int32s.upload(r, want)
	r.mismatch(distributed.AllReduceBuffer(r.ctx, r.m, b, distributed.Sum), "count", r.minority(odd))

	if r.hasDevice() {
		r.note("calls in which the buffer of rank %d is on the host", odd)
		part := must(choose(r.me == odd, distributed.BufferOf(want), b).Slice(0, 8))
		r.mismatch(distributed.AllReduceBuffer(r.ctx, r.m, part, distributed.Sum), "device", r.minority(odd), "on a device")
		r.mismatch(distributed.BroadcastBuffer(r.ctx, r.m, part, 0), "device", r.minority(odd))
		_, _, err := distributed.AllGatherBuffer(r.ctx, r.m, part)
		r.mismatch(err, "device", r.minority(odd))
	}
	identical(r, "the buffer", int32s.download(r, b), want)
	done()
	if r.hasDevice() {
		r.note("AllReduceBuffer after Free")
		r.is(distributed.AllReduceBuffer(r.ctx, r.m, b, distributed.Sum), distributed.ErrInvalid)
	}
	exerciseDevice(r)
}

// checkDeviceFailure loses a rank at some point of an endless run of reductions,
// which on a device is most likely within its work.
func checkDeviceFailure(r *rank) {
	const after = 5 * time.Millisecond
	cause := errors.New("the disk is full")
	b := must(distributed.NewBuffer(r.m, float32s.typ, float32s.count(r.bulk())))
	defer b.Free()
	for victim, aborts := range []bool{false, true} {
		g := r.duplicate()
		r.step("AllReduceBuffer until rank %d %s", victim, choose(aborts, "aborts", "gives up"))
		r.ok(distributed.AllReduceBuffer(r.ctx, g.m, b, distributed.Sum))
		r.ok(r.m.Barrier(r.ctx))
		ctx, cancel := context.WithCancel(r.ctx)
		if r.me == victim && aborts {
			time.AfterFunc(after, func() { g.m.Abort(cause) })
		} else if r.me == victim {
			cancel()
			ctx, cancel = context.WithTimeout(r.ctx, after)
		}
		var err error
		for ; err == nil; time.Sleep(time.Microsecond) { // a clock that waits for idleness moves too
			err = distributed.AllReduceBuffer(ctx, g.m, b, distributed.Sum)
		}
		cancel()
		if want := choose(aborts, cause, context.DeadlineExceeded); r.me == victim {
			r.is(err, want)
		} else {
			g.lost(err, victim, want.Error())
		}
		exerciseDevice(r) // the device still serves the parent
		r.ok(g.m.Close())
	}
}
