// Package cputime reads the processor time for which Kolo answers.
package cputime

import (
	"syscall"
	"time"
)

// Own returns the processor time that this process has used, less that of NCCL's live threads, which poll.
// They are known by their names, which NCCL gives them only with NCCL_SET_THREAD_NAME=1.
func Own() (time.Duration, error) {
	polling := ofNCCL()
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano()+usage.Stime.Nano()) - polling, err
}
