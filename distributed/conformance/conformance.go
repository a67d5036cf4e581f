// Package conformance is the test suite that every backend passes:
//
//	func TestConformance(t *testing.T) {
//		conformance.Run(t, func(ctx context.Context, size int) ([]distributed.ComputationModel, error) {
//			return inproc.New(size)
//		})
//	}
//
// It checks every collective, operation and element type against a serial Go
// loop, and the contract on disagreement, failure, groups and resources, in
// worlds of 1, 2, 3, 4 and 7 ranks. Subtests have names such as
// "world=3/Mismatch", for go test's -run and -skip. Ranks that are killed or
// frozen are left to a backend's own tests.
//
// The ranks may be goroutines of one process, or spread over processes that all
// run the same test with the same flags. They share no memory either way.
//
// With KOLO_CONFORMANCE_HUGE=1, the check Huge moves more than 2^31 bytes in a
// world of 2. It needs a little over 2 GiB of memory for each rank.
package conformance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/kolo-go/kolo/distributed"
)

// Factory starts a fresh world of the given size, with the agreement check on,
// and returns those of its models that live in this process: all, some or none,
// but the same ranks for the same size. Two worlds may be open at once. The
// context ends when the factory returns, and the suite closes the models.
//
// An error that wraps [distributed.ErrUnsupported] skips that size.
type Factory func(ctx context.Context, size int) ([]distributed.ComputationModel, error)

var sizes = []int{1, 2, 3, 4, 7}

// hangTimeout is how long a check may go without progress before it counts as hung.
const hangTimeout = time.Minute

// check is one subtest. Its body runs on every rank of a fresh world.
type check struct {
	name   string
	body   func(r *rank)
	peers  bool   // it needs more than one rank
	only   int    // the one size that it runs at, or 0 for all
	side   bool   // it coordinates through a second world
	rounds int    // how many worlds it runs on in turn, if more than one
	optIn  string // a variable that must be 1 for it to run
}

var checks = []check{
	{name: "Topology", body: checkTopology},
	{name: "Barrier", body: checkBarrier, peers: true, side: true},
	{name: "Broadcast", body: checkBroadcast},
	{name: "AllGather", body: checkAllGather},
	{name: "GatherScatter", body: checkGatherScatter},
	{name: "AllToAll", body: checkAllToAll},
	{name: "Objects", body: checkObjects},
	{name: "Ops", body: checkOps},
	{name: "Lengths", body: checkLengths},
	{name: "Extremes", body: checkExtremes},
	{name: "Averages", body: checkAverages},
	{name: "Scaling", body: checkScaling},
	{name: "ReduceScatter", body: checkReduceScatter},
	{name: "Manual", body: checkManual},
	{name: "WholeVectors", body: checkWholeVectors},
	{name: "SameBits", body: checkSameBits},
	{name: "Drift", body: checkDrift},
	{name: "Adasum", body: checkAdasum},
	{name: "Scans", body: checkScans},
	{name: "Locations", body: checkLocations},
	{name: "Alloc", body: checkAlloc},
	{name: "AllocMoves", body: checkAllocMoves},
	{name: "Messages", body: checkMessages, peers: true},
	{name: "Matching", body: checkMatching},
	{name: "MessagePrograms", body: checkMessagePrograms},
	{name: "Mismatch", body: checkMismatch, peers: true},
	{name: "Invalid", body: checkInvalid},
	{name: "Busy", body: checkBusy, peers: true, side: true},
	{name: "Groups", body: checkGroups},
	{name: "Orders", body: checkOrders},
	{name: "OrderRefusals", body: checkOrderRefusals},
	{name: "ReorderedCalls", body: checkReorderedCalls, peers: true},
	{name: "ReorderedErrors", body: checkReorderedErrors, peers: true},
	{name: "ReorderedMessages", body: checkReorderedMessages, peers: true},
	{name: "Mesh", body: checkMesh},
	{name: "Abort", body: checkAbort, peers: true, side: true},
	{name: "Deadline", body: checkDeadline, peers: true, side: true},
	{name: "EarlyClose", body: checkEarlyClose, peers: true, side: true},
	{name: "UnevenBatches", body: checkUnevenBatches, peers: true, rounds: 2},
	{name: "CloseFlushes", body: checkCloseFlushes, rounds: 4},
	{name: "LastMessages", body: checkLastMessages, peers: true, side: true},
	{name: "Closed", body: checkClosed, side: true},
	{name: "DeviceMemory", body: checkDeviceMemory, only: 2},
	{name: "DeviceOps", body: checkDeviceOps},
	{name: "DeviceScaling", body: checkDeviceScaling},
	{name: "DeviceFallbacks", body: checkDeviceFallbacks},
	{name: "DeviceMoves", body: checkDeviceMoves},
	{name: "DeviceDrift", body: checkDeviceDrift},
	{name: "DeviceGroups", body: checkDeviceGroups},
	{name: "DeviceOrders", body: checkDeviceOrders},
	{name: "DeviceMessages", body: checkDeviceMessages, peers: true},
	{name: "DeviceMismatch", body: checkDeviceMismatch, peers: true},
	{name: "DeviceFailure", body: checkDeviceFailure, peers: true},
	{name: "ManyGroups", body: checkManyGroups, only: 2},
	{name: "IdleWait", body: checkIdleWait, only: 2},
	{name: "Scratch", body: checkScratch, only: 2},
	{name: "Huge", body: checkHuge, only: 2, optIn: "KOLO_CONFORMANCE_HUGE"},
}

func (c check) runsAt(size int) bool {
	return (size > 1 || !c.peers) && (c.only == 0 || c.only == size)
}

// Run tests the backend whose worlds the factory starts. A check that makes no
// progress for a minute fails, says what each rank was doing, and ends the run.
//
// Some checks measure the whole process's processor time, memory and
// descriptors, so no other test may run in parallel. The processor time leaves out
// NCCL's own threads, which poll, if NCCL_SET_THREAD_NAME=1 has given them names.
func Run(t *testing.T, factory Factory) {
	t.Helper()
	var hung, started, skipped bool
	for _, size := range sizes {
		t.Run(fmt.Sprint("world=", size), func(t *testing.T) {
			for _, c := range checks {
				var err error
				if !hung && c.runsAt(size) {
					t.Run(c.name, func(t *testing.T) {
						if c.optIn != "" && os.Getenv(c.optIn) != "1" {
							t.Skipf("set %s=1 to run it", c.optIn)
						}
						err = c.run(t.Context(), factory, size)
						started = started || !errors.Is(err, errNoWorld)
						report(t, err)
					})
				}
				hung = hung || errors.Is(err, errHung)
				if errors.Is(err, errNoWorld) {
					skipped = true
					t.Skip(err)
				}
			}
		})
		if hung {
			return
		}
	}
	if skipped && !started {
		t.Skip("the factory supports none of the sizes")
	}
}

func report(t *testing.T, err error) {
	switch {
	case errors.Is(err, errNoWorld), errors.Is(err, errSkipped):
		t.Skip(err)
	case err != nil:
		t.Error(err)
	}
}
