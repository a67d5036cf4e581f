//go:build race

package kernel

import (
	"runtime"
	"unsafe"
)

// reads returns b, having told the race detector, which cannot see into
// assembly, that b is about to be read.
func reads(b []byte) []byte {
	runtime.RaceReadRange(unsafe.Pointer(unsafe.SliceData(b)), len(b))
	return b
}

// writes is reads for a buffer that is about to be written.
func writes(b []byte) []byte {
	runtime.RaceWriteRange(unsafe.Pointer(unsafe.SliceData(b)), len(b))
	return b
}
