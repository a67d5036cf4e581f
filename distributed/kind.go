package distributed

// kind tells calls apart. Forms that match each other across ranks, such as
// AllReduce, AllReduceValue and AllReduceBuffer, share a kind.
type kind uint8

const (
	kindBarrier kind = iota
	kindNewGroup
	kindSplit
	kindAllReduce
	kindAllReduceFunc
	kindAllReduceLoc
	kindReduce
	kindReduceScatter
	kindScan
	kindExclusiveScan
	kindAllGather
	kindAllGatherInto
	kindAllGatherObject
	kindGather
	kindGatherObject
	kindScatter
	kindAllToAll
	kindAllToAllInto
	kindBroadcast
	kindBroadcastSlice
	kindBroadcastObject
	kindCheckSame
	kindSend
	kindRecv
	kindProbe
	kindSynchronize
)

var kinds = [...]struct {
	name    string
	untyped bool // it moves no elements
	scales  bool // it takes Prescale and Postscale
}{
	kindBarrier:         {name: "Barrier", untyped: true},
	kindNewGroup:        {name: "NewGroup", untyped: true},
	kindSplit:           {name: "Split", untyped: true},
	kindAllReduce:       {name: "AllReduce", scales: true},
	kindAllReduceFunc:   {name: "AllReduceFunc"},
	kindAllReduceLoc:    {name: "AllReduceLoc"},
	kindReduce:          {name: "Reduce", scales: true},
	kindReduceScatter:   {name: "ReduceScatter", scales: true},
	kindScan:            {name: "Scan", scales: true},
	kindExclusiveScan:   {name: "ExclusiveScan", scales: true},
	kindAllGather:       {name: "AllGather"},
	kindAllGatherInto:   {name: "AllGatherInto"},
	kindAllGatherObject: {name: "AllGatherObject"},
	kindGather:          {name: "Gather"},
	kindGatherObject:    {name: "GatherObject"},
	kindScatter:         {name: "Scatter"},
	kindAllToAll:        {name: "AllToAll"},
	kindAllToAllInto:    {name: "AllToAllInto"},
	kindBroadcast:       {name: "Broadcast"},
	kindBroadcastSlice:  {name: "BroadcastSlice"},
	kindBroadcastObject: {name: "BroadcastObject"},
	kindCheckSame:       {name: "CheckSame"},
	kindSend:            {name: "Send"},
	kindRecv:            {name: "Recv"},
	kindSynchronize:     {name: "Synchronize"},
	kindProbe:           {name: "Probe"},
}

func (k kind) String() string { return kinds[k].name }
