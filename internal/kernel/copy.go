package kernel

import "unsafe"

// LeastUncached is the length of a result that pushes its own start out of a core's share of the caches.
const LeastUncached = 8 << 20

// Copy is copy for a part of a result of so many bytes in all. It writes a long result past the
// caches, where the CPU can, which saves reading each line only to overwrite it. dst and src do not overlap, or are the same.
func Copy(dst, src []byte, result int) {
	n := min(len(dst), len(src))
	if result < LeastUncached || best.copyUncached == nil || n < 2*line || &dst[0] == &src[0] {
		copy(dst, src)
		return
	}
	from := int(-uintptr(unsafe.Pointer(&dst[0])) % line)
	to := from + (n-from)&^(line-1)
	copy(dst[:from], src)
	for i := from; i < to; i += chunk {
		part := chunkAt(dst[:to], i)
		best.copyUncached(writes(part), reads(src[i:][:len(part)]), len(part))
	}
	copy(dst[to:n], src[to:])
}
