//go:build !noasm && !purego

package kernel

// bestLoops returns l with the assembly in place, which every arm64 CPU can run.
func bestLoops(l loops) loops {
	l.name = "neon"
	addNEON(&l)
	return l
}
