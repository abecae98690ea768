package store

import (
	"cmp"
	"context"
	"database/sql"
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
func openSQLite(ctx context.Context, o Options, log *slog.Logger) (_ *database, secret string, err error) {
	path, err := filepath.Abs(filepath.Join(o.Dir, "hopguard.db"))
	if err != nil {
		return nil, "", err
	}
	var toClose []func() error
	closeAll := func() (err error) {
		for _, c := range toClose {
			err = errors.Join(c(), err)
		}
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("cannot open %s: %w", path, err), closeAll())
		}
	}()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, "", err
	}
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
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, "", err
	}
	f.Close()

	name := url.URL{Scheme: "file", Path: filepath.ToSlash(path), OmitHost: true}
	dsn := name.String() + "?modeof=" + strings.ReplaceAll(url.QueryEscape(path), "+", "%20") + "&_pragma=busy_timeout(5000)&_pragma=temp_store(memory)"
	// The cache holds the index of a million task ids. All writes share one
	// connection, because a write on another would empty it.
	// On macOS a sync without fullfsync leaves the data in the drive's cache.
	w := &sqliteWriter{prepared: map[string]*sqlite3.Stmt{}}
	writer, err := driver.Open(dsn+joinedOptions+"&_pragma=journal_mode(wal)&_pragma=fullfsync(1)"+
		"&_pragma=cache_size(-65536)&_pragma=journal_size_limit(33554432)", nil, w.forget)
	if err != nil {
		return nil, "", err
	}
	writer.SetMaxOpenConns(1)
	reader, err := driver.Open(dsn + "&_pragma=query_only(1)")
	if err != nil {
		return nil, "", err
	}
	reader.SetMaxOpenConns(8)
	reader.SetMaxIdleConns(8)
	serving := flock.New(path + ".serve.lock")
	toClose = append(toClose, serving.Close, reader.Close, writer.Close)
	err = migrate(ctx, writer, goose.DialectSQLite3, func(from int64) error {
		if ok, err := serving.TryLock(); err != nil || !ok {
			return cmp.Or(err, errors.New("an older hopguard is serving from it, and this one would migrate it\nhint: stop that one first, or run this command with its binary"))
		}
		log.Info("migrating the store", "from_format", from)
		return nil
	})
	if err := cmp.Or(err, serving.Unlock()); err != nil {
		return nil, "", err
	}
	// The driver applies modeof to every file but this one.
	if err := os.Chmod(path+"-shm", 0o600); err != nil {
		return nil, "", err
	}
	w.pool = writer
	d := &database{reader: reader, writer: writer, prepared: &preparedQueries{db: reader}, run: w.run, read: w.read, close: closeAll}
	d.lockServing = func() error {
		// A second process would not see the owners and taint in the first one's memory.
		if ok, err := serving.TryLock(); err != nil || !ok {
			return cmp.Or(err, errors.New("another hopguard is serving from it\nhint: give each proxy its own data folder, or set `database` to share state"))
		}
		return nil
	}
	if !o.Serving {
		return d, secret, nil
	}
	if err := d.lockServing(); err != nil {
		return nil, "", err
	}
	// Only retention needs this index, so other stores do not pay for it on each call.
	ageIndex := `DROP INDEX IF EXISTS tasks_by_age`
	if o.Retention > 0 {
		ageIndex = `CREATE INDEX IF NOT EXISTS tasks_by_age ON tasks (touched, key)`
	}
	_, err = writer.ExecContext(ctx, ageIndex)
	return d, secret, err
}

// A sqliteWriter runs statements on the writing connection, and keeps them prepared.
// It uses the driver directly, which costs far less for each statement than database/sql.
type sqliteWriter struct {
	pool     *sql.DB // of that one connection
	prepared map[string]*sqlite3.Stmt
}

func (w *sqliteWriter) forget(*sqlite3.Conn) (err error) {
	for _, stmt := range w.prepared {
		err = errors.Join(err, stmt.Close())
	}
	clear(w.prepared)
	return err
}

func (w *sqliteWriter) run(work []statement) error {
	if len(work) == 0 {
		return nil
	}
	return w.transact("BEGIN IMMEDIATE", func(tx sqliteTx) error {
		for _, st := range work {
			if err := tx.execute(st); err != nil {
				return err
			}
		}
		return nil
	})
}

func (w *sqliteWriter) read(use func(sqliteTx) error) error { return w.transact("BEGIN", use) }

func (w *sqliteWriter) transact(begin string, use func(sqliteTx) error) error {
	return raw(context.Background(), w.pool, func(c driver.Conn) error {
		tx := sqliteTx{c.Raw(), w.prepared}
		err := tx.execute(statement{sql: begin})
		if err == nil {
			err = use(tx)
		}
		if err == nil {
			err = tx.execute(statement{sql: "COMMIT"})
		}
		if err != nil && !tx.conn.GetAutocommit() {
			err = errors.Join(err, tx.conn.Exec("ROLLBACK"))
		}
		return err
	})
}

type sqliteTx struct {
	conn     *sqlite3.Conn
	prepared map[string]*sqlite3.Stmt
}

func (tx sqliteTx) execute(st statement) (err error) {
	stmt := tx.prepared[st.sql]
	if stmt == nil {
		stmt, _, err = tx.conn.PrepareFlags(st.sql, sqlite3.PREPARE_PERSISTENT)
		if err != nil {
			return err
		}
		tx.prepared[st.sql] = stmt
	}
	for i, arg := range st.args {
		switch arg := arg.(type) {
		case int64:
			err = stmt.BindInt64(i+1, arg)
		case string:
			err = stmt.BindText(i+1, arg)
		case blob:
			err = stmt.BindBlob(i+1, []byte(arg))
		default:
			err = stmt.BindBlob(i+1, arg.([]byte))
		}
		if err != nil {
			return err
		}
	}
	if st.scan == nil {
		err = stmt.Exec()
		if err == nil && st.unchanged != nil && tx.conn.Changes() == 0 {
			st.unchanged()
		}
		return err
	}
	for err == nil && stmt.Step() {
		err = st.scan(sqliteRow{stmt})
	}
	return errors.Join(err, stmt.Err(), stmt.Reset())
}

type sqliteRow struct{ stmt *sqlite3.Stmt }

func (r sqliteRow) Scan(dest ...any) error {
	for i, d := range dest {
		if n, ok := d.(*int64); ok {
			*n = r.stmt.ColumnInt64(i)
		} else {
			*d.(*[]byte) = r.stmt.ColumnBlob(i, nil)
		}
	}
	return r.stmt.Err()
}
