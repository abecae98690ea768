package store

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
)

// A backlog row is a run of changes: each a letter, two numbers, and a field
// with the strings. Applying a change twice does no harm.
const (
	taskChange = 't'
	markChange = 'm'
)

func appendChange[T string | []byte](b []byte, kind byte, x, y int64, head []byte, tail T) []byte {
	b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(append(b, kind), uint64(x)), uint64(y))
	return append(append(binary.AppendUvarint(b, uint64(len(head)+len(tail))), head...), tail...)
}

func (r *taskRow) appendTo(b []byte) []byte {
	head := make([]byte, 0, 256)
	for _, s := range [...]string{r.owner, r.context, r.state, r.chain} {
		head = audit.AppendField(head, s)
	}
	return appendChange(b, taskChange, r.key, r.updated, head, r.body)
}

func (m *markRow) appendTo(b []byte) []byte {
	head := audit.AppendField(append(make([]byte, 0, 256), m.holder[:]...), m.name)
	return appendChange(b, markChange, m.expires, m.count, head, m.value)
}

func (m *memory) saveBacklog() statement {
	insert := statement{sql: `INSERT INTO backlog (id, body) VALUES ($1, $2)`, args: []any{m.next, m.unsaved}}
	m.next, m.unsaved, m.saved = m.next+1, m.saved[:0], m.unsaved
	return insert
}

// reload replays the backlog, unless memory already has it.
func (m *memory) reload() error {
	if m.holders != nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tasks, m.contexts, m.holders = map[int64]*taskRow{}, map[contextID]int64{}, map[call.Key]*holder{}
	m.changes, m.cached, m.next = 0, 0, 0
	err := m.db.run([]statement{{sql: `SELECT id, body FROM backlog ORDER BY id`, scan: func(row scanner) error {
		var body []byte
		if err := row.Scan(&m.next, &body); err != nil {
			return err
		}
		return m.replay(body)
	}}})
	if m.next++; err == nil {
		err = m.replay(m.unsaved)
	}
	if err != nil {
		m.holders = nil
	}
	return err
}

func (m *memory) replay(b []byte) error {
	for len(b) > 0 {
		strings, rest, ok := audit.CutField(b[min(len(b), 17):])
		if !ok || len(strings) <= len(call.Key{}) {
			return fmt.Errorf("row %d of the backlog is damaged; restore the database from a backup", m.next)
		}
		x, y := int64(binary.BigEndian.Uint64(b[1:])), int64(binary.BigEndian.Uint64(b[9:]))
		if b[0] == taskChange {
			t := &taskRow{key: x, updated: y}
			t.cut(string(strings))
			m.putTask(t)
		} else {
			name, value, _ := audit.CutField(strings[len(call.Key{}):])
			m.putMark(markRow{markID: markID{call.Key(strings), string(name)}, value: value, expires: x, count: y})
		}
		b = rest
	}
	return nil
}

// A flush writes memory's changes to the tables. Each table's rows go in its
// own order, so a page is written once however large the table is, and a few
// with each round, so no call waits for them all.
type flush struct {
	upTo    int64 // the last backlog row that it covers
	tasks   []int64
	owned   []ownership
	marks   []markID
	written bool
}

const flushStep = 512

func (m *memory) flushing() bool { return m != nil && m.flush != nil }

func (m *memory) startFlush() {
	f := &flush{upTo: m.next - 1, tasks: slices.Sorted(maps.Keys(m.tasks)), owned: make([]ownership, 0, len(m.tasks))}
	for _, t := range m.tasks {
		f.owned = append(f.owned, t.ownership())
	}
	for _, h := range m.holders {
		for i := range h.marks {
			if h.marks[i].backlog != 0 {
				f.marks = append(f.marks, h.marks[i].markID)
			}
		}
	}
	slices.SortFunc(f.owned, ownership.compare)
	slices.SortFunc(f.marks, markID.compare)
	m.flush, m.changes = f, 0
}

func (m *memory) continueFlush(work []statement) []statement {
	f := m.flush
	if f == nil {
		return work
	}
	work = slices.Grow(work, flushStep+1)
	for range flushStep {
		switch {
		case len(f.tasks) > 0:
			if t := m.tasks[f.tasks[0]]; t != nil {
				work = append(work, t.upsert())
			}
			f.tasks = f.tasks[1:]
		case len(f.owned) > 0:
			work = append(work, f.owned[0].insert())
			f.owned = f.owned[1:]
		case len(f.marks) > 0:
			h := m.holders[f.marks[0].holder]
			i, _ := h.find(f.marks[0].name)
			work = append(work, h.marks[i].upsert())
			f.marks = f.marks[1:]
		default:
			f.written = true
			return append(work, statement{sql: `DELETE FROM backlog WHERE id <= $1`, args: []any{f.upTo}})
		}
	}
	return work
}

// finishFlush lets go of what the tables now have.
func (m *memory) finishFlush() {
	for _, t := range m.tasks {
		if t.backlog <= m.flush.upTo {
			m.forgetTask(t)
		}
	}
	now := time.Now().UnixMicro()
	m.cached = 0
	for key, h := range m.holders {
		changed := false
		for i := range h.marks {
			if h.marks[i].backlog <= m.flush.upTo {
				h.marks[i].backlog = 0
			} else {
				changed = true
			}
		}
		h.marks = slices.DeleteFunc(h.marks, func(mark markRow) bool { return mark.backlog == 0 && mark.expires <= now })
		if size := h.size(); changed || h.complete && h.read.Load() && m.cached+size <= m.cacheSize {
			m.cached += size
		} else {
			delete(m.holders, key)
		}
	}
}

// indexOwner writes one owner's tasks ahead of the flush, for ListTasks.
func (m *memory) indexOwner(work []statement, owner string) []statement {
	for _, t := range m.tasks {
		if t.owner == owner {
			work = append(work, t.upsert(), t.ownership().insert())
			m.forgetTask(t)
		}
	}
	return work
}
