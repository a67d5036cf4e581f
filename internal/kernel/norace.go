//go:build !race

package kernel

import "unsafe"

func reads(b []byte) ptr  { return ptr(unsafe.SliceData(b)) }
func writes(b []byte) ptr { return ptr(unsafe.SliceData(b)) }
