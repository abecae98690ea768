package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/pgtest"
)

func TestCrashInTheMiddleOfAFlush(t *testing.T) {
	const n = 3 * flushStep
	for rounds := range 11 {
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
		checkIndexes(t, s)
	}
}

func TestChangesDuringAFlushAreKept(t *testing.T) {
	o := Options{Dir: t.TempDir()}
	s := open(t, o)
	s.backlog.flushAt = 2 * flushStep * taskOverhead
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

func TestRacersForANewContextLeaveOneOwner(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		stores := []*Store{open(t, o)}
		if o.Database != "" {
			stores = append(stores, open(t, o), open(t, o))
		}
		for round := range 60 {
			context := fmt.Sprint("context-", round)
			var g errgroup.Group
			for racer := range 3 {
				g.Go(func() error {
					return stores[racer%len(stores)].Commit(ctx, Change{Tasks: []call.Task{{
						Agent: "a", ID: fmt.Sprint(context, racer), Owner: call.Key{1, byte(racer)}, Context: context, NewContext: true,
					}}})
				})
			}
			check(t, g.Wait())
			owners := 0
			for racer := range 3 {
				if must(stores[0].Lookup(ctx, Query{Agent: "a", Owner: call.Key{1, byte(racer)}, Context: context})).Context != nil {
					owners++
				}
			}
			if owners != 1 {
				t.Fatalf("%s has %d owners", context, owners)
			}
		}
	})
}

// A call that sees a taint does not store it again. If the first commit then
// failed, that call's output would have left with no taint on disk.
func TestMarkIsNotSeenBeforeItsCommit(t *testing.T) {
	s := open(t, Options{Dir: t.TempDir(), Serving: true})
	holder := Query{Holders: []call.Key{{1}}}
	must(s.Lookup(ctx, holder))
	run, syncing, fail := s.db.run, make(chan struct{}), make(chan struct{})
	s.db.run = func([]statement) error {
		s.db.run = run
		close(syncing)
		<-fail
		return errors.New("the disk failed")
	}
	var g errgroup.Group
	g.Go(func() error { return s.Commit(ctx, Change{Marks: []call.Mark{{Holder: call.Key{1}, Name: "taint"}}}) })
	<-syncing
	during := must(s.Lookup(ctx, holder))
	close(fail)
	wantErrText(t, g.Wait(), "the disk failed")
	if after := must(s.Lookup(ctx, holder)); len(during.Marks)+len(after.Marks) > 0 {
		t.Errorf("a mark that was never stored was seen: %+v during the commit, %+v after it", during.Marks, after.Marks)
	}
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
