package distributed

import (
	"context"
	"math"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/kernel"
)

// Reductions of device memory. What the backend's library lacks goes through the
// host, and so follows the host's arithmetic.

const (
	stageSize  = 4 << 20  // how much of an elementwise operation is on the host at a time
	scaledSize = 32 << 20 // how much of an input has a prescaled copy on the device at a time
)

// describeBuffer is describe for a call on b.
func (c *call) describeBuffer(m *model, k kind, b Buffer, opts []CallOption) {
	c.takesStream = true
	c.describe(k, b.typ, opts)
	if c.on = b.on; b.on != nil {
		c.checkOnDevice(m, b)
	}
}

// describeAll is describeBuffer for one call on several buffers, whose memory it returns.
func (c *call) describeAll(m *model, k kind, bufs []backend.Buffer, opts ...CallOption) (parts [][]byte) {
	count := 0
	for i, buf := range bufs {
		b := *buf.(*Buffer)
		if parts, count = append(parts, b.data), count+b.Len(); i == 0 {
			c.describeBuffer(m, k, b, opts)
		} else {
			c.checkOnDevice(m, b)
			c.more = append(c.more, b.on)
		}
	}
	c.setCount(count)
	return parts
}

func (c *call) checkOnDevice(m *model, b Buffer) {
	if b.on.memory != m.memory {
		c.reject("the buffer is on %v, and this model on %v", b.Device(), m.Device())
	}
	c.rejectFor(b.on.valid())
}

// nativeOnDevice returns the reduction that the device performs for a call, if there is one.
func (m *model) nativeOnDevice(c *call) (driver.Reduction, bool) {
	r := driver.Reduction{Type: kernel.Real(c.typ), Op: c.op, Scale: 1}
	exact := !c.Manual && c.op != Adasum && (c.op != Average || m.averagesOnDevice(c))
	withheld := c.op == BitXor || c.op == Product && c.typ.IsComplex()
	return r, exact && !withheld && m.device.Reduces(r)
}

// averagesOnDevice reports whether a library's Average, which knows no wider type, gives the mean.
// That of 16-bit floats multiplies each input by 1/n in 16 bits, which is exact for a power of two.
// For any other n it can overflow.
func (m *model) averagesOnDevice(c *call) bool {
	if c.typ.IsInteger() || m.divisor(c) != m.size {
		return false
	}
	return !kernel.IsHalf(c.typ) || m.size&(m.size-1) == 0 && math.Abs(c.Prescale) <= 1
}

// throughHost applies f to a copy of bufs on the host, end to end and size bytes at a time, and copies the result back.
func (m *model) throughHost(bufs [][]byte, size int, f func(host []byte) error) error {
	left, at := 0, 0 // at is within bufs[0]
	for _, buf := range bufs {
		left += len(buf)
	}
	for left > 0 {
		host := m.staging(min(size, left))
		var onHost, onDevice [][]byte
		for room := host; len(room) > 0; {
			n := min(len(room), len(bufs[0])-at)
			onHost, onDevice, room = append(onHost, room[:n]), append(onDevice, bufs[0][at:at+n]), room[n:]
			if at += n; at == len(bufs[0]) {
				bufs, at = bufs[1:], 0
			}
		}
		err := m.inCall.Copy(driver.ToHost, onHost, onDevice)
		if err == nil {
			err = f(host)
		}
		if err == nil {
			err = m.inCall.Copy(driver.ToDevice, onDevice, onHost)
		}
		if err != nil {
			return err
		}
		left -= len(host)
	}
	return nil
}

// staging returns host memory, of which no more than stageSize is reused.
func (m *model) staging(n int) []byte {
	if n > stageSize {
		return make([]byte, n)
	}
	return m.scratch.stage.Bytes(n)
}

// copyBeside copies between two ranges of the memory that a call is on.
func (m *model) copyBeside(c *call, dst, src []byte) error {
	if c.on == nil {
		copy(dst, src)
		return nil
	}
	return m.inCall.Copy(driver.WithinDevice, [][]byte{dst}, [][]byte{src})
}

// together calls f on each buffer that is not empty, in one launch if the device can.
func (m *model) together(bufs [][]byte, f func(buf []byte) error) error {
	each := func() (err error) {
		for i := 0; i < len(bufs) && err == nil; i++ {
			if len(bufs[i]) > 0 {
				err = f(bufs[i])
			}
		}
		return err
	}
	if m.hooks.Queue == nil {
		return each()
	}
	return m.hooks.Queue.Group(each)
}

func (m *model) scaleOnDevice(t Type, factor float64, bufs ...[]byte) error {
	if factor == 1 {
		return nil
	}
	var declined [][]byte
	err := m.together(bufs, func(buf []byte) error {
		done, err := m.inCall.Scale(kernel.Real(t), buf, factor)
		if !done {
			declined = append(declined, buf)
		}
		return err
	})
	if err != nil {
		return err
	}
	return m.throughHost(declined, stageSize, func(host []byte) error {
		kernel.Scale(t, host, host, factor)
		return nil
	})
}

func (m *model) broadcastOnDevice(ctx context.Context, c *call, bufs ...[]byte) error {
	if err := m.agree(ctx, c); err != nil {
		return err
	}
	root := c.root // or every broadcast's call would escape to the heap
	return m.together(bufs, func(buf []byte) error { return m.device.Broadcast(ctx, buf, root) })
}

func (m *model) allReduceOnDevice(ctx context.Context, c *call, bufs ...[]byte) error {
	if err := m.agree(ctx, c); err != nil {
		return err
	}
	r, native := m.nativeOnDevice(c)
	if !native {
		size := stageSize
		if c.op == Adasum { // which weighs whole vectors, and so has only one
			size = len(bufs[0])
		}
		return m.throughHost(bufs, size, func(host []byte) error { return m.allReduce(ctx, c, host, host) })
	}
	if err := m.scaleOnDevice(c.typ, c.Prescale, bufs...); err != nil {
		return err
	}
	if err := m.together(bufs, func(buf []byte) error { return m.device.AllReduce(ctx, buf, r) }); err != nil {
		return err
	}
	return m.scaleOnDevice(c.typ, c.Postscale, bufs...)
}

func (m *model) reduceScatterOnDevice(ctx context.Context, c *call, dst, src []byte, bounds []int) error {
	if err := m.agree(ctx, c); err != nil {
		return err
	}
	r, native := m.nativeOnDevice(c)
	onDevice := func(dst, src []byte, bounds []int) error {
		if err := m.device.ReduceScatter(ctx, dst, src, bounds, r); err != nil {
			return err
		}
		return m.scaleOnDevice(c.typ, c.Postscale, dst)
	}
	switch {
	case !native:
		room := min(len(src), stageSize)
		if c.op == Adasum { // which weighs whole vectors
			room = len(src)
		}
		return m.inColumns(driver.ToHost, m.staging(room), dst, src, bounds, func(dst, host []byte, bounds []int) error {
			own := host[bounds[m.rank]:bounds[m.rank+1]]
			if err := m.reduceScatterOnHost(ctx, c, own, host, bounds); err != nil {
				return err
			}
			return m.inCall.Copy(driver.ToDevice, [][]byte{dst}, [][]byte{own})
		})
	case c.Prescale != 1 && len(src) > 0: // src must stay as it is
		room, free, err := m.inCall.Alloc(min(len(src), scaledSize))
		if err != nil {
			return err
		}
		defer free()
		return m.inColumns(driver.WithinDevice, room, dst, src, bounds, func(dst, scaled []byte, bounds []int) error {
			if err := m.scaleOnDevice(c.typ, c.Prescale, scaled); err != nil {
				return err
			}
			return onDevice(dst, scaled, bounds)
		})
	}
	return onDevice(dst, src, bounds)
}

// inColumns cuts a reduce-scatter into shorter ones, each on a copy in room of a piece of every rank's part.
func (m *model) inColumns(to driver.Direction, room, dst, src []byte, bounds []int, reduce func(dst, src []byte, bounds []int) error) error {
	size := len(src)
	if size > len(room) {
		size = len(room) / m.size &^ 15 // whole elements of any type
	}
	from, into, within := make([][]byte, m.size), make([][]byte, m.size), make([]int, m.size+1)
	for offset := 0; ; offset += size {
		for r := range m.size {
			from[r] = kernel.Window(src[bounds[r]:bounds[r+1]], offset, size)
			within[r+1] = within[r] + len(from[r])
			into[r] = room[within[r]:within[r+1]]
		}
		if within[m.size] == 0 {
			return nil
		}
		err := m.inCall.Copy(to, into, from)
		if err == nil {
			err = reduce(kernel.Window(dst, offset, size), room[:within[m.size]], within)
		}
		if err != nil {
			return err
		}
	}
}
