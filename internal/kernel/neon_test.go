package kernel

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kolo-go/kolo/distributed/driver"
)

const (
	countedElements = 1024
	inTrace         = "KOLO_TEST_TRACED"
)

type countedCall struct {
	name string
	call func()
}

// countedCalls returns every sum, min and max, and everything else that takes 16-bit floats.
func countedCalls() (calls []countedCall) {
	for _, t := range slices.Concat(integers, floats) {
		const period = 32 // few, since making them is traced too
		r, room := seeded(), make([]byte, 8*countedElements)
		input := func() []byte { return bytes.Repeat(pack(t, ordinary(r, t, period)), countedElements/period) }
		a, b := input(), input()
		dst := room[:len(a)]
		add := func(name string, call func()) { calls = append(calls, countedCall{fmt.Sprint(t, " ", name), call}) }
		for _, op := range []driver.Op{driver.Sum, driver.Min, driver.Max} {
			add(op.String(), func() { Combine(t, op, dst, a, b) })
		}
		for _, to := range floats {
			if t.IsFloat() && t != to && (IsHalf(t) || IsHalf(to)) {
				add(fmt.Sprint("to ", to), func() { Convert(to, room[:countedElements*to.Size()], t, a) })
			}
		}
		if IsHalf(t) {
			terms := [][]byte{a, b}
			add("product", func() { Combine(t, driver.Product, dst, a, b) })
			add("scale", func() { Scale(t, dst, a, 0.3) })
			add("wide sum of 2", func() { SumWide(t, dst, terms, 0.5) })
			add("dots", func() { Dots(t, a, b) })
			add("blend", func() { Blend(t, dst, a, b, 0.7, 0.6) })
		}
	}
	return calls
}

// mark shows in a trace where a counted call begins or ends.
//
//go:noinline
func mark() {}

// TestNEONInstructions builds itself for arm64 and runs under the QEMU that KOLO_TEST_QEMU names,
// which logs each instruction that it executes. With -v it prints the counts.
func TestNEONInstructions(t *testing.T) {
	qemu := os.Getenv("KOLO_TEST_QEMU")
	if qemu == "" {
		t.Skip("set KOLO_TEST_QEMU to the path of qemu-aarch64-static")
	}
	calls := countedCalls()
	if os.Getenv(inTrace) != "" {
		for _, l := range twins() {
			with(&l, func() {
				for _, c := range calls {
					mark()
					c.call()
					mark()
				}
			})
		}
		return
	}
	counts := traceCounts(t, qemu)
	if len(counts) != 2*len(calls) {
		t.Fatalf("the trace has %d calls, want %d for each of the portable and the NEON loops", len(counts), len(calls))
	}
	for i, c := range calls {
		scalar, neon := float64(counts[i])/countedElements, float64(counts[len(calls)+i])/countedElements
		t.Logf("%-24s %5.2f instructions an element, against %5.2f: %.2f", c.name, neon, scalar, neon/scalar)
		if neon == 0 || 3*neon > scalar {
			t.Errorf("%s: want at most a third of the portable loop's instructions", c.name)
		}
	}
}

// traceCounts returns the instructions between each pair of marks. It leaves out the
// standard library's, since the runtime's other threads are in the trace too.
func traceCounts(t *testing.T, qemu string) (counts []int) {
	program := filepath.Join(t.TempDir(), "kernel.test")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-o", program)
	build.Env = append(os.Environ(), "GOOS=linux", "GOARCH=arm64", "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	cmd := exec.CommandContext(t.Context(), qemu, "-d", "exec,nochain", program, "-test.run=^"+t.Name()+"$")
	// QEMU 8.1 renamed the setting that makes each instruction a block, and so a line of the log.
	cmd.Env = append(os.Environ(), inTrace+"=1", "QEMU_SINGLESTEP=1", "QEMU_ONE_INSN_PER_TB=1", "GOGC=off", "GODEBUG=asyncpreemptoff=1")
	log, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	inside := false
	for lines := bufio.NewScanner(log); lines.Scan(); {
		switch _, symbol, _ := strings.Cut(lines.Text(), "] "); {
		case strings.HasSuffix(symbol, "/kernel.mark"):
			if inside = !inside; inside {
				counts = append(counts, 0)
			}
		case inside && strings.HasPrefix(symbol, "github.com/"):
			counts[len(counts)-1]++
		}
	}
	if err := cmd.Wait(); err != nil {
		t.Fatal(err)
	}
	return counts
}
