package store

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/sources"
)

func manyTools(server string) sources.Set {
	var names []string
	for i := range 1000 {
		names = append(names, fmt.Sprint(server, "/tool-", i))
	}
	return sources.Of(names...)
}

func TestALongSetIsStoredOnceAndReadWhole(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		s, set := openLog(t, o, 100), manyTools("mail")
		task := aliceTask("t", "c", "working", "M", "H")
		for range 3 {
			check(t, s.Commit(ctx, Change{Record: &audit.Record{Sources: set, Status: 200}, Tasks: []call.Task{task}, Marks: []call.Mark{{Holder: task.Memory, Name: "taint", Sources: set}}}))
		}
		check(t, s.Put(ctx, Doc{Kind: "k", Key: "k"}, &audit.Record{Sources: manyTools("crm"), Status: 200}))
		check(t, s.Close())

		s = openLog(t, o, 100)
		for _, q := range []Query{{Holders: []call.Key{task.Memory}}, {Agent: "a", Tasks: []string{"t"}}} {
			if marks := must(s.Lookup(ctx, q)).Marks; len(marks) != 1 || marks[0].Sources != set || marks[0].Value != nil {
				t.Errorf("%+v finds %.200v", q, marks)
			}
		}
		records := list(t, s, audit.Filter{})
		if len(records) != 4 || !slices.Equal(records[0].Taint, set.List()) || !slices.Equal(records[3].Taint, manyTools("crm").List()) || count(t, s, "source_sets") != 2 {
			t.Fatalf("%d records, and %d sets", len(records), count(t, s, "source_sets"))
		}
		must(verify(s, ""))
		must(verifyExport(s))
		var export bytes.Buffer
		check(t, s.Export(ctx, &export))
		_, err := audit.VerifyExport(strings.NewReader(strings.Replace(export.String(), `"mail/tool-7",`, "", 1)), must(verifier("")))
		wantErrText(t, err, "is not what was written")

		for _, tampering := range []string{`UPDATE source_sets SET names = digest`, `DELETE FROM source_sets`} {
			exec(t, s, tampering)
			s.sets = newSetCaches()
			_, err = s.Lookup(ctx, Query{Holders: []call.Key{task.Memory}})
			wantErrText(t, err, "was edited or removed")
			_, err = verify(s, "")
			wantErrText(t, err, "was edited or removed")
		}
	})
}

func TestRetentionTakesOnlySetsThatNothingRefersTo(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		o.Retention = time.Minute
		s := openLog(t, o, 100)
		mark := func(name string) call.Mark { return call.Mark{Holder: alice, Name: name, Sources: manyTools(name)} }
		check(t, s.Commit(ctx, Change{Marks: []call.Mark{mark("kept"), mark("gone")}}))
		check(t, s.Commit(ctx, Change{Marks: []call.Mark{{Holder: alice, Name: "gone", Covered: true}}}))
		check(t, s.keeper.flush())
		exec(t, s, `UPDATE source_sets SET used = used - $1`, int64(10*time.Hour))
		check(t, s.Commit(ctx, Change{Record: &audit.Record{Time: time.Now().Add(-5 * time.Hour), Sources: manyTools("recorded"), Status: 200}}))
		exec(t, s, `UPDATE source_sets SET used = used - $1`, int64(5*time.Hour))

		check(t, s.pruneSets(ctx))
		s.sets = newSetCaches()
		if marks := must(s.Lookup(ctx, Query{Holders: []call.Key{alice}})).Marks; len(marks) != 1 || marks[0].Sources != manyTools("kept") || count(t, s, "source_sets") != 2 {
			t.Errorf("%d marks and %d sets are left", len(marks), count(t, s, "source_sets"))
		}
		must(verify(s, ""))
	})
}

func TestACoveredMarkStaysAwayUntilItIsStoredAgain(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		s := open(t, o)
		for step := range 64 { // each bit says what comes next, so that every order of layers is met
			covered := step&1 != 0
			check(t, s.Commit(ctx, Change{Marks: []call.Mark{{Holder: alice, Name: "m", Covered: !covered}, {Holder: alice, Name: "m", Covered: covered}}}))
			if step&2 != 0 || step&4 != 0 && covered {
				check(t, s.keeper.flush())
			}
			if step&24 == 24 {
				crash(s)
				s = open(t, o)
			}
			if marks := must(s.Lookup(ctx, Query{Holders: []call.Key{alice}})).Marks; covered != (len(marks) == 0) {
				t.Fatalf("step %d finds %v", step, marks)
			}
		}
	})
}
