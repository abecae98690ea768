package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/driver"
	"github.com/pressly/goose/v3"
)

// openSQLite also returns the secret, which is in a file if o has none.
func openSQLite(ctx context.Context, o Options, log *slog.Logger) (d *database, secret string, err error) {
	path, err := filepath.Abs(filepath.Join(o.Dir, "hopguard.db"))
	if err != nil {
		return nil, "", err
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot open %s: %w", path, err)
		}
	}()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, "", err
	}
	// Processes that start together take turns to make the key and to migrate.
	opening := flock.New(path + ".open.lock")
	if _, err := opening.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return nil, "", err
	}
	defer opening.Close()

	secret = o.Secret
	if secret == "" {
		secret, err = keyFile(filepath.Join(o.Dir, "hopguard.key"), path)
		if err != nil {
			return nil, "", err
		}
	}
	d, err = connectSQLite(path)
	if err != nil {
		return nil, "", err
	}
	if err := setUpSQLite(ctx, d, path, o, log); err != nil {
		return nil, "", errors.Join(err, d.close())
	}
	return d, secret, nil
}

const (
	readerPragmas = "&_pragma=query_only(1)"
	// On macOS a sync without fullfsync leaves the data in the drive's cache.
	writerPragmas = "&_pragma=journal_mode(wal)&_pragma=synchronous(full)&_pragma=fullfsync(1)" +
		"&_pragma=cache_size(-32768)&_pragma=journal_size_limit(33554432)"
)

func connectSQLite(path string) (*database, error) {
	// The file is made here so that it is private. modeof gives SQLite's other files its mode.
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	f.Close()
	name := url.URL{Scheme: "file", Path: filepath.ToSlash(path), OmitHost: true}
	dsn := name.String() + "?modeof=" + strings.ReplaceAll(url.QueryEscape(path), "+", "%20") + "&_pragma=busy_timeout(5000)&_pragma=temp_store(memory)"

	w := &sqliteWriter{prepared: map[string]*sqlite3.Stmt{}}
	w.pool, err = driver.Open(dsn+writerPragmas, nil, w.forget)
	if err != nil {
		return nil, err
	}
	// All writes share one connection, because a write on another would empty its cache of pages.
	w.pool.SetMaxOpenConns(1)
	reader, err := driver.Open(dsn + readerPragmas)
	if err != nil {
		return nil, errors.Join(err, w.pool.Close())
	}
	reader.SetMaxOpenConns(8)
	reader.SetMaxIdleConns(8)
	serving := flock.New(path + ".serve.lock")
	return &database{
		reader: reader, writer: w.pool, prepared: &preparedQueries{db: reader}, run: w.run, read: w.read, serving: serving,
		close: func() error { return errors.Join(reader.Close(), w.pool.Close(), serving.Close()) },
	}, nil
}

func setUpSQLite(ctx context.Context, d *database, path string, o Options, log *slog.Logger) error {
	err := migrate(ctx, d.writer, goose.DialectSQLite3, o.DocsOnly, func(from int64) error {
		if ok, err := d.serving.TryLock(); err != nil || !ok {
			return cmp.Or(err, errors.New("an older hopguard is serving from it, and this one would migrate it\nhint: stop that one first, or run this command with its binary"))
		}
		log.Info("migrating the store", "from_format", from)
		return nil
	})
	if err := cmp.Or(err, d.serving.Unlock()); err != nil {
		return err
	}
	// The driver applies modeof to every file but this one.
	if err := os.Chmod(path+"-shm", 0o600); err != nil || !o.Serving {
		return err
	}
	if err := d.lockServing(); err != nil {
		return err
	}
	// Only retention needs this index, so other stores do not pay for it on each call.
	ageIndex := `DROP INDEX IF EXISTS tasks_by_age`
	if o.Retention > 0 {
		ageIndex = `CREATE INDEX IF NOT EXISTS tasks_by_age ON tasks (touched, key)`
	}
	_, err = d.writer.ExecContext(ctx, ageIndex)
	return err
}

// lockServing keeps other processes from using tasks and marks, until d is closed.
// They would not see the owners and taint in this one's memory.
func (d *database) lockServing() error {
	if ok, err := d.serving.TryLock(); err != nil || !ok {
		return cmp.Or(err, errors.New("another hopguard is serving from it\nhint: give each proxy its own data folder, or set `database` to share state"))
	}
	return nil
}
