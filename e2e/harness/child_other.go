//go:build !linux

package harness

import "syscall"

var child *syscall.SysProcAttr
