package nccl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/x448/float16"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/gpu/libnccl"
)

// scalar returns f as an element of type t, if multiplying by that gives the
// contract's bits. A 16-bit float's product with another is exact in float32, so
// it rounds the same either way.
func scalar(t driver.Type, f float64) (bits uint64, exact bool) {
	single := math.Float32bits(float32(f))
	switch t {
	case driver.Float64:
		return math.Float64bits(f), true
	case driver.Float32:
		return uint64(single), true
	case driver.BFloat16:
		return uint64(single >> 16), uint16(single) == 0
	case driver.Float16:
		half := float16.Fromfloat32(float32(f))
		return uint64(half.Bits()), half.Float32() == float32(f)
	}
	return 0, false
}

// scaleBlock is what a Scale is cut by. Before 2.29.7, NCCL can miss the last
// elements of a lone rank's buffer that is longer than this and no multiple of it.
const scaleBlock = 16 << 10

// scaleLimit bounds a Scale outside a collective, which has no context and waits for no other rank.
const scaleLimit = time.Minute

func noFault() error { return nil }

// startScaler returns the communicator of this rank alone, or nil if no world is open.
func (g *gpu) startScaler(ctx context.Context, fault func() error) (*comm, error) {
	if _, err := await(ctx, fault, g.scalerTurn); err != nil {
		return nil, err
	}
	defer func() { g.scalerTurn <- struct{}{} }()
	g.mu.Lock()
	fresh := g.worlds > 0 && (g.scaler == nil || g.scaler.failure() != nil)
	if fresh {
		g.scaler = g.newComm(func(error) {})
	}
	c := g.scaler
	if g.mu.Unlock(); !fresh {
		return c, nil
	}
	return c, c.run(ctx, fault, func() error {
		id, err := g.nccl.NewID()
		if err != nil {
			return err
		}
		return c.init(id, 0, 1)
	})
}

// scaling returns the work of a product, which is a sum over this rank alone of inputs that NCCL first multiplies.
// Any thread may do it in the GPU's turn. It leaves no call of the scaler's in progress, as none waits for another rank.
func (c *comm) scaling(t driver.Type, bits uint64, bufs ...[]byte) func(libnccl.Queue) error {
	return func(q libnccl.Queue) error {
		q.Comm = c.handle
		op, err := q.NewPreMulSum(types[t], bits)
		if err == nil {
			err = q.Group(func() (err error) {
				for i := 0; i < len(bufs) && err == nil; i++ {
					n := len(bufs[i])
					err = eachPart(q, bufs[i], []int{0, n - n%scaleBlock, n}, func(_ int, part []byte) error {
						return q.AllReduce(pointer(part), len(part)/t.Size(), types[t], op)
					})
				}
				return err
			})
			err = cmp.Or(poll(nil, c.ready), q.DestroyOp(op), err)
		}
		if _, failed := errors.AsType[*libnccl.Error](err); failed {
			c.abort(err)
			return fmt.Errorf("scaling on %v: %w", c.gpu.Device(), err)
		}
		return err
	}
}

func (g *gpu) Scale(t driver.Type, buf []byte, f float64) (done bool, err error) {
	bits, exact := scalar(t, f)
	if !exact || len(buf) == 0 {
		return exact, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), scaleLimit)
	defer cancel()
	c, err := g.startScaler(ctx, noFault)
	if c == nil || err != nil {
		return false, err
	}
	return true, c.perform(ctx, noFault, nil, c.scaling(t, bits, buf))
}
