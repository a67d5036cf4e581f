//go:build !linux

package cputime

import "time"

// ofNCCL is zero, as NCCL runs only on Linux.
func ofNCCL() time.Duration { return 0 }
