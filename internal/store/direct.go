package store

import (
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// direct keeps tasks and marks on PostgreSQL. Replicas share the tables, so
// nothing is kept in memory, and each group is one round trip.
type direct struct {
	db    *database
	queue *queue
}

func (d *direct) do(r *request) error                     { return d.queue.do(r) }
func (d *direct) lookupCached(*Query) (Found, bool)       { return Found{}, false }
func (d *direct) answerEarly(group []*request) []*request { return group }
func (d *direct) flush() error                            { return nil }

func (d *direct) prune(work []statement, _ []call.Key) error {
	return d.db.run(append([]statement{lockAllTasks}, work...))
}

func (d *direct) commit(group []*request, more []statement) error {
	now := time.Now()
	// Locks are taken in this order by every replica, so that they do not deadlock.
	work := slices.Concat(claimTasks(group), writeMarks(group, now), more)
	reads := groupReads{now: now.UnixMicro(), marks: map[call.Key]*markSet{}}
	for _, r := range group {
		if r.lookup != nil {
			reads.add(r.lookup)
		}
	}
	if err := d.db.run(append(work, reads.work...)); err != nil {
		return err
	}
	for _, answer := range reads.answers {
		answer()
	}
	return nil
}

// Row locks cannot cover a row that is yet to be inserted, so commits take advisory
// locks. Otherwise two replicas could each give the same new context to another owner.
const (
	tasksLock = `1752133735, 1` // "hopg"
	// PostgreSQL has room for some thousands of locks in all. A larger group locks the whole table.
	maxLocks = 256
)

var (
	lockAllTasks  = statement{sql: `SELECT pg_advisory_xact_lock(` + tasksLock + `)`}
	lockSomeTasks = statement{sql: `SELECT pg_advisory_xact_lock_shared(` + tasksLock + `)`}
	claimNames    = [...]string{call.Keep: "keep", call.Take: "take", call.Void: "void", call.Adopt: "adopt"}
)

func claimTasks(group []*request) []statement {
	var work []statement
	var locks []int64
	for _, r := range group {
		for i := range r.tasks {
			c := &r.tasks[i]
			locks = append(locks, c.row.key, c.row.upstreamKey)
			work = append(work, statement{
				sql:  `SELECT claim_task(ROW($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)::tasks, $18, $19)`,
				args: append(c.row.appendValues(make([]any, 0, 19)), claimNames[c.row.Claim], c.row.NewContext),
				scan: into(&c.stored),
			})
		}
	}
	switch {
	case len(locks) == 0:
		return nil
	case len(locks) > maxLocks:
		return append([]statement{lockAllTasks}, work...)
	}
	slices.Sort(locks)
	lockEach := statement{sql: `SELECT count(pg_advisory_xact_lock(key)) FROM unnest($1::bigint[]) key`, args: []any{locks}}
	return append([]statement{lockSomeTasks, lockEach}, work...)
}

// writeMarks stores a group's marks, and then adds to its counters, each in order of holder.
func writeMarks(group []*request, now time.Time) []statement {
	var marks []markRow
	var counting []*lookup
	for _, r := range group {
		marks = append(marks, r.marks...)
		if r.lookup != nil && r.lookup.counts() {
			counting = append(counting, r.lookup)
		}
	}
	slices.SortStableFunc(marks, compareMarks)
	var distinct []markRow
	for _, m := range marks {
		if last := len(distinct) - 1; last >= 0 && compareMarks(distinct[last], m) == 0 {
			m, distinct = m.after(distinct[last]), distinct[:last]
		}
		distinct = append(distinct, m)
	}
	work := slices.Collect(upsertMarks.statements(distinct))
	slices.SortStableFunc(counting, func(a, b *lookup) int { return compareKeys(a.Count, b.Count) })
	for _, l := range counting {
		work = append(work, increment(l, now))
	}
	return work
}

func increment(l *lookup, now time.Time) statement {
	return statement{
		sql: `INSERT INTO marks AS m (holder, name, expires, count, value) VALUES ($1, $2, $3, 1, '')
			ON CONFLICT (holder, name) DO UPDATE SET expires = excluded.expires,
				count = CASE WHEN m.expires > $4 THEN m.count + 1 ELSE 1 END
			RETURNING count`,
		args: []any{l.Count[:], blob(counterName), now.Add(counterLife).UnixMicro(), now.UnixMicro()},
		scan: into(&l.found.Count),
	}
}

// groupReads gathers the queries of a group's lookups. A holder is read once, however many ask for it.
type groupReads struct {
	now     int64
	marks   map[call.Key]*markSet
	work    []statement
	answers []func() // each fills in one lookup, once the work is done
}

func (g *groupReads) add(l *lookup) {
	tasks := make([]foundRow, len(l.Tasks))
	for i, id := range l.Tasks {
		g.addRow(&tasks[i], `tasks WHERE key = $2`, rowKey(l.Agent, id))
	}
	var context foundRow
	if l.Context != "" {
		g.addRow(&context, `find_context($2, $3, $4)`, l.Owner[:], blob(l.Context), hashContext(l.Context))
	}
	var pruned time.Time
	if l.namesRows() {
		// This is read after the rows, so that it has changed if one of them was pruned.
		g.work = append(g.work, selectPruned(l.Agent, &pruned))
	}
	for _, holder := range l.Holders {
		if g.marks[holder] == nil {
			g.marks[holder] = new(markSet)
			g.work = append(g.work, selectMarks(holder, g.now, g.marks[holder]))
		}
	}
	g.answers = append(g.answers, func() {
		found := newFound(&l.Query, tasks, context, func(holder call.Key) markSet { return *g.marks[holder] }, g.now)
		found.Count, found.Pruned = l.found.Count, pruned
		l.found = found
	})
}

// addRow reads a row and its marks in one statement, and so from one snapshot.
func (g *groupReads) addRow(found *foundRow, from string, args ...any) {
	g.work = append(g.work, statement{
		sql: `SELECT t.*, m.holder, m.name, coalesce(m.expires, 0), coalesce(m.count, 0), m.value FROM (SELECT ` + taskColumns + ` FROM ` + from + `) t
			LEFT JOIN marks m ON m.holder IN (t.memory, t.handle) AND m.expires > $1`,
		args: append([]any{g.now}, args...),
		scan: func(row scanner) error {
			var holder, name []byte
			var m markRow
			r, err := scanTask(row, &holder, &name, &m.expires, &m.count, &m.value)
			found.taskRow, m.holder, m.name = r, toKey(holder), string(name)
			switch {
			case holder == nil: // the row has no marks
			case m.holder == r.Memory:
				found.memory = found.memory.with(m)
			default:
				found.handle = found.handle.with(m)
			}
			return err
		},
	})
}
