package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kolo-go/kolo/internal/bench"
)

// job is what one table measures.
type job struct {
	options
	collective, transport string
}

func (j job) sizeArgs() []string {
	args := make([]string, len(j.sizes))
	for i, size := range j.sizes {
		args[i] = strconv.Itoa(size)
	}
	return args
}

// A contender is a program that prints what `kolo bench --json` does.
type contender struct {
	name        string
	peer, alloc bool
	on          string // the peer whose library it runs on, and the only one that it is compared with
	command     func(job) (env, argv []string)
}

func (c contender) run(ctx context.Context, j job) ([]bench.Result, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, j.timeout, fmt.Errorf("no end after %v (see -timeout)", j.timeout))
	defer cancel()
	env, argv := c.command(j)
	began := time.Now()
	out, err := output(ctx, env, argv...)
	took := time.Since(began)
	if err != nil {
		return nil, err
	}
	var results []bench.Result
	for line := range strings.Lines(out) {
		if !strings.HasPrefix(line, "{") {
			continue // some libraries warn on standard output
		}
		var r bench.Result
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			return nil, fmt.Errorf("reading %q: %w", line, err)
		}
		if j.start {
			r.Micros = float64(took.Microseconds())
		}
		results = append(results, r)
	}
	return results, nil
}

// build compiles Kolo and a timing program for each peer into dir.
func build(ctx context.Context, dir string, o options) ([]contender, error) {
	const module = "github.com/kolo-go/kolo"
	root, err := output(ctx, nil, "go", "list", "-m", "-f", "{{.Dir}}", module)
	if err != nil {
		return nil, err
	}
	peers := o.peers
	if peers == nil && o.horovod == "" {
		if peers = installedMPIs(); peers == nil {
			return nil, errors.New("found no MPI: install openmpi-bin and libopenmpi-dev, or name one with -peers")
		}
	}
	program := filepath.Join(dir, "kolo")
	all := []contender{kolo("Kolo", program, false), kolo("Kolo with Alloc", program, true)}
	source := filepath.Join(root, "bench", "mpi", "bench.c")
	if o.backend == "mpi" {
		all = nil
	}
	if o.start {
		all, source = all[:1], filepath.Join(root, "bench", "mpi", "start.c")
		if _, err := output(ctx, nil, "go", "build", "-o", starter(program), module+"/bench/start"); err != nil {
			return nil, err
		}
	}
	if o.horovod != "" {
		more, err := horovod(ctx, o.horovod, filepath.Join(root, "bench", "horovod", "bench.py"), o.ranks)
		if err != nil {
			return nil, fmt.Errorf("finding Horovod in %s: %w", o.horovod, err)
		}
		all = append(all, more...)
	}
	for i, spec := range peers {
		peer, onPeer, err := buildMPI(ctx, spec, source, filepath.Join(dir, fmt.Sprint("mpibench", i)), program)
		if err != nil {
			return nil, fmt.Errorf("peer %s: %w", spec, err)
		}
		if o.backend == "mpi" {
			all = append(all, onPeer)
		}
		all = append(all, peer)
	}
	_, err = output(ctx, nil, "go", "build", "-o", program, module+"/cmd/kolo")
	return all, err
}

func kolo(name, program string, alloc bool) contender {
	return contender{name: name, alloc: alloc, command: func(j job) (env, argv []string) {
		env = []string{"KOLO_BACKEND=tcp", "KOLO_CHECK=1", "KOLO_SHM=1"}
		if j.transport == sockets {
			env[2] = "KOLO_SHM=0"
		}
		return env, append([]string{program, "run", "-np", strconv.Itoa(j.ranks), "--no-tag"}, j.koloBench(program, alloc)...)
	}}
}

// startUp stands for the collective under -start.
const startUp = "start, barrier and exit"

// starter returns where the program that -start times lies, beside kolo.
func starter(kolo string) string { return kolo + "-start" }

// koloBench returns the command of one of Kolo's ranks.
func (j job) koloBench(program string, alloc bool) []string {
	if j.start {
		return []string{starter(program)}
	}
	what := "--sizes=" + strings.Join(j.sizeArgs(), ",")
	if j.workloads != nil {
		what = "--workload=" + strings.Join(j.workloads, ",")
	}
	return []string{program, "bench", "--json", "--collective", j.collective, what, "--time", j.budget.String(), fmt.Sprint("--alloc=", alloc)}
}

// output runs a command with more variables, and returns what it printed.
func output(ctx context.Context, env []string, argv ...string) (string, error) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // lets a launcher stop its ranks
	cmd.WaitDelay = 10 * time.Second
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(argv, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
