package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// A workshop holds the programs that have been built and the peers that have been found.
type workshop struct {
	root, dir, cache string // the repository; what was built; what was installed
	kolo, starter    string
	isolate          []string // runs a command in a network of its own; nil if that cannot be had
	peers            map[string]peer
	progress         io.Writer
}

// adminPath finds ip and tc, which are in folders that PATH often lacks.
var adminPath = "PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin"

// newWorkshop compiles Kolo into dir.
func newWorkshop(ctx context.Context, dir, cache string, progress io.Writer) (*workshop, error) {
	const module = "github.com/kolo-go/kolo"
	root, err := output(ctx, nil, "go", "list", "-m", "-f", "{{.Dir}}", module)
	if err != nil {
		return nil, err
	}
	if _, err := output(ctx, nil, "go", "build", "-o", dir, module+"/cmd/kolo", module+"/bench/start"); err != nil {
		return nil, err
	}
	w := &workshop{
		root: root, dir: dir, cache: cache, kolo: filepath.Join(dir, "kolo"), starter: filepath.Join(dir, "start"),
		peers: map[string]peer{}, progress: progress,
	}
	// Open MPI 5 refuses loopback on a host with another interface.
	for _, unshare := range [][]string{{"unshare"}, {"unshare", "--map-root-user"}} {
		isolate := slices.Concat(unshare, []string{"--net", "sh", "-ec", `ip link set lo up; exec "$@"`, "sh"})
		if _, err := output(ctx, []string{adminPath}, append(isolate, "true")...); err == nil {
			w.isolate = slices.Clip(isolate)
			break
		}
	}
	return w, nil
}

// field returns who runs in j, all in the same surroundings.
func (w *workshop) field(j job) []contender {
	all := j.field(w, j)
	for i := range all {
		if c := &all[i]; !j.starts() { // which would time the namespace too
			c.env, c.argv = append(c.env, adminPath), append(w.isolate, c.argv...)
		}
	}
	return all
}

func (j job) crowded() bool { return j.world > runtime.NumCPU() }

// koloRank returns the command of one of Kolo's ranks.
func (w *workshop) koloRank(j job, flags ...string) []string {
	if j.starts() {
		return []string{w.starter}
	}
	what := "--sizes=" + strings.Join(j.sizeArgs(), ",")
	if j.workloads != nil {
		what = "--workload=" + strings.Join(j.workloads, ",")
	}
	return append([]string{w.kolo, "bench", "--json", "--collective", j.collective, what, "--time", j.budget.String()}, flags...)
}

func koloEnv(transport string) []string {
	return []string{"KOLO_BACKEND=tcp", "KOLO_CHECK=1", "KOLO_SHM=" + map[string]string{shm: "1", sockets: "0"}[transport]}
}

func (w *workshop) koloRun(j job, name string, target func(size int) float64, flags ...string) contender {
	return contender{name: name, target: target, env: koloEnv(j.transport),
		argv: append([]string{w.kolo, "run", "-np", strconv.Itoa(j.world), "--no-tag"}, w.koloRank(j, flags...)...)}
}

func fixed(target float64) func(int) float64 { return func(int) float64 { return target } }

func koloAndPeers(w *workshop, j job) []contender {
	all := []contender{w.koloRun(j, "Kolo", func(size int) float64 { return j.target(false, size) })}
	// Alloc changes only an allreduce in shared memory.
	if j.transport == shm && j.collective == "allreduce" && !j.starts() {
		all = append(all, w.koloRun(j, "Kolo with Alloc", func(size int) float64 { return j.target(true, size) }, "--alloc"))
	}
	for _, spec := range j.peers {
		all = append(all, w.peers[spec].contenders(j)...)
	}
	return all
}

// koloOnPeers sets the MPI backend against the library that it runs on. With KOLO_SHM=0
// everything goes through that library, as it does between nodes.
func koloOnPeers(w *workshop, j job) (all []contender) {
	target := func(size int) float64 {
		if size < mib {
			return 0
		}
		return 1.05
	}
	for _, spec := range j.peers {
		p := w.peers[spec]
		on := func(suffix, setting string) contender {
			ours := contender{name: "Kolo on " + p.name + suffix, on: p.name, target: target, missing: p.missing}
			if p.missing == nil && p.launch == nil {
				ours.missing = errors.New("that is no MPI")
			}
			if ours.missing == nil {
				ours.env, ours.argv = p.launch(j, !j.crowded(), w.koloRank(j)...)
				ours.env = append(ours.env, "KOLO_BACKEND=mpi", "KOLO_CHECK=1", "KOLO_MPI_LIBRARY=", setting)
			}
			return ours
		}
		if j.transport == shm {
			all = append(all, on("", "KOLO_SHM=1"))
		}
		if j.transport != shm || j.collective == "allreduce" {
			all = append(all, on(", `KOLO_SHM=0`", "KOLO_SHM=0"))
		}
		all = append(all, p.contenders(j)...)
	}
	return all
}

// kernels sets other types and operations against a float32 sum of the same bytes.
func kernels(w *workshop, j job) []contender {
	variant := func(element, op string, target float64) contender {
		return w.koloRun(j, fmt.Sprint(element, " ", op), fixed(target), "--type", element, "--op", op)
	}
	base := variant("float32", "sum", 0)
	base.peer = true
	return []contender{
		base, variant("float16", "sum", 1.5), variant("bfloat16", "sum", 1.5),
		variant("float32", "min", 1.5), variant("float32", "max", 1.5), variant("float32", "adasum", 3),
	}
}
