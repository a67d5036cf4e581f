package rabit_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/compat/rabit"
	"github.com/kolo-go/kolo/spawn"
)

// training runs for some versions, or until a file exists.
type training struct {
	Versions int
	StopFile string
}

type trained struct {
	Versions int
	Weights  []float64
	Local    float64
}

var trainer = spawn.Register("trainer", func(ctx context.Context, job training) (trained, error) {
	rabit.TrackerPrintf("started %s %d", os.Getenv("KOLO_RANK"), os.Getpid())
	return train(ctx, job)
})

func train(ctx context.Context, job training) (out trained, err error) {
	if _, err := rabit.Init(ctx, nil); err != nil {
		return out, err
	}
	model := struct {
		Weights []float64
		Stop    bool
	}{Weights: make([]float64, 40_000)}
	rank, gradient := rabit.GetRank(), make([]float64, len(model.Weights))
	first, err := rabit.LoadCheckPointLocal(ctx, &model, &out.Local)
	for version := first; err == nil && !model.Stop; version++ {
		_, missing := os.Stat(job.StopFile)
		stop, rate := []bool{missing == nil || version+1 == job.Versions}, []float64{out.Local}
		err = errors.Join(
			rabit.Allreduce(ctx, gradient, rabit.Sum, func() {
				for i, w := range model.Weights {
					gradient[i] = w/float64(rank+9) + out.Local*float64(i)
				}
			}),
			rabit.Broadcast(ctx, rate, version%rabit.GetWorldSize()),
			rabit.Allreduce(ctx, stop, rabit.Max, nil),
		)
		if err != nil {
			break
		}
		for i, g := range gradient {
			model.Weights[i] += 1e-3 * (rate[0] - g)
		}
		// Every version leaves its mark on the last, however long ago it was.
		model.Stop, out.Local = stop[0], math.Mod(out.Local*3.7+math.Abs(model.Weights[1])+float64(rank+1)/7, 1)
		if err = rabit.CheckPointLocal(ctx, &model, &out.Local); err == nil && version == first {
			rabit.TrackerPrintf("training %d %d", rank, os.Getpid())
		}
	}
	if err != nil {
		return out, err
	}
	out.Versions, out.Weights = rabit.VersionNumber(), model.Weights
	return out, rabit.Finalize(ctx)
}

// roster follows the trainers by what they print.
type roster struct {
	mu       sync.Mutex
	changed  *sync.Cond
	pids     []int // by rank, or 0 while it is dead
	training []bool
	ended    bool
}

func newRoster(size int) *roster {
	r := &roster{pids: make([]int, size), training: make([]bool, size)}
	r.changed = sync.NewCond(&r.mu)
	return r
}

func (r *roster) follow(output io.Reader) {
	for lines := bufio.NewScanner(output); lines.Scan(); {
		var event string
		var rank, pid int
		if _, err := fmt.Sscan(lines.Text(), &event, &rank, &pid); err == nil {
			r.update(func() {
				if event == "started" {
					r.pids[rank] = pid
				}
				r.training[rank] = event == "training" && r.pids[rank] == pid
			})
		}
	}
	r.update(func() { r.ended = true })
}

func (r *roster) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.changed.Broadcast()
}

// await reports whether all ranks came to be training before the job ended.
func (r *roster) await() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for !r.ended && slices.Contains(r.training, false) {
		r.changed.Wait()
	}
	return !r.ended
}

func (r *roster) kill(rank int) (killed bool) {
	r.update(func() {
		killed = !r.ended && r.pids[rank] != 0 && syscall.Kill(r.pids[rank], syscall.SIGKILL) == nil
		r.pids[rank], r.training[rank] = 0, false
	})
	return killed
}

// killAtOnce freezes the ranks first, so that none can help another's replacement.
func (r *roster) killAtOnce(ranks ...int) bool {
	r.update(func() {
		for _, rank := range ranks {
			if r.pids[rank] != 0 {
				_ = syscall.Kill(r.pids[rank], syscall.SIGSTOP) // kill reports a failure
			}
		}
	})
	return !slices.ContainsFunc(ranks, func(rank int) bool { return !r.kill(rank) })
}

// TestRandomKills kills workers from outside, as many times as KOLO_TEST_KILLS says. One
// kill in three is followed by another during the recovery, which two replicas survive.
func TestRandomKills(t *testing.T) {
	const size = 4
	kills := 6
	if text := os.Getenv("KOLO_TEST_KILLS"); text != "" {
		var err error
		kills, err = strconv.Atoi(text)
		require.NoError(t, err)
	}
	var pauses []time.Duration
	done := 0
	versions := survives(t, size, kills, nil, func(r *roster) {
		for done < kills && r.await() {
			time.Sleep(rand.N(20 * time.Millisecond))
			began := time.Now()
			if r.kill(rand.N(size)) {
				done++
			}
			if done < kills && rand.N(3) == 0 {
				time.Sleep(rand.N(20 * time.Millisecond))
				if r.kill(rand.N(size)) {
					done++
				}
			}
			r.await()
			pauses = append(pauses, time.Since(began))
		}
	})
	require.Equal(t, kills, done)
	slices.Sort(pauses)
	t.Logf("%d kills in %d versions; from a kill to the next checkpoint: median %v, worst %v",
		done, versions, pauses[len(pauses)/2], pauses[len(pauses)-1])
}

// twoHosts each have more ranks than a local model has replicas.
var twoHosts = []string{"a", "a", "a", "b", "b", "b", "b"}

func TestAHostDiesWithAllItsRanks(t *testing.T) {
	t.Parallel()
	survives(t, len(twoHosts), len(twoHosts), onHosts(twoHosts), func(r *roster) {
		assert.True(t, r.await() && r.killAtOnce(0, 1, 2) && r.await() && r.killAtOnce(3, 4, 5, 6) && r.await())
	})
}

func onHosts(hosts []string) spawn.Option {
	return spawn.WithRankEnv(func(rank int) []string { return []string{"KOLO_HOST=" + hosts[rank]} })
}

// survives has trainers run for as long as harm does, and end as if nothing had failed. It returns how many versions they made.
func survives(t *testing.T, size, kills int, layout spawn.Option, harm func(*roster)) (versions int) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute+time.Duration(kills)*5*time.Second)
	defer cancel()
	r := newRoster(size)
	output, stdout := io.Pipe()
	job := training{StopFile: filepath.Join(t.TempDir(), "stop")}
	var results []spawn.Result[trained]
	var err error
	var running sync.WaitGroup
	running.Go(func() { r.follow(output) })
	running.Go(func() {
		defer stdout.Close() //nolint:errcheck // a pipe's cannot fail
		results, err = trainer.Run(ctx, size, job, layout, spawn.WithMaxRespawns(kills), spawn.WithTags(false),
			spawn.WithOutput(stdout, nil), spawn.WithEnv("GORACE=atexit_sleep_ms=0"))
	})
	harm(r)
	assert.NoError(t, os.WriteFile(job.StopFile, nil, 0o600))
	running.Wait()
	require.NoError(t, err)
	var got []trained
	for _, result := range results {
		got = append(got, result.Value)
	}
	assertFaultFree(ctx, t, got, layout)
	return got[0].Versions
}

// assertFaultFree compares each rank's result with that of as many versions in which nothing fails.
func assertFaultFree(ctx context.Context, t *testing.T, got []trained, layout spawn.Option) {
	faultFree, err := trainer.Run(ctx, len(got), training{Versions: got[0].Versions}, layout, spawn.WithOutput(nil, nil), spawn.WithEnv("GORACE=atexit_sleep_ms=0"))
	require.NoError(t, err)
	for rank, want := range faultFree {
		assert.True(t, slices.Equal(want.Value.Weights, got[rank].Weights), "the weights of rank %d differ", rank)
		assert.InDelta(t, want.Value.Local, got[rank].Local, 0)
	}
}
