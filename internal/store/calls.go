package store

import (
	"context"
	"fmt"
	"slices"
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

func (q *Query) namesRows() bool { return len(q.Tasks) > 0 || q.Context != "" }

func (q *Query) counts() bool { return q.Count != call.Key{} }

// Found answers a Query.
type Found struct {
	// Tasks are those that exist, whoever owns them. One that is nobody's has only its Agent and ID.
	Tasks []call.Task
	// Context is the owner's row with no ID in that context, or else any of their rows in it.
	Context *call.Task
	// Marks are those that have not expired. Each holder's stand together, in order of name.
	Marks []call.Mark
	// Also lists the holders besides the query's whose marks are in Marks: the Memory and
	// Handle of each row found. They are read together with the row, since retention could
	// delete both before a second Lookup, and the row would then seem to have no taint.
	Also  []call.Key
	Count int
	// Pruned is when a task or context of Agent was last deleted for its age, and differs after
	// each such deletion. It is zero if none ever was, or if the query names no task or context.
	Pruned time.Time

	referring []int // the places in Marks of those that have only the digest of their Sources so far
}

// A foundRow is a row that a query named, with the marks of its Memory and Handle.
type foundRow struct {
	*taskRow
	memory, handle markSet
}

// newFound puts an answer together. marksOf gives the marks of the query's holders.
func newFound(q *Query, tasks []foundRow, context foundRow, marksOf func(call.Key) markSet, now int64) (f Found) {
	added := make([]call.Key, 0, 16)
	add := func(holder call.Key, marks markSet) {
		if holder != (call.Key{}) && !slices.Contains(added, holder) {
			added = append(added, holder)
			f.addLive(marks, now)
		}
	}
	addRow := func(r foundRow) call.Task {
		t := r.task()
		add(t.Memory, r.memory)
		add(t.Handle, r.handle)
		return t
	}
	for i, r := range tasks {
		if r.taskRow != nil && r.Agent == q.Agent && r.ID == q.Tasks[i] {
			f.Tasks = append(f.Tasks, addRow(r))
		}
	}
	if context.taskRow != nil {
		f.Context = new(addRow(context))
	}
	for _, holder := range added {
		if !slices.Contains(q.Holders, holder) {
			f.Also = append(f.Also, holder)
		}
	}
	for _, holder := range q.Holders {
		if !slices.Contains(added, holder) {
			f.addLive(marksOf(holder), now)
		}
	}
	if len(f.Marks) == 0 {
		f.Marks = nil
	}
	return f
}

// Lookup answers q. It sees every Commit that has returned, on any replica, and
// nothing that is not yet on disk.
func (s *Store) Lookup(ctx context.Context, q Query) (Found, error) {
	found, err := s.lookup(ctx, q)
	for _, i := range found.referring {
		m := &found.Marks[i]
		m.Sources, err = s.setOf(ctx, m.Value)
		if err != nil {
			return Found{}, err
		}
		m.Value = nil
	}
	return found, err
}

func (s *Store) lookup(ctx context.Context, q Query) (Found, error) {
	if !q.namesRows() {
		if len(q.Holders) == 0 && !q.counts() {
			return Found{}, nil
		}
		if found, ok := s.keeper.lookupCached(&q); ok {
			return found, nil
		}
	}
	if err := ctx.Err(); err != nil {
		return Found{}, err
	}
	l := &lookup{Query: q}
	if err := s.keeper.do(&request{lookup: l}); err != nil {
		return Found{}, err
	}
	return l.found, nil
}

// A Change is stored whole or not at all, but see Commit.
type Change struct {
	Record  *audit.Record // may be nil
	Tasks   []call.Task   // in order
	Marks   []call.Mark
	Capture *Capture // may be nil
}

var recordBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Commit returns once c is on disk. A caller that has left is still recorded,
// so the context is not heeded. After an error, c may or may not be stored.
//
// Of a task that its owner has stored before, Commit changes State, Ended and
// Updated if State is set and the task has not ended, and Chain if that is set.
// An owner who loses a task to Take or Void keeps its context.
//
// Commit refuses a task that is another's or nobody's, unless its Claim is Take.
// It also refuses a new row in a context that the agent has issued to another
// owner, unless it is a NewContext. It then stores the rest, with the context
// of a refused NewContext, and returns ErrForeignTask.
func (s *Store) Commit(_ context.Context, c Change) error {
	r := &request{tasks: make([]taskWrite, len(c.Tasks)), marks: make([]markRow, len(c.Marks))}
	now := time.Now().UnixMicro()
	for i, t := range c.Tasks {
		r.tasks[i].row = newTaskRow(t, now)
	}
	for i, m := range c.Marks {
		if len(m.Name) > maxMarkName {
			return fmt.Errorf("a mark's name has %d bytes; the limit is %d", len(m.Name), maxMarkName)
		}
		r.marks[i] = s.newMarkRow(m, &r.sets)
	}
	if c.Capture != nil {
		r.statements = []statement{s.putCapture(c.Capture)}
	}
	if c.Record != nil {
		buffer := recordBuffers.Get().(*[]byte)
		defer recordBuffers.Put(buffer)
		*buffer = s.encode(c.Record, (*buffer)[:0], &r.sets)
		r.record = *buffer
	}
	if err := s.keeper.do(r); err != nil {
		return err
	}
	s.stored(r.sets)
	if slices.ContainsFunc(r.tasks, func(c taskWrite) bool { return !c.stored }) {
		return ErrForeignTask
	}
	return nil
}
