package kernel

import (
	"encoding/binary"

	"github.com/kolo-go/kolo/distributed/driver"
)

// words has a 1 in each 16 bits.
const words = 0x0001_0001_0001_0001

// Finite reports whether a buffer of 16-bit floats has neither an infinity nor a NaN.
func Finite(t driver.Type, data []byte) bool {
	if len(data) > chunk {
		for i := 0; i < len(data); i += chunk {
			if !Finite(t, chunkAt(data, i)) {
				return false
			}
		}
		return true
	}
	exponent := uint64(0x7c00 * words)
	if t == driver.BFloat16 {
		exponent = 0x7f80 * words
	}
	n := len(data) &^ (line - 1)
	return best.finite(reads(data[:n]), n, exponent) && finite(reads(data[n:]), len(data)-n, exponent)
}

// finite reports whether no element has all the bits of an exponent, which is given for four elements.
func finite(src ptr, n int, exponent uint64) bool {
	// Adding 1 to an exponent that is all ones carries into the sign.
	data, one := elements[byte](src, n), exponent&^(exponent<<1)
	var carries uint64
	for ; len(data) >= 8; data = data[8:] {
		carries |= binary.NativeEndian.Uint64(data)&exponent + one
	}
	var rest [8]byte
	copy(rest[:], data)
	carries |= binary.NativeEndian.Uint64(rest[:])&exponent + one
	return carries&(0x8000*words) == 0
}
