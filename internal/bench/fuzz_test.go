package bench

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzParseSizes(f *testing.F) {
	for _, seed := range []string{"8,1K, 1.5MiB", "256TiB", "1e3", "-1", "0.3K", ",", "1ı"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		sizes, _ := ParseSizes(list)
		for _, size := range sizes {
			again, err := ParseSize(FormatSize(size))
			require.NoError(t, err)
			require.Equal(t, size, again)
		}
	})
}
