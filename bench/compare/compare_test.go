package main

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// script is a contender that reports the given times in turn, and notes each run.
func script(name string, peer bool, runs *[]string, micros ...[2]float64) contender {
	return contender{name: name, peer: peer, command: func(job) (env, argv []string) {
		*runs = append(*runs, name)
		const line = `{"ranks":2,"size":%d,"time_us":%v}`
		next := micros[0]
		micros = micros[1:]
		return nil, []string{"printf", `%s\n`, "a warning", fmt.Sprintf(line, 8, next[0]), fmt.Sprintf(line, 1<<20, next[1])}
	}}
}

func testJob(t *testing.T, flags string) job {
	o, err := parse(strings.Fields(flags))
	require.NoError(t, err)
	return job{options: o, collective: "allreduce", transport: shm}
}

func TestInterleavesAndTakesMedians(t *testing.T) {
	var runs []string
	got, err := race(t.Context(), testJob(t, "-rounds 3"), []contender{
		script("k", false, &runs, [2]float64{9, 100}, [2]float64{1, 900}, [2]float64{0.5, 50}),
		script("a", true, &runs, [2]float64{2, 400}, [2]float64{2, 400}, [2]float64{0.1, 1}),
		script("b", true, &runs, [2]float64{4, 80}, [2]float64{4, 80}, [2]float64{4, 80}),
	}, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, "kababkbka", strings.Join(runs, ""))
	assert.Equal(t, `allreduce, shm, 2 ranks: microseconds, median of 3 rounds

|  | 8 B | 1 MiB |
| --- | ---: | ---: |
| k | 1.00 | 100 |
| a | 2.00 | 400 |
| b | 4.00 | 80.0 |
| k / a | 0.50 | 0.25 |
| k / b | 0.25 | 1.25 |
| k / fastest peer | 0.50 | 1.25 |
`, got.markdown())
}

func TestKoloOnAPeerIsComparedWithThatPeer(t *testing.T) {
	runs := new([]string)
	onB := script("k", false, runs, [2]float64{2, 88})
	onB.on = "b"
	got, err := race(t.Context(), testJob(t, "-rounds 1 -backend mpi"),
		[]contender{script("a", true, runs, [2]float64{1, 1}), onB, script("b", true, runs, [2]float64{4, 80})}, io.Discard)
	require.NoError(t, err)
	assert.True(t, strings.HasSuffix(got.markdown(), "| b | 4.00 | 80.0 |\n| k / b | 0.50 | 1.10 |\n"), got.markdown())
}

func TestRefusesRunsThatDidOtherWork(t *testing.T) {
	for shell, want := range map[string]string{
		`echo '{"ranks":1,"size":8}'`: "its world had 1 ranks, not 2",
		`echo '{"ranks":2,"size":8}'`: "it measured the sizes [8], not [8 1048576]",
		`true`:                        "it printed no result",
		`echo $((6*7)) >&2; exit 3`:   "exit status 3\n42",
	} {
		bad := contender{name: "bad", command: func(job) (env, argv []string) { return nil, []string{"sh", "-c", shell} }}
		got, err := race(t.Context(), testJob(t, "-rounds 1"), []contender{script("k", false, new([]string), [2]float64{1, 1}), bad}, io.Discard)
		assert.ErrorContains(t, err, want)
		assert.Contains(t, got.markdown(), "| k | 1.00 | 1.00 |\n| bad | failed | failed |\n")
	}
}

func TestWorkloadsNameTheColumns(t *testing.T) {
	says := func(workload string) contender {
		return contender{name: "says " + workload, command: func(job) (env, argv []string) {
			return nil, []string{"echo", `{"ranks":2,"size":8,"time_us":3,"workload":"` + workload + `"}`}
		}}
	}
	got, err := race(t.Context(), testJob(t, "-rounds 1 -horovod d -workloads small"), []contender{says("small"), says("many")}, io.Discard)
	assert.ErrorContains(t, err, `it measured the workloads ["many"], not ["small"]`)
	assert.Contains(t, got.markdown(), "|  | small |\n| --- | ---: |\n| says small | 3.00 |\n| says many | failed |\n")
}

func TestStartTimesTheWholeCommand(t *testing.T) {
	slow := contender{name: "slow", command: func(job) (env, argv []string) {
		return nil, []string{"sh", "-c", `echo '{"ranks":3}'; sleep 0.02`}
	}}
	got, err := race(t.Context(), testJob(t, "-start -ranks 3 -rounds 1"), []contender{slow}, io.Discard)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, got.rows[0].median(0), 20_000.0)
	assert.Contains(t, got.markdown(), "|  | whole job |")
}

func TestBadFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"-collective barrier,scan":  `no collective "scan"`,
		"-transports udp":           `no transport "udp"`,
		"-sizes 1X":                 `"1X" is not a size`,
		"-rounds 0":                 "at least 2 ranks and 1 round",
		"-workloads many":           "needs -horovod",
		"-horovod d -sizes 8":       "does not go with",
		"-horovod d -workloads vgg": `no workload "vgg"`,
		"-backend nccl":             `no comparison on the backend "nccl"`,
		"-start -sizes 8":           "-start goes only with",
		"extra":                     `"extra" is not a flag`,
	} {
		_, err := parse(strings.Fields(flags))
		assert.ErrorContains(t, err, want)
	}
	_, err := build(t.Context(), t.TempDir(), options{peers: []string{"lam"}})
	assert.ErrorContains(t, err, "peer lam: choose from openmpi, mpich")
	_, err = build(t.Context(), t.TempDir(), options{horovod: t.TempDir()})
	assert.ErrorContains(t, err, "finding Horovod in")
}
