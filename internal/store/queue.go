package store

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
)

// A Query is all that a call needs to know.
type Query struct {
	Agent   string
	Tasks   []string // ids at Agent
	Owner   call.Key
	Context string // look up this context of Owner, if not ""
	Holders []call.Key
	Count   call.Key // if not zero, add one to this counter, which lasts 30 days from its last use
}

// Found answers a Query.
type Found struct {
	Tasks   []call.Task // those that exist, whoever owns them
	Context *call.Task  // any row of the owner in that context
	Marks   []call.Mark // those that have not expired, each holder's in order of name
	// Also lists holders besides the query's whose marks are in Marks. Where asking
	// again would cost a round trip, these are the Memory and Handle of the rows found.
	Also  []call.Key
	Count int
	// Pruned is when a task of Agent was last deleted for its age; zero if none ever was.
	Pruned time.Time
}

// A Change is stored whole or not at all, but see Commit.
type Change struct {
	Record *audit.Record // may be nil
	Tasks  []call.Task
	Marks  []call.Mark
}

// A request is what one caller waits for.
type request struct {
	query Query
	found Found

	record []byte
	tasks  []*taskRow
	marks  []markRow

	// These are for memory alone.
	doc        *statement // changes a document
	indexOwner string     // write this owner's tasks from memory to the tables
	indexAll   bool       // start writing everything

	err  error
	done chan struct{}
}

var requests = sync.Pool{New: func() any { return new(request) }}

func (r *request) release() {
	clear(r.tasks)
	clear(r.marks)
	*r = request{record: r.record[:0], tasks: r.tasks[:0], marks: r.marks[:0], done: r.done}
	requests.Put(r)
}

// Lookup answers q. It sees every Commit that has returned, on any replica.
func (s *Store) Lookup(ctx context.Context, q Query) (Found, error) {
	if len(q.Tasks) == 0 && q.Context == "" {
		if len(q.Holders) == 0 && q.Count == (call.Key{}) {
			return Found{}, nil
		}
		if found, ok := s.memory.answer(&q); ok {
			return found, nil
		}
	}
	if err := ctx.Err(); err != nil {
		return Found{}, err
	}
	r := requests.Get().(*request)
	defer r.release()
	r.query = q
	if err := s.queue.do(r); err != nil {
		return Found{}, err
	}
	return r.found, nil
}

// Commit returns once c is on disk. A caller that has left is still recorded,
// so the context is not heeded. After an error, c may or may not be stored.
//
// A task's first owner is its owner for good. If one is another's, Commit
// leaves it alone, stores the rest and returns ErrForeignTask. Of a task that
// exists, it changes State and Updated if State is set and the task has not
// ended, and Chain if that is set.
func (s *Store) Commit(_ context.Context, c Change) error {
	r := requests.Get().(*request)
	defer r.release()
	if c.Record != nil {
		r.record = c.Record.Encode(r.record)
	}
	for i := range c.Tasks {
		r.tasks = append(r.tasks, newTaskRow(&c.Tasks[i]))
	}
	for i := range c.Marks {
		if n := len(c.Marks[i].Name); n > maxMarkName {
			return fmt.Errorf("a mark's name has %d bytes; the limit is %d", n, maxMarkName)
		}
		r.marks = append(r.marks, newMarkRow(&c.Marks[i]))
	}
	return s.queue.do(r)
}

// Index starts the indexing that Commit has put off. It happens by itself too.
func (s *Store) Index() error { return s.queue.do(&request{indexAll: true}) }

// serveQueue carries out requests until the store is closed.
func (s *Store) serveQueue() {
	var group []*request
	for closed := false; !closed; {
		if !s.memory.flushing() {
			<-s.queue.wake
		}
		group, closed = s.queue.take(group[:0])
		err := s.round(group)
		for _, r := range group {
			if err != nil {
				r.err = err
			}
			r.done <- struct{}{}
		}
	}
	// Finish any flush under way, and then one of all that is left.
	for range 2 {
		err := s.round([]*request{{indexAll: true}})
		for err == nil && s.memory.flushing() {
			err = s.round(nil)
		}
		s.warn("index tasks", err)
	}
}

// round carries out a group in one transaction.
func (s *Store) round(group []*request) (err error) {
	var work []statement
	if s.memory == nil {
		work = plan(group, time.Now())
	} else {
		defer func() { s.memory.settle(err) }()
		if work, err = s.memory.plan(group, time.Now()); err != nil {
			return err
		}
	}
	records := make([][]byte, 0, len(group))
	for _, r := range group {
		if len(r.record) > 0 {
			records = append(records, r.record)
		}
	}
	if work, err = s.appendRecords(&s.calls, work, records); err != nil || len(work) == 0 {
		return err
	}
	err = s.db.run(work)
	s.appended(&s.calls, len(records), err)
	return err
}
