package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/go-json-experiment/json"
	"github.com/gofrs/flock"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/store"
)

// savedCursor is the content of a --cursor file.
type savedCursor struct {
	Format  int          `json:"hopguard_cursor"`
	Writers store.Cursor `json:"writers"`
}

const cursorFormat = 1

// listFromCursor prints the calls that have ended since the last run with that file.
// The file is saved only after they have been written, so a kill can repeat a call but not lose one.
func (a *app) listFromCursor(ctx context.Context, st *store.Store, filter audit.Filter, path string, follow bool) error {
	lock := flock.New(path + ".lock")
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return fmt.Errorf("--cursor: %w", err)
	case !locked:
		return fmt.Errorf("another 'hopguard audit list' is using %s", path)
	}
	defer lock.Close()
	cursor, err := readCursor(path)
	if err != nil {
		return err
	}
	if err := st.CheckCursor(ctx, cursor); errors.Is(err, store.ErrOtherLog) {
		return fmt.Errorf("%s: %w\nhint: delete it to start again, and add --since to leave out what you have", path, err)
	} else if err != nil {
		return err
	}

	var saved []byte
	feed := &store.Feed{Filter: filter, Cursor: cursor}
	// Each line is one write. Half a line, left by a kill, would spoil the first of the next run.
	feed.Give = func(r *audit.Record) error { return a.emit(r) }
	feed.Pause = func() error {
		text, err := json.Marshal(savedCursor{cursorFormat, cursor}, json.Deterministic(true))
		if err != nil || bytes.Equal(text, saved) {
			return err
		}
		if out, ok := a.stdout.(*os.File); ok {
			_ = out.Sync() // a pipe cannot be synced
		}
		saved = text
		return replaceFile(path, text)
	}
	if err := feed.Pause(); err != nil { // nothing is printed that could not be noted
		return err
	}
	if follow {
		return st.Follow(ctx, feed)
	}
	return st.CatchUp(ctx, feed)
}

// readCursor takes a file that is absent or empty for the start of the log.
func readCursor(path string) (store.Cursor, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("--cursor: %w", err)
	}
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF")))
	if len(text) == 0 {
		return store.Cursor{}, nil
	}
	var saved savedCursor
	if json.Unmarshal(text, &saved) != nil || saved.Format != cursorFormat || saved.Writers == nil {
		return nil, fmt.Errorf("%s is not a cursor, and was left as it is\nhint: name a file that does not exist yet, to start from the first call", path)
	}
	return saved.Writers, nil
}

// replaceFile leaves the old content or the new, whenever the machine stops.
func replaceFile(path string, content []byte) error {
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
