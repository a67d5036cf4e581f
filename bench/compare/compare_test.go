package main

import (
	"errors"
	"flag"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/bench"
)

func parsed(args string) (options, error) {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	return parse(flags, strings.Fields(args))
}

func measured(t *testing.T, args string, contenders ...contender) (table, error) {
	o, err := parsed(args)
	require.NoError(t, err)
	if len(contenders) == 1 && contenders[0].peer { // the one that lingers
		o.linger = time.Millisecond
	}
	return measure(t.Context(), o.parts[0].jobs(o)[0], contenders, io.Discard)
}

// script notes its run in a log, and reports the given times in turn.
func script(log, name string, peer bool, micros string) contender {
	const shell = `echo $0 >>"$1"; echo a warning
echo '{"ranks":2,"size":8,"time_us":'$(echo $2 | cut -d, -f$(grep -c $0 "$1"))}`
	return contender{name: name, peer: peer, argv: []string{"sh", "-c", shell, name, log, micros}}
}

func TestInterleavesAndTakesMedians(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	got, err := measured(t, "-rounds 3 -sizes 8", script(log, "k", false, "9,1,0.5"), script(log, "a", true, "4,4,0.1"), script(log, "b", true, "2"))
	require.NoError(t, err)
	order, _ := os.ReadFile(log)
	assert.Equal(t, "kababkbka", strings.ReplaceAll(string(order), "\n", ""))
	assert.Contains(t, got.markdown(), "| k | 1.00 |\n| a | 4.00 |\n| b | 2.00 |\n| Fastest peer | b |\n| **k / fastest peer** | 0.50 |\n")
}

func TestAPeerLeavesTheSizesAtWhichItIsFarBehind(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	// Each size takes a base time, and so much for each byte.
	peer := func(name, base, perByte string) contender {
		const shell = `log=$1 base=$2 per=$3; shift 3; echo $0 $* >>"$log"
for size; do echo '{"ranks":2,"size":'$size',"time_us":'$((base + per * size))}; done`
		return contender{name: name, peer: true, takesSizes: true, argv: []string{"sh", "-c", shell, name, log, base, perByte}}
	}
	got, err := measured(t, "-rounds 3 -sizes 4,16,64", peer("a", "10", "0"), peer("b", "0", "1"), peer("c", "99", "0"))
	require.NoError(t, err)
	runs, _ := os.ReadFile(log)
	assert.Equal(t, "a 4 16 64\nb 4 16 64\nc 4 16 64\nb 4 16\na 16 64\na 16 64\nb 4\n", string(runs))
	assert.Contains(t, got.markdown(), "| a | 10.0 | 10.0 | 10.0 |\n| b | 4.00 | 16.0 | 64.0 |\n| c | 99.0 | 99.0 | 99.0 |\n")
}

func TestALimitIsNoPeer(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	limit := script(log, "Pass", false, "1")
	limit.limit = true
	got, err := measured(t, "-rounds 1 -sizes 8", script(log, "k", false, "2"), limit, script(log, "b", true, "4"))
	require.NoError(t, err)
	assert.Contains(t, got.markdown(), "| Fastest peer | b |\n| **k / fastest peer** | 0.50 |\n| **k / pass** | 2.00 |\n")
}

func TestKoloOnAPeerIsComparedWithThatPeer(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	ours := script(log, "k", false, "1")
	ours.on = "b"
	got, err := measured(t, "-rounds 1 -sizes 8", script(log, "a", true, "1"), ours, script(log, "b", true, "4"))
	require.NoError(t, err)
	assert.Contains(t, got.markdown(), "| **k / b** | 0.25 |")
}

func TestFormulasNeedAllTheirRows(t *testing.T) {
	took := func(name string, micros float64) contender {
		return contender{name: name, computed: []bench.Result{{Ranks: 2, Size: 8, Micros: micros}}}
	}
	got, err := measured(t, "-rounds 1 -sizes 8 -parts encryption", took(encrypted, 6), took(inClear, 8), took(cipher, 4))
	require.NoError(t, err)
	assert.Contains(t, got.markdown(), "| **Kolo / (clear + cipher)** | 0.50 |\n| **Kolo - clear, µs** | -2.00 |\n")
	assert.NotContains(t, got.markdown(), "baseline")

	got, err = measured(t, "-rounds 1 -sizes 8 -parts delay", took(encrypted, 10), took(ringsBound, 4), took(oneStream, 8), took(fourStreams, 5))
	require.NoError(t, err)
	assert.Contains(t, got.markdown(), "bound** | 40.0 |\n| **Plain TCP, % of the ring's bound** | 80.0 |\n| **Kolo, % of plain TCP** | 50.0 |\n")
}

func TestBadRunsStayInTheTable(t *testing.T) {
	for shell, want := range map[string]string{
		`echo '{"ranks":1,"size":8}'`: "its world had 1 ranks, not 2",
		`echo '{"ranks":2,"size":4}'`: "it measured the sizes [4], not [8]",
		`true`:                        "it printed no result",
		`echo $((6*7)) >&2; exit 3`:   "exit status 3\n42",
		`exec sleep 60`:               "no end after 2s",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			got, err := measured(t, "-rounds 1 -sizes 8 -timeout 2s", script(filepath.Join(t.TempDir(), "log"), "k", false, "1"),
				contender{name: "bad", argv: []string{"sh", "-c", shell}}, contender{name: "gone", missing: errors.New("not here")})
			assert.ErrorContains(t, err, want)
			assert.Contains(t, got.markdown(), "| k | 1.00 |\n| bad | failed |\n| gone | missing |\n")
		})
	}
}

func TestAPeerThatLingersKeepsItsFigures(t *testing.T) {
	got, err := measured(t, "-rounds 1 -sizes 8",
		contender{name: "p", peer: true, argv: []string{"sh", "-c", `echo '{"ranks":2,"size":8,"time_us":3}'; exec sleep 99`}})
	require.NoError(t, err)
	assert.Contains(t, got.markdown(), "| p | 3.00 |\n\np did not exit")
}

func TestWorkloadsMustMatch(t *testing.T) {
	_, err := measured(t, "-rounds 1 -parts horovod -workloads small", contender{argv: []string{"echo", `{"ranks":2,"workload":"many"}`}})
	assert.ErrorContains(t, err, `it measured the workloads ["many"], not ["small"]`)
}

func TestStartTimesTheWholeCommand(t *testing.T) {
	got, err := measured(t, "-rounds 1 -parts start", contender{argv: []string{"sh", "-c", `echo '{"ranks":3}'; sleep 0.02`}})
	require.NoError(t, err)
	assert.GreaterOrEqual(t, got.rows[0].median(0), 20_000.0)
}

func TestABuiltFolderSetsKoloBesidePyTorch(t *testing.T) {
	dir := t.TempDir()
	for name, shell := range map[string]string{
		"kolo":    `[ $KOLO_BACKEND = nccl ] && echo '{"ranks":1,"size":8,"time_us":3}'`,
		"python3": `case $* in -c*) echo 2.11 ;; *'/bench/python/time_torch.py --nccl 1 allreduce '*' 8') echo '{"ranks":1,"size":8,"time_us":4}' ;; esac`,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+shell), 0o700))
	}
	o, err := parsed("-parts nccl -ranks 1 -rounds 1 -sizes 8 -built " + dir + " -peers pytorch=" + dir)
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, run(t.Context(), o, &out, io.Discard))
	assert.Contains(t, out.String(), "| Kolo | 3.00 |\n| PyTorch 2.11 | 4.00 |\n| Fastest peer | PyTorch 2.11 |\n| **Kolo / fastest peer** | 0.75 |\n")
}

func TestThePageMarksLossesAndKeepsItsProse(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, pageFile)
	require.NoError(t, os.WriteFile(path, []byte("# P\n\n## Stale\n"+prose+"\nby hand\n"), 0o666))
	took := func(name string, short, long float64) contender {
		return contender{name: name, peer: strings.Contains(name, "MPI"), limit: name == "Pass",
			computed: []bench.Result{{Ranks: 2, Size: 8, Micros: short}, {Ranks: 2, Size: mib, Micros: long}}}
	}
	got, err := measured(t, "-rounds 1 -sizes 8,1M", took("Kolo", 3, 50), took(withAlloc, 2, 25), took("Pass", 1, 20),
		took("MPI 4.1.4", 2, 400), took("MPI 4.1.4, ring", 9, 100), contender{name: "Gone", peer: true, missing: errors.New("not here")})
	require.ErrorContains(t, err, "not here")
	require.NoError(t, save(dir, [][]table{{got}}))
	page, _ := os.ReadFile(path)
	assert.Contains(t, string(page), "peers:\nMPI 4.1.4.\n")
	assert.Contains(t, string(page), "|  | 8 B | 1 MiB |\n| --- | --- | --- |\n"+
		"| Shared memory | **1.50** (3.00 / 2.00, MPI 4) | 0.50 (50.0 / 100, MPI 4, ring) |\n"+
		"| With `Alloc` | 1.00 (2.00 / 2.00, MPI 4) | 0.25 (25.0 / 100, MPI 4, ring) |\n")
	assert.Contains(t, string(page), "Gone has no figures (missing).")
	assert.Contains(t, string(page), "| Shared memory | 2.50 (50.0 / 20.0, Pass) |\n")
	assert.NotContains(t, string(page), "Stale")
	assert.True(t, strings.HasSuffix(string(page), "|\n"+prose+"\nby hand\n"))
}

func TestOnlyADefaultRunIsThePages(t *testing.T) {
	for args, want := range map[string]bool{"": true, "-time 1ms": true, "-parts allreduce": false, "-sizes 8": false, "-baseline kolo": false} {
		o, err := parsed(args)
		require.NoError(t, err)
		assert.Equal(t, want, o.whole, args)
	}
}

func TestBadFlags(t *testing.T) {
	for args, want := range map[string]string{
		"-collective barrier,scan": `no collective "scan"`,
		"-transports udp":          `no transport "udp"`,
		"-sizes 1X":                `"1X" is not a size`,
		"-rounds 0":                "at least 2 ranks and 1 round",
		"-parts wide -ranks 1":     "at least 2 ranks",
		"-peers lam":               `no peer "lam"`,
		"-parts start -sizes 8":    "-sizes does not go with the part start",
		"extra":                    `"extra" is not a flag`,
	} {
		_, err := parsed(args)
		assert.ErrorContains(t, err, want)
	}
}
