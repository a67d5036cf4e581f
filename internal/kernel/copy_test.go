package kernel

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestCopy(t *testing.T) {
	src := make([]byte, 2*chunk+8*line)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for _, n := range []int{0, 1, 2*line - 1, 2 * line, 3*line + 1, 2*chunk + 3*line + 7} {
		for offset := range line + 1 {
			for _, result := range []int{n, LeastUncached} {
				got, want := make([]byte, n+3*line), make([]byte, n+3*line)
				Copy(got[offset:], src[offset/3:][:n], result)
				Copy(got[offset:][:n], got[offset:], result)
				if copy(want[offset:], src[offset/3:][:n]); !bytes.Equal(got, want) {
					t.Fatalf("%d bytes of %d at offset %d differ from copy's", n, result, offset)
				}
			}
		}
	}
}
