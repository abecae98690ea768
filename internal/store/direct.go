package store

import (
	"cmp"
	"slices"
	"time"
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
	askers := map[Key][]*request{}
	for _, r := range group {
		for _, t := range r.tasks {
			tasks = append(tasks, taskWrite{t, r})
			owned = append(owned, t.ownership())
		}
		for _, m := range r.marks {
			marks = append(marks, markWrite{m.markID, m.upsert()})
		}
		q := &r.query
		if q.Count != (Key{}) {
			marks = append(marks, markWrite{markID{q.Count, counterName}, r.increment(now)})
		}
		for _, id := range q.Tasks {
			reads = append(reads, selectTask(rowKey(q.Agent, id), scanTask(r.foundTask(id))))
		}
		if q.Context != "" {
			reads = append(reads, r.selectContext())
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
