package replay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/groups"
)

// scatter puts each life of a rank on one of some hosts, of which the first get the most.
func scatter(seed uint64, hosts int) func(rank, attempt int) string {
	return func(rank, attempt int) string {
		r := rand.New(rand.NewPCG(seed, uint64(rank<<16|attempt)))
		return fmt.Sprint("host", min(r.IntN(hosts), r.IntN(hosts+1)))
	}
}

func TestReplicasGoToOtherHosts(t *testing.T) {
	for seed := range uint64(2000) {
		r := rand.New(rand.NewPCG(seed, 1))
		hosts, hostOf := make([]string, 1+r.IntN(24)), scatter(seed, 1+r.IntN(8))
		for rank := range hosts {
			hosts[rank] = hostOf(rank, 0)
		}
		count := min(1+r.IntN(4), len(hosts)-1)
		replicas, layout := place(groups.NewTopology(hosts), count), groups.NewTopology(hosts)
		for rank, host := range hosts {
			holders, _ := partners(replicas, rank)
			elsewhere := map[int]bool{}
			for _, h := range holders {
				if hosts[h] != host {
					elsewhere[h] = true
				}
			}
			require.Len(t, slices.Compact(slices.Sorted(slices.Values(append(holders, rank)))), 1+count, "rank %d of %v", rank, hosts)
			require.Len(t, elsewhere, min(count, len(hosts)-layout.LocalSize(rank)), "rank %d of %v", rank, hosts)
		}
	}
}

func TestEqualHostsShareTheReplicasEqually(t *testing.T) {
	for nodes := 1; nodes <= 5; nodes++ {
		for each := 1; each <= 5; each++ {
			hosts := make([]string, nodes*each)
			for rank := range hosts {
				hosts[rank] = fmt.Sprint("host", rank%nodes)
			}
			for count := range min(6, len(hosts)) {
				replicas := place(groups.NewTopology(hosts), count)
				for rank := range hosts {
					holders, owners := partners(replicas, rank)
					used := map[string]bool{hosts[rank]: true}
					for _, h := range holders {
						used[hosts[h]] = true
					}
					require.Len(t, owners, count, "rank %d of %v", rank, hosts)
					require.Len(t, used, min(nodes, 1+count), "rank %d of %v", rank, hosts)
				}
			}
		}
	}
}

// TestWholeHostsDie loses a host after each sum, often with no checkpoint since the last loss. Its ranks come back anywhere.
func TestWholeHostsDie(t *testing.T) {
	const versions, sums = 3, 3
	mostAtOnce := 0
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 2))
		j := &job{size: 3 + r.IntN(7), replicas: 1 + r.IntN(2), hostOf: scatter(seed, 2+r.IntN(3))}
		want, got := make([]int, j.size), make([]int, j.size)
		for range versions * sums {
			total := 0
			for rank, local := range want {
				total += local + rank
			}
			for rank := range want {
				want[rank] = (want[rank]*31 + total + rank) % 1000003
			}
		}

		latest, losses := map[int]*process{}, 0
		loseHost := func() {
			host := latest[r.IntN(j.size)].host()
			victims := slices.DeleteFunc(slices.Collect(maps.Values(latest)), func(p *process) bool { return p.host() != host })
			if losses++; len(victims) < j.size {
				mostAtOnce = max(mostAtOnce, len(victims))
				for _, p := range victims {
					p.die(&kill{at: atTransfer})
				}
			}
		}
		j.program = func(ctx context.Context, p *process) error {
			p.locked(func() { latest[p.rank] = p })
			var local int
			e, global := p.engine, ModelOf(new(int))
			version, err := e.Load(ctx, global, ModelOf(&local))
			for call := version * sums; err == nil && call < versions*sums; call++ {
				total := []int{local + p.rank}
				if err := Allreduce(ctx, e, total, distributed.Sum, nil); err != nil {
					return err
				}
				p.locked(func() {
					if call == losses && !p.dead { // the first to finish a sum, so all have caught up
						loseHost()
					}
				})
				if local = (local*31 + total[0] + p.rank) % 1000003; (call+1)%sums == 0 {
					_, _, err = e.Save(ctx, global, ModelOf(&local))
				}
			}
			if err != nil {
				return err
			}
			p.locked(func() { got[p.rank] = local })
			return e.Finalize(ctx)
		}
		ctx, cancel := context.WithTimeout(t.Context(), watchdog)
		j.run(ctx)
		cancel()
		require.NoError(t, errors.Join(j.cause, errors.Join(j.errs...)), "seed %d", seed)
		require.Equal(t, want, got, "seed %d", seed)
		require.Equal(t, versions*sums, losses, "seed %d", seed)
	}
	assert.Greater(t, mostAtOnce, 3)
}

// TestRanksThatMove is the simulation's kills at any point, with each life of a rank on a host of its own choosing.
func TestRanksThatMove(t *testing.T) {
	for seed := range uint64(100) {
		s := randomKills(seed)
		s.how = withLocal
		j := s.job(newProgram(s.size, s.how))
		j.hostOf = scatter(seed, 3)
		require.NoError(t, judge(t.Context(), j, s.how, watchdog), "seed %d: %+v", seed, s)
	}
}
