package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// mpi compiles the programs of bench/mpi with an MPI.
func (h *harness) mpi(ctx context.Context, program func(string) string) (peer, error) {
	launch, name, err := identify(ctx, program("mpiexec"))
	if err != nil {
		return peer{}, err
	}
	built := filepath.Join(h.dir, fmt.Sprint("mpi", len(h.peers), "-"))
	for _, source := range []string{"bench", "start"} {
		for _, argv := range compilation(name, program, filepath.Join(h.root, "bench", "mpi", source+".c"), built+source) {
			// conda-forge's wrappers would look for conda-forge's compiler.
			if _, err := output(ctx, []string{"OMPI_CC=cc", "MPICH_CC=cc"}, argv...); err != nil {
				return peer{}, err
			}
		}
	}
	return peer{name: name, launch: launch, rows: func(j job) []contender {
		if j.workloads != nil {
			return missingPeer(name, errors.New("it has no named allreduce"))
		}
		rank := []string{built + "bench", j.collective, fmt.Sprint(j.budget.Seconds())}
		if j.timesStart() {
			rank = []string{built + "start"}
		}
		plain := contender{name: name, peer: true, takesSizes: true}
		plain.env, plain.argv = launch(j, !j.oversubscribed(), rank...)
		if !strings.HasPrefix(name, openMPIName) || j.collective != "allreduce" || j.timesStart() {
			return []contender{plain}
		}
		ring := plain
		ring.name, ring.env = name+", ring", slices.Concat(plain.env, segmentedRing)
		return []contender{plain, ring}
	}}, nil
}

// What the names of two MPIs start with.
const (
	openMPIName = "Open MPI "
	intelName   = "Intel MPI "
)

// segmentedRing chooses the allreduce that is often Open MPI's fastest on long vectors.
var segmentedRing = []string{
	"OMPI_MCA_coll_tuned_use_dynamic_rules=1", "OMPI_MCA_coll_tuned_allreduce_algorithm=5", "OMPI_MCA_coll_tuned_allreduce_algorithm_segmentsize=131072",
}

// compilation returns the commands that build a C program on the MPI of that name.
func compilation(name string, program func(string) string, source, target string) [][]string {
	lib := program("../lib")
	if strings.HasPrefix(name, intelName) { // its runtime has no headers, but it has MPICH's ABI
		return [][]string{
			{"mpicc.mpich", "-O2", "-c", "-o", target + ".o", source},
			{"cc", "-o", target, target + ".o", "-L" + lib, "-Wl,-rpath," + lib, "-lmpi", "-lm"},
		}
	}
	argv := []string{program("mpicc"), "-O2", "-o", target, source, "-lm"}
	if filepath.IsAbs(argv[0]) { // some wrappers do not record where their library is
		argv = append(argv, "-Wl,-rpath,"+lib)
	}
	return [][]string{argv}
}

// A launcher returns the command that starts j's ranks, bound to cores or not.
type launcher func(j job, bound bool, rank ...string) (env, argv []string)

// identify asks mpiexec which MPI it belongs to, and returns that with its version.
func identify(ctx context.Context, mpiexec string) (launch launcher, name string, err error) {
	about, err := output(ctx, nil, mpiexec, "--version")
	settings, name := mpich, "MPICH "
	switch {
	case err != nil:
		return nil, "", err
	case strings.Contains(about, "Open MPI") || strings.Contains(about, "OpenRTE"):
		settings, name = openMPI, openMPIName
	case strings.Contains(about, "Intel(R) MPI"):
		settings, name = intelMPI, intelName
	case !strings.Contains(about, "HYDRA"):
		return nil, "", errors.New(mpiexec + " is not that of Open MPI, MPICH or Intel MPI")
	}
	return func(j job, bound bool, rank ...string) (env, argv []string) {
		env, flags := settings(j.transport, bound)
		return env, slices.Concat([]string{mpiexec}, flags, []string{"-np", strconv.Itoa(j.world)}, rank)
	}, name + regexp.MustCompile(`\d+(\.\d+)+`).FindString(about), nil
}

// openMPI returns the settings of Open MPI 4 and 5. All traffic stays on loopback.
func openMPI(transport string, bound bool) (env, flags []string) {
	btl := "vader"
	if transport == sockets {
		btl = "tcp"
	}
	env = []string{
		"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self," + btl,
		"OMPI_MCA_btl_tcp_if_include=127.0.0.0/8", "OMPI_MCA_btl_tcp_disable_family=6",
		"OMPI_MCA_oob_tcp_if_include=127.0.0.0/8", "PRTE_MCA_oob_tcp_if_include=127.0.0.0/8",
	}
	// Open MPI counts cores, not hardware threads, so it may see too few either way.
	flags = []string{"--allow-run-as-root", "--oversubscribe", "--bind-to"}
	if !bound {
		return append(env, "OMPI_MCA_mpi_yield_when_idle=1"), append(flags, "none")
	}
	return env, append(flags, "core:overload-allowed")
}

// mpich returns the settings of MPICH over UCX or libfabric. All traffic stays on loopback.
func mpich(transport string, bound bool) (env, flags []string) {
	env = []string{"UCX_NET_DEVICES=lo", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo"}
	if transport == sockets {
		env = append(env, "MPIR_CVAR_NOLOCAL=1", "UCX_TLS=self,tcp")
	} else {
		env = append(env, "UCX_TLS=self,sm")
	}
	flags = []string{"-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"}
	if bound {
		flags = append(flags, "-bind-to", "core")
	}
	return env, flags
}

// intelMPI returns the settings of Intel MPI. All traffic stays on loopback.
func intelMPI(transport string, bound bool) (env, flags []string) {
	env = []string{"FI_PROVIDER=tcp", "FI_TCP_IFACE=lo", fmt.Sprint("I_MPI_PIN=", map[bool]int{true: 1}[bound])}
	if transport == sockets {
		// Without the last two, its collectives still use shared memory, and it polls its sockets only about every 100 µs.
		env = append(env, "I_MPI_FABRICS=ofi", "I_MPI_COLL_INTRANODE=pt2pt", "I_MPI_SHM_SPIN_RATIO=1")
	} else {
		env = append(env, "I_MPI_FABRICS=shm")
	}
	return env, []string{"-bootstrap", "fork", "-localhost", "127.0.0.1"}
}
