package store

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

const (
	maxMarkName = 1024 // PostgreSQL cannot index a much longer one

	// A counter is a mark of this name.
	counterName = "\x00count"
	counterLife = 30 * 24 * time.Hour

	// removed is the expiry of a mark that was covered by another. It alone overrides a later one.
	removed = 0
)

// A markRow is a row of the table marks.
type markRow struct {
	holder  call.Key
	name    string
	value   []byte
	expires int64
	count   int64 // of a counter, or refersToSet
}

func (s *Store) newMarkRow(m call.Mark, sets *newSets) markRow {
	// It may stay in memory, and must not keep or share the caller's buffers.
	row := markRow{holder: m.Holder, name: strings.Clone(m.Name), value: bytes.Clone(m.Value), expires: toDeadline(m.Expires)}
	if m.Covered {
		row.expires = removed
	} else if m.Sources != "" {
		row.value, row.count = s.refer(m.Sources, sets), refersToSet
	}
	return row
}

// after returns the row that m leaves, when it is stored over old.
func (m markRow) after(old markRow) markRow {
	if m.expires != removed {
		m.expires = max(m.expires, old.expires)
	}
	return m
}

func (m markRow) mark() call.Mark {
	return call.Mark{Holder: m.holder, Name: m.name, Value: m.value, Expires: fromDeadline(m.expires)}
}

func compareMarks(a, b markRow) int {
	return cmp.Or(bytes.Compare(a.holder[:], b.holder[:]), strings.Compare(a.name, b.name))
}

// upsertMarks does in SQL what markRow.after does. On PostgreSQL the rows must differ in holder or name.
var upsertMarks = insert[markRow]{
	head: `INSERT INTO marks AS m (holder, name, expires, count, value)`,
	tail: `ON CONFLICT (holder, name) DO UPDATE SET value = excluded.value, count = excluded.count,
		expires = CASE WHEN m.expires > excluded.expires AND excluded.expires <> 0 THEN m.expires ELSE excluded.expires END`,
	values: func(m markRow, args []any) []any {
		return append(args, blob(m.holder[:]), blob(m.name), m.expires, m.count, blob(m.value))
	},
}

// A markSet is the marks of one holder, in order of name.
type markSet []markRow

func (s markSet) find(name string) (int, bool) {
	return slices.BinarySearchFunc(s, name, func(m markRow, name string) int { return strings.Compare(m.name, name) })
}

// with does to s what upsertMarks does to the table. Like append, it may change s.
func (s markSet) with(m markRow) markSet {
	i, found := s.find(m.name)
	if !found {
		return slices.Insert(s, i, m)
	}
	s[i] = m.after(s[i])
	return s
}

// addLive adds the marks that callers may see.
func (f *Found) addLive(s markSet, now int64) {
	f.Marks = slices.Grow(f.Marks, len(s))
	for _, m := range s {
		if m.expires <= now || m.name == counterName {
			continue
		}
		if m.count == refersToSet {
			f.referring = append(f.referring, len(f.Marks))
		}
		f.Marks = append(f.Marks, m.mark())
	}
}

// selectMarks reads a holder's unexpired marks into a set.
func selectMarks(holder call.Key, now int64, set *markSet) statement {
	return statement{
		sql:  `SELECT name, expires, count, value FROM marks WHERE holder = $1 AND expires > $2 ORDER BY name`,
		args: []any{holder[:], now},
		scan: func(row scanner) error {
			m := markRow{holder: holder}
			var name []byte
			err := row.Scan(&name, &m.expires, &m.count, &m.value)
			m.name = string(name)
			*set = append(*set, m)
			return err
		},
	}
}

// sweepMarks searches on a reader and deletes a few at a time, so that calls do
// not wait for the search, and need not keep an index of expiry.
func (s *Store) sweepMarks(ctx context.Context, now time.Time) error {
	var holder, name string // of the last mark seen
	for {
		var work []statement
		err := query(ctx, s.db.reader, func(row scanner) error {
			err := row.Scan(&holder, &name)
			work = append(work, statement{
				sql:  `DELETE FROM marks WHERE holder = $1 AND name = $2 AND expires <= $3`,
				args: []any{blob(holder), blob(name), now.UnixMicro()},
			})
			return err
		}, `SELECT holder, name FROM marks WHERE (holder, name) > ($1, $2) AND expires <= $3 ORDER BY holder, name LIMIT 256`,
			blob(holder), blob(name), now.UnixMicro())
		if err != nil || len(work) == 0 {
			return err
		}
		if err := s.db.run(work); err != nil {
			return err
		}
	}
}
