package store

import (
	"context"
	"errors"
	"fmt"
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
func openSQLite(ctx context.Context, o Options) (_ *database, secret string, err error) {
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

	if secret = o.Secret; secret == "" {
		if secret, err = keyFile(filepath.Join(o.Dir, "hopguard.key"), path); err != nil {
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
	w := new(sqliteWriter)
	writer, err := driver.Open(dsn+joinedOptions+"&_pragma=journal_mode(wal)"+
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
	toClose = append(toClose, reader.Close, writer.Close)
	if err := migrate(ctx, writer, goose.DialectSQLite3, "sqlite"); err != nil {
		return nil, "", err
	}
	// The driver applies modeof to every file but this one.
	if err := os.Chmod(path+"-shm", 0o600); err != nil {
		return nil, "", err
	}
	if o.Serving {
		// A second proxy would not see the owners and taint in the first one's memory.
		serving := flock.New(path + ".serve.lock")
		toClose = append(toClose, serving.Close)
		if ok, err := serving.TryLock(); err != nil {
			return nil, "", err
		} else if !ok {
			return nil, "", errors.New("another hopguard is serving from it\nhint: give each proxy its own data folder, or set `database` to share state")
		}
	}
	run := func(work []statement) error {
		return raw(context.Background(), writer, func(c driver.Conn) error { return w.run(c.Raw(), work) })
	}
	return &database{reader: reader, writer: writer, run: run, close: closeAll}, secret, nil
}

// A sqliteWriter keeps the writing connection's prepared statements.
type sqliteWriter struct{ prepared map[string]*sqlite3.Stmt }

func (w *sqliteWriter) forget(*sqlite3.Conn) (err error) {
	for _, stmt := range w.prepared {
		err = errors.Join(err, stmt.Close())
	}
	w.prepared = nil
	return err
}

func (w *sqliteWriter) run(conn *sqlite3.Conn, work []statement) error {
	begin := statement{sql: "BEGIN"}
	for _, st := range work {
		if st.scan == nil {
			begin.sql = "BEGIN IMMEDIATE"
			break
		}
	}
	err := w.execute(conn, &begin)
	for i := 0; err == nil && i < len(work); i++ {
		err = w.execute(conn, &work[i])
	}
	if err == nil {
		err = w.execute(conn, &statement{sql: "COMMIT"})
	}
	if err != nil && !conn.GetAutocommit() {
		err = errors.Join(err, conn.Exec("ROLLBACK"))
	}
	return err
}

func (w *sqliteWriter) execute(conn *sqlite3.Conn, st *statement) (err error) {
	stmt := w.prepared[st.sql]
	if stmt == nil {
		if stmt, _, err = conn.PrepareFlags(st.sql, sqlite3.PREPARE_PERSISTENT); err != nil {
			return err
		}
		if w.prepared == nil {
			w.prepared = map[string]*sqlite3.Stmt{}
		}
		w.prepared[st.sql] = stmt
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
		if err = stmt.Exec(); err == nil && st.unchanged != nil && conn.Changes() == 0 {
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
