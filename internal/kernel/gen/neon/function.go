package main

import (
	"fmt"
	"log"
	"slices"
	"strings"
)

// vec is a vector register that has no number until its function ends.
type vec int

// line is a line of assembly, in which each @ stands for the next of regs.
type line struct {
	text     string
	regs     []vec
	encoding uint32 // if not 0, the instruction without its registers, of which text is a description
}

// function is a loop being written. The parameter in place i, unless it is a float, is in Ri.
type function struct {
	name   string
	params []string // and results
	lines  []line
	lives  []struct{ first, last int } // for each vec, the lines between which it holds a value
}

// general is a general register.
type general int

func (r general) String() string { return fmt.Sprintf("R%d", r) }

// No parameter takes these.
const scratch, cursor, remaining general = 8, 9, 10

// fn is the function that instructions go to.
var fn *function

// begin starts a function. Each parameter takes 8 bytes, except that the last may be a float32.
func begin(name, signature string) {
	fn = &function{name: name}
	var size int
	for _, word := range strings.FieldsFunc(signature, func(r rune) bool { return strings.ContainsRune("(), ", r) }) {
		switch word {
		case "ptr", "int":
			for i := size / 8; i < len(fn.params); i++ {
				emit(fmt.Sprintf("MOVD %s, R%d", address(fn.params[i]), i))
			}
			size = 8 * len(fn.params)
		case "float64":
			size = 8 * len(fn.params)
		case "float32":
			size = 8*len(fn.params) - 4
		default:
			fn.params = append(fn.params, word)
		}
	}
	fmt.Fprintf(&declarations, "\n//go:noescape\nfunc %s%s\n", name, signature)
	fmt.Fprintf(&assembly, "\n// func %s%s\nTEXT ·%[1]s(SB), NOSPLIT, $0-%[3]d\n", name, signature, size)
}

// enter assigns the function to one slot of a field of kernel's loops. The keys are names in package driver.
func enter(field string, keys ...string) {
	fmt.Fprintf(&table, "\tl.%s[driver.%s] = %s\n", field, strings.Join(keys, "][driver."), fn.name)
}

func address(param string) string {
	return fmt.Sprintf("%s+%d(FP)", param, 8*slices.Index(fn.params, param))
}

func register(param string) general { return general(slices.Index(fn.params, param)) }

// fresh returns a register for the next line to write.
func fresh() vec {
	fn.lives = append(fn.lives, struct{ first, last int }{first: len(fn.lines)})
	return vec(len(fn.lives) - 1)
}

func emit(text string, regs ...vec) { add(line{text: text, regs: regs}) }

func add(l line) {
	for _, v := range l.regs {
		fn.lives[v].last = len(fn.lines)
	}
	fn.lines = append(fn.lines, l)
}

// repeat writes a loop that runs body for as long as it can take step from a counter.
func repeat(label string, counter general, step int, body func()) {
	take := fmt.Sprintf("SUBS $%d, %v", step, counter)
	emit(take)
	emit("BLT " + label + "Done")
	top := len(fn.lines)
	emit(label + ":")
	body()
	for v, life := range fn.lives {
		if life.first < top && life.last > top { // the next round needs it too
			fn.lives[v].last = len(fn.lines)
		}
	}
	emit(take)
	emit("BGE " + label)
	emit(label + "Done:")
	emit(fmt.Sprintf("ADD $%d, %v", step, counter))
}

// rounds covers n, the bytes in the first buffer, with a loop for each of some falling numbers of bytes.
func rounds(sizes []int, body func(bytes int)) {
	for _, bytes := range sizes {
		repeat(fmt.Sprint("by", bytes), register("n"), bytes, func() { body(bytes) })
	}
}

// end numbers the function's registers and writes it out.
func end() {
	emit("RET")
	var busyUntil [32]int
	numbers := make([]int, len(fn.lives))
	for v, life := range fn.lives {
		numbers[v] = slices.IndexFunc(busyUntil[:], func(last int) bool { return last < life.first })
		if numbers[v] < 0 {
			log.Fatalf("%s needs more than %d registers", fn.name, len(busyUntil))
		}
		busyUntil[numbers[v]] = life.last
	}
	for _, l := range fn.lines {
		text, word := l.text, l.encoding
		for i, v := range l.regs {
			text = strings.Replace(text, "@", fmt.Sprint(numbers[v]), 1)
			word |= uint32(numbers[v]) << []int{0, 5, 16}[i]
		}
		if l.encoding != 0 {
			text = fmt.Sprintf("WORD $0x%08x // %s", word, text)
		}
		if !strings.HasSuffix(text, ":") {
			text = "\t" + text
		}
		fmt.Fprintln(&assembly, text)
	}
}
