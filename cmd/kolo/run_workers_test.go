package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/elastic"
	"github.com/kolo-go/kolo/internal/testutil/tcptest"
)

// asSummingWorker is the argument that makes the test binary run [summingWorker].
const asSummingWorker = "summing-worker"

// addStep is a step's work, of which each rank does its part.
func addStep(step, rank, size int) (sum int) {
	for i := rank; i < 24; i += size {
		sum += (step + 1) * (i*i + 1)
	}
	return sum
}

// summingWorker adds up steps until a file exists. It tells descriptor 9 of its first commit in each world.
func summingWorker(stopFile string) {
	var step, total int
	var stop bool
	events := os.NewFile(9, "events")
	state, err := elastic.NewState(elastic.Value("step", &step), elastic.Value("total", &total), elastic.Value("stop", &stop))
	if err == nil {
		err = elastic.Run(context.Background(), state, func(ctx context.Context, m distributed.ComputationModel) error {
			for first := step; !stop; time.Sleep(time.Millisecond) {
				sums := []int{addStep(step, m.Rank(), m.WorldSize()), 0}
				if _, err := os.Stat(stopFile); err == nil {
					sums[1] = 1
				}
				if err := distributed.AllReduce(ctx, m, sums, distributed.Sum); err != nil {
					return err
				}
				step, total, stop = step+1, total+sums[0], sums[1] > 0
				if err := state.Commit(ctx, m); err != nil {
					return err
				}
				if step == first+1 {
					fmt.Fprintln(events, os.Getpid(), m.WorldSize())
				}
			}
			return nil
		})
	}
	if err != nil && !errors.Is(err, elastic.ErrRemoved) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(step, total, stop)
	os.Exit(0)
}

// awaitWorld returns a worker of the launcher's, other than those given, once it has committed in a world of this size.
func (l *launcher) awaitWorld(size int, not ...int) (pid int) {
	for got := 0; got != size || slices.Contains(not, pid); {
		_, err := fmt.Fscanln(l.pipe, &pid, &got)
		require.NoError(l.t, err)
	}
	return pid
}

func TestTwoLaunchersBringWorkersToACoordinator(t *testing.T) {
	t.Parallel()
	addr, err := tcptest.FreeAddr()
	require.NoError(t, err)
	stopFile := filepath.Join(t.TempDir(), "stop")
	start := func(host string, args ...string) *launcher {
		l := newLauncher(t, args...)
		l.Env = append(l.Env, "KOLO_COORDINATOR="+addr, "KOLO_SECRET=the-secret-of-these-tests", "KOLO_HOST="+host)
		return l.start()
	}
	node := func(host, flags string) *launcher {
		return start(host, append(strings.Fields("run -np 2 --no-tag "+flags), os.Args[0], asSummingWorker, stopFile)...)
	}
	coordinator := start("head", "coordinator", "--listen", addr, "--min-np", "2", "--max-np", "4")
	a, b := node("a", "--max-respawns 1"), node("b", "")

	// One is replaced, one is not, and the last of that launcher's is asked to leave.
	first := a.awaitWorld(4)
	second, victim := a.awaitWorld(4, first), b.awaitWorld(4)
	require.NoError(t, syscall.Kill(first, syscall.SIGKILL))
	a.awaitWorld(4, first, second)
	require.NoError(t, syscall.Kill(victim, syscall.SIGKILL))
	a.awaitWorld(3, second)
	b.signal(syscall.SIGTERM)
	assert.Equal(t, 128+int(syscall.SIGKILL), b.finish(), &b.stderr)
	assert.Contains(t, b.stderr.String(), "the others go on")
	assert.Regexp(t, `^\d+ \d+ false\n$`, b.stdout.String(), &b.stderr)
	a.awaitWorld(2)

	require.NoError(t, os.WriteFile(stopFile, nil, 0o600))
	require.Zero(t, a.finish(), &a.stderr)
	assert.Zero(t, coordinator.finish(), &coordinator.stderr)
	var steps, want int
	_, err = fmt.Sscan(a.stdout.String(), &steps)
	require.NoError(t, err)
	for step := range steps {
		want += addStep(step, 0, 1)
	}
	assert.Equal(t, strings.Repeat(fmt.Sprintln(steps, want, true), 2), a.stdout.String())
}
