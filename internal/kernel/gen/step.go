package main

import (
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

const (
	line     = 64   // bytes that a round takes from each buffer, as in package kernel
	ahead    = 1024 // bytes by which prefetches lead, since the CPU's own stop at each page
	notEqual = operand.U8(4)
)

// coefficient returns a float64 parameter, rounded to t, in every lane.
func (t elem) coefficient(param string) vec {
	c := do(asm.VBROADCASTSD, address(asm.Param(param)))
	if t != f64 {
		asm.VCVTPD2PSY(c, c.AsX())
		asm.VBROADCASTSS(c.AsX(), c)
	}
	return c
}

// nonzero returns a register that is 0 if a coefficient is.
func (t elem) nonzero(c vec) operand.Op {
	compare, flag := asm.VCMPPS, asm.GP32()
	if t == f64 {
		compare = asm.VCMPPD
	}
	asm.VMOVMSKPS(do(compare, notEqual, splat(8, 0), c), flag)
	return flag
}

// when writes code that runs unless a flag is 0.
func when(flag operand.Op, label string, code func()) {
	asm.TESTL(flag, flag)
	asm.JZ(operand.LabelRef(label))
	code()
	asm.Label(label)
}

// stream writes a loop over whole lines of long buffers. The code gets the addresses of one
// vector of each, and a prefix for its labels.
func (k *kernel) stream(buffers []operand.Mem, code func(at []operand.Mem, label string)) {
	k.loop(line/int(buffers[0].Scale), 1, func(int) func() {
		var second []operand.Mem
		for _, b := range buffers {
			asm.PREFETCHT0(b.Offset(ahead))
			second = append(second, b.Offset(vector))
		}
		code(buffers, "first")
		code(second, "second")
		return func() {}
	})
}

// adam keeps the order of operations that kernel.Adam documents.
func adam(t elem) {
	name := "adam" + t.name
	enter(name, "adam", t.name)
	k := begin(name, "weights, gradients, means, squares", ", decay, gain1, beta2, gain2, keep, size, correction, eps float64)")
	buffers := []operand.Mem{k.buffer("weights", t.size), k.buffer("gradients", t.size), k.buffer("means", t.size), k.buffer("squares", t.size)}
	decay, gain1, beta2, gain2 := t.coefficient("decay"), t.coefficient("gain1"), t.coefficient("beta2"), t.coefficient("gain2")
	keep, size, correction, eps := t.coefficient("keep"), t.coefficient("size"), t.coefficient("correction"), t.coefficient("eps")
	decays, a, div, sqrt := t.nonzero(decay), t.arithmetic(), asm.VDIVPS, asm.VSQRTPS
	if t == f64 {
		div, sqrt = asm.VDIVPD, asm.VSQRTPD
	}
	k.stream(buffers, func(at []operand.Mem, label string) {
		w, g, m, v := load(at[0]), load(at[1]), load(at[2]), load(at[3])
		when(decays, label+"Decayed", func() { a.add(do(a.mul, w, decay), g, g) })
		m = do(a.add, do(a.mul, do(a.sub, m, g), gain1), m)
		v = do(a.add, do(a.mul, g, do(a.mul, g, gain2)), do(a.mul, v, beta2))
		divisor := do(a.add, eps, do(div, correction, do(sqrt, v)))
		asm.VMOVDQU(m, at[2])
		asm.VMOVDQU(v, at[3])
		asm.VMOVDQU(do(a.sub, do(div, divisor, do(a.mul, m, size)), do(a.mul, w, keep)), at[0])
	})
	end()
}

// sgd keeps the order of operations that kernel.SGD documents.
func sgd(t elem) {
	name := "sgd" + t.name
	enter(name, "sgd", t.name)
	k := begin(name, "weights, gradients, velocities", ", decay, momentum, gain, lr float64, nesterov bool)")
	buffers := []operand.Mem{k.buffer("weights", t.size), k.buffer("gradients", t.size), k.buffer("velocities", t.size)}
	decay, momentum, gain, lr := t.coefficient("decay"), t.coefficient("momentum"), t.coefficient("gain"), t.coefficient("lr")
	decays, moves, nesterov, a := t.nonzero(decay), t.nonzero(momentum), asm.GP32(), t.arithmetic()
	asm.MOVBLZX(address(asm.Param("nesterov")), nesterov)
	k.stream(buffers, func(at []operand.Mem, label string) {
		w, g := load(at[0]), load(at[1])
		when(decays, label+"Decayed", func() { a.add(do(a.mul, w, decay), g, g) })
		when(moves, label+"Moved", func() {
			v := do(a.add, do(a.mul, g, gain), do(a.mul, at[2], momentum))
			asm.VMOVDQU(v, at[2])
			when(nesterov, label+"Ahead", func() { a.add(do(a.mul, v, momentum), g, v) })
			asm.VMOVDQA(v, g)
		})
		asm.VMOVDQU(do(a.sub, do(a.mul, g, lr), w), at[0])
	})
	end()
}

// finite writes the loop of kernel.Finite, which keeps each lane's greatest exponent.
func finite() {
	table.WriteString("\tl.finite = finiteHalves\n")
	k := begin("finiteHalves", "src", ", exponent uint64) bool")
	src, exponent, greatest := k.buffer("src", 2), do(asm.VPBROADCASTQ, address(asm.Param("exponent"))), splat(8, 0)
	k.stream([]operand.Mem{src}, func(at []operand.Mem, _ string) {
		asm.VPMAXUW(do2(asm.VPAND, at[0], exponent), greatest, greatest)
	})
	full := do(asm.VPCMPEQW, exponent, greatest)
	asm.VPTEST(full, full)
	asm.SETEQ(address(asm.ReturnIndex(0)))
	end()
}
