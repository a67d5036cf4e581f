package runflags

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"time"
)

// exclusive lists an option, and then those that cannot go with it.
var exclusive = [][]string{
	{"hosts", "hostfile"},
	{"nnodes", "hosts", "hostfile", discovery},
	{discovery, "hosts", "hostfile"},
	{"mpi", "nnodes", "copy", "report-period", "max-respawns", "min-np", discovery},
	{"max-respawns", "min-np", discovery},
}

var elasticOnly = []string{"max-np", "elastic-timeout", "reset-limit", "blacklist-cooldown-range"}

// check reports options that are missing or do not fit together. Package spawn checks the rest.
func (p *parser) check() error {
	switch {
	case p.isOn("jsrun"):
		return errors.New("--jsrun is not supported: give the hosts with -H or --hostfile")
	case !p.has("np"):
		return errors.New("-np (or --num-proc) is required")
	case len(p.Command) == 0 && !p.DryRun:
		return errors.New("there is no command to run")
	case p.Ranks.PerGPU && p.hostList+p.hostfile != "":
		return errors.New("-np gpu counts only this host's GPUs, so it cannot go with a list of hosts")
	case p.Ranks.PerGPU && p.DiscoveryScript != "":
		return errors.New("-np gpu counts only this host's GPUs, so it cannot go with --" + discovery)
	case p.RemoteShell != nil && (p.sshPort != 0 || p.sshKey != "") && filepath.Base(p.RemoteShell[0]) != "ssh":
		return errors.New("--ssh-port and --ssh-identity-file are for ssh: put their like in --remote-shell")
	}
	for _, ids := range exclusive {
		if i := slices.IndexFunc(ids[1:], p.isOn); p.isOn(ids[0]) && i >= 0 {
			return fmt.Errorf("--%s cannot go with --%s", ids[1+i], ids[0])
		}
	}
	_, _, noPort := net.SplitHostPort(p.masterAddr)
	elastic := slices.IndexFunc(elasticOnly, p.has)
	switch {
	case noPort == nil:
		return errors.New("--master-addr takes only a host: give the port with --master-port")
	case p.Nodes == 0 && (p.has("node-rank") || p.has("master-addr") || p.has("master-port")):
		return errors.New("--node-rank, --master-addr and --master-port need --nnodes")
	case p.Nodes > 1 && (!p.has("node-rank") || !p.has("master-addr") && !p.hasCoordinator()):
		return errors.New("--nnodes needs --node-rank and --master-addr")
	case p.Nodes > 0 && p.NodeRank >= p.Nodes:
		return fmt.Errorf("--node-rank %d is not below --nnodes %d", p.NodeRank, p.Nodes)
	case elastic >= 0 && !p.IsElastic():
		return fmt.Errorf("--%s is for an elastic job: add --min-np or --%s", elasticOnly[elastic], discovery)
	case p.SlotsPerHost > 0 && p.DiscoveryScript == "":
		return errors.New("--slots-per-host needs --" + discovery)
	}
	return nil
}

// isOn reports whether an option was given, and not as false or 0.
func (p *parser) isOn(id string) bool {
	return !slices.Contains([]any{nil, false, 0, time.Duration(0)}, p.byID[id].parsed)
}
