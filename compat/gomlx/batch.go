package gomlx

import (
	"cmp"
	"hash/crc32"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/tensors"
)

// batch is what a dataset yields.
type batch struct {
	spec           any
	inputs, labels []*tensors.Tensor
}

// rows returns the length of the first input that is no scalar, or 1 if all are.
func (b batch) rows() (int, error) {
	if len(b.inputs) == 0 {
		return 0, invalid("a batch has no inputs")
	}
	unusable := func(t *tensors.Tensor) bool { return t == nil || !t.Ok() }
	if slices.ContainsFunc(b.inputs, unusable) || slices.ContainsFunc(b.labels, unusable) {
		return 0, invalid("a batch has a tensor that is nil or finalized")
	}
	for _, t := range b.inputs {
		if t.Rank() > 0 {
			if rows := t.Shape().Dimensions[0]; rows > 0 {
				return rows, nil
			}
			return 0, invalid("a batch has no rows")
		}
	}
	return 1, nil
}

// transform returns the batch of f's results.
func (b batch) transform(f func(*tensors.Tensor) (*tensors.Tensor, error)) (batch, error) {
	all := slices.Concat(b.inputs, b.labels)
	for i, t := range all {
		var err error
		if all[i], err = f(t); err != nil {
			return batch{}, err
		}
	}
	n := len(b.inputs)
	return batch{b.spec, all[:n:n], all[n:]}, nil
}

func (b batch) clone() (batch, error) { return b.transform((*tensors.Tensor).LocalClone) }

func (b batch) free() error {
	_, err := b.transform(func(t *tensors.Tensor) (*tensors.Tensor, error) { return nil, t.FinalizeAll() })
	return err
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// cut copies the rows from first up to end, and scalars whole. It also returns a checksum of all the rows.
func (b batch) cut(first, end, rows int) (part batch, checksum uint32, err error) {
	part, err = b.transform(func(t *tensors.Tensor) (*tensors.Tensor, error) {
		if t.Rank() == 0 {
			return t.LocalClone()
		}
		shape := t.Shape().Clone()
		if shape.Dimensions[0] != rows {
			return nil, invalid("Shard cannot cut a tensor of %s in a batch of %d rows: divide the data yourself, and use Presharded", shape, rows)
		}
		shape.Dimensions[0] = end - first
		kept := tensors.FromShape(shape)
		if t.Size() == 0 {
			return kept, nil
		}
		var written error
		read := t.ConstBytes(func(all []byte) {
			checksum = crc32.Update(checksum, castagnoli, all)
			written = kept.MutableBytes(func(data []byte) { copy(data, all[first*(len(all)/rows):]) })
		})
		return kept, cmp.Or(read, written)
	})
	return part, checksum, err
}
