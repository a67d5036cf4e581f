//go:build !linux

package meet

func keyOfPMI(int) string { return "" }
