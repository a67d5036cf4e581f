package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A recipe says where a peer comes from: Debian's packages, or else conda-forge's.
type recipe struct {
	title         string
	debian, conda []string
}

var recipes = map[string]recipe{
	"openmpi":  {title: "Open MPI", debian: []string{"openmpi-bin", "libopenmpi-dev"}},
	"mpich":    {title: "MPICH", debian: []string{"mpich", "libmpich-dev"}},
	"openmpi5": {title: "Open MPI 5", conda: []string{"openmpi=5"}},
	"mpich5":   {title: "MPICH 5", conda: []string{"mpich=5"}},
	"intelmpi": {title: "Intel MPI", conda: []string{"impi_rt"}},
	"gloo":     {title: "Gloo", conda: []string{"pytorch-cpu", "numpy"}},
	"pytorch":  {title: "PyTorch", conda: []string{"pytorch-gpu", "numpy"}},
	"horovod":  {title: "Horovod", conda: []string{"horovod=0.28.1=cpu_mpi_mpich*", "pytorch=2.1.*=cpu*", "numpy<2", "setuptools<70"}},
}

func peerNames() []string { return slices.Sorted(maps.Keys(recipes)) }

// A peer is another library, ready to run unless it is missing.
type peer struct {
	name    string
	missing error
	launch  launcher // nil unless it is an MPI
	rows    func(job) []contender
}

// prepare finds or installs the peers that it has not seen, and builds their timing programs.
func (h *harness) prepare(ctx context.Context, specs []string) {
	for _, spec := range specs {
		if _, seen := h.peers[spec]; seen {
			continue
		}
		name, _, _ := strings.Cut(spec, "=")
		open := h.mpi
		switch name {
		case "gloo":
			open = h.gloo
		case "pytorch":
			open = h.pytorch
		case "horovod":
			open = h.horovod
		}
		var p peer
		program, err := h.locate(ctx, spec)
		if err == nil {
			p, err = open(ctx, program)
		}
		if err != nil {
			title := cmp.Or(recipes[name].title, name)
			p = peer{name: title, missing: err, rows: func(job) []contender { return missingPeer(title, err) }}
		}
		h.peers[spec] = p
	}
}

// locate returns a function that gives the path of one of a peer's programs.
func (h *harness) locate(ctx context.Context, spec string) (func(program string) string, error) {
	name, dir, given := strings.Cut(spec, "=")
	r := recipes[name]
	if !given && r.debian != nil {
		if _, err := exec.LookPath("mpicc." + name); err != nil {
			return nil, fmt.Errorf("%w: run apt-get install %s", err, strings.Join(r.debian, " "))
		}
		return func(program string) string { return program + "." + name }, nil
	}
	if !given {
		dir = filepath.Join(h.cache, name, "bin")
	}
	dir, err := filepath.Abs(dir)
	if err == nil && !given {
		err = h.install(ctx, filepath.Dir(dir), r.conda)
	}
	return func(program string) string { return filepath.Join(dir, program) }, err
}

// install makes a conda environment, unless an earlier run finished it.
func (h *harness) install(ctx context.Context, env string, packages []string) error {
	mark := filepath.Join(env, ".complete")
	if _, err := os.Stat(mark); err == nil {
		return nil
	}
	fmt.Fprintf(h.progress, "installing %s in %s\n", strings.Join(packages, " "), env)
	create := []string{"micromamba", "create", "-y", "-q", "-p", env, "--override-channels", "-c", "conda-forge"}
	if _, err := output(ctx, nil, append(create, packages...)...); err != nil {
		return err
	}
	return os.WriteFile(mark, nil, 0o666)
}

// packageVersion returns the version of a Python package.
func packageVersion(ctx context.Context, program func(string) string, pkg string) (string, error) {
	return output(ctx, nil, program("python3"), "-c", "import importlib.metadata as m; print(m.version('"+pkg+"'))")
}

// script returns the command that runs one of bench/python's scripts.
func (h *harness) script(program func(string) string, name string) []string {
	return []string{program("python3"), "-B", filepath.Join(h.root, "bench", "python", name)}
}

// boundAndUnbound returns a peer whose ranks have threads of their own, so that binding
// them may help or harm: unbound, and if asked for also bound.
func boundAndUnbound(name string, alsoBound bool, command func(bound bool) contender) []contender {
	unbound, bound := command(false), command(true)
	unbound.name, unbound.peer = name, true
	bound.name, bound.peer = name+", bound", true
	if !alsoBound {
		return []contender{unbound}
	}
	return []contender{unbound, bound}
}

// missingPeer is the row of a peer that is not installed, or cannot do a job's work.
func missingPeer(name string, why error) []contender {
	return []contender{{name: name, peer: true, missing: why}}
}

// gloo is torch.distributed on its own sockets.
func (h *harness) gloo(ctx context.Context, program func(string) string) (peer, error) {
	version, err := packageVersion(ctx, program, "torch")
	name := "Gloo of PyTorch " + version
	return peer{name: name, rows: func(j job) []contender {
		script, args := "time_torch.py", j.torchArgs()
		switch {
		case j.timesSteps():
			script, args = "time_step.py", append([]string{strconv.Itoa(j.world), fmt.Sprint(j.budget.Seconds())}, j.workloads...)
		case j.sizes == nil:
			return missingPeer(name, errors.New("only its collectives and steps are timed"))
		case j.transport == shm:
			return nil
		}
		return boundAndUnbound(name, j.onPage && !j.oversubscribed(), func(bound bool) contender {
			var bind []string
			if bound {
				bind = []string{"--bind"}
			}
			return contender{argv: slices.Concat(h.script(program, script), bind, args), takesSizes: j.sizes != nil}
		})
	}}, err
}

// pytorch is torch.distributed on NCCL.
func (h *harness) pytorch(ctx context.Context, program func(string) string) (peer, error) {
	version, err := packageVersion(ctx, program, "torch")
	name := "PyTorch " + version
	return peer{name: name, rows: func(j job) []contender {
		if !j.onGPUs() {
			return missingPeer(name, errors.New("it runs only in the part nccl"))
		}
		argv := slices.Concat(h.script(program, "time_torch.py"), []string{"--nccl"}, j.torchArgs())
		return []contender{{name: name, peer: true, takesSizes: true, argv: argv}}
	}}, err
}

// torchArgs returns the arguments of time_torch.py that come before the sizes.
func (j job) torchArgs() []string {
	return []string{strconv.Itoa(j.world), j.collective, fmt.Sprint(j.budget.Seconds())}
}

// horovod runs on the MPI of its own environment, with its default settings.
func (h *harness) horovod(ctx context.Context, program func(string) string) (peer, error) {
	version, err := packageVersion(ctx, program, "horovod")
	if err != nil {
		return peer{}, err
	}
	launch, _, err := identify(ctx, program("mpiexec"))
	name := "Horovod " + version
	return peer{name: name, rows: func(j job) []contender {
		if j.workloads == nil || j.timesSteps() {
			return missingPeer(name, errors.New("it runs only in the part horovod"))
		}
		return boundAndUnbound(name, !j.oversubscribed(), func(bound bool) (c contender) {
			c.env, c.argv = launch(j, bound, slices.Concat(h.script(program, "time_horovod.py"), []string{fmt.Sprint(j.budget.Seconds())}, j.workloads)...)
			return c
		})
	}}, err
}
