package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// debianMPIs are installed side by side, as mpicc.NAME and mpirun.NAME.
var debianMPIs = []string{"openmpi", "mpich"}

func installedMPIs() (names []string) {
	for _, name := range debianMPIs {
		_, errCompiler := exec.LookPath("mpicc." + name)
		_, errLauncher := exec.LookPath("mpirun." + name)
		if errCompiler == nil && errLauncher == nil {
			names = append(names, name)
		}
	}
	return names
}

// buildMPI compiles source into program with the MPI that spec names. It returns
// that program, and the kolo command on the same MPI with the same settings.
func buildMPI(ctx context.Context, spec, source, program, kolo string) (peer, onPeer contender, err error) {
	name, dir, custom := strings.Cut(spec, "=")
	mpicc, mpirun := "mpicc."+name, "mpirun."+name
	if custom {
		dir, err := filepath.Abs(dir)
		if err != nil {
			return peer, onPeer, err
		}
		mpicc, mpirun = filepath.Join(dir, "mpicc"), filepath.Join(dir, "mpirun")
	} else if !slices.Contains(debianMPIs, name) {
		return peer, onPeer, fmt.Errorf("choose from %s, or give NAME=DIR", strings.Join(debianMPIs, ", "))
	}

	settings, version, err := identify(ctx, mpirun)
	if err != nil {
		return peer, onPeer, err
	}
	if _, err := output(ctx, nil, mpicc, "-O2", "-o", program, source, "-lm"); err != nil {
		return peer, onPeer, err
	}
	launch := func(j job, rank []string) (env, argv []string) {
		env, flags := settings(j.transport, j.ranks > runtime.NumCPU())
		return env, slices.Concat([]string{mpirun, "-np", strconv.Itoa(j.ranks)}, flags, rank)
	}
	peer = contender{name: name + " " + version, peer: true, command: func(j job) (env, argv []string) {
		return launch(j, append([]string{program, j.collective, fmt.Sprint(j.budget.Seconds())}, j.sizeArgs()...))
	}}
	onPeer = contender{name: "Kolo on " + peer.name, on: peer.name, command: func(j job) (env, argv []string) {
		env, argv = launch(j, j.koloBench(kolo, false))
		return append(env, "KOLO_BACKEND=mpi", "KOLO_CHECK=1", "KOLO_MPI_LIBRARY="), argv
	}}
	return peer, onPeer, nil
}

// mpiSettings gives a launcher's variables and flags. Ranks are bound to cores unless they are oversubscribed.
type mpiSettings func(transport string, oversubscribed bool) (env, flags []string)

// identify asks a launcher which MPI it belongs to.
func identify(ctx context.Context, mpirun string) (settings mpiSettings, version string, err error) {
	about, err := output(ctx, nil, mpirun, "--version")
	version = regexp.MustCompile(`\d+(\.\d+)+`).FindString(about)
	switch {
	case err != nil:
		return nil, "", err
	case strings.Contains(about, "HYDRA"):
		return mpich, version, nil
	case strings.Contains(about, "Open MPI") || strings.Contains(about, "OpenRTE"):
		return openMPI, version, nil
	}
	return nil, "", errors.New(mpirun + " is neither Open MPI's nor MPICH's")
}

// openMPI returns the settings of Open MPI 4 and 5. All traffic stays on loopback.
func openMPI(transport string, oversubscribed bool) (env, flags []string) {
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
	if oversubscribed {
		return append(env, "OMPI_MCA_mpi_yield_when_idle=1"), append(flags, "none")
	}
	return env, append(flags, "core:overload-allowed")
}

// mpich returns the settings of MPICH over UCX or libfabric. All traffic stays on loopback.
func mpich(transport string, oversubscribed bool) (env, flags []string) {
	env = []string{"UCX_NET_DEVICES=lo", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo"}
	if transport == sockets {
		env = append(env, "MPIR_CVAR_NOLOCAL=1", "UCX_TLS=self,tcp")
	} else {
		env = append(env, "UCX_TLS=self,sm")
	}
	flags = []string{"-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"}
	if !oversubscribed {
		flags = append(flags, "-bind-to", "core")
	}
	return env, flags
}
