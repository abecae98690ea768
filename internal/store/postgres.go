package store

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
)

func openPostgres(ctx context.Context, o Options, log *slog.Logger) (*database, error) {
	if o.Secret == "" {
		return nil, errors.New("`database` needs `secret`, which encrypts the keys in it")
	}
	config, err := pgx.ParseConfig(o.Database)
	if err != nil {
		// The parser's message can quote the password.
		return nil, errors.New("`database` is not a PostgreSQL URL\nhint: write it as postgres://USER:PASSWORD@HOST/NAME, with special characters percent-encoded")
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, timeout)
	if o.Serving {
		insistOnPrimary(config)
	}
	// Calls have a connection of their own, so that no query can starve them.
	calls := openPool(*config)
	// After a restart of the database, each idle connection would fail one query.
	pool := openPool(*config, stdlib.OptionShouldPing(func(_ context.Context, p stdlib.ShouldPingParams) bool {
		return p.IdleDuration > 20*time.Millisecond
	}))
	d := &database{
		reader: pool, writer: pool, prepared: pool, isolation: sql.LevelRepeatableRead,
		run:   func(work []statement) error { return runBatch(calls, work) },
		close: func() error { return errors.Join(calls.Close(), pool.Close()) },
	}
	// Replicas that start together take turns.
	err = d.update(ctx, func(tx querier) error {
		const lock = 0x686f706775617264 // "hopguard"
		if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock($1)`, int64(lock)); err != nil {
			return err
		}
		return migrate(ctx, pool, goose.DialectPostgres, o.DocsOnly, func(from int64) error {
			log.Info("migrating the store", "from_format", from)
			return nil
		})
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot open the database %q on %s: %w", config.Database, config.Host, err), d.close())
	}
	return d, nil
}

// insistOnPrimary keeps no connection that cannot write. After a switchover the address
// may lead to the old primary for a while, and a connection made then would fail every call for good.
func insistOnPrimary(config *pgx.ConnConfig) {
	if config.ValidateConnect == nil {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	staysOpen := config.OnPgError
	config.OnPgError = func(conn *pgconn.PgConn, e *pgconn.PgError) bool {
		return e.Code != readOnlyTransaction && staysOpen(conn, e)
	}
}

func openPool(config pgx.ConnConfig, options ...stdlib.OptionOpenDB) *sql.DB {
	c := connector{Connector: stdlib.GetConnector(config, options...)}
	if config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
		c.unprepared = stdlib.GetConnector(config, options...)
	}
	pool := sql.OpenDB(c)
	pool.SetMaxOpenConns(8)
	pool.SetMaxIdleConns(8)
	// A connection that only reads is never told that its server is no longer the primary.
	pool.SetConnMaxLifetime(time.Minute)
	return pool
}

// A connector keeps statements prepared, unless it finds a pooler such as PgBouncer
// in the way. That may give each transaction another server process, which lacks them.
type connector struct {
	driver.Connector
	unprepared driver.Connector // nil if the URL has chosen already
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil || c.unprepared == nil {
		return conn, err
	}
	// A server greets a client with its process id. A pooler makes one up.
	pg := conn.(*stdlib.Conn).Conn()
	var pid int64
	err = pg.QueryRow(ctx, `SELECT pg_backend_pid()`, pgx.QueryExecModeExec).Scan(&pid)
	if err == nil && pid == int64(pg.PgConn().PID()) {
		return conn, nil
	}
	if err := errors.Join(err, conn.Close()); err != nil {
		return nil, err
	}
	return c.unprepared.Connect(ctx)
}

// runBatch pipelines the statements, which makes them one implicit transaction.
func runBatch(db *sql.DB, work []statement) error {
	err := sendBatch(db, work)
	// Two replicas can deadlock as each takes a task from the other's context. PostgreSQL
	// then undoes one transaction before its reads, which come last, so it can be sent again.
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == deadlockDetected {
		return sendBatch(db, work)
	}
	return err
}

// PostgreSQL's error codes.
const (
	deadlockDetected    = "40P01"
	readOnlyTransaction = "25006"
)

func sendBatch(db *sql.DB, work []statement) error {
	var batch pgx.Batch
	for _, st := range work {
		queued := batch.Queue(st.sql, st.args...)
		if st.scan == nil {
			continue
		}
		queued.Query(func(rows pgx.Rows) error {
			for rows.Next() {
				if err := st.scan(rows); err != nil {
					return err
				}
			}
			return rows.Err()
		})
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return raw(ctx, db, func(c *stdlib.Conn) error { return c.Conn().SendBatch(ctx, &batch).Close() })
}
