package store

import (
	"os"
	"runtime"
	"syscall"

	"github.com/ncruces/go-sqlite3/vfs"
)

// syncInPlace syncs without telling Go's scheduler, and reports whether it tried.
//
// A process with one CPU hands that to another thread for each system call that
// blocks, and back. On a quick disk that costs more than the sync. The price is that
// nothing else runs until it returns, so a disk that hangs stops the whole process.
func syncInPlace(f vfs.File) (tried bool, err error) {
	file, ok := f.(interface{ Fd() uintptr })
	if !ok || runtime.GOMAXPROCS(0) > 1 {
		return false, nil
	}
	switch _, _, errno := syscall.RawSyscall(syscall.SYS_FDATASYNC, file.Fd(), 0, 0); errno {
	case 0:
		return true, nil
	case syscall.EINTR:
		return false, nil
	default:
		return true, os.NewSyscallError("fdatasync", errno)
	}
}
