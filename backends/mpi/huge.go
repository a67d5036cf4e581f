package mpi

import "unsafe"

const hugeSize = 2 << 20

// hugePage returns hugeSize bytes of the heap, which are one page if the system allows.
func hugePage() []byte {
	memory := make([]byte, 2*hugeSize)
	page := memory[-uintptr(unsafe.Pointer(&memory[0]))%hugeSize:][:hugeSize]
	makeHuge(page)
	return page
}
