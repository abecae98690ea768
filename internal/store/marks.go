package store

import (
	"bytes"
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

const (
	maxMarkName = 1024 // PostgreSQL cannot index a much longer one

	// A counter is a mark of this name.
	counterName = "\x00count"
	counterLife = 30 * 24 * time.Hour
)

type markID struct {
	holder call.Key
	name   string
}

func (a markID) compare(b markID) int {
	return cmp.Or(bytes.Compare(a.holder[:], b.holder[:]), strings.Compare(a.name, b.name))
}

// A markRow is a Mark as stored.
type markRow struct {
	markID
	value   []byte
	expires int64
	count   int64
	backlog int64 // in memory: the backlog row that has it; 0 if the table does
}

func newMarkRow(m *call.Mark) markRow {
	return markRow{markID: markID{m.Holder, m.Name}, value: m.Value, expires: toDeadline(m.Expires)}
}

func (m *markRow) upsert() statement {
	return statement{
		sql: `INSERT INTO marks AS m (holder, name, expires, count, value) VALUES ($1, $2, $3, $4, $5)
			ON CONFLICT (holder, name) DO UPDATE SET value = excluded.value, count = excluded.count,
				expires = CASE WHEN m.expires > excluded.expires THEN m.expires ELSE excluded.expires END`,
		args: []any{blob(m.holder[:]), blob(m.name), m.expires, m.count, blob(m.value)},
	}
}

func (r *request) increment(now time.Time) statement {
	return statement{
		sql: `INSERT INTO marks AS m (holder, name, expires, count, value) VALUES ($1, $2, $3, 1, $4)
			ON CONFLICT (holder, name) DO UPDATE SET expires = excluded.expires,
				count = CASE WHEN m.expires > $5 THEN m.count + 1 ELSE 1 END
			RETURNING count`,
		args: []any{r.query.Count[:], blob(counterName), now.Add(counterLife).UnixMicro(), blob(""), now.UnixMicro()},
		scan: func(row scanner) error {
			var n int64
			err := row.Scan(&n)
			r.found.Count = int(n)
			return err
		},
	}
}

// selectMarks finds a holder's live marks.
func selectMarks(holder call.Key, now time.Time, found func(*markRow)) statement {
	return statement{
		sql:  `SELECT name, expires, count, value FROM marks WHERE holder = $1 AND expires > $2 ORDER BY name`,
		args: []any{holder[:], now.UnixMicro()},
		scan: func(row scanner) error {
			var m markRow
			var name []byte
			if err := row.Scan(&name, &m.expires, &m.count, &m.value); err != nil {
				return err
			}
			m.markID = markID{holder, string(name)}
			found(&m)
			return nil
		},
	}
}

func (f *Found) addMark(m *markRow) {
	if m.name != counterName {
		f.Marks = append(f.Marks, call.Mark{Holder: m.holder, Name: m.name, Value: m.value, Expires: fromDeadline(m.expires)})
	}
}

// sweepMarks searches on a reader and deletes a few at a time, so that calls do
// not wait for the search, and need not keep an index of expiry.
func (s *Store) sweepMarks(ctx context.Context, now time.Time) error {
	var last [2]string
	for {
		var expired [][2]string
		err := query(ctx, s.db.reader, func(row scanner) error {
			err := row.Scan(&last[0], &last[1])
			expired = append(expired, last)
			return err
		}, `SELECT holder, name FROM marks WHERE (holder, name) > ($1, $2) AND expires <= $3 ORDER BY holder, name LIMIT 256`,
			blob(last[0]), blob(last[1]), now.UnixMicro())
		if err != nil || len(expired) == 0 {
			return err
		}
		var work []statement
		for _, id := range expired {
			work = append(work, statement{
				sql:  `DELETE FROM marks WHERE holder = $1 AND name = $2 AND expires <= $3`,
				args: []any{blob(id[0]), blob(id[1]), now.UnixMicro()},
			})
		}
		if err := s.db.run(work); err != nil {
			return err
		}
	}
}
