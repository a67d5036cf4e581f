package spawn

import "runtime"

// share is a rank's part of the host.
type share struct {
	cpus  []int // empty if the rank is not bound
	procs int   // its GOMAXPROCS
}

func shareCores(n int, bind bool) []share {
	var cpus []int
	if bind {
		cpus = allowedCPUs()
	}
	// The runtime's own count allows for a container's CPU quota.
	return divide(n, cpus, runtime.GOMAXPROCS(0))
}

// divide gives each of n ranks a run of cpus, if there are enough, and a part of
// procs. No part is below 2: with GOMAXPROCS 1 a woken goroutine can wait 10 ms
// behind a busy one.
func divide(n int, cpus []int, procs int) []share {
	shares := make([]share, n)
	for i := range shares {
		shares[i].procs = max(2, (i+1)*procs/n-i*procs/n)
		if n <= len(cpus) {
			shares[i].cpus = cpus[i*len(cpus)/n : (i+1)*len(cpus)/n]
		}
	}
	return shares
}
