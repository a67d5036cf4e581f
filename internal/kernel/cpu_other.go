//go:build (!amd64 && !arm64) || noasm || purego

package kernel

func bestLoops(l loops) loops { return l }
