//go:build !cgo || !linux

package gpus

func fromNVML() ([]GPU, error) { return nil, nil }
