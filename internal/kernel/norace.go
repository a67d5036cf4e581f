//go:build !race

package kernel

func reads(b []byte) []byte  { return b }
func writes(b []byte) []byte { return b }
