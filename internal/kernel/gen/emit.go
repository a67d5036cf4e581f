package main

import (
	"log"
	"math/bits"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// kernel is a function being written: a loop over buffers that share an index.
type kernel struct {
	index reg.GPVirtual // in elements
	count reg.Register  // elements in the first buffer
}

func begin(name, signature string) *kernel {
	asm.TEXT(name, asm.NOSPLIT, signature)
	asm.Pragma("noescape")
	return &kernel{index: asm.GP64()}
}

// end returns with the registers' upper halves clear, since Go's own SSE code
// runs slowly otherwise.
func end() {
	asm.VZEROUPPER()
	asm.RET()
}

// buffer returns the address of the current element of a slice parameter.
func (k *kernel) buffer(param string, size int) operand.Mem {
	if k.count == nil {
		k.count = asm.Load(asm.Param(param).Len(), asm.GP64())
		if size > 1 {
			asm.SHRQ(operand.U8(bits.TrailingZeros(uint(size))), k.count)
		}
	}
	return operand.Mem{Base: asm.Load(asm.Param(param).Base(), asm.GP64()), Index: k.index, Scale: uint8(size)}
}

// at returns the address of the element i places after m's.
func at(m operand.Mem, i int) operand.Mem { return m.Offset(i * int(m.Scale)) }

// loop covers the buffers in steps of unit elements, unroll of them at a time
// while that many are left. The step at offset i loads and computes, and returns
// what stores its result. All loads of a round come before its stores, so that
// a store to the same place in another page does not hold them up.
func (k *kernel) loop(unit, unroll int, step func(i int) (store func())) {
	rounds := func(label string, steps int, limit reg.Register) {
		asm.JMP(operand.LabelRef(label + "Test"))
		asm.Instruction(&ir.Instruction{Opcode: "PCALIGN", Operands: []operand.Op{operand.U8(32)}})
		asm.Label(label)
		var stores []func()
		for i := range steps {
			stores = append(stores, step(i*unit))
		}
		for _, store := range stores {
			store()
		}
		asm.ADDQ(operand.U32(steps*unit), k.index)
		asm.Label(label + "Test")
		asm.CMPQ(k.index, limit)
		asm.JB(operand.LabelRef(label))
	}
	asm.XORQ(k.index, k.index)
	if unroll > 1 {
		limit := asm.GP64()
		asm.MOVQ(k.count, limit)
		asm.ANDQ(operand.I32(-unroll*unit), limit)
		rounds("many", unroll, limit)
	}
	rounds("one", 1, k.count)
}

type vec = reg.VecVirtual

// binary is an instruction with two sources, in Go's operand order.
type binary = func(second, first, out operand.Op)

// variadic adapts an instruction that also has masked forms.
func variadic(instruction func(...operand.Op)) binary {
	return func(second, first, out operand.Op) { instruction(second, first, out) }
}

// do returns a new register that holds an instruction's result.
func do(instruction func(...operand.Op), sources ...operand.Op) vec {
	out := asm.YMM()
	instruction(append(sources, out)...)
	return out
}

// do2 is do for a binary instruction.
func do2(instruction binary, second, first operand.Op) vec {
	out := asm.YMM()
	instruction(second, first, out)
	return out
}

func load(m operand.Mem) vec {
	out := asm.YMM()
	asm.VMOVDQU(m, out)
	return out
}

// splat returns a register with value in every lane of size bytes.
func splat(size int, value uint64) vec {
	for ; size < 8; size *= 2 {
		value |= value << (8 * size)
	}
	word, out := asm.GP64(), asm.YMM()
	asm.MOVQ(operand.U64(value), word)
	asm.VMOVQ(word, out.AsX())
	asm.VPBROADCASTQ(out.AsX(), out)
	return out
}

// address returns where a parameter or result lies.
func address(c gotypes.Component) operand.Mem {
	basic, err := c.Resolve()
	if err != nil {
		log.Fatal(err)
	}
	return basic.Addr
}
