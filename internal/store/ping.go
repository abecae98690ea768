package store

import (
	"context"

	"github.com/hopguard/hopguard/internal/audit"
)

// Ping reports whether a call could be recorded now. It writes a row to the log and
// deletes it in the same commit, since a database that is read-only or full still answers reads.
func (s *Store) Ping(ctx context.Context) error {
	// A hung disk holds up one probe, however many ask meanwhile.
	result := s.probes.DoChan("", func() (any, error) { return nil, s.probe() })
	select {
	case <-ctx.Done():
		return ctx.Err()
	case r := <-result:
		return r.Err
	}
}

func (s *Store) probe() error {
	// A few bytes may still fit on a disk that has no room for a call.
	size := 1
	if s.commitFailed.Swap(false) {
		size = 64 << 10
	}
	return s.queue.do(&request{statements: []statement{
		insertBatch(audit.Batch{First: 0, Format: audit.Format, Body: make([]byte, size)}), // no record has position 0
		{sql: `DELETE FROM audit_batches WHERE first = 0`},
	}})
}
