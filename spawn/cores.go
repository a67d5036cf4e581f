package spawn

// share is a rank's part of its host.
type share struct {
	cpus  []int // empty if the rank is not bound
	procs int   // its GOMAXPROCS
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
