package main

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

const vector = 16 // bytes in a register

// instruction is one that Go's assembler may lack, so it is written as a word, with Arm's
// syntax in a comment. All are in ARMv8.0, and none fuses a product into a sum.
type instruction struct {
	syntax   string
	encoding uint32
}

// into writes the instruction with a given output.
func (in instruction) into(out vec, sources ...vec) vec {
	add(line{in.syntax, append([]vec{out}, sources...), in.encoding})
	return out
}

// do returns a new register that holds the instruction's result.
func (in instruction) do(sources ...vec) vec { return in.into(fresh(), sources...) }

// each applies the instruction to the registers at the same places in two lists.
func (in instruction) each(xs, ys []vec) (out []vec) {
	for i := range xs {
		out = append(out, in.do(xs[i], ys[i]))
	}
	return out
}

// times multiplies floats of size bytes by a factor.
func times(size int, xs []vec, factor vec) []vec {
	return fmul(size).each(xs, slices.Repeat([]vec{factor}, len(xs)))
}

// sized gives the form of an instruction with two sources for lanes of size bytes.
type sized func(size int) instruction

// lanesFrom describes an instruction whose encoding is given for its least size.
func lanesFrom(least int, name string, encoding uint32) sized {
	return func(size int) instruction {
		shape := map[int]string{1: "16b", 2: "8h", 4: "4s", 8: "2d"}[size]
		syntax := name + strings.ReplaceAll(" v@.T, v@.T, v@.T", "T", shape)
		return instruction{syntax, encoding | uint32(bits.TrailingZeros(uint(size/least)))<<22}
	}
}

var (
	iadd = lanesFrom(1, "add", 0x4e208400)
	isub = lanesFrom(1, "sub", 0x6e208400)
	imul = lanesFrom(1, "mul", 0x4e209c00) // this and the next four lack lanes of 8 bytes
	smax = lanesFrom(1, "smax", 0x4e206400)
	smin = lanesFrom(1, "smin", 0x4e206c00)
	umax = lanesFrom(1, "umax", 0x6e206400)
	umin = lanesFrom(1, "umin", 0x6e206c00)
	cmgt = lanesFrom(1, "cmgt", 0x4e203400)
	cmhi = lanesFrom(1, "cmhi", 0x6e203400)
	uzp1 = lanesFrom(1, "uzp1", 0x4e001800)
	uzp2 = lanesFrom(1, "uzp2", 0x4e005800)

	fadd  = lanesFrom(4, "fadd", 0x4e20d400)
	faddp = lanesFrom(4, "faddp", 0x6e20d400)
	fmul  = lanesFrom(4, "fmul", 0x6e20dc00)
	fmax  = lanesFrom(4, "fmax", 0x4e20f400) // this and fmin treat NaNs and zeros as Go does
	fmin  = lanesFrom(4, "fmin", 0x4ea0f400)
	fcmeq = lanesFrom(4, "fcmeq", 0x4e20e400)

	and = lanesFrom(1, "and", 0x4e201c00)(1)
	orr = lanesFrom(1, "orr", 0x4ea01c00)(1)
	orn = lanesFrom(1, "orn", 0x4ee01c00)(1)
	eor = lanesFrom(1, "eor", 0x6e201c00)(1)
	bsl = lanesFrom(1, "bsl", 0x6e601c00)(1)
)

// resize is an instruction that doubles or halves the lanes' width, in its forms for
// the lower and the upper half of the narrow register.
type resize [2]instruction

var (
	float16To32  = resize{{"fcvtl v@.4s, v@.4h", 0x0e217800}, {"fcvtl2 v@.4s, v@.8h", 0x4e217800}}
	bfloat16To32 = resize{{"shll v@.4s, v@.4h, #16", 0x2e613800}, {"shll2 v@.4s, v@.8h, #16", 0x6e613800}}
	float32To64  = resize{{"fcvtl v@.2d, v@.2s", 0x0e617800}, {"fcvtl2 v@.2d, v@.4s", 0x4e617800}}
	float32To16  = resize{{"fcvtn v@.4h, v@.4s", 0x0e216800}, {"fcvtn2 v@.8h, v@.4s", 0x4e216800}}
	float64To32  = resize{{"fcvtn v@.2s, v@.2d", 0x0e616800}, {"fcvtn2 v@.4s, v@.2d", 0x4e616800}}
	float64ToOdd = resize{{"fcvtxn v@.2s, v@.2d", 0x2e616800}, {"fcvtxn2 v@.4s, v@.2d", 0x6e616800}}
)

func (r resize) widen(xs []vec) (out []vec) {
	for _, x := range xs {
		out = append(out, r[0].do(x), r[1].do(x))
	}
	return out
}

func (r resize) narrow(xs []vec) []vec {
	return pairwise(xs, func(low, high vec) vec { return r[1].into(r[0].do(low), high) })
}

// pairwise makes one register of every two.
func pairwise(xs []vec, f func(low, high vec) vec) (out []vec) {
	for pair := range slices.Chunk(xs, 2) {
		out = append(out, f(pair[0], pair[1]))
	}
	return out
}

// load reads one element, one register or some pairs of registers, and moves the pointer past them.
func load(pointer general, bytes int) (out []vec) {
	if bytes <= vector {
		out = []vec{fresh()}
		move(bytes, true, pointer, out[0])
		return out
	}
	for range bytes / (2 * vector) {
		pair := []vec{fresh(), fresh()}
		emit(fmt.Sprintf("FLDPQ.P 32(%v), (F@, F@)", pointer), pair...)
		out = append(out, pair...)
	}
	return out
}

// store is the reverse of load.
func store(pointer general, bytes int, xs []vec) {
	if bytes <= vector {
		move(bytes, false, pointer, xs[0])
		return
	}
	for pair := range slices.Chunk(xs, 2) {
		emit(fmt.Sprintf("FSTPQ.P (F@, F@), 32(%v)", pointer), pair...)
	}
}

// move loads or stores a register's first bytes. A load clears the others.
func move(bytes int, loads bool, pointer general, v vec) {
	form := map[int]instruction{
		1: {"b", 0x3c000400}, 2: {"h", 0x7c000400}, 4: {"s", 0xbc000400}, 8: {"d", 0xfc000400}, vector: {"q", 0x3c800400},
	}[bytes]
	name := "str"
	if loads {
		name, form.encoding = "ldr", form.encoding|1<<22
	}
	syntax := fmt.Sprintf("%s %s@, [x%d], #%d", name, form.syntax, pointer, bytes)
	instruction{syntax, form.encoding | uint32(bytes)<<12 | uint32(pointer)<<5}.into(v)
}

// splat returns a register with the low size bytes of a constant or a parameter in every lane.
func splat(size int, operand string) vec {
	emit(fmt.Sprintf("%s %s, %v", map[int]string{2: "MOVW", 4: "MOVW", 8: "MOVD"}[size], operand, scratch))
	out := fresh()
	emit(fmt.Sprintf("VDUP %v, V@.%s", scratch, map[int]string{2: "H8", 4: "S4", 8: "D2"}[size]), out)
	return out
}
