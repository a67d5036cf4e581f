package distributed

import (
	"context"
	"fmt"
	"slices"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/kernel"
	"github.com/kolo-go/kolo/internal/mismatch"
)

// DriftError reports that data which should be the same on all ranks is not.
type DriftError struct {
	// Name is the parameter that differs, or the [Tag] that [CheckSame] was given.
	Name string
	// Ranks is those outside the largest set of ranks that agree, or all on a tie, as between two ranks.
	// They count in the world, even after a call on a group, and are in ascending order.
	Ranks []int
	// Hosts has the host of each of Ranks.
	Hosts []string
	// Copies describes who differs from whom.
	Copies string
}

func (e *DriftError) Error() string {
	name := "the data"
	if e.Name != "" {
		name = fmt.Sprintf("%q", e.Name)
	}
	return fmt.Sprintf("%s is not the same on all ranks: %s", name, e.Copies)
}

// CheckSame returns nil if xs is the same on all ranks. Otherwise all get a [*DriftError] that names
// those that differ, and the model stays usable. Lengths may differ, and count as a difference.
//
// The same means the same bits, except that all NaNs count as one. The ranks compare 32-bit checksums,
// which miss no single changed bit, and one in 4 billion of other changes. When they agree, the call
// costs one pass over xs and an allreduce of 32 bytes.
func CheckSame[T Element](ctx context.Context, m ComputationModel, xs []T, opts ...CallOption) error {
	return CheckSameBuffer(ctx, m, BufferOf(xs), opts...)
}

// CheckSameBuffer is [CheckSame] on a Buffer. One on a device is read through the host, a piece at a time.
func CheckSameBuffer(ctx context.Context, m ComputationModel, b Buffer, opts ...CallOption) error {
	core := coreOf(m)
	var c call
	c.describeBuffer(core, kindCheckSame, b, opts)
	var copies []mismatch.Copy
	err := core.collective(ctx, &c, func() error {
		sum, err := core.checksum(b)
		if err == nil {
			copies, err = core.copiesIfUnlike(ctx, &c, mismatch.Contents{Len: b.Len(), Sum: sum})
		}
		return err
	})
	if err != nil || copies == nil {
		return err
	}
	e := &DriftError{Name: c.Tag}
	e.Ranks, e.Hosts, e.Copies = mismatch.FindCopies(copies)
	return core.wrap(&c, e)
}

func (m *model) checksum(b Buffer) (sum uint32, _ error) {
	if b.on == nil {
		return kernel.Checksum(0, b.typ, b.data), nil
	}
	for part := range slices.Chunk(b.data, stageSize) {
		host := m.staging(len(part))
		if err := m.inCall.Copy(driver.ToHost, [][]byte{host}, [][]byte{part}); err != nil {
			return 0, err
		}
		sum = kernel.Checksum(sum, b.typ, host)
	}
	return sum, nil
}

// copiesIfUnlike checks the call, and returns every rank's copy unless all are the same.
func (m *model) copiesIfUnlike(ctx context.Context, c *call, own mismatch.Contents) ([]mismatch.Copy, error) {
	// The greatest x is the complement of the greatest ^x only if all ranks have one x.
	greatest := []int64{int64(own.Sum), ^int64(own.Sum), int64(own.Len), ^int64(own.Len)}
	reduction := call{op: Max, object: objectType{fingerprint: c.digest()}} // so that its agreement check is c's
	reduction.describe(c.kind, driver.Int64, nil)
	err := m.allReduce(ctx, &reduction, view[byte](greatest), view[byte](greatest))
	if err != nil || greatest[0] == ^greatest[1] && greatest[2] == ^greatest[3] {
		return nil, err
	}
	return backend.GatherValues(ctx, m.conn, m.size, mismatch.Copy{Rank: m.members[m.rank], Host: m.topology.Host(m.rank), Contents: own})
}
