package store

import (
	"context"
	"strconv"
	"time"
)

// A serving process keeps a lease on each of its writers. Once that has lapsed,
// the calls that have no outcome in the writer's chain will never get one.
//
// A lease is a document that has no value, and lapses when it is due. It expires
// much later, so that a process which was cut off from the database can still renew it.
const (
	leaseKind    = "writer"
	leaseLife    = time.Minute
	leaseKeeping = 30 * 24 * time.Hour
)

func (s *Store) takeLease(writer int64, now time.Time) statement {
	return s.putDoc(Doc{Kind: leaseKind, Key: strconv.FormatInt(writer, 10), Group: s.process, Due: now.Add(leaseLife), Expires: now.Add(leaseKeeping)})
}

func (s *Store) renewLeases(ctx context.Context, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := s.db.writer.ExecContext(ctx, `UPDATE docs SET due = $1, expires = $2 WHERE kind = $3 AND grp = $4`,
		now.Add(leaseLife).UnixMicro(), now.Add(leaseKeeping).UnixMicro(), leaseKind, blob(s.process))
	return err
}

func (s *Store) endLeases(ctx context.Context) error {
	_, err := s.db.writer.ExecContext(ctx, `DELETE FROM docs WHERE kind = $1 AND grp = $2`, leaseKind, blob(s.process))
	return err
}

// endAllLeases is for SQLite, where only one process serves at a time.
func (s *Store) endAllLeases(ctx context.Context) error {
	_, err := s.db.writer.ExecContext(ctx, `DELETE FROM docs WHERE kind = $1`, leaseKind)
	return err
}

// leased returns the writers that are alive.
func leased(ctx context.Context, q querier, now time.Time) (map[int64]bool, error) {
	writers := map[int64]bool{}
	return writers, query(ctx, q, func(row scanner) error {
		var key string
		if err := row.Scan(&key); err != nil {
			return err
		}
		writer, err := strconv.ParseInt(key, 10, 64)
		writers[writer] = true
		return err
	}, `SELECT key FROM docs WHERE kind = $1 AND due > $2`, leaseKind, now.UnixMicro())
}
