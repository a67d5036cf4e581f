package main

import (
	asm "github.com/mmcloughlin/avo/build"
)

// copyUncached copies whole lines to an address that starts one. Its stores are ordered with no others until the fence.
func copyUncached() {
	const page = 4096
	table.WriteString("\tl.copyUncached = copyUncached\n")
	k := begin("copyUncached", "dst, src", ")")
	dst, src := k.buffer("dst", 1), k.buffer("src", 1)
	k.loop(line, 1, func(int) func() {
		asm.PREFETCHT1(src.Offset(page))
		first, second := load(src), load(src.Offset(vector))
		return func() {
			asm.VMOVNTDQ(first, dst)
			asm.VMOVNTDQ(second, dst.Offset(vector))
		}
	})
	asm.SFENCE()
	end()
}
