package sampler

import (
	"math"
	"slices"
)

// Source is a sampler for one process, which [NewProxy] shares among ranks.
type Source interface {
	// Len returns the number of indices in a pass, which must not change.
	Len() int
	// Draw returns one pass. Ranks must draw alike, so g is its only source of chance.
	Draw(g *Generator) []int
}

type source struct {
	n    int
	draw func(g *Generator) []int
}

func (s source) Len() int                { return s.n }
func (s source) Draw(g *Generator) []int { return s.draw(g) }

// Sequential is PyTorch's SequentialSampler: the numbers below n, in order.
func Sequential(n int) Source {
	return source{n, func(*Generator) []int { return count(n) }}
}

// Random is PyTorch's RandomSampler, which shuffles the numbers below n with a
// generator that it seeds from the shared one.
func Random(n int) Source {
	return source{n, func(g *Generator) []int { return NewGenerator(int64(g.Uint64())).Perm(n) }}
}

// Subset is PyTorch's SubsetRandomSampler: the given indices, shuffled.
func Subset(indices []int) Source {
	indices = slices.Clone(indices)
	return source{len(indices), func(g *Generator) []int {
		pass := g.Perm(len(indices))
		for i, position := range pass {
			pass[i] = indices[position]
		}
		return pass
	}}
}

// Weighted is PyTorch's WeightedRandomSampler: n draws with replacement, each
// giving an index with odds in proportion to its weight.
func Weighted(weights []float64, n int) (Source, error) {
	bounds, total := make([]float64, len(weights)), 0.0
	for i, w := range weights {
		if w < 0 || math.IsNaN(w) {
			return nil, invalid("weight %d is %v", i, w)
		}
		total += w
		bounds[i] = total
	}
	if total == 0 || math.IsInf(total, 0) {
		return nil, invalid("the weights add up to %v", total)
	}
	if n < 1 {
		return nil, invalid("the number of draws is %d, and must be at least 1", n)
	}
	for i := range bounds {
		bounds[i] /= total
	}
	return source{n, func(g *Generator) []int {
		pass := make([]int, n)
		for i := range pass {
			pass[i], _ = slices.BinarySearch(bounds, float64(g.Uint64()%(1<<53))/(1<<53))
		}
		return pass
	}}, nil
}
