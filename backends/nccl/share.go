package nccl

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/gpu/libnccl"
)

// process tells this process from every other.
var process = rand.Text()

// checkPeers returns why the job cannot start, and otherwise whether any ranks share a GPU.
func checkPeers(peers []peerInfo, topology groups.Topology) (shared bool, _ error) {
	// NCCL tells a host's GPUs apart by their bus ids, which MIG slices share.
	users := make(map[string][]int) // by UUID, and by host and bus id
	for rank, c := range peers {
		switch {
		case c.Problem != "":
			return false, &driver.PeerError{Rank: rank, Host: topology.Host(rank), Err: errors.New("it could not start: " + c.Problem)}
		case c.Check != peers[0].Check:
			return false, fmt.Errorf("%w: of ranks 0 and %d, only one has the agreement check on (KOLO_CHECK)", distributed.ErrInvalid, rank)
		}
		for _, other := range users[c.UUID] {
			if peers[other].Process == c.Process {
				return false, fmt.Errorf("%w: ranks %d and %d are one process, and so cannot share the GPU %s", distributed.ErrInvalid, other, rank, c.UUID)
			}
		}
		for _, key := range []string{c.UUID, topology.Host(rank) + " " + c.Bus} {
			users[key] = append(users[key], rank)
		}
	}
	var clashes []string
	for rank, c := range peers {
		ranks, what := users[c.UUID], "the same GPU, "+c.UUID
		if sliced := users[topology.Host(rank)+" "+c.Bus]; len(sliced) > len(ranks) {
			ranks, what = sliced, "MIG slices of one GPU, at "+c.Bus+", which NCCL takes for the same"
		}
		if len(ranks) > 1 && ranks[0] == rank {
			shared = true
			if slices.ContainsFunc(ranks, func(r int) bool { return !peers[r].Share }) {
				clashes = append(clashes, fmt.Sprintf("ranks %v on %s have %s", groups.Of(ranks...), topology.Host(rank), what))
			}
		}
	}
	if clashes == nil {
		return shared, nil
	}
	const mostShown = 8
	if more := len(clashes) - mostShown; more > 0 {
		clashes = append(clashes[:mostShown], fmt.Sprint("and so for ", more, " more"))
	}
	return true, fmt.Errorf("%w: %s: start one rank for each GPU, or allow sharing with KOLO_SHARE_GPU=1",
		distributed.ErrInvalid, strings.Join(clashes, "; "))
}

// sharesByItself is the first NCCL with a setting for several ranks on a GPU.
const sharesByItself libnccl.Version = 23003

// allowSharing sets what NCCL needs for several ranks on a GPU. NCCL reads its
// settings once, so a later Init could not.
func allowSharing(v libnccl.Version, shared bool) error {
	switch {
	case v >= sharesByItself:
		return os.Setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1")
	case shared:
		return ownHostID()
	}
	return nil
}

// ownHostID makes an older NCCL take this process for a host of its own, which it reaches over the network.
var ownHostID = sync.OnceValue(func() error { return os.Setenv("NCCL_HOSTID", "kolo-"+rand.Text()) })
