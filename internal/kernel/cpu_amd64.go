//go:build amd64 && !noasm && !purego

package kernel

import "golang.org/x/sys/cpu"

// bestLoops returns l with the assembly in place, if this CPU can run it.
// GODEBUG=cpu.avx2=off turns it off.
func bestLoops(l loops) loops {
	const f16c = 1 << 29
	if cpu.X86.HasAVX2 && cpuFeatures()&f16c != 0 {
		l.name = "avx2"
		addAVX2(&l)
	}
	return l
}
