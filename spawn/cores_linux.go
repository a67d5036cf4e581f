package spawn

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// allowedCPUs lists the CPUs that this process may use, with the threads of a
// core, and the cores of a socket, next to each other.
func allowedCPUs() []int {
	var mask unix.CPUSet
	if unix.SchedGetaffinity(os.Getpid(), &mask) != nil {
		return nil
	}
	var cpus []int
	socket, core := map[int]int{}, map[int]int{}
	for cpu := 0; len(cpus) < mask.Count(); cpu++ {
		if mask.IsSet(cpu) {
			cpus = append(cpus, cpu)
			socket[cpu], core[cpu] = topology(cpu, "physical_package_id"), topology(cpu, "core_id")
		}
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
