//go:build !linux

package place

import "syscall"

func shellAttr() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
