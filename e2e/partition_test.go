package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/job/membership"
	"github.com/kolo-go/kolo/internal/testutil/clustertest"
)

// sever makes a host drop or reject what comes from some addresses, in place of any earlier such rule.
func sever(t *testing.T, h *clustertest.Host, verdict string, addrs ...string) {
	rules := ""
	if list := strings.Join(addrs, ", "); list != "" {
		rules = fmt.Sprintf("chain in { type filter hook input priority 0; ip saddr { %s } %s; }\n", list, verdict)
	}
	h.Run(t, `printf 'table inet sever\ndelete table inet sever\ntable inet sever {\n%s}\n' "$1" | nft -f -`, rules)
}

func TestAMinorityWaitsEvenForANewCoordinator(t *testing.T) {
	if t.Parallel(); !clustertest.Enter(t) {
		return
	}
	c, j := clustertest.New(t, "a", "b"), newCoordinated(t, clustertest.Addr+":29400", "KOLO_PEER_TIMEOUT=2s")
	a, b := c.Hosts["a"], c.Hosts["b"]
	first := j.coordinator(1, 5)
	var tasks []task
	for _, h := range []*clustertest.Host{a, a, a, b, b} {
		tasks = append(tasks, j.start(h.Command(j.counter()...)))
	}
	j.await(0, "on 5 ranks")
	sever(t, b, "drop", a.Addr, clustertest.Addr)
	j.await(j.mark(), "on 3 ranks")

	// The next coordinator hears only of the world of five, from the two that were left out.
	first.kill()
	sever(t, a, "drop", clustertest.Addr)
	sever(t, b, "drop", a.Addr)
	mark := j.mark()
	tasks = append(tasks, j.coordinator(1, 5))
	j.await(mark, "2 workers of round 1 have come, and 3 are out of reach")
	j.await(j.mark(), "on 3 ranks")

	sever(t, b, "drop")
	sever(t, a, "drop")
	j.await(j.mark(), "on 5 ranks")
	j.finish(tasks...)
	assert.False(t, slices.ContainsFunc(j.matching(0, "committed"), func(line string) bool { return strings.HasSuffix(line, "on 2 ranks") }))
}

func TestABrokenPathCostsOneWorker(t *testing.T) {
	if t.Parallel(); !clustertest.Enter(t) {
		return
	}
	c := clustertest.New(t, "a", "b", "c", "d")
	a, b := c.Hosts["a"], c.Hosts["b"]
	for i, verdict := range []string{"drop", "meta l4proto tcp reject with tcp reset"} {
		j := newCoordinated(t, fmt.Sprint(clustertest.Addr, ":", 29400+i), "KOLO_PEER_TIMEOUT=2s")
		tasks := map[string]task{"coordinator": j.coordinator(2, 4)}
		for name, h := range c.Hosts {
			tasks[name] = j.start(h.Command(j.counter()...))
		}
		j.await(0, "on 4 ranks")
		sever(t, a, verdict, b.Addr)
		sever(t, b, verdict, a.Addr)
		j.await(j.mark(), "on 3 ranks")
		lost, stays := "a", "b"
		if slices.ContainsFunc(j.awaitStatus(working(3)).Workers, func(w membership.WorkerStatus) bool { return w.Host == "a" }) {
			lost, stays = stays, lost
		}
		require.Error(t, tasks[lost].wait())
		assert.Regexp(t, "refused this worker: the path between it and process \\d+ on "+stays+" is broken", j.matching(0, "kolo: elastic"))

		// The scheduler starts it again, and it stalls the job no more.
		tasks[lost] = j.start(c.Hosts[lost].Command(j.counter()...))
		j.awaitStatus(func(s *membership.Status) bool {
			return len(s.Workers) == 4 && strings.HasPrefix(s.Workers[3].State, "held back")
		})
		j.await(j.mark(), "on 3 ranks")
		j.finish(tasks["a"], tasks["b"], tasks["c"], tasks["d"], tasks["coordinator"])
		sever(t, a, verdict)
		sever(t, b, verdict)
	}
}

func TestABrokenPathCostsALaunchedJobOneWorker(t *testing.T) {
	if t.Parallel(); !clustertest.Enter(t) {
		return
	}
	c, j := clustertest.New(t, "a", "b", "c"), newCoordinated(t, "", "KOLO_PEER_TIMEOUT=2s")
	launcher := j.start(exec.Command(j.kolo, slices.Concat([]string{
		"run", "-np", "3", "--min-np", "2", "-H", "a:1,b:1,c:1", "--remote-shell", strings.Join(c.SSH(), " "),
	}, j.counter())...))
	j.await(0, "on 3 ranks")
	sever(t, c.Hosts["a"], "drop", c.Hosts["b"].Addr)
	j.await(j.mark(), "on 2 ranks")
	require.NoError(t, os.WriteFile(j.stopFile, nil, 0o600))
	require.NoError(t, launcher.wait())
	j.await(0, "the path between it and worker 0 on a is broken")
}

func TestAWorkerMayReachTheCoordinatorOverLoopback(t *testing.T) {
	if t.Parallel(); !clustertest.Enter(t) {
		return
	}
	c, j := clustertest.New(t, "a"), newCoordinated(t, ":29400")
	tasks := []task{j.coordinator(2, 2)}
	j.env = append(j.env, "KOLO_COORDINATOR=localhost:29400")
	tasks = append(tasks, j.counters(1)...)
	j.env = append(j.env, "KOLO_COORDINATOR="+clustertest.Addr+":29400")
	tasks = append(tasks, j.start(c.Hosts["a"].Command(j.counter()...)))
	j.await(0, "on 2 ranks")
	j.finish(tasks...)
}
