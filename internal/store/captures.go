package store

import (
	"context"
	"time"
)

const captureKind = "capture"

// A Capture is a request that is kept, encrypted, for as long as its call's record.
type Capture struct {
	Call    string
	Time    time.Time
	Request []byte
}

// putCapture gives the document no expiry, so that a change of the retention applies to it as to records.
func (s *Store) putCapture(c *Capture) statement {
	return s.putDoc(Doc{Kind: captureKind, Key: c.Call, Value: c.Request, Due: c.Time})
}

// Captured returns the request that was kept of a call, or ErrNotFound.
func (s *Store) Captured(ctx context.Context, call string) ([]byte, error) {
	doc, err := s.Get(ctx, captureKind, call)
	return doc.Value, err
}

// pruneCaptures deletes those that are past retention, a few at a time, since calls wait for SQLite's one writer.
func (s *Store) pruneCaptures(ctx context.Context, now time.Time) error {
	for s.retention > 0 {
		result, err := s.db.writer.ExecContext(ctx,
			`DELETE FROM docs WHERE kind = $1 AND key IN (SELECT key FROM docs WHERE kind = $1 AND due <= $2 LIMIT 128)`, captureKind, now.Add(-s.retention).UnixMicro())
		if err != nil {
			return err
		}
		if deleted, err := result.RowsAffected(); err != nil || deleted == 0 {
			return err
		}
	}
	return nil
}
