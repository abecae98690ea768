package harness

import "syscall"

// child ends a proxy with the test process, even when that times out or panics.
var child = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
