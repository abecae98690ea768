package store

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/pgtest"
)

// A model is what Commit and Lookup promise, in the plainest terms.
type model struct {
	tasks    map[[2]string]call.Task
	contexts map[contextID]bool
	marks    map[markID]call.Mark
	counts   map[call.Key]int
}

func (m *model) commit(c Change) (err error) {
	for _, t := range c.Tasks {
		old, exists := m.tasks[[2]string{t.Agent, t.ID}]
		switch {
		case t.ID == "" || !exists:
			old = t
			m.contexts[contextID{string(t.Owner[:]), t.Context}] = true
		case old.Owner != t.Owner:
			err = ErrForeignTask
		default:
			if t.State != "" && old.State != "completed" && old.State != "failed" {
				old.State, old.Updated = t.State, t.Updated
			}
			old.Chain = cmp.Or(t.Chain, old.Chain)
		}
		if t.ID != "" {
			m.tasks[[2]string{t.Agent, t.ID}] = old
		}
	}
	for _, mark := range c.Marks {
		id := markID{mark.Holder, mark.Name}
		if old := m.marks[id]; old.Expires.After(mark.Expires) {
			mark.Expires = old.Expires
		}
		m.marks[id] = mark
	}
	return err
}

// Flushes, evictions and crashes come at random points, and none may show.
func TestStateMatchesModel(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		rng, now := rand.New(rand.NewPCG(1, 2)), time.Now().Truncate(time.Second)
		pick := func(options ...string) string { return options[rng.IntN(len(options))] }
		key := func(n int) call.Key { return call.Key{15: byte(2 + 2*rng.IntN(n))} } // all in one place of `owned`
		reopen := func() *Store {
			s := open(t, o)
			if s.memory != nil {
				s.memory.flushAt, s.memory.cacheSize = 1+rng.IntN(30), rng.IntN(20)
			}
			return s
		}
		s := reopen()
		m := model{map[[2]string]call.Task{}, map[contextID]bool{}, map[markID]call.Mark{}, map[call.Key]int{}}
		for step := range 1500 {
			agent, id, context := pick("a", "ab"), fmt.Sprint(pick("", "b", "\x00\xff"), step/100+rng.IntN(4)), fmt.Sprint("c", rng.IntN(2+step/50))
			switch n := rng.IntN(100); {
			case n < 45:
				var c Change
				for range rng.IntN(3) {
					c.Tasks = append(c.Tasks, call.Task{
						Agent: agent, ID: pick(id, id, id, ""), Owner: key(2), Context: context, Upstream: "up-" + context, Memory: key(9), Handle: key(9),
						Chain: pick("", "x", "y"), State: pick("", "working", "working", "input-required", "completed", "failed"), Updated: now.Add(time.Duration(step) * time.Second),
					})
				}
				for range rng.IntN(3) {
					c.Marks = append(c.Marks, call.Mark{Holder: key(8), Name: pick("", "p", "q"), Value: fmt.Append(nil, step), Expires: now.Add(time.Duration(2*rng.IntN(step/100+2)-3) * time.Hour)})
				}
				wantErr(t, s.Commit(ctx, c), m.commit(c))
			case n < 65:
				q := Query{Agent: agent, Tasks: []string{id}, Owner: key(2), Context: context}
				got := must(s.Lookup(ctx, q))
				if want, ok := m.tasks[[2]string{agent, id}]; ok != (len(got.Tasks) == 1) || ok && got.Tasks[0] != want {
					t.Fatalf("step %d: tasks %+v, want %+v", step, got.Tasks, want)
				}
				if c := got.Context; (c != nil) != m.contexts[contextID{string(q.Owner[:]), context}] || c != nil && (c.Owner != q.Owner || c.Upstream != "up-"+context) {
					t.Fatalf("step %d: context %+v for %+v", step, c, q)
				}
			case n < 85:
				holder := key(8)
				var want []call.Mark
				for _, id := range slices.SortedFunc(maps.Keys(m.marks), markID.compare) {
					if id.holder == holder && m.marks[id].Expires.After(now) {
						want = append(want, m.marks[id])
					}
				}
				if got := must(s.Lookup(ctx, Query{Holders: []call.Key{holder}})).Marks; !reflect.DeepEqual(got, want) {
					t.Fatalf("step %d: marks %+v, want %+v", step, got, want)
				}
			case n < 92:
				counter := key(3)
				m.counts[counter]++
				if got := must(s.Lookup(ctx, Query{Count: counter})).Count; got != m.counts[counter] {
					t.Fatalf("step %d: count %d, want %d", step, got, m.counts[counter])
				}
				check(t, commitCall(s, fmt.Sprint("counted", step)))
			case n < 98:
				checkList(t, s, &m, TaskFilter{Owner: key(2), Context: pick("", "", context), State: pick("", "working"), After: now.Add(time.Duration(rng.IntN(step+1)) * time.Second), Size: 1 + rng.IntN(9)})
			case n < 99:
				crash(s)
				s = reopen()
			default:
				check(t, s.Close())
				if s = reopen(); s.memory != nil && count(t, s, "backlog") > 0 {
					t.Fatalf("step %d: Close left a backlog", step)
				}
			}
		}
	})
}

func checkList(t *testing.T, s *Store, m *model, f TaskFilter) {
	t.Helper()
	want := map[call.Task]bool{}
	for _, task := range m.tasks {
		if task.Owner == f.Owner && task.State != "" && cmp.Or(f.Context, task.Context) == task.Context && cmp.Or(f.State, task.State) == task.State && !task.Updated.Before(f.After) {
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

func TestCrashInTheMiddleOfAFlush(t *testing.T) {
	const n = 3 * flushStep
	for rounds := range 8 {
		o := Options{Dir: t.TempDir(), Serving: true}
		s := open(t, o)
		var c Change
		for i := range n {
			c.Tasks = append(c.Tasks, call.Task{Agent: "a", ID: fmt.Sprint(i), Owner: call.Key{1}, Context: fmt.Sprint(i), State: "working"})
		}
		check(t, s.Commit(ctx, c))
		run, done := s.db.run, 0
		s.db.run = func(work []statement) error {
			if done++; done > rounds {
				return ErrClosed
			}
			return run(work)
		}
		check(t, s.Close())

		s = open(t, o)
		if _, _, total, err := s.ListTasks(ctx, TaskFilter{Owner: call.Key{1}}); total != n {
			t.Fatalf("after %d rounds: %d tasks, want %d (%v)", rounds, total, n, err)
		}
	}
}

func TestChangesDuringAFlushAreKept(t *testing.T) {
	o := Options{Dir: t.TempDir(), Serving: true}
	s := open(t, o)
	s.memory.flushAt = 2 * flushStep
	const callers, each = 64, 60
	var g errgroup.Group
	for caller := range callers {
		g.Go(func() (err error) {
			for i := 0; i < 2*each && err == nil; i++ {
				state := []string{"working", "completed"}[i/each]
				err = s.Commit(ctx, Change{
					Tasks: []call.Task{{Agent: "a", ID: fmt.Sprint(caller, i%each), Owner: call.Key{1}, State: state}},
					Marks: []call.Mark{{Holder: call.Key{byte(caller)}, Name: fmt.Sprint(i % each), Value: []byte(state)}},
				})
			}
			return err
		})
	}
	check(t, g.Wait())
	if count(t, s, "tasks") == 0 {
		t.Fatal("no flush took place")
	}
	check(t, s.Close())
	s = open(t, o)
	if _, _, total, err := s.ListTasks(ctx, TaskFilter{Owner: call.Key{1}, State: "completed"}); total != callers*each {
		t.Errorf("%d tasks are completed, want %d (%v)", total, callers*each, err)
	}
	if n := count(t, s, "marks WHERE value = CAST('completed' AS BLOB)"); n != callers*each {
		t.Errorf("%d marks have their newest value, want %d", n, callers*each)
	}
}

func TestRacersGetOneOwnerAndDistinctCounts(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		stores := []*Store{open(t, o)}
		if o.Database != "" {
			stores = append(stores, open(t, o))
		}
		const racers, tasks = 16, 25
		var wins [tasks]atomic.Int32
		var counted [racers*tasks + 1]atomic.Int32
		var g errgroup.Group
		for racer := range racers {
			g.Go(func() error {
				s, owner := stores[racer%len(stores)], call.Key{byte(racer)}
				for _, i := range rand.Perm(tasks) {
					id := fmt.Sprint(i)
					err := s.Commit(ctx, Change{Tasks: []call.Task{{Agent: "a", ID: id, Owner: owner, Memory: call.Key{1: 1}, Handle: call.Key{1: 2}}}, Marks: []call.Mark{{Holder: call.Key{byte(i)}}, {Holder: call.Key{byte(tasks - i)}}}})
					if err == nil {
						wins[i].Add(1)
					} else if !errors.Is(err, ErrForeignTask) {
						return err
					}
					found, lookupErr := stores[(racer+1)%len(stores)].Lookup(ctx, Query{Agent: "a", Tasks: []string{id}, Count: call.Key{99}, Holders: []call.Key{{byte(i)}}})
					if lookupErr != nil || len(found.Marks) != 1 || (found.Tasks[0].Owner == owner) != (err == nil) {
						return errors.Join(fmt.Errorf("found %+v", found), err, lookupErr)
					}
					counted[found.Count].Add(1)
				}
				return nil
			})
		}
		check(t, g.Wait())
		for i := range wins {
			if n := wins[i].Load(); n != 1 {
				t.Errorf("task %d went to %d owners", i, n)
			}
		}
		for i := 1; i < len(counted); i++ {
			if n := counted[i].Load(); n != 1 {
				t.Errorf("count %d was given out %d times", i, n)
			}
		}
	})
}

func TestACallIsThreeSharedRoundTrips(t *testing.T) {
	s := open(t, Options{Database: pgtest.URL(t), Secret: testSecret})
	var trips atomic.Int32
	run := s.db.run
	s.db.run = func(work []statement) error { trips.Add(1); return run(work) }
	call := func(id string) error {
		_, err := s.Lookup(ctx, Query{Agent: "a", Tasks: []string{id}, Context: "c", Holders: []call.Key{{1}, {2}}, Count: call.Key{3}})
		return errors.Join(err, commitCall(s, id), commitCall(s, id))
	}
	check(t, call("alone"))
	if n := trips.Swap(0); n != 3 {
		t.Errorf("one call made %d round trips", n)
	}
	var g errgroup.Group
	for i := range 32 {
		g.Go(func() error { return call(fmt.Sprint(i)) })
	}
	check(t, g.Wait())
	if n := trips.Load(); n >= 3*32 {
		t.Errorf("32 calls shared none of %d round trips", n)
	}
}

func TestBadInput(t *testing.T) {
	s := open(t, Options{Dir: t.TempDir(), Serving: true})
	wantErrText(t, s.Commit(ctx, Change{Marks: []call.Mark{{Name: strings.Repeat("x", 1025)}}}), "the limit is 1024")
	for _, page := range []string{"x", "AAAA", "' OR 1=1 --"} {
		_, _, _, err := s.ListTasks(ctx, TaskFilter{Page: page})
		wantErr(t, err, ErrBadPage)
	}
}
