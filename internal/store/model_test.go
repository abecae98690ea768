package store

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// A model is what Commit and Lookup promise, in the plainest terms.
type model struct {
	tasks    map[[2]string]call.Task // by agent and id
	contexts map[ownedContext]call.Task
	marks    map[call.Key]map[string]call.Mark
	counts   map[call.Key]int
}

type ownedContext struct {
	owner call.Key
	id    string
}

func nobodys(t call.Task) call.Task { return call.Task{Agent: t.Agent, ID: t.ID} }

// rivals reports whether two owners' rows lead to one conversation at the agent.
func rivals(a, b call.Task) bool {
	return a.Owner != b.Owner && a.Agent == b.Agent && cmp.Or(a.Upstream, a.Context) == cmp.Or(b.Upstream, b.Context)
}

func (m *model) commit(c Change) (err error) {
	for _, t := range c.Tasks {
		if !m.claim(t) {
			err = ErrForeignTask
		}
	}
	for _, mark := range c.Marks {
		if m.marks[mark.Holder] == nil {
			m.marks[mark.Holder] = map[string]call.Mark{}
		}
		if old := m.marks[mark.Holder][mark.Name]; old.Expires.After(mark.Expires) {
			mark.Expires = old.Expires
		}
		m.marks[mark.Holder][mark.Name] = mark
	}
	return err
}

func (m *model) claim(t call.Task) bool {
	id, context := [2]string{t.Agent, t.ID}, ownedContext{t.Owner, t.Context}
	if t.NewContext {
		maps.DeleteFunc(m.contexts, func(_ ownedContext, other call.Task) bool { return rivals(t, other) })
		for id, other := range m.tasks {
			if rivals(t, other) {
				m.tasks[id] = nobodys(other)
			}
		}
		m.contexts[context] = t
	}
	old, exists := m.tasks[id]
	switch {
	case !exists || t.Claim == call.Take && (old.Owner != t.Owner || old.Ended || old.State == ""):
		for _, other := range m.contexts {
			if (other.NewContext || t.Claim == call.Adopt && t.ID != "") && rivals(t, other) {
				return false
			}
		}
		if _, ok := m.contexts[context]; !ok {
			m.contexts[context] = t
		}
		if t.ID != "" {
			t.Claim, t.NewContext = call.Keep, false
			m.tasks[id] = t
		}
		return true
	case old.Owner == t.Owner:
		if t.State != "" && !old.Ended {
			old.State, old.Ended, old.Updated = t.State, t.Ended, t.Updated
		}
		old.Chain = cmp.Or(t.Chain, old.Chain)
		m.tasks[id] = old
		return true
	case t.Claim == call.Void:
		m.tasks[id] = nobodys(old)
	}
	return false
}

func (m *model) liveMarks(holder call.Key) (marks []call.Mark) {
	for _, name := range slices.Sorted(maps.Keys(m.marks[holder])) {
		if mark := m.marks[holder][name]; mark.Expires.After(time.Now()) {
			marks = append(marks, mark)
		}
	}
	return marks
}

// Flushes, evictions and crashes come at random points, and none may show.
func TestStateMatchesModel(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		rng, now := rand.New(rand.NewPCG(1, 2)), time.Now().Truncate(time.Second)
		pick := func(options ...string) string { return options[rng.IntN(len(options))] }
		key := func(n int) call.Key { return call.Key{15: byte(1 + rng.IntN(n))} }
		reopen := func() *Store {
			s := open(t, o)
			if b := s.backlog; b != nil {
				b.flushAt, b.cache.limit = 1+rng.IntN(8000), rng.IntN(4000)
			}
			return s
		}
		o.Serving = false // so that only this goroutine flushes
		s := reopen()
		m := model{map[[2]string]call.Task{}, map[ownedContext]call.Task{}, map[call.Key]map[string]call.Mark{}, map[call.Key]int{}}
		for step := range 3000 {
			agent, id := pick("a", "ab"), fmt.Sprint(pick("", "b", "\x00\xff"), step/100+rng.IntN(3))
			owner := call.Key{byte(len(agent)), byte(rng.IntN(3))}
			// The agent knows the context "held-c1" as "c1".
			upstream := fmt.Sprint("c", step/60+rng.IntN(4))
			context := pick("", "", "held-") + upstream
			if context == upstream {
				upstream = ""
			}
			switch n := rng.IntN(100); {
			case n < 45:
				var c Change
				newContext := rng.IntN(5) == 0
				memory := m.contexts[ownedContext{owner, context}].Memory
				if newContext || memory == (call.Key{}) {
					memory = key(9)
				}
				for range rng.IntN(3) {
					state := pick("", "working", "working", "asking", "done")
					c.Tasks = append(c.Tasks, call.Task{
						Agent: agent, ID: pick(id, id, id+"+", ""), Owner: owner, Context: context, Upstream: upstream, Memory: memory, Handle: key(9),
						Chain: pick("", "x", "y"), State: state, Ended: state == "done", Updated: now.Add(time.Duration(rng.IntN(1000)) * time.Second),
						Claim: []call.Claim{call.Keep, call.Keep, call.Take, call.Void, call.Adopt}[rng.IntN(5)], NewContext: newContext,
					})
				}
				for range rng.IntN(3) {
					c.Marks = append(c.Marks, call.Mark{Holder: key(8), Name: pick("", "p", "q"), Value: fmt.Append(nil, step), Expires: now.Add(time.Duration(2*rng.IntN(step/100+2)-3) * time.Hour)})
				}
				if got, want := s.Commit(ctx, c), m.commit(c); got != want { //nolint:errorlint // it must be that very error
					t.Fatalf("step %d: error %v, want %v, from %+v", step, got, want, c.Tasks)
				}
			case n < 78:
				checkLookup(t, s, &m, Query{Agent: agent, Tasks: []string{id}, Owner: owner, Context: context, Holders: []call.Key{key(8)}})
			case n < 85:
				checkLookup(t, s, &m, Query{Holders: []call.Key{key(8)}})
			case n < 92:
				counter := key(3)
				m.counts[counter]++
				if got := must(s.Lookup(ctx, Query{Count: counter})).Count; got != m.counts[counter] {
					t.Fatalf("step %d: count %d, want %d", step, got, m.counts[counter])
				}
				check(t, s.Commit(ctx, Change{}))
			case n < 98:
				checkList(t, s, &m, TaskFilter{
					Owner: owner, Context: pick("", "", context), State: pick("", "working"), Unended: rng.IntN(3) == 0,
					After: now.Add(time.Duration(rng.IntN(1000)-500) * time.Second), Size: 1 + rng.IntN(9),
				})
			case n < 99:
				crash(s)
				s = reopen()
			default:
				must(s.Lookup(ctx, Query{Context: "any"}))
				check(t, s.Close())
				s = reopen()
				if s.backlog != nil && count(t, s, "backlog") > 0 {
					t.Fatalf("step %d: Close left a backlog", step)
				}
			}
		}
		check(t, s.keeper.flush())
		checkIndexes(t, s)
	})
}

func checkLookup(t *testing.T, s *Store, m *model, q Query) {
	t.Helper()
	got := must(s.Lookup(ctx, q))
	var tasks []call.Task
	for _, id := range q.Tasks {
		if task, ok := m.tasks[[2]string{q.Agent, id}]; ok {
			tasks = append(tasks, task)
		}
	}
	if !slices.Equal(got.Tasks, tasks) {
		t.Fatalf("tasks %+v, want %+v", got.Tasks, tasks)
	}
	want, ok := m.contexts[ownedContext{q.Owner, q.Context}]
	if c := got.Context; (c != nil) != ok || ok && (c.Owner != q.Owner || c.Upstream != want.Upstream || c.Memory != want.Memory) {
		t.Fatalf("context %+v, want %+v", c, want)
	}
	if ok {
		tasks = append(tasks, *got.Context)
	}
	holders := slices.Concat(q.Holders, got.Also)
	for _, task := range tasks {
		if task != nobodys(task) && (!slices.Contains(holders, task.Memory) || !slices.Contains(holders, task.Handle)) {
			t.Fatalf("%+v came without its marks", task)
		}
	}
	for _, holder := range holders {
		marks := slices.DeleteFunc(slices.Clone(got.Marks), func(mark call.Mark) bool { return mark.Holder != holder })
		if want := m.liveMarks(holder); len(marks)+len(want) > 0 && !reflect.DeepEqual(marks, want) {
			t.Fatalf("marks %+v, want %+v", marks, want)
		}
	}
}

func checkList(t *testing.T, s *Store, m *model, f TaskFilter) {
	t.Helper()
	want := map[call.Task]bool{}
	for _, task := range m.tasks {
		if task.Owner == f.Owner && task.State != "" && cmp.Or(f.Context, task.Context) == task.Context && cmp.Or(f.State, task.State) == task.State &&
			!task.Updated.Before(f.After) && (!f.Unended || !task.Ended) {
			want[task] = true
		}
	}
	var all []call.Task
	for more := true; more; more = f.Page != "" {
		tasks, next, total, err := s.ListTasks(ctx, f)
		check(t, err)
		if total != len(want) || len(tasks) > f.Size {
			t.Fatalf("%+v: %d tasks of %d, want %d in all", f, len(tasks), total, len(want))
		}
		all, f.Page = append(all, tasks...), next
	}
	for i, task := range all {
		if !want[task] || i > 0 && task.Updated.After(all[i-1].Updated) {
			t.Fatalf("%+v: task %d is %+v", f, i, task)
		}
		delete(want, task)
	}
	if len(want) > 0 {
		t.Fatalf("%+v: missing %+v", f, want)
	}
}

// checkIndexes compares the tables of SQLite that index tasks with the tasks. Retention relies on them being exact.
func checkIndexes(t *testing.T, s *Store) {
	t.Helper()
	if s.backlog == nil { // PostgreSQL has real indexes
		return
	}
	for table, entries := range map[string]string{
		"tasks_by_context": `SELECT context_key, owner, key FROM tasks WHERE void = 0 UNION SELECT upstream_key, owner, key FROM tasks WHERE void = 0`,
		"tasks_by_holder":  `SELECT owner, memory, key FROM tasks UNION SELECT owner, handle, key FROM tasks`,
	} {
		if got, want, missing := count(t, s, table), count(t, s, `(`+entries+`) e`), count(t, s, `(`+entries+` EXCEPT SELECT * FROM `+table+`) e`); got != want || missing > 0 {
			t.Errorf("%s has %d entries, want %d; it lacks %d", table, got, want, missing)
		}
	}
}
