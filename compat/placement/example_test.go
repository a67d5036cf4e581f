package placement_test

import (
	"fmt"
	"log"

	"github.com/kolo-go/kolo/compat/placement"
)

func ExampleDistributeToBuckets() {
	rows := []int64{1000, 10, 600, 500}
	buckets, err := placement.DistributeToBuckets(rows, 2)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(buckets)
	// Output: [[2 3] [0 1]]
}

func ExampleGetDeviceMapping() {
	rows := []int64{1000, 10, 600, 500}
	mapping, err := placement.GetDeviceMapping(rows, 2, placement.Model{NumNumericalFeatures: 13})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", mapping)
	// Output: {Buckets:[[2 3] [0 1]] BottomMLPRanks:[0] FeatureCounts:[3 2]}
}
