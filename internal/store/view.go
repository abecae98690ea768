package store

import (
	"errors"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// A view reads SQLite's tasks and marks as they are now: the tables, with the
// backlog's changes laid over them. It lasts for one group.
type view struct {
	tx     sqliteTx
	layers [3]*changes // the newest first
	now    int64
	// err is the first read that failed. It fails the whole group, so what was
	// worked out from the missing rows is neither stored nor told.
	err error

	own     changes // what this group has put, which is the first layer
	written []*taskRow
}

func (v *view) read(st statement) {
	if v.err != nil {
		return
	}
	if err := v.tx.execute(st); !errors.Is(err, errEnough) {
		v.err = err
	}
}

func (v *view) putTask(r *taskRow) {
	v.own.putTask(r)
	v.written = append(v.written, r)
}

// changed returns a row if it is newer than its table.
func (v *view) changed(key int64) *taskRow {
	for _, layer := range v.layers {
		if r := layer.tasks[key]; r != nil {
			return r
		}
	}
	return nil
}

// task returns a row, or nil.
func (v *view) task(key int64) *taskRow {
	if r := v.changed(key); r != nil {
		return r
	}
	var rows []*taskRow
	v.read(statement{sql: `SELECT ` + taskColumns + ` FROM tasks WHERE key = $1`, args: []any{key}, scan: collectTasks(&rows)})
	if len(rows) == 0 {
		return nil
	}
	return rows[0]
}

// allNew reports whether no row has t's key or its context.
func (v *view) allNew(t *taskRow) bool {
	if t.contextKey != t.upstreamKey {
		return false
	}
	for _, layer := range v.layers {
		if layer.tasks[t.key] != nil || layer.byContext[t.contextKey] != nil {
			return false
		}
	}
	found := false
	v.read(statement{
		sql:  `SELECT 1 FROM tasks WHERE key = $1 UNION ALL SELECT 1 FROM tasks_by_context WHERE context = $2`,
		args: []any{t.key, t.contextKey},
		scan: func(scanner) error { found = true; return errEnough },
	})
	return !found
}

// inContext returns up to limit rows that are under a context's hash, are not void,
// and match. ownerTest is SQL that compares an entry's owner with $2.
func (v *view) inContext(context int64, ownerTest string, owner call.Key, limit int, match func(*taskRow) bool) (rows []*taskRow) {
	add := func(r *taskRow) (enough bool) {
		if !r.void && match(r) {
			rows = append(rows, r)
		}
		return len(rows) == limit
	}
	for _, layer := range v.layers {
		for _, key := range layer.byContext[context] {
			if add(v.changed(key)) {
				return rows
			}
		}
	}
	v.read(statement{
		sql:  `SELECT t.* FROM tasks_by_context c JOIN tasks t ON t.key = c.task WHERE c.context = $1 AND ` + ownerTest,
		args: []any{context, owner[:]},
		scan: func(row scanner) error {
			r, err := scanTask(row)
			if err == nil && v.changed(r.key) == nil && add(r) {
				return errEnough
			}
			return err
		},
	})
	return rows
}

// othersInContext returns the rows of other owners in the context that t's agent knows t by.
func (v *view) othersInContext(t *taskRow) []*taskRow {
	const all = -1
	return v.inContext(t.upstreamKey, `c.owner <> $2`, t.Owner, all, func(r *taskRow) bool {
		return r.Owner != t.Owner && r.Agent == t.Agent && r.upstreamKey == t.upstreamKey
	})
}

// context returns an owner's context row, or else any of their rows in that context, or nil.
func (v *view) context(owner call.Key, id string) *taskRow {
	match := func(r *taskRow) bool { return !r.void && r.Owner == owner && r.Context == id }
	rows := v.inContext(hashContext(id), `c.owner = $2`, owner, 1, match)
	if len(rows) == 0 {
		return nil
	}
	if r := v.task(contextRowKey(owner, id)); r != nil && match(r) {
		return r
	}
	return rows[0]
}

// marks returns all of a holder's marks, in a set of the caller's own.
func (v *view) marks(holder call.Key) (set markSet) {
	v.read(selectMarks(holder, v.now, &set))
	for _, layer := range slices.Backward(v.layers[:]) {
		for _, m := range layer.marks[holder] {
			set = set.with(m)
		}
	}
	return set
}

func (v *view) pruned(agent string) (at time.Time) {
	v.read(selectPruned(agent, &at))
	return at
}
