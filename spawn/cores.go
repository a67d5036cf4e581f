package spawn

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/kolo-go/kolo/internal/cores"
)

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

// allowedCPUs lists the CPUs that this process may use, with the threads of a
// core, and the cores of a socket, next to each other.
func allowedCPUs() []int {
	cpus, socket, core := cores.Allowed(), map[int]int{}, map[int]int{}
	for _, cpu := range cpus {
		socket[cpu], core[cpu] = topology(cpu, "physical_package_id"), topology(cpu, "core_id")
	}
	slices.SortStableFunc(cpus, func(a, b int) int { return cmp.Or(socket[a]-socket[b], core[a]-core[b]) })
	return cpus
}

// topology returns 0 for what the system does not say.
func topology(cpu int, property string) int {
	text, _ := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/%s", cpu, property))
	id, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return id
}
