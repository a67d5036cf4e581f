package e2e_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/membership"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
)

// A crowd is simulated workers. Each has a real session and meets the others at the rendezvous, but starts no world.
type crowd struct {
	*coordinated
	workers []*membership.Worker
}

func (c *crowd) add() {
	w := membership.NewWorker(env.Launch{
		Job: driver.Job{Rendezvous: c.addr, Secret: c.secret}, Membership: env.Membership{Mode: env.Elastic, Coordinated: true},
	})
	c.tb.Cleanup(w.Close)
	c.workers = append(c.workers, w)
}

// regroup takes all the workers through a round. It returns the times until all had ranks, and until all had each other's addresses.
func (c *crowd) regroup() (ranked, met time.Duration) {
	cfg, start := env.Defaults().Config, time.Now()
	cfg.Logger = slog.Default()
	ranks := make([]time.Duration, len(c.workers))
	var all sync.WaitGroup
	for _, w := range c.workers {
		all.Go(func() {
			m, err := w.Enter(c.tb.Context(), cfg)
			if !assert.NoError(c.tb, err) || !assert.Equal(c.tb, len(c.workers), m.Size) {
				return
			}
			ranks[m.Rank] = time.Since(start)
			assert.NoError(c.tb, m.Guard(c.tb.Context(), func(ctx context.Context) error {
				_, err := rendezvous.Join(ctx, c.addr, c.secret, m.Rank, m.Size, func(net.Addr) ([]byte, error) { return peerInfo(m.Rank), nil },
					rendezvous.Options{Hosted: true, Generation: m.Generation})
				return err
			}))
		})
	}
	all.Wait()
	assert.NotContains(c.tb, ranks, time.Duration(0), "a rank was given to nobody")
	return slices.Max(ranks), time.Since(start)
}

// peerInfo is like the tcp backend's, on a host of the rank's own.
func peerInfo(rank int) []byte {
	return fmt.Appendf(nil, `{"Host":"train-%d","Addr":"10.1.%d.%d:%d","LocalAddr":"@kolo-%s","Site":{"Machine":"%[6]s"},"Process":"%s",`+
		`"Cores":{"Machine":"%[6]s","CPUs":[0,1,2,3,4,5,6,7],"Quota":0,"Cgroup":""},"Unchecked":false,"Clear":false}`,
		rank, rank/250, rank%250, 32768+rank*7, rand.Text(), rand.Text(), rand.Text())
}

func cpuSeconds(tb testing.TB, pid int) float64 {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	require.NoError(tb, err)
	var user, system float64
	_, err = fmt.Sscan(strings.Join(strings.Fields(string(stat))[13:15], " "), &user, &system)
	require.NoError(tb, err)
	return (user + system) / 100
}

func BenchmarkAThousandWorkers(b *testing.B) {
	const n, idle = 1000, 10 * time.Second
	c := &crowd{coordinated: onLoopback(b)}
	coordinator := c.coordinator(n, n)
	for range n {
		c.add()
	}
	c.regroup()
	before := cpuSeconds(b, coordinator.Process.Pid)
	time.Sleep(idle)
	load := (cpuSeconds(b, coordinator.Process.Pid) - before) / idle.Seconds()

	var ranked, met []time.Duration
	before = cpuSeconds(b, coordinator.Process.Pid)
	for b.Loop() {
		c.workers[0].Close()
		c.workers = c.workers[1:]
		c.add()
		r, m := c.regroup()
		ranked, met = append(ranked, r), append(met, m)
	}
	slices.Sort(ranked)
	slices.Sort(met)
	b.ReportMetric((cpuSeconds(b, coordinator.Process.Pid)-before)/float64(b.N), "cpu-s/regroup")
	b.ReportMetric(load, "idle-cores")
	b.ReportMetric(ranked[len(ranked)/2].Seconds(), "s-to-ranks")
	b.ReportMetric(met[len(met)/2].Seconds(), "s-to-addresses")
}
