package main

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kolo-go/kolo/compat/rabit"
	"github.com/kolo-go/kolo/examples/internal/optdigits"
)

const pixels = optdigits.Pixels

// model is the global model: the same on every rank.
type model struct {
	Centres [][pixels]float64
	Inertia []float64 // by version, the sum of the rows' squared distances to their centres
	Moved   []int     // by version, the rows that changed cluster; only with local models
}

func (m *model) hash() []byte {
	h := sha256.New()
	_ = binary.Write(h, binary.LittleEndian, m.Centres) // neither a hash nor these types can fail
	_ = binary.Write(h, binary.LittleEndian, m.Inertia)
	for _, moved := range m.Moved {
		_ = binary.Write(h, binary.LittleEndian, int64(moved))
	}
	return h.Sum(nil)[:16]
}

// nearest returns the centre that is closest to a row, and the square of their distance.
func (m *model) nearest(row *optdigits.Row) (best int, least float64) {
	least = math.Inf(1)
	for c := range m.Centres {
		var distance float64
		for i, x := range m.Centres[c] {
			d := float64(row.Image[i]) - x
			distance += d * d
		}
		if distance < least {
			best, least = c, distance
		}
	}
	return best, least
}

// cluster runs Lloyd's algorithm on this rank's share of the rows, from the latest checkpoint.
func cluster(ctx context.Context, rows []optdigits.Row, s settings) (*model, error) {
	rank, size := rabit.GetRank(), rabit.GetWorldSize()
	own := rows[rank*len(rows)/size : (rank+1)*len(rows)/size]

	m, assigned := new(model), slices.Repeat([]int{-1}, len(own))
	var version int
	var err error
	if s.local {
		version, err = rabit.LoadCheckPointLocal(ctx, m, &assigned)
	} else {
		version, err = rabit.LoadCheckPoint(ctx, m)
	}
	if err != nil {
		return nil, err
	}
	if version == 0 {
		m.Centres = make([][pixels]float64, s.clusters)
		for c, i := range rand.New(rand.NewPCG(s.seed, 0)).Perm(len(rows))[:s.clusters] {
			for p, x := range rows[i].Image {
				m.Centres[c][p] = float64(x)
			}
		}
	}
	for ; version < s.versions; version++ {
		if err := m.step(ctx, own, assigned, s.local); err != nil {
			return nil, err
		}
		switch {
		case s.local:
			err = rabit.CheckPointLocal(ctx, m, &assigned)
		case s.lazy:
			err = rabit.LazyCheckPoint(ctx, m)
		default:
			err = rabit.CheckPoint(ctx, m)
		}
		if err != nil {
			return nil, err
		}
		if rank == 0 {
			rabit.TrackerPrintf("version %d: inertia %.3f", rabit.VersionNumber(), m.Inertia[version])
		}
	}
	return m, nil
}

// step is one version's three collectives. It changes the model only after the last,
// as a lazy checkpoint requires.
func (m *model) step(ctx context.Context, own []optdigits.Row, assigned []int, local bool) error {
	// All three calls need this, and a replay may skip the prepare function of any.
	k := len(m.Centres)
	counts, inertia := make([]int, k+1), make([]float64, 1) // the last count is of rows that moved
	for r := range own {
		c, distance := m.nearest(&own[r])
		if local && assigned[r] != c {
			counts[k]++
		}
		assigned[r] = c
		counts[c]++
		inertia[0] += distance
	}

	sums := make([]float64, k*pixels)
	err := rabit.Allreduce(ctx, sums, rabit.Sum, func() {
		for r := range own {
			for p, x := range own[r].Image {
				sums[assigned[r]*pixels+p] += float64(x)
			}
		}
	})
	if err != nil {
		return err
	}
	if err := rabit.Allreduce(ctx, counts, rabit.Sum, nil); err != nil {
		return err
	}
	if err := rabit.Allreduce(ctx, inertia, rabit.Sum, nil); err != nil {
		return err
	}

	for c, n := range counts[:k] {
		for p := 0; p < pixels && n > 0; p++ { // a centre with no rows stays where it is
			m.Centres[c][p] = sums[c*pixels+p] / float64(n)
		}
	}
	m.Inertia = append(m.Inertia, inertia[0])
	if local {
		m.Moved = append(m.Moved, counts[k])
	}
	return nil
}
