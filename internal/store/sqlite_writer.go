package store

import (
	"context"
	"database/sql"
	"errors"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/driver"
)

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
