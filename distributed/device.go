package distributed

import (
	"context"
	"slices"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/kernel"
)

// Reductions of device memory. What the backend's library lacks goes through the
// host, and so follows the host's arithmetic.

// stageSize is how much of an elementwise operation is on the host at a time.
const stageSize = 4 << 20

// describeBuffer is describe for a call on b.
func (c *call) describeBuffer(m *model, k kind, b Buffer, opts []CallOption) {
	c.describe(k, b.typ, opts)
	if c.on = b.on; b.on == nil {
		return
	}
	if b.on.memory != m.memory {
		c.reject("the buffer is on %v, and this model on %v", b.Device(), m.Device())
	} else if c.invalid == nil {
		c.invalid = b.on.valid()
	}
}

// nativeOnDevice returns the reduction that the device performs for a call, if there is one.
func (m *model) nativeOnDevice(c *call) (driver.Reduction, bool) {
	r := driver.Reduction{Type: c.typ, Op: c.op, Scale: 1}
	// An integer Average with a scale is one multiplication, which no library does.
	exact := !c.manual && c.op != Adasum && (c.op != Average || c.typ.IsFloat() || !c.scaled())
	return r, exact && m.device.Reduces(r)
}

// throughHost applies f to a copy of buf on the host, size bytes at a time, and copies the result back.
func (m *model) throughHost(buf []byte, size int, f func(host []byte) error) error {
	for part := range slices.Chunk(buf, max(size, 1)) {
		host := m.staging(len(part))
		err := m.memory.Copy(driver.ToHost, [][]byte{host}, [][]byte{part})
		if err == nil {
			err = f(host)
		}
		if err == nil {
			err = m.memory.Copy(driver.ToDevice, [][]byte{part}, [][]byte{host})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// staging returns host memory, of which no more than stageSize is kept.
func (m *model) staging(n int) []byte {
	if n > stageSize {
		return make([]byte, n)
	}
	return view[byte](grow(&m.scratch.stage, (n+7)/8))[:n]
}

func (m *model) scaleOnDevice(t Type, buf []byte, factor float64) error {
	if factor == 1 || len(buf) == 0 {
		return nil
	}
	if done, err := m.memory.Scale(t, buf, factor); done || err != nil {
		return err
	}
	return m.throughHost(buf, stageSize, func(host []byte) error {
		kernel.Scale(t, host, host, factor)
		return nil
	})
}

func (m *model) allReduceOnDevice(ctx context.Context, c *call, buf []byte) error {
	if err := m.agree(ctx, c); err != nil {
		return err
	}
	r, native := m.nativeOnDevice(c)
	if !native {
		size := stageSize
		if c.op == Adasum { // which weighs whole vectors
			size = len(buf)
		}
		return m.throughHost(buf, size, func(host []byte) error { return m.allReduce(ctx, c, host, host) })
	}
	if err := m.scaleOnDevice(c.typ, buf, c.prescale); err != nil {
		return err
	}
	if err := m.device.AllReduce(ctx, buf, r); err != nil {
		return err
	}
	return m.scaleOnDevice(c.typ, buf, c.postscale)
}

func (m *model) reduceScatterOnDevice(ctx context.Context, c *call, dst, src []byte, bounds []int) error {
	if err := m.agree(ctx, c); err != nil {
		return err
	}
	r, native := m.nativeOnDevice(c)
	if !native {
		host := m.staging(len(src))
		own := host[bounds[m.rank]:bounds[m.rank+1]]
		if err := m.memory.Copy(driver.ToHost, [][]byte{host}, [][]byte{src}); err != nil {
			return err
		}
		if err := m.reduceScatterOnHost(ctx, c, own, host, bounds); err != nil {
			return err
		}
		return m.memory.Copy(driver.ToDevice, [][]byte{dst}, [][]byte{own})
	}
	if c.prescale != 1 { // src must stay as it is
		scaled, on, err := c.on.beside(len(src))
		defer Buffer{on: on}.Free()
		if err == nil {
			err = on.copy(scaled, src)
		}
		if err == nil {
			err = m.scaleOnDevice(c.typ, scaled, c.prescale)
		}
		if src = scaled; err != nil {
			return err
		}
	}
	if err := m.device.ReduceScatter(ctx, dst, src, bounds, r); err != nil {
		return err
	}
	return m.scaleOnDevice(c.typ, dst, c.postscale)
}
