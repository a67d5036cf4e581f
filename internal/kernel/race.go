//go:build race

package kernel

import (
	"runtime"
	"unsafe"
)

// reads returns b's address, having told the race detector, which cannot see
// into assembly, that b is about to be read.
func reads(b []byte) ptr {
	p := ptr(unsafe.SliceData(b))
	runtime.RaceReadRange(p, len(b))
	return p
}

// writes is reads for a buffer that is about to be written.
func writes(b []byte) ptr {
	p := ptr(unsafe.SliceData(b))
	runtime.RaceWriteRange(p, len(b))
	return p
}
