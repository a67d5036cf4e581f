package main

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// pin confines this process to the first of the CPUs that the launcher gave it, and returns that.
func pin() (cpu int, err error) {
	var given, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &given); err != nil {
		return 0, err
	}
	for !given.IsSet(cpu) {
		cpu++
	}
	one.Set(cpu)
	// Affinity is a thread's. The second pass finds those that were born during the first.
	for range 2 {
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return 0, err
		}
		for _, thread := range threads {
			id, err := strconv.Atoi(thread.Name())
			if err == nil {
				err = unix.SchedSetaffinity(id, &one)
			}
			if err != nil && !errors.Is(err, unix.ESRCH) {
				return 0, err
			}
		}
	}
	return cpu, nil
}
