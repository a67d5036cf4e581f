package main

import (
	"fmt"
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

// begin starts a function that takes the named pointers, n, and then the rest.
func begin(name, pointers, rest string) *kernel {
	// avo cannot name unsafe.Pointer, so its own stubs are of no use.
	fmt.Fprintf(&declarations, "\n//go:noescape\nfunc %s(%s ptr, n int%s\n", name, pointers, rest)
	asm.TEXT(name, asm.NOSPLIT, "func("+pointers+" *byte, n int"+rest)
	return &kernel{index: asm.GP64()}
}

// end returns with the registers' upper halves clear, since Go's own SSE code
// runs slowly otherwise.
func end() {
	asm.VZEROUPPER()
	asm.RET()
}

// buffer returns the address of the current element of a pointer parameter.
// The parameter n counts the bytes in the first that is asked for.
func (k *kernel) buffer(param string, size int) operand.Mem {
	if k.count == nil {
		k.count = asm.Load(asm.Param("n"), asm.GP64())
		if size > 1 {
			asm.SHRQ(operand.U8(bits.TrailingZeros(uint(size))), k.count)
		}
	}
	return operand.Mem{Base: asm.Load(asm.Param(param), asm.GP64()), Index: k.index, Scale: uint8(size)}
}

// at returns the address of the element i places after m's.
func at(m operand.Mem, i int) operand.Mem { return m.Offset(i * int(m.Scale)) }

// A step loads and computes the elements at an offset from the index, and
// returns what stores the result.
type step func(offset int) (store func())

// loop runs s on unit elements at a time for as long as there are that many,
// unroll steps to a round at first.
func (k *kernel) loop(unit, unroll int, s step) {
	asm.XORQ(k.index, k.index)
	if unroll > 1 {
		k.rounds("unrolled", unit, unroll, s)
	}
	k.rounds("vector", unit, 1, s)
}

// rounds writes one loop. All loads of a round come before its stores, so that
// a store to the same offset in another page does not hold them up.
func (k *kernel) rounds(label string, unit, steps int, s step) {
	limit := asm.GP64()
	asm.MOVQ(k.count, limit)
	asm.ANDQ(operand.I32(-steps*unit), limit)
	asm.CMPQ(k.index, limit)
	asm.JAE(operand.LabelRef(label + "Done"))
	if steps > 1 {
		asm.Instruction(&ir.Instruction{Opcode: "PCALIGN", Operands: []operand.Op{operand.U8(32)}})
	}
	asm.Label(label)
	var stores []func()
	for i := range steps {
		stores = append(stores, s(i*unit))
	}
	for _, store := range stores {
		store()
	}
	asm.ADDQ(operand.U32(steps*unit), k.index)
	asm.CMPQ(k.index, limit)
	asm.JB(operand.LabelRef(label))
	asm.Label(label + "Done")
}

// lanewise covers buffers of any length with code that maps 32 bytes of each
// input to 32 bytes of output, lane by lane. The tail goes through the same code
// an element at a time, copied to every lane.
func (k *kernel) lanewise(outs, ins []operand.Mem, code func(in []operand.Op) []operand.Op) {
	size := int(ins[0].Scale)
	k.loop(vector/size, 4, func(i int) func() {
		var sources []operand.Op
		for _, in := range ins {
			sources = append(sources, at(in, i))
		}
		result := code(sources)
		return func() {
			for _, out := range outs {
				stores(result, at(out, i))()
			}
		}
	})
	move := scalarMoves[size]
	k.rounds("scalar", 1, 1, func(int) func() {
		var sources []operand.Op
		for _, in := range ins {
			sources = append(sources, do(move.broadcast, in))
		}
		result := code(sources)[0].(vec)
		return func() {
			for _, out := range outs {
				move.extract(operand.U8(0), result.AsX(), out)
			}
		}
	})
}

var scalarMoves = map[int]struct {
	broadcast func(...operand.Op)
	extract   func(lane, from, to operand.Op)
}{
	1: {asm.VPBROADCASTB, asm.VPEXTRB},
	2: {asm.VPBROADCASTW, asm.VPEXTRW},
	4: {asm.VPBROADCASTD, asm.VPEXTRD},
	8: {asm.VPBROADCASTQ, asm.VPEXTRQ},
}

// stores returns code that writes registers side by side.
func stores(registers []operand.Op, m operand.Mem) func() {
	return func() {
		for _, r := range registers {
			asm.VMOVDQU(r, m)
			m = m.Offset(int(r.(reg.Register).Size()))
		}
	}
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

// load returns a register with m's 32 bytes: m itself, if it is one.
func load(m operand.Op) vec {
	if v, ok := m.(vec); ok {
		return v
	}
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
