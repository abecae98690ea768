package store

import (
	"runtime"
	"sync"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// A request is what one caller waits for: a lookup, or things to be written.
type request struct {
	lookup *lookup

	record     []byte
	tasks      []taskWrite
	marks      []markRow
	sets       newSets
	statements []statement // any other writes

	err  error
	done sync.WaitGroup
}

type lookup struct {
	Query
	found Found
}

// A taskWrite is a task of a commit, and what came of it.
type taskWrite struct {
	row    *taskRow
	stored bool
}

func finish(group []*request, err error) {
	for _, r := range group {
		r.err = err
		r.done.Done()
	}
}

// A queue gathers requests into groups.
type queue struct {
	mu      sync.Mutex
	waiting []*request
	closed  bool
	wake    chan struct{}

	// Only take uses these.
	idler    *idler
	lastSize int
}

func (q *queue) do(r *request) error {
	r.done.Add(1)
	q.mu.Lock()
	if q.closed {
		q.mu.Unlock()
		return ErrClosed
	}
	q.waiting = append(q.waiting, r)
	q.mu.Unlock()
	signal(q.wake)
	r.done.Wait()
	return r.err
}

// take waits for the next group, which may be empty.
func (q *queue) take() (group []*request, closed bool) {
	<-q.wake
	runtime.Gosched()
	if q.length() > 1 || q.lastSize > 1 { // a caller who is alone does not wait
		q.gather()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	group, q.waiting, q.lastSize = q.waiting, make([]*request, 0, 32), len(q.waiting)
	return group, q.closed
}

// maxGather is for a process so busy that it is never idle.
const maxGather = 5 * time.Millisecond

// gather lets other calls run for as long as more of them join, since a sync costs as much
// as several calls. It takes two waits to tell: the first ends as goroutines are woken
// by the network, and only the second ends after they have run.
func (q *queue) gather() {
	start, size, waitsInVain := time.Now(), q.length(), 0
	for waitsInVain < 2 && size < batchSize && time.Since(start) < maxGather {
		q.idler.wait()
		waitsInVain++
		if n := q.length(); n > size {
			size, waitsInVain = n, 0
		}
	}
}

func (q *queue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting)
}

func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	signal(q.wake)
}

// signal leaves a value in a channel that has room for one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// A keeper keeps tasks and marks. It is a *backlog on SQLite, and a *direct on PostgreSQL.
type keeper interface {
	// do puts a request on the queue, and waits for it.
	do(*request) error
	// lookupCached answers a query that names no row, if it can without the database.
	lookupCached(*Query) (Found, bool)

	// answerEarly finishes the lookups that need not wait for their group's commit,
	// and returns the other requests.
	answerEarly(group []*request) []*request
	// commit carries out a group in one transaction, together with more statements.
	commit(group []*request, more []statement) error

	// flush returns once the tables have all that has been committed.
	flush() error
	// prune runs statements that delete tasks and the marks of these holders,
	// while no task is being committed.
	prune(work []statement, holders []call.Key) error
}

// serveQueue carries out requests until the store is closed.
func (s *Store) serveQueue() {
	for closed := false; !closed; {
		var group []*request
		group, closed = s.queue.take()
		rest := s.keeper.answerEarly(group)
		if len(rest) == 0 {
			continue
		}
		err := s.commitGroup(rest)
		if err != nil {
			s.commitFailed.Store(true)
		}
		finish(rest, err)
	}
}

func (s *Store) commitGroup(group []*request) error {
	var work []statement
	var sets newSets
	records := make([][]byte, 0, len(group))
	for _, r := range group {
		work, sets = append(work, r.statements...), append(sets, r.sets...)
		if r.record != nil {
			records = append(records, r.record)
		}
	}
	work, err := s.appendRecords(&s.queueChain, append(work, sets.statements()...), records)
	if err != nil {
		return err
	}
	err = s.keeper.commit(group, work)
	s.appended(&s.queueChain, len(records), err)
	return err
}
