//go:build !linux

package mpi

import "runtime"

func yieldCore() { runtime.Gosched() }
