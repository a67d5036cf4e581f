package elastic

import (
	"iter"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/sampler"
	"github.com/kolo-go/kolo/internal/codec"
)

// SamplerConfig holds the settings of [NewSampler].
type SamplerConfig struct {
	// Shuffle permutes the samples by Seed plus the epoch.
	Shuffle bool
	Seed    int64
}

// Sampler deals out each sample once an epoch, however the number of ranks changes.
// An epoch has one order, which the ranks consume from the front, so the position is
// one number that all share. Put it in a [State] with [Custom].
//
// It is for one goroutine at a time, and does not communicate.
type Sampler struct{ at position }

// position is what Save writes. It lists its own fields, so that SamplerConfig can grow.
type position struct {
	Length      int
	Shuffle     bool
	Seed        int64
	Epoch, Done int
}

// Batch is one rank's part of a step.
type Batch struct {
	// Indices are this rank's samples. Nothing is padded, so in an epoch's last step
	// they may be few or none. The rank still takes part in that step's collectives.
	Indices []int
	// Total is the number of samples on all ranks, by which to divide a sum over them.
	Total int

	epoch, end int
}

// NewSampler returns a sampler of the numbers below length, at the start of epoch 0.
func NewSampler(length int, c SamplerConfig) (*Sampler, error) {
	if length < 0 {
		return nil, wrap("NewSampler", invalid("the length is %d", length))
	}
	return &Sampler{position{Length: length, Shuffle: c.Shuffle, Seed: c.Seed}}, nil
}

// Epoch returns the epoch.
func (s *Sampler) Epoch() int { return s.at.Epoch }

// SetEpoch goes to the start of an epoch.
func (s *Sampler) SetEpoch(epoch int) { s.at.Epoch, s.at.Done = epoch, 0 }

// Done returns how many samples of the epoch have been recorded, over all ranks.
func (s *Sampler) Done() int { return s.at.Done }

// Seek sets [Sampler.Done], which it keeps within the epoch.
func (s *Sampler) Seek(done int) { s.at.Done = min(max(done, 0), s.at.Length) }

// Record notes that all ranks' parts of b, and the steps before it, are done. Every
// rank calls it before the commit that follows the step. A batch of another epoch changes nothing.
func (s *Sampler) Record(b Batch) {
	if b.epoch == s.at.Epoch {
		s.Seek(max(s.at.Done, b.end))
	}
}

// Batches returns the steps that are left in the epoch, with up to size samples
// for each rank of m. All ranks get equally many steps.
func (s *Sampler) Batches(m distributed.ComputationModel, size int) (iter.Seq[Batch], error) {
	switch {
	case m == nil || size < 1:
		return nil, wrap("Batches", invalid("it needs a model and a size of at least 1, and the size is %d", size))
	case m.Rank() < 0:
		return nil, wrap("Batches", distributed.ErrNotMember)
	}
	at, rank, ranks := s.at, m.Rank(), m.WorldSize()
	source := sampler.Sequential(at.Length).Draw
	if at.Shuffle {
		source = func(g *sampler.Generator) []int { return g.Perm(at.Length) }
	}
	order, stride := source(sampler.NewGenerator(at.Seed+int64(at.Epoch))), min(size, at.Length)*ranks
	return func(yield func(Batch) bool) {
		for first := at.Done; first < at.Length; first += stride {
			b := Batch{epoch: at.Epoch, end: min(first+stride, at.Length)}
			b.Total = b.end - first
			for i := first + rank; i < b.end; i += ranks {
				b.Indices = append(b.Indices, order[i])
			}
			if !yield(b) {
				return
			}
		}
	}, nil
}

// Save appends the settings and the position to buf.
func (s *Sampler) Save(buf []byte) ([]byte, error) {
	if s == nil {
		return nil, invalid("the sampler is nil")
	}
	return object[position]{get: func() position { return s.at }}.Save(buf)
}

// Load takes on the settings and the position of a sampler of the same length.
func (s *Sampler) Load(data []byte) error {
	at, err := codec.Unmarshal[position](data)
	if err != nil {
		return err
	}
	if at.Length != s.at.Length {
		return invalid("the saved sampler has %d samples, and this one %d", at.Length, s.at.Length)
	}
	s.at = at
	s.Seek(at.Done)
	return nil
}
