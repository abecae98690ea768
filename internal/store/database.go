package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
)

// timeout is how long a database that hangs can hold up a call.
const timeout = 5 * time.Second

// A database is all that differs between SQLite and PostgreSQL. They are mostly sent
// the same SQL. SQLite numbers $1, $2... as it meets them, so each must first
// appear in order.
type database struct {
	reader, writer *sql.DB
	prepared       rowSource          // reader, for the few queries that run often
	isolation      sql.IsolationLevel // gives a reader one snapshot
	// run executes statements in one transaction and one round trip.
	run   func(work []statement) error
	close func() error

	// These two are SQLite's alone.

	// read runs queries on the writing connection, whose cache of pages no commit empties.
	read    func(func(sqliteTx) error) error
	serving *flock.Flock // see lockServing
}

// A statement is a query if it has scan, which is called for each row.
type statement struct {
	sql       string
	args      []any // each an int64, a string, a blob or a []byte
	scan      func(scanner) error
	unchanged func() // called on SQLite if it affected no row
}

// parameters are the arguments of a statement that is being put together.
type parameters []any

// add returns the placeholder of one more.
func (p *parameters) add(arg any) string {
	*p = append(*p, arg)
	return "$" + strconv.Itoa(len(*p))
}

// rowsPerInsert is small because each number of rows up to it is another statement to keep prepared.
const rowsPerInsert = 16

// An insert is an INSERT statement with a place for its rows.
type insert[T any] struct {
	head, tail string
	values     func(row T, args []any) []any // appends those of one row
}

// statements stores the rows, several with each statement.
func (in insert[T]) statements(rows []T) iter.Seq[statement] {
	return func(yield func(statement) bool) {
		var last statement
		for chunk := range slices.Chunk(rows, rowsPerInsert) {
			st := statement{sql: last.sql, args: make([]any, 0, len(last.args))}
			for _, row := range chunk {
				st.args = in.values(row, st.args)
			}
			if len(st.args) != len(last.args) {
				st.sql = in.text(len(chunk), len(st.args)/len(chunk))
			}
			if !yield(st) {
				return
			}
			last = st
		}
	}
}

func (in insert[T]) text(rows, width int) string {
	lists, placeholders := make([]string, rows), make([]string, width)
	for row := range lists {
		for i := range placeholders {
			placeholders[i] = "$" + strconv.Itoa(row*width+i+1)
		}
		lists[row] = "(" + strings.Join(placeholders, ", ") + ")"
	}
	return in.head + " VALUES " + strings.Join(lists, ", ") + " " + in.tail
}

type scanner interface{ Scan(dest ...any) error }

// A blob is a string stored as bytes. PostgreSQL refuses text with a NUL or bad
// UTF-8, so as text one caller's id could fail the commits of a whole group.
type blob string

func (b blob) Value() (driver.Value, error) { return []byte(b), nil }

type rowSource interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// preparedQueries is for SQLite, which takes longer to parse a short query than to run it.
type preparedQueries struct {
	db     *sql.DB
	byText sync.Map
}

func (p *preparedQueries) QueryContext(ctx context.Context, text string, args ...any) (*sql.Rows, error) {
	stmt, ok := p.byText.Load(text)
	if !ok {
		fresh, err := p.db.PrepareContext(ctx, text) //nolint:sqlclosecheck // it lasts as long as the pool
		if err != nil {
			return nil, err
		}
		stmt, ok = p.byText.LoadOrStore(text, fresh)
		if ok {
			defer fresh.Close()
		}
	}
	return stmt.(*sql.Stmt).QueryContext(ctx, args...)
}

// A querier is a pool or a transaction.
type querier interface {
	rowSource
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

func query(ctx context.Context, q rowSource, scan func(scanner) error, text string, args ...any) error {
	rows, err := q.QueryContext(ctx, text, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

func into(dest ...any) func(scanner) error {
	return func(row scanner) error { return row.Scan(dest...) }
}

func executeAll(ctx context.Context, q querier, work []statement) error {
	for _, st := range work {
		if _, err := q.ExecContext(ctx, st.sql, st.args...); err != nil {
			return err
		}
	}
	return nil
}

// swap executes a statement that must affect a row, or returns ErrConflict.
func swap(ctx context.Context, q querier, text string, args ...any) error {
	result, err := q.ExecContext(ctx, text, args...)
	if err != nil {
		return err
	}
	n, err := result.RowsAffected()
	if err == nil && n == 0 {
		return ErrConflict
	}
	return err
}

func (d *database) snapshot(ctx context.Context, read func(querier) error) error {
	return transact(ctx, d.reader, &sql.TxOptions{ReadOnly: true, Isolation: d.isolation}, read)
}

func (d *database) update(ctx context.Context, write func(querier) error) error {
	return transact(ctx, d.writer, nil, write)
}

func transact(ctx context.Context, db *sql.DB, options *sql.TxOptions, do func(querier) error) error {
	tx, err := db.BeginTx(ctx, options)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // does nothing after Commit, and the first error is the one to report
	if err := do(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// raw lends out one of a pool's driver connections.
func raw[C any](ctx context.Context, db *sql.DB, use func(C) error) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(c any) error { return use(c.(C)) })
}
