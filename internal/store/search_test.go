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

	"github.com/hopguard/hopguard/internal/audit"
)

// Calls end out of order, in other blocks and by other writers, and change
// their decision as they do. Each search must agree with a plain scan.
func TestSearchMatchesAScan(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		rng, start := rand.New(rand.NewPCG(3, 4)), time.Now().UTC()
		pick := func(options ...string) string { return options[rng.IntN(len(options))] }
		writers := []*Store{openLog(t, o, 16), openLog(t, o, 16)}
		var calls []*audit.Record
		var running []int
		for i := range 600 {
			if len(running) > 0 && rng.IntN(5) < 2 {
				n := max(0, len(running)-1-int(rng.ExpFloat64()*rng.ExpFloat64()*3))
				r := calls[running[n]]
				r.Status, r.Task, r.Decision, r.Reason = 200, pick("t1", "t2", "t3"), pick(audit.Allow, audit.Allow, audit.Deny, audit.Hold), pick("", "upstream_failed")
				check(t, writers[max(running[n]%2, i/300)].Commit(ctx, Change{Record: r}))
				if r.Decision != audit.Hold { // that one may yet be released
					running = slices.Delete(running, n, n+1)
				}
			} else {
				r := &audit.Record{
					Call: fmt.Sprint("call", i), Chain: fmt.Sprint("chain", i/20), Time: start.Add(time.Duration(i*1000+rng.IntN(9)*1000_000) * time.Microsecond / 100),
					Subject: pick("alice", "bob", "carol"), Caller: pick("", "a"), Agent: pick("a", "b"), Operation: pick("SendMessage", "GetTask", "Revoke"), Decision: audit.Allow,
					Kind: pick(audit.KindCall, audit.KindCall, audit.KindAction), Tool: pick("", "", "read", "send"), Count: rng.IntN(3) * rng.IntN(200),
				}
				check(t, writers[len(calls)%2].Commit(ctx, Change{Record: r}))
				running, calls = append(running, len(calls)), append(calls, r)
			}
			if rng.IntN(25) == 0 {
				check(t, writers[0].signBlocks(ctx, rng.IntN(2) == 0))
			}
		}
		slices.SortFunc(calls, func(a, b *audit.Record) int { return a.Time.Compare(b.Time) })
		someTime := func() time.Time {
			return []time.Time{{}, {}, calls[rng.IntN(len(calls))].Time}[rng.IntN(3)]
		}
		for range 300 {
			f := audit.Filter{
				Subject: pick("", "", "alice"), Agent: pick("", "", "b"), Decision: pick("", audit.Allow, audit.Deny), Reason: pick("", "", "", "upstream_failed"),
				Task: pick("", "", "", "t1"), Chain: pick("", "", "", "", "chain7"), ID: pick("", "", "", "", "", "t2", "chain9", calls[9].Call),
				Since: someTime(), Until: someTime(), Last: []int{0, 0, 1, 30}[rng.IntN(4)], First: []int{0, 0, 1, 30}[rng.IntN(4)],
				Caller: pick("", "", "a", audit.None), Tool: pick("", "", "read", audit.None), OnlyCalls: rng.IntN(3) == 0,
			}
			var want []*audit.Record
			for _, r := range calls {
				if f.Match(r) {
					want = append(want, r)
				}
			}
			if f.Countable() {
				got := map[[3]string]audit.Counts{}
				for _, e := range must(writers[0].Edges(ctx, f)) {
					got[[3]string{e.Caller, e.Agent, e.Tool}] = e.Counts
				}
				if !maps.Equal(got, countByHand(want)) {
					t.Fatalf("%+v: counted %v, want %v", f, got, countByHand(want))
				}
			}
			if f.Last > 0 {
				want = want[max(0, len(want)-f.Last):]
			} else if f.First > 0 {
				want = want[:min(f.First, len(want))]
			}
			if got := list(t, writers[1], f); !reflect.DeepEqual(got, want) {
				t.Fatalf("%+v: got %d calls, want %d", f, len(got), len(want))
			}
		}
		for _, id := range []string{"t1", "chain9", calls[9].Call, calls[len(calls)-1].Call, "unknown"} {
			var chains []string
			var want []*audit.Record
			for _, r := range calls {
				if (&audit.Filter{ID: id}).Match(r) && !slices.Contains(chains, r.Chain) {
					chains = append(chains, r.Chain)
					want = append(want, slices.DeleteFunc(slices.Clone(calls), func(other *audit.Record) bool { return other.Chain != r.Chain })...)
				}
			}
			if got := must(writers[0].Chains(ctx, id)); !reflect.DeepEqual(got, want) {
				t.Errorf("the chains of %s have %d calls, want %d", id, len(got), len(want))
			}
		}
		must(verify(writers[0], ""))
		if report := must(verifyExport(writers[0])); report.Records != 600 || report.Writers != 2 {
			t.Errorf("verified %+v", report)
		}
	})
}

func countByHand(calls []*audit.Record) map[[3]string]audit.Counts {
	counts := map[[3]string]audit.Counts{}
	for _, r := range calls {
		if !r.IsCall() {
			continue
		}
		names, n := [3]string{cmp.Or(r.Caller, audit.None), r.Agent, cmp.Or(r.Tool, audit.None)}, r.Calls()
		counts[names] = counts[names].Plus(map[string]audit.Counts{audit.Allow: {Allowed: n}, audit.Deny: {Refused: n}, audit.Hold: {Held: n}}[r.Decision])
	}
	return counts
}

func TestAFilterSelectsByCallerAndTool(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		s := openLog(t, o, 2)
		for _, r := range []audit.Record{{Call: "a"}, {Call: "b", Caller: "travel"}, {Call: "c", Caller: "travel", Tool: "send"}, {Call: "d", Kind: audit.KindAction}} {
			check(t, s.Commit(ctx, Change{Record: &r}))
		}
		check(t, s.Checkpoint(ctx))
		for want, f := range map[string]audit.Filter{
			"bc": {Caller: "travel"}, "c": {Tool: "send"}, "b": {Caller: "travel", Tool: audit.None}, "ad": {Caller: audit.None}, "abc": {OnlyCalls: true},
		} {
			got := ""
			for _, r := range list(t, s, f) {
				got += r.Call
			}
			if got != want {
				t.Errorf("%+v found %q, want %q", f, got, want)
			}
		}
	})
}

// The record of a call that spends is stored with documents, and so in another chain than its outcome.
func TestLastRecordOfACallInTwoChains(t *testing.T) {
	for _, blockSize := range []int{2, 100} {
		t.Run(fmt.Sprint(blockSize), func(t *testing.T) { both(t, lastRecordInTwoChains(blockSize)) })
	}
}

func lastRecordInTwoChains(blockSize int) func(*testing.T, Options) {
	return func(t *testing.T, o Options) {
		s := openLog(t, o, blockSize)
		check(t, s.Commit(ctx, Change{Record: &audit.Record{Kind: audit.KindAction}})) // so that this chain is the older
		r := audit.Record{Call: "c", Chain: "c", Time: time.Now(), Agent: "bank", Decision: audit.Allow}
		check(t, s.Put(ctx, Doc{Kind: "k", Key: "k"}, &r))
		wantLast := func() {
			t.Helper()
			for _, got := range [][]*audit.Record{list(t, s, audit.Filter{Agent: "bank"}), list(t, s, audit.Filter{Agent: "bank", Decision: audit.Allow}), must(s.Chains(ctx, "c"))} {
				if len(got) != 1 || got[0].State != r.State || got[0].Status != r.Status {
					t.Fatalf("in blocks of %d, got %d records, the first %+v; want %+v", blockSize, len(got), got[0], r)
				}
			}
		}
		r.Task, r.State = "t", "working"
		check(t, s.Commit(ctx, Change{Record: &r}))
		wantLast()
		r.State, r.Status = "completed", 200
		check(t, s.Commit(ctx, Change{Record: &r}))
		wantLast()
		check(t, s.Checkpoint(ctx))
		wantLast()
		if edges := must(s.Edges(ctx, audit.Filter{Agent: "bank"})); len(edges) != 1 || edges[0].Allowed != 1 {
			t.Errorf("in blocks of %d, counted %+v", blockSize, edges)
		}
		must(verify(s, ""))
	}
}
