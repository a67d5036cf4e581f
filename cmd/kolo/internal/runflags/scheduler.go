package runflags

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/sys/cpu"
)

// This file fills in the flags that a scheduler's variables stand for, where they were not given.

const separateJobs = "for a separate job in each, set " + env.RankVar + "=0 " + env.WorldSizeVar + "=1"

// inherit gives an option a value from a variable, unless it has one.
func (p *parser) inherit(id, variable, text string) error {
	if text == "" || p.has(id) {
		return nil
	}
	if err := p.byID[id].set(text); err != nil {
		return fmt.Errorf("%s=%q: %w", variable, text, err)
	}
	return nil
}

// hasCoordinator reports whether the ranks join a coordinator's job, so that the launchers need not meet.
func (p *parser) hasCoordinator() bool {
	for _, v := range slices.Backward(p.assigned) {
		if addr, found := strings.CutPrefix(v, env.CoordinatorVar+"="); found {
			return strings.TrimSpace(addr) != ""
		}
	}
	return strings.TrimSpace(os.Getenv(env.CoordinatorVar)) != ""
}

// inheritScheduler makes this launcher one of those that a scheduler has started.
func (p *parser) inheritScheduler() error {
	node, err := env.Scheduled(p.Nodes)
	if i := slices.IndexFunc(reachHosts, p.isOn); i >= 0 {
		if node.Rank > 0 && !p.has("nnodes") {
			return fmt.Errorf("%s says that this is node %d of several, and --%s starts the whole job: run it only on node 0; %s",
				node.Sign, node.Rank, reachHosts[i], separateJobs)
		}
		return nil
	}
	if err := p.inheritRanks(); err != nil {
		return err
	}
	coordinated := p.hasCoordinator()
	switch {
	case p.Nodes == 1, p.has("nnodes") && p.has("node-rank") && p.has("master-addr"):
		return nil
	case err != nil && !coordinated: // a coordinator counts the workers itself
		return fmt.Errorf("%w; or give --nnodes, --node-rank and --master-addr; %s", err, separateJobs)
	case node.Count < 2:
		return nil
	}
	if !p.has("nnodes") && !coordinated {
		if i := slices.IndexFunc(oneLauncher, p.isOn); i >= 0 {
			return fmt.Errorf("%s says that this is one of several launchers, which cannot go with --%s; %s", node.Sign, oneLauncher[i], separateJobs)
		}
		p.place = fmt.Sprintf("%s makes this one of %d launchers of a job", node.Sign, node.Count)
	}
	err = cmp.Or(p.inherit("nnodes", "the number of nodes", strconv.Itoa(node.Count)), p.inherit("node-rank", "the node's rank", strconv.Itoa(node.Rank)))
	if err != nil || coordinated || p.has("master-addr") {
		return err
	}
	return p.inheritMaster(node)
}

// reachHosts are the options with which one launcher starts the ranks of other hosts too,
// and oneLauncher are the others that need a job to have only one.
var reachHosts, oneLauncher = []string{"hosts", "hostfile", discovery, "mpi"}, []string{"min-np", "max-respawns"}

func (p *parser) inheritMaster(node env.Node) error {
	h := node.Hints
	host := cmp.Or(h.Master, h.SlurmNode)
	switch {
	case host == "":
		return fmt.Errorf("%s tells of other nodes, but not where node 0 is: give --master-addr or set MASTER_ADDR; %s",
			cmp.Or(node.Sign, "--nnodes"), strings.TrimPrefix(h.Advice+"; "+separateJobs, "; "))
	case h.Master == "" && !p.DryRun:
		host = env.SlurmAddress(context.Background(), host)
	}
	if h.MasterPort == "" && h.Key != "" { // jobs may share the host
		s, err := env.Read(p.assigned...)
		if err != nil {
			return err
		}
		h.MasterPort = strconv.Itoa(env.PortsFor(h.Key, s.Network)[0])
	}
	return cmp.Or(p.inherit("master-addr", "MASTER_ADDR", host), p.inherit("master-port", "MASTER_PORT", h.MasterPort))
}

// inheritRanks reads -np as torchrun does, but counts only the CPUs that this process may use.
func (p *parser) inheritRanks() error {
	variable, text := env.RanksPerNode()
	if p.has("np") {
		return nil
	}
	if text == "auto" {
		s, err := env.Read(p.assigned...)
		if err != nil {
			return err
		}
		text = "gpu"
		if _, err := cuda.Open(s.CUDALibrary); errors.Is(err, cuda.ErrNoDriver) || errors.Is(err, cuda.ErrNoDevice) {
			text = "cpu"
		}
	}
	if text == "cpu" {
		own := cpu.Own()
		text = strconv.Itoa(max(int(cpu.Share(own, []cpu.Claim{own})), 1))
	}
	return p.inherit("np", variable, text)
}
