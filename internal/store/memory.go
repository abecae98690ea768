package store

import (
	"sync"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// memory holds the changes to tasks and marks that are in the backlog and not
// yet in their tables, and caches the marks of holders in use. Only the queue's
// goroutine changes it, but for counters.
type memory struct {
	db        *database
	flushAt   int // changes; the more are written together, the fewer pages each costs
	cacheSize int // holders and marks

	knownTasks known
	tasks      map[int64]*taskRow
	contexts   map[contextID]int64 // a key of tasks

	mu           sync.RWMutex // guards the rest, for answer
	knownHolders known
	holders      map[call.Key]*holder // nil if memory is to be loaded again
	changes      int                  // since the last flush began
	cached       int

	next           int64  // the id of the next backlog row
	unsaved, saved []byte // its body, and that of the one before
	flush          *flush // nil if none is under way
}

func newMemory(db *database) (m *memory, err error) {
	m = &memory{db: db, flushAt: 1 << 16, cacheSize: 1 << 18}
	if m.knownTasks, err = loadKnownTasks(db); err != nil {
		return nil, err
	}
	if m.knownHolders, err = loadKnownHolders(db); err != nil {
		return nil, err
	}
	return m, m.reload()
}

type contextID struct{ owner, context string }

// plan carries out a group in memory, and returns the statements that make it durable.
func (m *memory) plan(group []*request, now time.Time) ([]statement, error) {
	if err := m.reload(); err != nil {
		return nil, err
	}
	stored, loaded, err := m.read(group, now)
	if err != nil {
		return nil, err
	}
	current := func(key int64) *taskRow {
		if t := m.tasks[key]; t != nil {
			return t
		}
		return stored[key]
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	for key, marks := range loaded {
		m.complete(key, marks)
	}
	var work []statement
	save, flush := false, m.changes >= m.flushAt || m.cached > m.cacheSize+m.flushAt
	for _, r := range group {
		for _, t := range r.tasks {
			if old := current(t.key); old != nil && old.owner != t.owner {
				r.err = ErrForeignTask
				continue
			} else if old != nil {
				t = old.merge(t)
			}
			m.putTask(t)
			m.unsaved = t.appendTo(m.unsaved)
		}
		for _, mark := range r.marks {
			m.putMark(mark)
			m.unsaved = mark.appendTo(m.unsaved)
		}
		save = save || len(r.record)+len(r.tasks)+len(r.marks) > 0 || r.indexAll
		flush = flush || r.indexAll

		q := &r.query
		for _, id := range q.Tasks {
			if t := current(rowKey(q.Agent, id)); t != nil {
				r.foundTask(id)(t)
			}
		}
		if t := m.inContext(q); t != nil {
			r.foundContext(t)
		}
		m.findMarks(&r.found, q, now)
	}
	// A count alone waits for the next commit, which comes before the call it counts goes anywhere.
	if save && len(m.unsaved) > 0 {
		work = append(work, m.saveBacklog())
	}
	for _, r := range group {
		if r.doc != nil {
			work = append(work, *r.doc)
		}
		if r.indexOwner != "" {
			work = m.indexOwner(work, r.indexOwner)
		}
	}
	if flush && m.flush == nil && (m.changes > 0 || m.cached > m.cacheSize) {
		m.startFlush()
	}
	return m.continueFlush(work), nil
}

// read fetches what a group needs from the tables.
func (m *memory) read(group []*request, now time.Time) (tasks map[int64]*taskRow, marks map[call.Key][]markRow, err error) {
	var reads []statement
	tasks, marks = map[int64]*taskRow{}, map[call.Key][]markRow{}
	scan := scanTask(func(t *taskRow) { tasks[t.key] = t })
	needTask := func(key int64) {
		if m.knownTasks.mayHave(key) && m.tasks[key] == nil {
			reads = append(reads, selectTask(key, scan))
		}
	}
	needHolder := func(key call.Key) {
		if _, asked := marks[key]; !asked && !m.has(key) {
			marks[key] = nil
			reads = append(reads, selectMarks(key, now, func(mark *markRow) { marks[key] = append(marks[key], *mark) }))
		}
	}
	m.mu.RLock()
	for _, r := range group {
		for _, t := range r.tasks {
			needTask(t.key)
		}
		q := &r.query
		for _, id := range q.Tasks {
			needTask(rowKey(q.Agent, id))
		}
		if q.Context != "" && m.inContext(q) == nil {
			reads = append(reads, r.selectContext())
		}
		for _, key := range q.Holders {
			needHolder(key)
		}
		if q.Count != (call.Key{}) {
			needHolder(q.Count)
		}
	}
	m.mu.RUnlock()
	if len(reads) > 0 {
		err = m.db.run(reads)
	}
	return tasks, marks, err
}

func (m *memory) inContext(q *Query) *taskRow {
	if q.Context == "" {
		return nil
	}
	if key, ok := m.contexts[contextID{string(q.Owner[:]), q.Context}]; ok {
		return m.tasks[key]
	}
	return nil
}

func (m *memory) putTask(t *taskRow) {
	t.backlog = m.next
	m.knownTasks.add(t.key)
	m.tasks[t.key] = t
	m.contexts[contextID{t.owner, t.context}] = t.key
	m.changes++
}

// forgetTask is for a row that the tables now have.
func (m *memory) forgetTask(t *taskRow) {
	delete(m.tasks, t.key)
	if id := (contextID{t.owner, t.context}); m.contexts[id] == t.key {
		delete(m.contexts, id)
	}
}

// settle follows each round. After a failure nobody knows what the disk has, so
// memory is dropped, and loaded again as it would be after a crash.
func (m *memory) settle(err error) {
	if err == nil && (m.flush == nil || !m.flush.written) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.keepCounts()
		m.holders = nil
	} else {
		m.finishFlush()
	}
	m.flush = nil
}
