package groups_test

import (
	"fmt"

	"github.com/kolo-go/kolo/groups"
)

func ExampleSet() {
	s := groups.Of(6, 0, 3, 2, 4)
	fmt.Println(s)
	fmt.Println(s.GroupRank(6), s.GroupRank(5), s.ParentRank(1))
	fmt.Println(s.Validate(4))
	// Output:
	// 0, 2-4, 6
	// 4 -1 2
	// rank 4 is outside 0 to 3
}

func ExampleTopology() {
	t := groups.NewTopology([]string{"a", "b", "b", "b", "c", "c"})
	fmt.Println("rank 5 is local rank", t.LocalRank(5), "of", t.LocalSize(5), "on", t.Host(5))
	fmt.Println("node 1 runs", t.Node(1))
	fmt.Println("local rank 1 is held by", t.Cross(1))
	// Output:
	// rank 5 is local rank 1 of 2 on c
	// node 1 runs 1-3
	// local rank 1 is held by 2, 5
}
