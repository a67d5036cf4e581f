package tcp_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/spawn"
)

var absentRanks = onRanks("absent", func(ctx context.Context, m distributed.ComputationModel, _ none) (none, error) {
	if m.Rank() == 2 || m.Rank() == 5 {
		_, _ = distributed.Recv[byte](ctx, m, 0) // until the world breaks
		return none{}, nil
	}
	return none{}, m.Barrier(ctx)
})

func TestKOLOCollectiveTimeoutNamesEveryAbsentProcess(t *testing.T) {
	t.Parallel()
	results, _ := run(t, absentRanks, 6, none{}, transports["uneven hosts"], spawn.WithEnv("KOLO_COLLECTIVE_TIMEOUT=1s"))
	for _, rank := range []int{0, 1, 3, 4} {
		assertLost(t, results[rank].Err, 2, "collective timeout of 1s (absent ranks: 2, 5)")
	}
}

func openSockets() (n int) {
	paths, _ := filepath.Glob("/proc/self/fd/*")
	for _, path := range paths {
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "socket:") {
			n++
		}
	}
	return n
}

// socketsAfterSums counts all the sockets of a rank: listeners, control links and data links.
var socketsAfterSums = onRanks("sockets after sums", func(ctx context.Context, m distributed.ComputationModel, _ none) (n int, err error) {
	for _, count := range []int{2, 20_000, 300_000} { // one for each algorithm
		err = errors.Join(err, sumOfRanks(ctx, m, make([]float32, count)))
	}
	time.Sleep(20 * time.Millisecond) // for the losers of crossed dials to close
	return openSockets(), errors.Join(err, m.Barrier(ctx))
})

func TestAllReduceDoesNotConnectEveryPair(t *testing.T) {
	if runtime.GOOS != "linux" || race {
		t.Skip("needs /proc, and too many processes for the race detector")
	}
	const n = 32
	counts, _ := succeed(t, socketsAfterSums, n, none{}, transports["sockets"])
	t.Logf("sockets by rank: %v", counts)
	for rank, count := range counts {
		assert.Greater(t, count, 5, "rank %d", rank)
		assert.Less(t, count, n-1, "rank %d", rank)
	}
}
