package tcp

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kolo-go/kolo/internal/sys/cpu"
)

func TestRanksWithinAQuotaSpinOnlyWithACPUEach(t *testing.T) {
	for quota, spins := range map[float64]bool{0: true, 1.5: false, 2: true} {
		pod := cpu.Claim{CPUs: []int{0, 1, 2, 3}, Quota: quota, Cgroup: "pod"}
		p := waitPolicyFor([]peerInfo{{Process: process, Cores: pod}, {Process: "other", Cores: pod}}, 0, 0)
		assert.Equal(t, spins, p.Spin > 0, "a quota of %v", quota)
	}
}

func TestOnlyARankWithItsOwnCoreStaysAwake(t *testing.T) {
	const long = 50 * time.Millisecond
	on := func(process string, core int) peerInfo {
		return peerInfo{Process: process, Cores: cpu.Claim{CPUs: []int{core}}}
	}

	apart := []peerInfo{on(process, 0), on("other", 1)}
	usual := waitPolicyFor(apart, 0, 0)
	assert.Less(t, usual.Yield, time.Millisecond)
	assert.Equal(t, long, waitPolicyFor(apart, 0, long).Yield)
	assert.Equal(t, usual, waitPolicyFor(apart, 0, time.Microsecond))

	for name, peer := range map[string]peerInfo{"one core": on("other", 0), "one process": on(process, 1)} {
		p := waitPolicyFor([]peerInfo{on(process, 0), peer}, 0, long)
		assert.Less(t, p.Yield, time.Millisecond, name)
		assert.Zero(t, p.Spin, name)
	}
}
