package store

import (
	"bytes"
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/hopguard/hopguard/internal/call"
)

// A flush writes this many rows with each commit, so that no call waits for them all.
const flushStep = 512

func (b *backlog) flush() error { return b.flushOver(0) }

// flushOver moves the backlog to the tables, if its changes take more than so many bytes.
func (b *backlog) flushOver(size int) error {
	if size > 0 && b.recentBytes() <= size {
		return nil
	}
	b.flushMu.Lock()
	defer b.flushMu.Unlock()
	// What a failed flush has left is older than the recent changes, so it goes first.
	if err := b.writeFlushing(); err != nil {
		return err
	}
	if err := b.startFlush(size); err != nil {
		return err
	}
	return b.writeFlushing()
}

func (b *backlog) recentBytes() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.recent.bytes
}

func (b *backlog) startFlush(size int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.load()
	if err == nil && b.recent.bytes > size {
		b.recent, b.flushing, b.flushingID = new(changes), b.recent, b.lastID
	}
	return err
}

// writeFlushing needs only flushMu to read b.flushing, since nothing else changes it.
func (b *backlog) writeFlushing() error {
	if b.flushing.bytes == 0 {
		return nil
	}
	var step []statement
	for _, table := range b.flushing.inserts() {
		for st := range table {
			step = append(step, st)
			if len(step)*rowsPerInsert < flushStep {
				continue
			}
			if err := b.queue.do(&request{statements: step}); err != nil {
				return err
			}
			step = nil
		}
	}
	step = append(step, statement{sql: `DELETE FROM backlog WHERE id <= $1`, args: []any{b.flushingID}})
	if err := b.queue.do(&request{statements: step}); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.flushing = new(changes)
	return nil
}

// inserts returns the statements that write c to each of SQLite's tables. The rows go
// in that table's own order, so a page is written once however large the table is.
func (c *changes) inserts() []iter.Seq[statement] {
	tasks := make([]*taskRow, 0, len(c.tasks))
	for _, key := range slices.Sorted(maps.Keys(c.tasks)) {
		tasks = append(tasks, c.tasks[key])
	}
	var marks []markRow
	for _, holder := range slices.SortedFunc(maps.Keys(c.marks), compareKeys) {
		marks = append(marks, c.marks[holder]...)
	}
	return []iter.Seq[statement]{
		upsertTasks.statements(tasks), // first, since it deletes the entries of the rows that it replaces
		insertContextEntries.statements(contextEntries(tasks)),
		insertHolderEntries.statements(holderEntries(tasks)),
		upsertMarks.statements(marks),
	}
}

func compareKeys(a, b call.Key) int { return bytes.Compare(a[:], b[:]) }

// A contextEntry is a row of tasks_by_context.
type contextEntry struct {
	context int64
	*taskRow
}

// contextKeys are those under which tasks_by_context lists r.
func (r *taskRow) contextKeys() []int64 {
	if r.void {
		return nil
	}
	return slices.Compact([]int64{r.contextKey, r.upstreamKey})
}

func contextEntries(tasks []*taskRow) []contextEntry {
	entries := make([]contextEntry, 0, len(tasks))
	for _, r := range tasks {
		for _, context := range r.contextKeys() {
			entries = append(entries, contextEntry{context, r})
		}
	}
	slices.SortFunc(entries, func(a, b contextEntry) int { return cmp.Compare(a.context, b.context) })
	return entries
}

var insertContextEntries = insert[contextEntry]{
	head:   `INSERT OR IGNORE INTO tasks_by_context (context, owner, task)`,
	values: func(e contextEntry, args []any) []any { return append(args, e.context, e.Owner[:], e.key) },
}

// A holderEntry is a row of tasks_by_holder.
type holderEntry struct {
	owner, holder call.Key
	task          int64
}

func holderEntries(tasks []*taskRow) []holderEntry {
	entries := make([]holderEntry, 0, len(tasks))
	for _, r := range tasks {
		entries = append(entries, holderEntry{r.Owner, r.Memory, r.key})
		if r.Handle != r.Memory {
			entries = append(entries, holderEntry{r.Owner, r.Handle, r.key})
		}
	}
	slices.SortFunc(entries, func(a, b holderEntry) int {
		if a.owner != b.owner {
			return compareKeys(a.owner, b.owner)
		}
		return compareKeys(a.holder, b.holder)
	})
	return entries
}

var insertHolderEntries = insert[holderEntry]{
	head: `INSERT OR IGNORE INTO tasks_by_holder (owner, holder, task)`,
	values: func(e holderEntry, args []any) []any {
		return append(args, blob(e.owner[:]), blob(e.holder[:]), e.task)
	},
}
