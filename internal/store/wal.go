package store

import (
	"time"

	"github.com/ncruces/go-sqlite3/vfs"
)

// SQLite makes two system calls for each page that it adds to its write-ahead
// log, which together cost more than the sync. This VFS joins them into one.
//
// With these pragmas SQLite writes to the log only in a commit, and syncs before
// it reads the log or unlocks it. Without them a write could land late, on top
// of another process's commit.
const (
	joinedVFS     = "hopguard-joined"
	joinedOptions = "&vfs=" + joinedVFS + "&_pragma=synchronous(full)&_pragma=cache_spill(off)"
)

func init() { vfs.Register(joinedVFS, joiner{vfs.Find("os").(vfs.VFSFilename)}) }

type joiner struct{ vfs.VFSFilename }

func (j joiner) OpenFilename(name *vfs.Filename, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	f, opened, err := j.VFSFilename.OpenFilename(name, flags)
	if err == nil && flags&vfs.OPEN_WAL != 0 {
		f = &joinedFile{File: f}
	}
	return f, opened, err
}

type joinedFile struct {
	vfs.File
	held   []byte
	offset int64
	quick  bool // the last sync was quick. False at first, so the library does that one and syncs the folder too
}

// quickSync is how long a sync may take before other work is better done meanwhile.
const quickSync = time.Millisecond

func (f *joinedFile) flush() error {
	if len(f.held) == 0 {
		return nil
	}
	_, err := f.File.WriteAt(f.held, f.offset)
	f.held = f.held[:0] // after an error too: that commit has failed
	return err
}

func (f *joinedFile) WriteAt(p []byte, offset int64) (int, error) {
	if offset != f.offset+int64(len(f.held)) || len(f.held) > 1<<20 {
		if err := f.flush(); err != nil {
			return 0, err
		}
	}
	if len(f.held) == 0 {
		f.offset = offset
	}
	f.held = append(f.held, p...)
	return len(p), nil
}

func (f *joinedFile) Sync(flags vfs.SyncFlag) (err error) {
	if err := f.flush(); err != nil {
		return err
	}
	start := time.Now()
	defer func() { f.quick = err == nil && time.Since(start) < quickSync }()
	if f.quick {
		if tried, err := syncInPlace(f.File); tried {
			return err
		}
	}
	return f.File.Sync(flags)
}
