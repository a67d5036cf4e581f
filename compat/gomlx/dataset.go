package gomlx

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gomlx/gomlx/pkg/core/tensors"
	"github.com/gomlx/gomlx/pkg/ml/train"

	"github.com/kolo-go/kolo/distributed"
)

// Shard returns this rank's rows of each of ds's batches, cut along the first axis.
// ds must yield the same batches on all ranks, so seed its shuffle alike: batches that
// differ are an error. GoMLX's InMemoryDataset.Shuffle cannot be seeded, and needs
// [Trainer.Presharded]. A batch may have any number of rows, even fewer than there are ranks.
//
// The result's Yield is a collective, and an error in one rank's dataset is returned
// on all. Give it straight to this trainer's loop or Eval, with any read-ahead inside it.
func (t *Trainer) Shard(ds train.Dataset) train.Dataset {
	return &feed{Dataset: ds, t: t, whole: true}
}

// Presharded is [Trainer.Shard] for a dataset that already holds only this rank's
// data. Ranks may differ in the size and the number of their batches. One that runs
// out first repeats its first batch with no weight, until the last has run out.
func (t *Trainer) Presharded(ds train.Dataset) train.Dataset { return &feed{Dataset: ds, t: t} }

// feed is a dataset that keeps the ranks in step.
type feed struct {
	train.Dataset
	t     *Trainer
	whole bool  // Dataset yields the rows of all ranks
	ended bool  // Dataset has returned io.EOF
	spare batch // fills in when this rank has no rows
}

// own returns ds as one of t's feeds, for a run that starts.
func (t *Trainer) own(ds train.Dataset) (*feed, error) {
	f, ok := ds.(*feed)
	if !ok || f.t != t || f.Dataset == nil {
		return nil, invalid("the dataset must come from this trainer's Shard or Presharded, and not be nil")
	}
	t.dealt = false
	return f, nil
}

func (f *feed) Reset() {
	f.ended, f.t.dealt = false, false
	f.Dataset.Reset()
}

// IsOwnershipTransferred makes f a [train.DatasetCustomOwnership].
func (f *feed) IsOwnershipTransferred() bool { return f.whole || gives(f.Dataset) }

func gives(ds train.Dataset) bool {
	custom, ok := ds.(train.DatasetCustomOwnership)
	return !ok || custom.IsOwnershipTransferred()
}

func (f *feed) Yield() (spec any, inputs, labels []*tensors.Tensor, err error) {
	if f.t.dealt {
		return nil, nil, nil, invalid("the last batch of %q did not reach the loop, TrainStep or Eval of its gomlx.Trainer: "+
			"give GoMLX's own loops and helpers the dataset without Shard or Presharded", f.Name())
	}
	b, r := f.read()
	if r.err == nil && b.inputs == nil {
		if r.empty = f.spare.inputs == nil; !r.empty {
			b, r.err = f.spare.clone()
		}
	}
	err = f.t.agree(r)
	return b.spec, b.inputs, b.labels, err
}

// read returns this rank's next batch, which has no inputs once the data has ended.
func (f *feed) read() (batch, report) {
	if f.ended {
		return batch{}, report{}
	}
	spec, inputs, labels, err := f.Dataset.Yield()
	if errors.Is(err, io.EOF) {
		f.ended = true
		return batch{}, report{}
	}
	b := batch{spec, inputs, labels}
	var r report
	if err == nil {
		r.rows, err = b.rows()
	}
	switch {
	case err != nil:
	case f.whole:
		b, r, err = f.cut(b, r.rows)
	case f.spare.inputs == nil:
		f.spare, err = b.clone()
	}
	if err != nil {
		return batch{}, report{err: fmt.Errorf("dataset %q: %w", f.Name(), err)}
	}
	return b, r
}

func (f *feed) cut(b batch, rows int) (batch, report, error) {
	first, end := distributed.Share(f.t.m, rows)
	r := report{rows: end - first}
	if r.rows == 0 {
		first, end = 0, 1 // to have something to step with
	}
	part, checksum, err := b.cut(first, end, rows)
	r.digest = int64(rows)<<32 | int64(checksum)
	if err == nil && gives(f.Dataset) {
		err = b.free()
	}
	return part, r, err
}

// report is what a rank tells the others of its next batch.
type report struct {
	rows   int   // that count
	digest int64 // of a batch that all ranks should have
	empty  bool  // the rank has nothing to step with
	err    error
}

// A report travels as two numbers: the rows or one of these marks, and the digest.
const (
	reportLen  = 2
	markEmpty  = -1
	markFailed = -2
)

// agree settles the next step, and this rank's weight in it. All ranks get
// io.EOF if none has rows, and an error if one has an error.
func (t *Trainer) agree(r report) error {
	defer t.clock(time.Now())
	own := t.reports[reportLen*t.m.Rank():][:reportLen]
	own[0], own[1] = int64(r.rows), r.digest
	if r.err != nil {
		own[0] = markFailed
	} else if r.empty {
		own[0] = markEmpty
	}
	if err := distributed.AllGatherInto(t.ctx, t.m, t.reports, own, distributed.Tag("gomlx: next batch")); err != nil {
		return errors.Join(r.err, err)
	}
	var total int64
	empty, differs := -1, -1
	for rank := range t.m.WorldSize() {
		switch rows := t.reports[reportLen*rank]; rows {
		case markFailed:
			return shareError(t.ctx, t.m, r.err)
		case markEmpty:
			empty = rank
		default:
			total += rows
		}
		if t.reports[reportLen*rank+1] != t.reports[1] {
			differs = rank
		}
	}
	switch {
	case differs >= 0:
		return invalid("ranks 0 and %d gave Shard different batches: seed the dataset alike on all ranks, or divide the data and use Presharded, "+
			"as you must with InMemoryDataset.Shuffle, which takes no seed", differs)
	case total == 0:
		return io.EOF
	case empty >= 0:
		return invalid("rank %d's dataset has no batch at all, and every rank needs one to train", empty)
	}
	t.dealt, t.weight = true, float64(r.rows)/float64(total)
	if r.rows == 0 {
		t.history.mark()
	}
	return nil
}
