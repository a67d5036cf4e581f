package replay

import (
	"slices"

	"github.com/kolo-go/kolo/groups"
)

// replica is one copy of a rank's local model, on another rank.
type replica struct{ owner, holder int }

// place returns where count copies of each rank's local model go; count must be below the number of ranks. All first
// copies come first, then all second ones. Ranks send and receive them in that order, so none waits in a circle.
func place(layout groups.Topology, count int) []replica {
	var ring []int // the ranks, host by host
	widest := 0
	for node := range layout.NNodes() {
		ranks := layout.Node(node).Ranks()
		ring, widest = append(ring, ranks...), max(widest, len(ranks))
	}
	size := len(ring)
	replicas := make([]replica, size*count)
	for at, owner := range ring {
		local, here := layout.LocalRank(owner), layout.LocalSize(owner)
		for d, step := range steps(local, here, size-here, widest, count) {
			replicas[d*size+at] = replica{owner, ring[(at+step+size)%size]}
		}
	}
	return replicas
}

// steps returns how far round the ring each copy lies from the rank with number local, on a host of here ranks.
//
// A stride of the widest host's ranks always leads to another host, and gives each rank as many copies as the next.
// Where the ring is too short for that, the strides wrap round the ranks that are away. Once each of those
// has a copy, the rest go to the rank's own host.
func steps(local, here, away, widest, count int) (taken []int) {
	for d := range min(count, away) {
		for i := local + (d+1)*widest - here; len(taken) == d; i++ {
			if step := here - local + i%away; !slices.Contains(taken, step) {
				taken = append(taken, step)
			}
		}
	}
	for i := 1; len(taken) < count; i++ {
		taken = append(taken, (local+i)%here-local)
	}
	return taken
}

// partners returns the ranks that hold a rank's local model and those whose models it holds, each in the order of the replicas.
func partners(replicas []replica, rank int) (holders, owners []int) {
	for _, r := range replicas {
		if r.owner == rank {
			holders = append(holders, r.holder)
		} else if r.holder == rank {
			owners = append(owners, r.owner)
		}
	}
	return holders, owners
}
