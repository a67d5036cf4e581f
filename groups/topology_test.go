package groups_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kolo-go/kolo/groups"
)

type place struct{ node, local, localSize, cross, crossSize int }

func places(t groups.Topology) []place {
	all := make([]place, t.Size())
	for r := range all {
		all[r] = place{t.NodeRank(r), t.LocalRank(r), t.LocalSize(r), t.CrossRank(r), t.CrossSize(r)}
	}
	return all
}

// The ranks that horovodrun gives for -H a:1,b:3,c:2.
func TestHorovodLayout(t *testing.T) {
	topology := groups.NewTopology([]string{"a", "b", "b", "b", "c", "c"})
	require.Equal(t, []place{
		{0, 0, 1, 0, 3},
		{1, 0, 3, 1, 3}, {1, 1, 3, 0, 2}, {1, 2, 3, 0, 1},
		{2, 0, 2, 2, 3}, {2, 1, 2, 1, 2},
	}, places(topology))
	require.False(t, topology.Homogeneous())
}

func TestNodesNeedNotBeConsecutive(t *testing.T) {
	topology := groups.NewTopology([]string{"z", "a", "a", "z"})
	require.Equal(t, []place{{0, 0, 2, 0, 2}, {1, 0, 2, 1, 2}, {1, 1, 2, 0, 2}, {0, 1, 2, 1, 2}}, places(topology))
	require.Equal(t, []int{0, 3}, topology.Node(0).Ranks())
	require.True(t, topology.Homogeneous())
}

// matchesLoops compares a topology with counts taken straight from its hosts.
func matchesLoops(t *rapid.T, topology groups.Topology, hosts []string) {
	var names []string
	onHost := map[string][]int{}
	withLocal := map[int][]int{}
	want := make([]place, len(hosts))
	for r, host := range hosts {
		if !slices.Contains(names, host) {
			names = append(names, host)
		}
		local := len(onHost[host])
		want[r] = place{node: slices.Index(names, host), local: local, cross: len(withLocal[local])}
		onHost[host] = append(onHost[host], r)
		withLocal[local] = append(withLocal[local], r)
	}
	even := true
	for r, host := range hosts {
		want[r].localSize, want[r].crossSize = len(onHost[host]), len(withLocal[want[r].local])
		even = even && want[r].localSize == want[0].localSize
		require.Equal(t, host, topology.Host(r))
		require.Equal(t, onHost[host], topology.Node(want[r].node).Ranks())
		require.Equal(t, withLocal[want[r].local], topology.Cross(want[r].local).Ranks())
	}
	require.Equal(t, want, places(topology))
	require.Equal(t, len(names), topology.NNodes())
	require.Equal(t, even, topology.Homogeneous())
}

func TestTopologyMatchesLoops(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hosts := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", ""}), 0, 12).Draw(t, "hosts")
		topology := groups.NewTopology(hosts)
		matchesLoops(t, topology, hosts)

		members := subset(t, len(hosts))
		var theirs []string
		for _, r := range members {
			theirs = append(theirs, hosts[r])
		}
		matchesLoops(t, topology.Sub(groups.Of(members...)), theirs)
	})
}

func TestRanksAndNodesThatDoNotExist(t *testing.T) {
	for _, topology := range []groups.Topology{{}, groups.NewTopology([]string{"a", "b"})} {
		for _, i := range []int{-1, 2} {
			require.Equal(t, place{-1, -1, 0, -1, 0}, place{
				topology.NodeRank(i), topology.LocalRank(i), topology.LocalSize(i), topology.CrossRank(i), topology.CrossSize(i),
			})
			require.Empty(t, topology.Host(i))
			require.Zero(t, topology.Node(i).Len())
			require.Zero(t, topology.Cross(i).Len())
		}
	}
}
