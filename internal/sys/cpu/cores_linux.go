package cpu

import (
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Allowed lists the CPUs that this process may be bound to, in ascending order.
func Allowed() []int {
	var mask unix.CPUSet
	if unix.SchedGetaffinity(os.Getpid(), &mask) != nil {
		return nil
	}
	var cpus []int
	for cpu := 0; len(cpus) < mask.Count(); cpu++ {
		if mask.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// Own returns this process's Claim.
func Own() Claim {
	c := Claim{Machine: text("/proc/sys/kernel/random/boot_id"), CPUs: Allowed()}
	c.Quota, c.Cgroup = quota("/sys/fs/cgroup", text("/proc/self/cgroup"))
	return c
}

// quota returns the tightest limit on a control group or its ancestors, in either version of cgroups.
func quota(root, membership string) (cpus float64, cgroup string) {
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			dir := path.Join(root, fields[1], group)
			limit := text(dir + "/cpu.max")
			if limit == "" {
				limit = text(dir+"/cpu.cfs_quota_us") + " " + text(dir+"/cpu.cfs_period_us")
			}
			var allowed, period float64
			if _, err := fmt.Sscan(limit, &allowed, &period); err == nil && allowed > 0 && (cpus == 0 || allowed/period < cpus) {
				var stat unix.Stat_t      // the path would not do, as each pod sees its own group as the root
				_ = unix.Stat(dir, &stat) // a file in it has just been read
				cpus, cgroup = allowed/period, fmt.Sprint(stat.Dev, ":", stat.Ino)
			}
			if group == "/" {
				break
			}
		}
	}
	return cpus, cgroup
}

// text is empty for a file that cannot be read.
func text(name string) string {
	data, _ := os.ReadFile(name)
	return strings.TrimSpace(string(data))
}

// Yield offers the calling thread's CPU to another thread. It does not pass through Go's scheduler.
func Yield() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
