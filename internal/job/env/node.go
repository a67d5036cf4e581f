package env

import (
	"fmt"
	"net"
	"slices"

	"github.com/kolo-go/kolo/internal/job/netaddr"
)

// Node is the place of a launcher that a scheduler has started on each of a job's hosts.
type Node struct {
	Rank, Count int    // Count is 0 if no variable gives it
	Sign        string // the variable, with its value, which tells of the other nodes
	Hints       Hints  // where node 0 is
}

// Scheduled returns this process's place if it is to launch one node's ranks. count is the number of nodes, if the user has
// given it, or else 0. The error says that there are other nodes, but that the variables do not give each its place.
func Scheduled(count int) (Node, error) {
	k := pickScheduler(count > 0)
	if k == nil {
		return Node{}, nil
	}
	n := Node{Rank: max(number(k.rank)-k.firstRank, 0), Sign: k.signOfOthers()}
	var l Launch
	switch {
	case k.size == "" && count > 0:
		l.Size = max(count, n.Rank+1) // the caller reports a rank that is too high
	case k.size == "":
		return n, fmt.Errorf("%s, from %s, tells of other nodes, but not how many: set WORLD_SIZE to their number", n.Sign, k.name)
	case !k.sized() || value(k.rank) == "":
		return n, fmt.Errorf("%s, from %s, tells of other nodes, but not this one's place among them", n.Sign, k.name)
	}
	l.Hints = masterHints()
	if err := k.read(&l); err != nil {
		return n, err
	}
	if l.Launcher == "srun" {
		if nodes := number("SLURM_STEP_NUM_NODES"); nodes != l.Size {
			return n, fmt.Errorf("srun has started %d launchers on %d nodes: give it --ntasks-per-node=1", l.Size, nodes)
		}
		if l.Hints.Master+value(RendezvousVar) == "" { // they meet on the first node, which need not have task 0
			l.Rank = max(number("SLURM_NODEID"), 0)
		}
	}
	if addrs := netaddr.Split(value(RendezvousVar)); len(addrs) > 0 {
		if _, _, err := netaddr.SplitPort(addrs[0]); err != nil {
			return n, fmt.Errorf("%s: %w", RendezvousVar, err)
		}
		l.Hints.Master, l.Hints.MasterPort, _ = net.SplitHostPort(addrs[0])
	}
	return Node{l.Rank, l.Size, n.Sign, l.Hints}, nil
}

// pickScheduler returns the launcher that says which node this is, or nil. Variables that were set by hand come after
// a scheduler's, since a PyTorchJob counts ranks in WORLD_SIZE and nodes in PET_NNODES. sized says that a rank is enough.
func pickScheduler(sized bool) *launcher {
	present := presentLaunchers()
	for i := range present {
		if k := &present[i]; k.name == "kolo" && k.sized() {
			return nil // a rank's own job is none of the scheduler's
		} else if k.byHand && k.sized() {
			_ = k.complete(present) // a scheduler that it conflicts with comes first below
		}
	}
	present = slices.DeleteFunc(present, func(k launcher) bool { return k.name == "kolo" || k.byHand && value(k.rank) == "" })
	placed := func(k launcher) bool { return k.sized() && value(k.rank) != "" }
	return firstSuited(present,
		func(k launcher) bool { return placed(k) && !k.byHand && k.signOfOthers() != "" },
		func(k launcher) bool { return placed(k) && k.byHand },
		func(k launcher) bool { return sized && k.size == "" && value(k.rank) != "" },
		func(k launcher) bool { return k.signOfOthers() != "" })
}

// RanksPerNode returns the variable in which a scheduler says how many ranks a node should have, and its value.
// That is a number, or one of torchrun's words: auto, cpu or gpu. Both are empty if there is none.
func RanksPerNode() (name, text string) {
	for _, variable := range []string{"SLURM_GPUS_ON_NODE", "SKYPILOT_NUM_GPUS_PER_NODE"} {
		if number(variable) > 0 {
			name = variable
		}
	}
	if value("PET_NPROC_PER_NODE") != "" {
		name = "PET_NPROC_PER_NODE"
	}
	return name, value(name)
}
