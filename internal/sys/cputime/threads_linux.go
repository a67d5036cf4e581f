package cputime

import (
	"bytes"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// ofNCCL adds up the processor time of NCCL's threads. One that it cannot read stays in the process's time.
func ofNCCL() (total time.Duration) {
	const tasks = "/proc/self/task/"
	threads, _ := os.ReadDir(tasks)
	for _, thread := range threads {
		name, _ := os.ReadFile(tasks + thread.Name() + "/comm")
		id, err := strconv.ParseInt(thread.Name(), 10, 32)
		var used unix.Timespec
		if err == nil && bytes.HasPrefix(name, []byte("NCCL ")) && unix.ClockGettime(threadClock(int32(id)), &used) == nil {
			total += time.Duration(used.Nano())
		}
	}
	return total
}

// threadClock returns the kernel's number for a thread's processor clock, as pthread_getcpuclockid does.
func threadClock(id int32) int32 {
	const perThread, scheduled = 4, 2
	return ^id<<3 | perThread | scheduled
}
