package store

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"time"
)

// memory holds the changes to tasks and marks that are in the backlog and not
// yet in their tables, and caches the marks of holders in use. Only the queue's
// goroutine changes it.
type memory struct {
	db        *database
	flushAt   int // changes; the more are written together, the fewer pages each costs
	cacheSize int // holders and marks

	known    knownTasks
	tasks    map[int64]*taskRow
	contexts map[contextID]int64 // a key of tasks
	changes  int                 // since the last flush began
	cached   int

	next    int64  // the id of the next backlog row
	unsaved []byte // its body
	flush   *flush // nil if none is under way

	mu      sync.RWMutex    // for readers of holders on other goroutines
	holders map[Key]*holder // nil if memory is to be loaded again
}

func newMemory(db *database) (*memory, error) {
	known, err := loadKnownTasks(db)
	if err != nil {
		return nil, err
	}
	m := &memory{db: db, known: known, flushAt: 1 << 16, cacheSize: 1 << 18}
	return m, m.reload()
}

type contextID struct{ owner, context string }

type holder struct {
	marks    []markRow // by name
	complete bool      // it has those of the table too
}

func (h *holder) find(name string) (int, bool) {
	return slices.BinarySearchFunc(h.marks, name, func(m markRow, name string) int { return strings.Compare(m.name, name) })
}

// cachedMarks answers a query for marks at once, if it can.
func (m *memory) cachedMarks(holders []Key) (found Found, ok bool) {
	if m == nil {
		return found, false
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	return found, m.addMarks(&found, holders)
}

func (m *memory) addMarks(found *Found, holders []Key) bool {
	var now int64
	for _, key := range holders {
		h := m.holders[key]
		if h == nil || !h.complete {
			return false
		}
		if len(h.marks) > 0 && now == 0 {
			now = time.Now().UnixMicro()
		}
		for i := range h.marks {
			if h.marks[i].expires > now {
				found.addMark(&h.marks[i])
			}
		}
	}
	return true
}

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
		m.addMarks(&r.found, q.Holders)
		if q.Count != (Key{}) {
			r.found.Count = m.increment(q.Count, now)
		}
	}
	// A count alone waits for the next commit, which comes before the call it counts goes anywhere.
	if save && len(m.unsaved) > 0 {
		work = append(work, m.saveBacklog())
	}
	for _, r := range group {
		if r.put != nil {
			work = append(work, *r.put)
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
func (m *memory) read(group []*request, now time.Time) (tasks map[int64]*taskRow, marks map[Key][]markRow, err error) {
	var reads []statement
	tasks, marks = map[int64]*taskRow{}, map[Key][]markRow{}
	scan := scanTask(func(t *taskRow) { tasks[t.key] = t })
	needTask := func(key int64) {
		if m.known.mayHave(key) && m.tasks[key] == nil {
			reads = append(reads, selectTask(key, scan))
		}
	}
	needHolder := func(key Key) {
		if h := m.holders[key]; h != nil && h.complete {
			return
		}
		if _, asked := marks[key]; !asked {
			marks[key] = nil
			reads = append(reads, selectMarks(key, now, func(mark *markRow) { marks[key] = append(marks[key], *mark) }))
		}
	}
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
		if q.Count != (Key{}) {
			needHolder(q.Count)
		}
	}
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
	m.known.add(t.key)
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

func (m *memory) holder(key Key) *holder {
	h := m.holders[key]
	if h == nil {
		h = new(holder)
		m.holders[key] = h
		m.cached++
	}
	return h
}

func (m *memory) putMark(mark markRow) {
	h := m.holder(mark.holder)
	i, ok := h.find(mark.name)
	if !ok {
		h.marks = slices.Insert(h.marks, i, markRow{markID: markID{mark.holder, strings.Clone(mark.name)}})
		m.cached++
	}
	kept := &h.marks[i]
	if kept.backlog == 0 || m.flush != nil && kept.backlog <= m.flush.upTo {
		m.changes++
	}
	if !bytes.Equal(kept.value, mark.value) {
		kept.value = bytes.Clone(mark.value)
	}
	kept.expires, kept.count, kept.backlog = max(kept.expires, mark.expires), mark.count, m.next
}

// complete puts the table's marks under the newer ones in memory.
func (m *memory) complete(key Key, stored []markRow) {
	h := m.holder(key)
	for _, mark := range stored {
		if i, ok := h.find(mark.name); ok {
			h.marks[i].expires = max(h.marks[i].expires, mark.expires)
		} else {
			h.marks = slices.Insert(h.marks, i, mark)
			m.cached++
		}
	}
	h.complete = true
}

func (m *memory) increment(key Key, now time.Time) int {
	counter := markRow{markID: markID{key, counterName}, count: 1, expires: now.Add(counterLife).UnixMicro()}
	h := m.holders[key]
	if i, ok := h.find(counterName); ok && h.marks[i].expires > now.UnixMicro() {
		counter.count += h.marks[i].count
	}
	m.putMark(counter)
	m.unsaved = counter.appendTo(m.unsaved)
	return int(counter.count)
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
		m.holders = nil
	} else {
		m.finishFlush()
	}
	m.flush = nil
}
