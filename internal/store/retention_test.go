package store

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hopguard/hopguard/internal/call"
)

var alice, bob = call.Key{'a'}, call.Key{'b'}

// holder is a key that reads as its name in a failure.
func holder(name string) call.Key { return toKey([]byte(name)) }

// aliceTask has ended if its state is "done".
func aliceTask(id, context, state, memory, handle string) call.Task {
	return call.Task{Agent: "a", ID: id, Owner: alice, Context: context, State: state, Ended: state == "done", Memory: holder(memory), Handle: holder(handle)}
}

// commitAt stores tasks as if at another time, with a mark on each of their holders.
func commitAt(s *Store, at time.Time, tasks ...call.Task) error {
	r := new(request)
	for _, t := range tasks {
		r.tasks = append(r.tasks, taskWrite{row: newTaskRow(t, at.UnixMicro())})
		r.marks = append(r.marks, s.newMarkRow(call.Mark{Holder: t.Memory, Name: "taint"}, nil), s.newMarkRow(call.Mark{Holder: t.Handle, Name: "taint"}, nil))
	}
	return s.keeper.do(r)
}

// left names those of the tasks, contexts and holders that a lookup still finds.
func left(s *Store, names string) string {
	return strings.Join(slices.DeleteFunc(strings.Fields(names), func(name string) bool {
		found := must(s.Lookup(ctx, Query{Agent: "a", Tasks: []string{name}, Owner: alice, Context: name, Holders: []call.Key{holder(name)}}))
		return len(found.Tasks)+len(found.Marks) == 0 && found.Context == nil
	}), " ")
}

func openPruning(t *testing.T, o Options, retention time.Duration) *Store {
	o.Serving, o.Retention = false, retention // so that only the test prunes
	return open(t, o)
}

func TestRetentionOfTasksAndContexts(t *testing.T) {
	taken := aliceTask("t", "bobs", "working", "bobs-M", "bobs-H")
	taken.Owner, taken.Claim = bob, call.Take
	lost := aliceTask("", "c", "", "bobs-M", "bobs-H")
	lost.Owner, lost.NewContext = bob, true
	future := aliceTask("t", "c", "done", "M", "H")
	future.Updated = time.Now().Add(100 * time.Hour)

	type step struct {
		after time.Duration
		tasks []call.Task
		want  string
	}
	one := func(t call.Task) []call.Task { return []call.Task{t} }
	const minute, hour = time.Minute, time.Hour
	// Retention is ten minutes. Each step commits its tasks and then prunes.
	cases := map[string][]step{
		"an ended task, and then its context": {
			{0, one(aliceTask("t", "c", "done", "M", "H")), "t c M H"}, {9 * minute, nil, "t c M H"}, {11 * minute, nil, "c M"}, {119 * minute, nil, "c M"}, {121 * minute, nil, ""},
		},
		"both at once":              {{0, one(aliceTask("t", "c", "done", "M", "H")), "t c M H"}, {3 * hour, nil, ""}},
		"a handle that is a memory": {{0, one(aliceTask("t", "c", "done", "M", "M")), "t c M"}, {hour, nil, "c M"}, {3 * hour, nil, ""}},
		"an id on a plain message":  {{0, one(aliceTask("t", "c", "", "M", "H")), "t c M H"}, {hour, nil, "c M"}},
		"the agent's clock":         {{0, one(future), "t c M H"}, {hour, nil, "c M"}},
		"a task that has not ended": {
			{0, []call.Task{aliceTask("", "c", "", "M", "M"), aliceTask("t", "c", "working", "M", "H")}, "t c M H"}, {100 * hour, nil, "t c M H"},
			{101 * hour, one(aliceTask("t", "c", "done", "M", "H")), "t c M H"}, {102 * hour, nil, "c M"}, {104 * hour, nil, ""},
		},
		"a context in use": {
			{0, one(aliceTask("t", "c", "done", "M", "M")), "t c M"}, {90 * minute, one(aliceTask("", "c", "", "M", "M")), "c M"}, {3 * hour, nil, "c M"}, {4 * hour, nil, ""},
		},
		"a memory that two contexts share": {
			{0, []call.Task{aliceTask("t", "c", "done", "M", "M"), aliceTask("t2", "c2", "working", "M", "H")}, "t t2 c c2 M H"}, {3 * hour, nil, "t2 c2 M H"},
		},
		"a handle that two tasks share": {
			{0, []call.Task{aliceTask("t", "c", "done", "M", "H"), aliceTask("t2", "c", "working", "M", "H")}, "t t2 c M H"}, {3 * hour, nil, "t2 c M H"},
		},
		"the context of a task that was taken": {
			{0, []call.Task{aliceTask("t", "c", "working", "M", "M"), taken}, "t c M"}, {hour, nil, "t c M"}, {3 * hour, nil, "t"},
		},
		"a task that is nobody's": {{0, []call.Task{aliceTask("t", "c", "working", "M", "H"), lost}, "t M H"}, {hour, nil, "t M H"}, {3 * hour, nil, ""}},
	}
	both(t, func(t *testing.T, o Options) {
		s, start := openPruning(t, o, 10*time.Minute), time.Now()
		for name, steps := range cases {
			for _, step := range steps {
				check(t, commitAt(s, start.Add(step.after), step.tasks...))
				before, pruned := left(s, "t t2 c c2"), must(s.Lookup(ctx, Query{Agent: "a", Context: "c"})).Pruned
				check(t, s.pruneTasks(ctx, start.Add(step.after)))
				if got := left(s, "t t2 c c2 M H"); got != step.want {
					t.Errorf("%s: after %v there is %q, want %q", name, step.after, got, step.want)
				}
				// The clock goes back between cases, and Pruned must change all the same.
				if now := must(s.Lookup(ctx, Query{Agent: "a", Tasks: []string{"t"}})).Pruned; now.After(pruned) != (left(s, "t t2 c c2") != before) {
					t.Errorf("%s: after %v, Pruned went from %v to %v", name, step.after, pruned, now)
				}
			}
			checkIndexes(t, s)
			check(t, s.keeper.prune([]statement{{sql: `DELETE FROM tasks`}, {sql: `DELETE FROM marks`}}, []call.Key{holder("M"), holder("H")}))
		}
		if pruned := must(s.Lookup(ctx, Query{Agent: "other", Context: "c"})).Pruned; !pruned.IsZero() {
			t.Errorf("an agent with no tasks had one pruned at %v", pruned)
		}
	})
}

func TestWithoutRetentionNoTaskGoes(t *testing.T) {
	s := openPruning(t, Options{Dir: t.TempDir()}, 0)
	check(t, commitAt(s, time.Unix(1, 0), aliceTask("t", "c", "done", "M", "H")))
	check(t, s.pruneTasks(ctx, time.Now()))
	if got := left(s, "t c M H"); got != "t c M H" {
		t.Errorf("there is only %q", got)
	}
}

// A commit lands between retention's reading of a context and its deletion.
func TestContextThatIsUsedAtTheLastMomentKeepsItsTaint(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		s, now := openPruning(t, o, time.Hour), time.Now()
		for i, id := range []string{"", "a new task"} {
			context, memory := fmt.Sprint("c", i), fmt.Sprint("M", i)
			check(t, commitAt(s, now.Add(-3*time.Hour), aliceTask("", context, "", memory, memory)))
			check(t, s.keeper.flush())
			before := now.Add(-contextLife).UnixMicro()
			check(t, s.eachPage(ctx, unusedContexts, before, func(rows []*taskRow) error {
				check(t, s.Commit(ctx, Change{Tasks: []call.Task{aliceTask(id, context, "", memory, "H")}}))
				return s.deleteRows(rows, unusedContexts, before, now)
			}))
			if s.backlog != nil {
				crash(s)
				s = openPruning(t, o, time.Hour)
			}
			if got := left(s, context+" "+memory); got != context+" "+memory {
				t.Errorf("after a commit of %q there is only %q", id, got)
			}
		}
	})
}

// On SQLite the deletion sees only the tables, so no commit may slip into the backlog just before it.
func TestNoCommitReturnsDuringADeletion(t *testing.T) {
	s := openPruning(t, Options{Dir: t.TempDir()}, time.Hour)
	check(t, commitAt(s, time.Unix(1, 0), aliceTask("", "c", "", "M", "M")))
	run, committed := s.db.run, make(chan error, 1)
	s.db.run = func(work []statement) error {
		if strings.HasPrefix(work[0].sql, "DELETE FROM tasks") {
			go func() {
				committed <- s.Commit(ctx, Change{Tasks: []call.Task{aliceTask("t", "c", "working", "M", "H")}})
			}()
			time.Sleep(100 * time.Millisecond)
			if len(committed) > 0 {
				t.Error("a task was stored in a context that was then deleted with its taint")
			}
		}
		return run(work)
	}
	check(t, s.pruneTasks(ctx, time.Now()))
	check(t, <-committed)
}

// Callers do as the proxy does: they look a context up, and commit it again with the marks that they found.
func TestRetentionRacesWithCalls(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		pruner := openPruning(t, o, time.Hour)
		s := pruner
		if o.Database != "" {
			s = openPruning(t, o, time.Hour)
		}
		for round := range 25 {
			var old []call.Task
			for i := range 16 {
				name := fmt.Sprint(round, "-", i)
				old = append(old, aliceTask([]string{"", name}[i%2], name, "done", name, name))
			}
			check(t, commitAt(s, time.Now().Add(-3*time.Hour), old...))
			var g errgroup.Group
			g.Go(func() error { return pruner.pruneTasks(ctx, time.Now()) })
			for i, task := range old {
				g.Go(func() error {
					time.Sleep(time.Duration(i*round) * 50 * time.Microsecond)
					return useContext(s, task)
				})
			}
			check(t, g.Wait())
			for _, task := range old {
				if found := must(s.Lookup(ctx, Query{Agent: "a", Owner: alice, Context: task.Context})); found.Context != nil && len(found.Marks) == 0 {
					t.Fatalf("context %s outlived its taint", task.Context)
				}
			}
		}
	})
}

func useContext(s *Store, t call.Task) error {
	found, err := s.Lookup(ctx, Query{Agent: "a", Owner: alice, Context: t.Context})
	switch {
	case err != nil:
		return err
	case found.Context == nil && found.Pruned.IsZero():
		return fmt.Errorf("context %s is gone, and Pruned does not say so", t.Context)
	case found.Context == nil:
		return nil
	case len(found.Marks) == 0:
		return fmt.Errorf("context %s was found without its taint", t.Context)
	}
	t.ID = "new-" + t.Context
	return s.Commit(ctx, Change{Tasks: []call.Task{t}, Marks: found.Marks})
}
