package groups_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kolo-go/kolo/groups"
)

// subset draws some of the ranks below size, in ascending order.
func subset(t *rapid.T, size int) []int {
	var ranks []int
	for r := range size {
		if rapid.Bool().Draw(t, "member") {
			ranks = append(ranks, r)
		}
	}
	return ranks
}

func TestSetTranslatesRanks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := subset(t, 12)
		s := groups.Of(rapid.Permutation(members).Draw(t, "order")...)
		require.Equal(t, len(members), s.Len())
		require.Equal(t, members, s.Ranks())
		for r := -2; r < 14; r++ {
			require.Equal(t, slices.Index(members, r), s.GroupRank(r))
			require.Equal(t, slices.Contains(members, r), s.Contains(r))
			parent := -1
			if r >= 0 && r < len(members) {
				parent = members[r]
			}
			require.Equal(t, parent, s.ParentRank(r))
		}

		inner := subset(t, len(members))
		var outer []int
		for _, r := range inner {
			outer = append(outer, members[r])
		}
		sub := s.Sub(groups.Of(inner...))
		require.Equal(t, outer, sub.Ranks())
		require.Equal(t, len(inner) == len(members), sub.Equal(s))
	})
}

func TestSetSharesNoMemory(t *testing.T) {
	ranks := []int{2, 0}
	s := groups.Of(ranks...)
	require.Equal(t, []int{2, 0}, ranks)
	ranks[0] = 9
	s.Ranks()[0] = 9
	require.Equal(t, []int{0, 2}, s.Ranks())
}

func TestRange(t *testing.T) {
	require.Equal(t, []int{2, 3, 4}, groups.Range(2, 5).Ranks())
	require.True(t, groups.Range(3, 3).Equal(groups.Set{}))
	require.True(t, groups.Range(3, 1).Equal(groups.Of()))
}

func TestValidate(t *testing.T) {
	require.EqualError(t, groups.Of().Validate(3), "the set of ranks is empty")
	require.EqualError(t, groups.Of(0, 3).Validate(3), "rank 3 is outside 0 to 2")
	require.EqualError(t, groups.Of(0, -1).Validate(3), "rank -1 is outside 0 to 2")
	require.EqualError(t, groups.Of(1, 0, 1).Validate(3), "rank 1 is repeated")

	rapid.Check(t, func(t *rapid.T) {
		ranks := rapid.SliceOfN(rapid.IntRange(-1, 6), 0, 4).Draw(t, "ranks")
		good := map[int]bool{}
		for _, r := range ranks {
			if r >= 0 && r < 6 {
				good[r] = true
			}
		}
		require.Equal(t, len(ranks) > 0 && len(good) == len(ranks), groups.Of(ranks...).Validate(6) == nil)
	})
}

func TestString(t *testing.T) {
	require.Empty(t, groups.Set{}.String())
	require.Equal(t, "0, 2-5, 7, 8", groups.Of(0, 2, 3, 4, 5, 7, 8).String())

	rapid.Check(t, func(t *rapid.T) {
		members := append(subset(t, 12), 12)
		var read []int
		for word := range strings.SplitSeq(groups.Of(members...).String(), ", ") {
			ends := strings.Split(word, "-")
			first, err := strconv.Atoi(ends[0])
			require.NoError(t, err)
			last, err := strconv.Atoi(ends[len(ends)-1])
			require.NoError(t, err)
			for r := first; r <= last; r++ {
				read = append(read, r)
			}
		}
		require.Equal(t, members, read)
	})
}
