package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// A harness holds the programs that have been built and the peers that have been found.
type harness struct {
	root, dir, cache string // the repository; what was built; what was installed
	kolo, starter    string
	baseline         string   // another build of kolo, or empty
	isolate          []string // runs a command in a network of its own; nil if that cannot be had
	peers            map[string]peer
	progress         io.Writer
}

// adminPath finds ip and tc, which are in folders that PATH often lacks.
var adminPath = "PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin"

// keepMemory stops glibc from returning long buffers to the system, which would make a peer that allocates in each call pay for page faults.
var keepMemory = []string{"MALLOC_MMAP_THRESHOLD_=1073741824", "MALLOC_TRIM_THRESHOLD_=2147483648"}

// compile builds Kolo's programs into dir, and returns the repository's folder.
func compile(ctx context.Context, dir string) (string, error) {
	const module = "github.com/kolo-go/kolo"
	root, err := output(ctx, nil, "go", "list", "-m", "-f", "{{.Dir}}", module)
	if err != nil {
		return "", err
	}
	build := []string{"go", "build", "-o", dir, module + "/cmd/kolo"}
	for _, name := range []string{"start", "ring", "limit", "step"} {
		build = append(build, module+"/bench/"+name)
	}
	if runtime.GOOS == "linux" {
		build = append(build, module+"/bench/delay")
	}
	_, err = output(ctx, nil, build...)
	return root, err
}

// newHarness compiles Kolo into dir, unless it has been built.
func newHarness(ctx context.Context, dir string, o options, progress io.Writer) (*harness, error) {
	root, err := filepath.Abs(o.built)
	if o.built == "" {
		root, err = compile(ctx, dir)
	} else {
		dir = root
	}
	if err != nil {
		return nil, err
	}
	h := &harness{
		root: root, dir: dir, cache: o.cache, baseline: o.baseline, kolo: filepath.Join(dir, "kolo"), starter: filepath.Join(dir, "start"),
		peers: map[string]peer{}, progress: progress,
	}
	// Open MPI 5 refuses loopback on a host with another interface.
	for _, unshare := range [][]string{{"unshare"}, {"unshare", "--map-root-user"}} {
		isolate := slices.Concat(unshare, []string{"--net", "sh", "-ec", `ip link set lo up; exec "$@"`, "sh"})
		if _, err := output(ctx, []string{adminPath}, append(isolate, "true")...); err == nil {
			h.isolate = slices.Clip(isolate)
			break
		}
	}
	return h, nil
}

// contenders returns the programs that run in j, all in the same surroundings.
func (h *harness) contenders(j job) []contender {
	all := j.lineup(h, j)
	for i := range all {
		if c := &all[i]; !j.timesStart() { // which would time the namespace too
			c.env, c.argv = slices.Concat(c.env, keepMemory, []string{adminPath}), append(h.isolate, c.argv...)
		}
	}
	return all
}

// oversubscribed reports whether there are more ranks than CPUs, so that none should be bound to one.
func (j job) oversubscribed() bool { return j.world > runtime.NumCPU() }

// koloRank returns the command of one of Kolo's ranks.
func (h *harness) koloRank(j job, flags ...string) []string {
	if j.timesStart() {
		return []string{h.starter}
	}
	what := "--sizes=" + strings.Join(j.sizeArgs(), ",")
	if j.workloads != nil {
		what = "--workload=" + strings.Join(j.workloads, ",")
	}
	return append([]string{h.kolo, "bench", "--json", "--collective", j.collective, what, "--time", j.budget.String()}, flags...)
}

func koloEnv(transport string) []string {
	return []string{"KOLO_BACKEND=tcp", "KOLO_CHECK=1", "KOLO_SHM=" + map[string]string{shm: "1", sockets: "0"}[transport]}
}

func (h *harness) koloRun(j job, name string, flags ...string) contender {
	return h.underKolo(j, name, h.koloRank(j, flags...)...)
}

// underKolo runs a command as each of j's ranks.
func (h *harness) underKolo(j job, name string, rank ...string) contender {
	return contender{name: name, env: koloEnv(j.transport), argv: append([]string{h.kolo, "run", "-np", strconv.Itoa(j.world), "--no-tag"}, rank...)}
}

// koloAndPeers sets the tcp backend against each peer, and an allreduce also against the machine's limit.
func koloAndPeers(h *harness, j job) []contender {
	all := []contender{h.koloRun(j, "Kolo")}
	if j.sizes == nil || j.collective == "barrier" {
		return append(all, h.peerRows(j)...)
	}
	if j.transport == shm {
		all = append(all, h.koloRun(j, withAlloc, "--alloc"))
	}
	if j.collective == "allreduce" && !j.oversubscribed() {
		all = append(all, h.limit(j))
	}
	return append(all, h.peerRows(j)...)
}

const withAlloc = "Kolo with Alloc"

// limit runs bench/limit: a pass over the vector beside shared memory, and a swap of its bytes beside sockets.
func (h *harness) limit(j job) contender {
	name, rank := "One pass", []string{filepath.Join(h.dir, "limit"), "-sizes", strings.Join(j.sizeArgs(), ","), "-time", j.budget.String()}
	if j.transport == sockets {
		name, rank = "Bare swap", append(rank, "-swap")
	}
	c := h.underKolo(j, name, rank...)
	c.limit = true
	return c
}

func (h *harness) peerRows(j job) (all []contender) {
	for _, spec := range j.peers {
		all = append(all, h.peers[spec].rows(j)...)
	}
	return all
}

// koloSteps sets an average of gradients and an optimizer's step against each peer's.
func koloSteps(h *harness, j job) []contender {
	step := func(name string, flags ...string) contender {
		return h.underKolo(j, name, slices.Concat([]string{filepath.Join(h.dir, "step"), "-time", j.budget.String()}, flags, j.workloads)...)
	}
	return append([]contender{step("Kolo"), step(withAlloc, "-alloc")}, h.peerRows(j)...)
}

// koloBothWays sets the tcp backend, with and without shared memory, against each peer on sockets.
func koloBothWays(h *harness, j job) []contender {
	shared := h.koloRun(j, "Kolo")
	j.transport = sockets
	return append([]contender{shared, h.koloRun(j, "Kolo, `KOLO_SHM=0`")}, h.peerRows(j)...)
}

// koloOnGPUs sets the NCCL backend against each peer. Ranks share GPUs if those are too few.
func koloOnGPUs(h *harness, j job) []contender {
	ours := h.koloRun(j, "Kolo")
	ours.env = []string{"KOLO_BACKEND=nccl", "KOLO_SHARE_GPU=1", "NCCL_SOCKET_IFNAME=lo"}
	return append([]contender{ours}, h.peerRows(j)...)
}

// koloOnPeers sets the MPI backend against the library that it runs on. With KOLO_SHM=0
// everything goes through that library, as it does between nodes.
func koloOnPeers(h *harness, j job) (all []contender) {
	for _, spec := range j.peers {
		p := h.peers[spec]
		on := func(suffix, setting string) contender {
			ours := contender{name: "Kolo on " + p.name + suffix, on: p.name, missing: p.missing}
			if p.missing == nil && p.launch == nil {
				ours.missing = errors.New("that is no MPI")
			}
			if ours.missing == nil {
				ours.env, ours.argv = p.launch(j, !j.oversubscribed(), h.koloRank(j)...)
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
		for _, c := range p.rows(j) {
			if c.name == p.name { // the library with the settings that Kolo runs on
				all = append(all, c)
			}
		}
	}
	return all
}

// kernels sets other types and operations against a float32 sum of the same bytes.
func kernels(h *harness, j job) (all []contender) {
	for _, name := range []string{"float32 sum", "float16 sum", "bfloat16 sum", "float32 min", "float32 max", "float32 adasum"} {
		element, op, _ := strings.Cut(name, " ")
		all = append(all, h.koloRun(j, name, "--type", element, "--op", op))
	}
	all[0].peer = true
	return all
}
