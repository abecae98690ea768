package store

import (
	"cmp"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// plan returns the statements that carry out a group on the tables themselves.
// Every replica writes rows in the same order, so that no two can deadlock.
func plan(group []*request, now time.Time) []statement {
	type taskWrite struct {
		*taskRow
		by *request
	}
	type markWrite struct {
		markID
		statement
	}
	var (
		tasks []taskWrite
		owned []ownership
		marks []markWrite
		reads []statement
	)
	askers := map[call.Key][]*request{}
	for _, r := range group {
		for _, t := range r.tasks {
			tasks = append(tasks, taskWrite{t, r})
			owned = append(owned, t.ownership())
		}
		for _, m := range r.marks {
			marks = append(marks, markWrite{m.markID, m.upsert()})
		}
		q := &r.query
		if q.Count != (call.Key{}) {
			marks = append(marks, markWrite{markID{q.Count, counterName}, r.increment(now)})
		}
		for _, id := range q.Tasks {
			key := rowKey(q.Agent, id)
			reads = append(reads, selectTask(key, scanTask(r.foundTask(id))), r.selectMarksOf(`tasks t WHERE key = $1`, now, key))
		}
		if q.Context != "" {
			context := r.selectContext()
			reads = append(reads, context, r.selectMarksOf(inContext, now, context.args...))
		}
		for _, holder := range q.Holders {
			if askers[holder] = append(askers[holder], r); len(askers[holder]) > 1 {
				continue
			}
			reads = append(reads, selectMarks(holder, now, func(m *markRow) {
				for _, asker := range askers[holder] {
					asker.found.addMark(m)
				}
			}))
		}
	}
	slices.SortStableFunc(tasks, func(a, b taskWrite) int { return cmp.Compare(a.key, b.key) })
	slices.SortFunc(owned, ownership.compare)
	slices.SortStableFunc(marks, func(a, b markWrite) int { return a.compare(b.markID) })

	var work []statement
	for _, t := range tasks {
		upsert := t.upsert()
		upsert.unchanged = func() { t.by.err = ErrForeignTask }
		work = append(work, upsert)
	}
	for _, o := range owned {
		work = append(work, o.insert())
	}
	for _, m := range marks {
		work = append(work, m.statement)
	}
	return append(work, reads...)
}

func (o ownership) compare(p ownership) int {
	if o.place != p.place {
		return cmp.Compare(o.place, p.place)
	}
	return cmp.Compare(o.task, p.task)
}

// selectMarksOf finds the marks of a task's Memory and Handle, which end its body. A holder with none gives one empty row.
func (r *request) selectMarksOf(task string, now time.Time, args ...any) statement {
	var first []call.Key // holders that no other statement of this request reads
	return statement{
		sql: `WITH t AS (SELECT t.body FROM ` + task + `),
			h AS (SELECT substr(body, length(body) - 31, 16) AS holder FROM t UNION SELECT substr(body, length(body) - 15, 16) FROM t)
			SELECT h.holder, coalesce(m.name, h.holder), coalesce(m.expires, 0), coalesce(m.value, h.holder)
			FROM h LEFT JOIN marks m ON m.holder = h.holder ORDER BY 2`,
		args: args,
		scan: func(row scanner) error {
			var holder, name []byte
			var m markRow
			if err := row.Scan(&holder, &name, &m.expires, &m.value); err != nil {
				return err
			}
			m.markID = markID{call.Key(holder), string(name)}
			if !slices.Contains(r.found.Also, m.holder) && !slices.Contains(r.query.Holders, m.holder) {
				r.found.Also, first = append(r.found.Also, m.holder), append(first, m.holder)
			}
			if m.expires > now.UnixMicro() && slices.Contains(first, m.holder) {
				r.found.addMark(&m)
			}
			return nil
		},
	}
}
