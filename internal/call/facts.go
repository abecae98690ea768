package call

import (
	"bytes"
	"errors"
	"iter"
	"slices"
	"strings"
	"time"
)

// ErrNotLoaded means that a check read something that the store was never asked
// for. Taken for "none", such a slip would read as "no taint".
var ErrNotLoaded = errors.New("a check read a fact that was not loaded")

// Facts are what the store said about one call. A read of anything else finds
// nothing and sets Err, and then Unstored lets nothing be committed.
type Facts struct {
	Context  *Task     // a row of the owner's in the named context, or nil
	Pruned   time.Time // when a task of the target was last deleted for its age
	Messages int       // sent by the chain's agents in this turn, this one included
	Fresh    Key       // a new holder, for what the call begins

	tasks map[string]*Task // nil for one that is not stored
	marks map[Key][]Mark   // each in order of name
	err   error
}

// NewFacts returns the Facts of a call that has read nothing yet.
func NewFacts(fresh Key) *Facts {
	return &Facts{Fresh: fresh, marks: map[Key][]Mark{fresh: nil}}
}

// Err returns ErrNotLoaded after a read of what was not loaded.
func (f *Facts) Err() error { return f.err }

// LoadTasks notes the store's answer to a question about ids.
func (f *Facts) LoadTasks(ids []string, found []Task) {
	if f.tasks == nil && len(ids) > 0 {
		f.tasks = make(map[string]*Task, len(ids))
	}
	for _, id := range ids {
		f.tasks[id] = nil
	}
	for i := range found {
		f.tasks[found[i].ID] = &found[i]
	}
}

// Task returns the stored task of that id, whoever owns it, or nil.
func (f *Facts) Task(id string) *Task {
	task, loaded := f.tasks[id]
	if !loaded {
		f.err = ErrNotLoaded
	}
	return task
}

// LoadMarks notes the store's answer to a question about holders, in place of any earlier one.
func (f *Facts) LoadMarks(holders []Key, found []Mark) {
	for _, holder := range holders {
		f.marks[holder] = nil
	}
	for len(found) > 0 {
		holder, n := found[0].Holder, 1
		for n < len(found) && found[n].Holder == holder {
			n++
		}
		if f.marks[holder] == nil {
			f.marks[holder] = found[:n:n]
		} else {
			f.marks[holder] = append(f.marks[holder], found[:n]...)
		}
		found = found[n:]
	}
}

// Loaded reports whether a holder's marks have been loaded.
func (f *Facts) Loaded(holder Key) bool {
	_, loaded := f.marks[holder]
	return loaded
}

// All returns a holder's marks, which must not be changed.
func (f *Facts) All(holder Key) []Mark {
	marks, loaded := f.marks[holder]
	if !loaded {
		f.err = ErrNotLoaded
	}
	return marks
}

// Marks yields a holder's marks whose name starts with kind: the rest of the name, and the value.
func (f *Facts) Marks(holder Key, kind string) iter.Seq2[string, []byte] {
	marks := f.All(holder)
	return func(yield func(string, []byte) bool) {
		first, _ := find(marks, kind)
		for _, m := range marks[first:] {
			rest, ok := strings.CutPrefix(m.Name, kind)
			if !ok || !yield(rest, m.Value) {
				return
			}
		}
	}
}

// Names returns the rest of the name of each such mark.
func (f *Facts) Names(holder Key, kind string) (names []string) {
	for name := range f.Marks(holder, kind) {
		names = append(names, name)
	}
	return names
}

// Mark returns the value of one mark, and whether the holder has it.
func (f *Facts) Mark(holder Key, name string) (value []byte, ok bool) {
	marks := f.All(holder)
	i, ok := find(marks, name)
	if !ok {
		return nil, false
	}
	return marks[i].Value, true
}

// Has reports whether the holder has a mark of that name.
func (f *Facts) Has(holder Key, name string) bool {
	_, ok := f.Mark(holder, name)
	return ok
}

func find(marks []Mark, name string) (int, bool) {
	return slices.BinarySearchFunc(marks, name, func(m Mark, name string) int { return strings.Compare(m.Name, name) })
}

// Slack is added to an expiry, so that a busy caller renews a mark once a minute and not on each call.
const Slack = time.Minute

// Unstored returns those of marks that the store is not known to have for long
// enough, in the same memory. It fails if any check has read what was not loaded.
func (f *Facts) Unstored(marks []Mark) ([]Mark, error) {
	marks = slices.DeleteFunc(marks, func(m Mark) bool {
		known := f.marks[m.Holder]
		i, ok := find(known, m.Name)
		return ok && !m.Covered && !known[i].Expires.Before(m.Expires) && bytes.Equal(known[i].Value, m.Value) && known[i].Sources == m.Sources
	})
	for i := range marks {
		marks[i].Expires = marks[i].Expires.Add(Slack)
	}
	return marks, f.err
}

// Stored notes marks whose commit has succeeded.
func (f *Facts) Stored(marks []Mark) {
	for _, m := range marks {
		known, loaded := f.marks[m.Holder]
		switch i, ok := find(known, m.Name); {
		case ok && m.Covered:
			f.marks[m.Holder] = slices.Delete(known, i, i+1)
		case ok:
			known[i] = m
		case loaded && !m.Covered:
			f.marks[m.Holder] = slices.Insert(known, i, m)
		}
	}
}
