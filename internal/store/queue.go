package store

import (
	"sync"

	"github.com/hopguard/hopguard/internal/call"
)

// A request is what one caller waits for: a lookup, or things to be written.
type request struct {
	lookup *lookup

	record     []byte
	claims     []claim
	marks      []markRow
	statements []statement // any other writes

	err  error
	done sync.WaitGroup
}

type lookup struct {
	Query
	found Found
}

// A claim is a task of a commit, and what came of it.
type claim struct {
	row    *taskRow
	stored bool
}

func finish(group []*request, err error) {
	for _, r := range group {
		r.err = err
		r.done.Done()
	}
}

// A state keeps tasks and marks. It is a *backlog on SQLite, and a *direct on PostgreSQL.
type state interface {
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
	var group []*request
	for closed := false; !closed; {
		<-s.queue.wake
		clear(group)
		group, closed = s.queue.take(group[:0])
		rest := s.state.answerEarly(group)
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
	records := make([][]byte, 0, len(group))
	for _, r := range group {
		work = append(work, r.statements...)
		if r.record != nil {
			records = append(records, r.record)
		}
	}
	work, err := s.appendRecords(&s.calls, work, records)
	if err != nil {
		return err
	}
	err = s.state.commit(group, work)
	s.appended(&s.calls, len(records), err)
	return err
}
