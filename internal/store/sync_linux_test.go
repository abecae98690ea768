package store

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/ncruces/go-sqlite3/vfs"
)

// A logFile counts the syncs that go through the library.
type logFile struct {
	vfs.File
	file     *os.File
	ordinary int
}

func (f *logFile) Fd() uintptr { return f.file.Fd() }

func (f *logFile) Sync(vfs.SyncFlag) error {
	f.ordinary++
	return nil
}

func TestSyncInPlaceIsARealSync(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	r, w, err := os.Pipe()
	check(t, err)
	defer r.Close()
	defer w.Close()

	file := &logFile{file: w} // the kernel refuses to sync a pipe
	log := &joinedFile{File: file, quick: true}
	if err := log.Sync(vfs.SYNC_FULL); !errors.Is(err, syscall.EINVAL) || file.ordinary != 0 {
		t.Errorf("the kernel's refusal came back as %v, after %d other syncs", err, file.ordinary)
	}
	if err := log.Sync(vfs.SYNC_FULL); err != nil || file.ordinary != 1 {
		t.Errorf("after a failure: %v, and %d ordinary syncs", err, file.ordinary)
	}

	disk := must(os.Create(filepath.Join(t.TempDir(), "log")))
	defer disk.Close()
	if tried, err := syncInPlace(&logFile{file: disk}); !tried || err != nil {
		t.Errorf("on a file: %v, %v", tried, err)
	}
	runtime.GOMAXPROCS(2)
	if tried, _ := syncInPlace(file); tried {
		t.Error("with two CPUs, a hung disk would stop the collector, and so everything")
	}
}
