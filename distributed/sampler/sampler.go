// Package sampler decides which samples of a data set each rank reads. It needs
// no communication: every rank works out the same order, and takes its part.
//
// The indices are those of PyTorch's DistributedSampler and of ignite's
// DistributedProxySampler, shuffles included.
package sampler

import (
	"fmt"

	"github.com/kolo-go/kolo/distributed"
)

// Config holds the settings of [New]. All ranks must pass the same.
type Config struct {
	// Shuffle permutes the samples by Seed plus the epoch. PyTorch's default is true.
	Shuffle bool
	Seed    int64
	// DropLast evens the ranks out by dropping the last samples, rather than by
	// repeating the first.
	DropLast bool
}

// Distributed is one rank's part of each epoch. All ranks' parts are equally long.
// It never changes, so goroutines may share it if they may share its [Source].
type Distributed struct {
	source         Source
	seed           int64
	replicas, rank int
	share          int
	redraw         bool // padding comes from further passes, not from the start of the first
}

// New returns PyTorch's DistributedSampler over a data set of the given length.
func New(length, replicas, rank int, c Config) (*Distributed, error) {
	order := Sequential(length)
	if c.Shuffle {
		order = source{length, func(g *Generator) []int { return g.Perm(length) }}
	}
	share, err := shareOf(length, replicas, rank, c.DropLast)
	if err != nil {
		return nil, err
	}
	return &Distributed{source: order, seed: c.Seed, replicas: replicas, rank: rank, share: share}, nil
}

// NewProxy returns ignite's DistributedProxySampler. It seeds a generator with
// the epoch, and draws passes from s until they divide evenly among the ranks.
func NewProxy(s Source, replicas, rank int) (*Distributed, error) {
	if s == nil {
		return nil, invalid("the source is nil")
	}
	share, err := shareOf(s.Len(), replicas, rank, false)
	if err != nil {
		return nil, err
	}
	return &Distributed{source: s, replicas: replicas, rank: rank, share: share, redraw: true}, nil
}

// Len returns the number of indices that a rank gets in an epoch.
func (d *Distributed) Len() int { return d.share }

// Replicas returns the number of ranks that share the data.
func (d *Distributed) Replicas() int { return d.replicas }

// Rank returns whose part this is.
func (d *Distributed) Rank() int { return d.rank }

// Indices returns this rank's samples in an epoch. It fails only if a [Source]
// draws nothing although it has a length.
func (d *Distributed) Indices(epoch int) ([]int, error) {
	g := NewGenerator(d.seed + int64(epoch))
	var order []int
	for len(order) < d.share*d.replicas {
		pass := d.source.Draw(g)
		if len(pass) == 0 {
			return nil, invalid("the source drew no indices, though its length is %d", d.source.Len())
		}
		if order = append(order, pass...); !d.redraw {
			break
		}
	}
	return deal(order, d.replicas, d.rank, d.share), nil
}

// Shard returns a rank's part of any order of samples: every replicas-th one,
// after the order has been evened out as in [Config.DropLast].
func Shard(order []int, replicas, rank int, dropLast bool) ([]int, error) {
	share, err := shareOf(len(order), replicas, rank, dropLast)
	if err != nil {
		return nil, err
	}
	return deal(order, replicas, rank, share), nil
}

func shareOf(length, replicas, rank int, dropLast bool) (int, error) {
	switch {
	case length < 0:
		return 0, invalid("the length is %d", length)
	case rank < 0 || rank >= replicas:
		return 0, invalid("there is no rank %d among %d", rank, replicas)
	case dropLast || length%replicas == 0:
		return length / replicas, nil
	}
	return length/replicas + 1, nil
}

// deal takes a rank's share from order, which it repeats as needed.
func deal(order []int, replicas, rank, share int) []int {
	part := make([]int, share)
	for i := range part {
		part[i] = order[(rank+i*replicas)%len(order)]
	}
	return part
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("kolo: sampler: %w: %s", distributed.ErrInvalid, fmt.Sprintf(format, args...))
}
