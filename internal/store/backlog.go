package store

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// A backlog keeps tasks and marks on SQLite.
//
// Their keys are hashes, so a commit that wrote each row to its table would
// write and sync several pages for every call. Instead a commit appends all its
// rows to the table backlog as one row, and they are kept in memory too. Reads
// lay them over the tables (view.go). Now and then they are written to the
// tables in bulk, and deleted from the backlog (flush.go). After a crash,
// memory is filled from the backlog again.
//
// Only what is on disk is ever in memory, counts aside. Otherwise a call could skip
// storing a taint that it sees there, and send output whose taint is then lost.
type backlog struct {
	db    *database
	queue *queue

	flushAt int           // bytes of recent changes
	full    chan struct{} // is sent a value when there are that many
	flushMu sync.Mutex    // is held for a whole flush
	// pruneMu is held by prune, and shared by requests that read or write tasks.
	pruneMu sync.RWMutex
	encoded []byte // the last row; only commit uses it

	mu       sync.Mutex // guards the rest
	recent   *changes
	flushing *changes // older than recent, and on their way to the tables
	// These are the ids of the last backlog rows that each of those has.
	lastID, flushingID int64
	// loaded is false at first and after a failed commit, which the disk may have all the same.
	loaded bool
	cache  markCache
	// counted has the counters that have gone up since the last commit. The next one
	// stores them, and that comes before the call that was counted goes anywhere.
	counted map[call.Key]markRow
}

func newBacklog(db *database, q *queue) *backlog {
	return &backlog{
		db: db, queue: q, flushAt: 12 << 20, full: make(chan struct{}, 1), recent: new(changes), flushing: new(changes),
		cache: markCache{holders: map[call.Key]cachedHolder{}, limit: 8 << 20}, counted: map[call.Key]markRow{},
	}
}

// load reads the backlog rows that memory lacks. The caller holds mu.
func (b *backlog) load() error {
	if b.loaded {
		return nil
	}
	if err := b.db.lockServing(); err != nil {
		return err
	}
	unread := statement{sql: `SELECT id, body FROM backlog WHERE id > $1 ORDER BY id`, args: []any{b.lastID}, scan: func(row scanner) error {
		var id int64
		var body []byte
		if err := row.Scan(&id, &body); err != nil {
			return err
		}
		changed, err := decodeBacklogRow(body)
		if err == nil {
			b.apply(id, changed)
		}
		return err
	}}
	err := b.db.read(func(tx sqliteTx) error { return tx.execute(unread) })
	b.loaded = err == nil
	return err
}

// apply adds a committed backlog row to memory. The caller holds mu.
func (b *backlog) apply(id int64, changed backlogRow) {
	b.lastID = id
	for _, r := range changed.tasks {
		b.recent.putTask(r)
	}
	now := time.Now().UnixMicro()
	for _, m := range changed.marks {
		b.recent.putMark(m)
		b.cache.update(m, now)
		if m.name == counterName && b.counted[m.holder].count == m.count {
			delete(b.counted, m.holder)
		}
	}
	if b.recent.bytes > b.flushAt {
		signal(b.full)
	}
}

// read gives use a view of all that has been committed. The caller holds mu.
func (b *backlog) read(use func(*view)) error {
	if err := b.load(); err != nil {
		return err
	}
	return b.db.read(func(tx sqliteTx) error {
		v := &view{tx: tx, now: time.Now().UnixMicro()}
		v.layers = [...]*changes{&v.own, b.recent, b.flushing}
		use(v)
		return v.err
	})
}

func (b *backlog) do(r *request) error {
	// Changes that come faster than they are flushed must wait, or they would fill the memory.
	if len(r.tasks)+len(r.marks) > 0 {
		if err := b.flushOver(2 * b.flushAt); err != nil {
			return err
		}
	}
	if len(r.tasks) > 0 || r.lookup != nil && r.lookup.namesRows() {
		b.pruneMu.RLock()
		defer b.pruneMu.RUnlock()
	}
	return b.queue.do(r)
}

func (b *backlog) lookupCached(q *Query) (Found, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	missing := func(holder call.Key) bool {
		_, ok := b.cache.get(holder)
		return !ok
	}
	if !b.loaded || q.counts() && missing(q.Count) || slices.ContainsFunc(q.Holders, missing) {
		return Found{}, false
	}
	marksOf := func(holder call.Key) markSet {
		marks, _ := b.cache.get(holder)
		return marks
	}
	now := time.Now().UnixMicro()
	found := newFound(q, nil, foundRow{}, marksOf, now)
	if q.counts() {
		found.Count = b.increment(q.Count, marksOf(q.Count), now)
	}
	return found, true
}

func (b *backlog) answerEarly(group []*request) (commits []*request) {
	var lookups []*request
	commits = group[:0]
	for _, r := range group {
		if r.lookup != nil {
			lookups = append(lookups, r)
		} else {
			commits = append(commits, r)
		}
	}
	if len(lookups) == 0 {
		return commits
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	finish(lookups, b.read(func(v *view) {
		for _, r := range lookups {
			r.lookup.found = b.answer(v, &r.lookup.Query)
		}
	}))
	return commits
}

func (b *backlog) answer(v *view, q *Query) Found {
	marksOf := func(holder call.Key) markSet {
		marks, ok := b.cache.get(holder)
		if !ok {
			marks = v.marks(holder)
			if v.err == nil {
				b.cache.set(holder, marks)
			}
		}
		return marks
	}
	withMarks := func(r *taskRow) foundRow {
		if r == nil {
			return foundRow{}
		}
		return foundRow{r, marksOf(r.Memory), marksOf(r.Handle)}
	}
	tasks := make([]foundRow, len(q.Tasks))
	for i, id := range q.Tasks {
		tasks[i] = withMarks(v.task(rowKey(q.Agent, id)))
	}
	var context foundRow
	if q.Context != "" {
		context = withMarks(v.context(q.Owner, q.Context))
	}
	found := newFound(q, tasks, context, marksOf, v.now)
	if q.namesRows() {
		found.Pruned = v.pruned(q.Agent)
	}
	if q.counts() {
		// After a failed read the counter would start again from one.
		if marks := marksOf(q.Count); v.err == nil {
			found.Count = b.increment(q.Count, marks, v.now)
		}
	}
	return found
}

// increment adds one to the counter of a holder that has these committed marks.
func (b *backlog) increment(holder call.Key, marks markSet, now int64) int {
	count := b.counted[holder].count
	if i, found := marks.find(counterName); found && marks[i].expires > now {
		count = max(count, marks[i].count)
	}
	b.counted[holder] = markRow{holder: holder, name: counterName, count: count + 1, expires: now + counterLife.Microseconds()}
	return int(count + 1)
}

func (b *backlog) commit(group []*request, more []statement) error {
	id, changed, err := b.plan(group)
	if err != nil {
		return err
	}
	if id == 0 {
		return b.db.run(more)
	}
	b.encoded = changed.encode(b.encoded[:0])
	// mu is not held during the sync, so lookups of cached marks go on.
	err = b.db.run(append(more, statement{sql: `INSERT INTO backlog (id, body) VALUES ($1, $2)`, args: []any{id, b.encoded}}))
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		b.loaded = false
		return err
	}
	b.apply(id, changed)
	return nil
}

// plan works out a group's backlog row. Its id is zero if there is none.
func (b *backlog) plan(group []*request) (id int64, changed backlogRow, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if slices.ContainsFunc(group, func(r *request) bool { return len(r.tasks) > 0 }) {
		err = b.read(func(v *view) {
			for _, r := range group {
				for i, c := range r.tasks {
					r.tasks[i].stored = v.claimTask(c.row)
				}
			}
			changed.tasks = v.written
		})
	}
	for _, r := range group {
		changed.marks = append(changed.marks, r.marks...)
	}
	changed.marks = slices.AppendSeq(changed.marks, maps.Values(b.counted))
	if err != nil || len(changed.tasks)+len(changed.marks) == 0 {
		return 0, changed, err
	}
	err = b.load()
	return b.lastID + 1, changed, err
}

func (b *backlog) prune(work []statement, holders []call.Key) error {
	b.pruneMu.Lock()
	defer b.pruneMu.Unlock()
	// The statements see only the tables. And a row left in the backlog would
	// come back after a crash, without the marks that are deleted here.
	if err := b.flush(); err != nil {
		return err
	}
	err := b.db.run(work)
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, holder := range holders {
		b.cache.drop(holder)
	}
	return err
}
