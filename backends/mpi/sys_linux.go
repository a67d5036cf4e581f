package mpi

import (
	"syscall"

	"golang.org/x/sys/unix"
)

func yieldCore() { _, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) }

// makeHuge drops the contents of a page, so that it comes back as a huge one.
func makeHuge(page []byte) {
	if unix.Madvise(page, unix.MADV_HUGEPAGE) == nil {
		_ = unix.Madvise(page, unix.MADV_DONTNEED) // small pages work too
	}
}
