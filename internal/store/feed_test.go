package store

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
)

func openServing(t *testing.T, o Options) *Store {
	s := openLog(t, o, 16)
	s.serving = true // for its leases, with no work in the background
	return s
}

func TestFeedGivesEachCallOnce(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		rng := rand.New(rand.NewPCG(3, 4))
		writers := []*Store{openServing(t, o), openServing(t, o)}
		reader := openLog(t, o, 16)
		given, want := map[string]int{}, map[string]int{}
		feed := &Feed{Cursor: Cursor{}, Pause: func() error { return nil }, Give: func(r *audit.Record) error {
			if _, again := given[r.Call]; again {
				t.Fatalf("%s is given twice", r.Call)
			}
			given[r.Call] = r.Status
			return nil
		}}
		var open [2][]*audit.Record
		for step := range 400 {
			i := rng.IntN(2)
			s := writers[i]
			switch n := rng.IntN(100); {
			case n < 35:
				r := &audit.Record{Call: fmt.Sprint(step), Time: time.Now(), Decision: audit.Allow}
				if n < 10 { // it spends, so its first record is in the process's other chain
					check(t, s.Put(ctx, Doc{Kind: "k", Key: r.Call}, r))
				}
				if n > 4 {
					r.State = "working"
					check(t, s.Commit(ctx, Change{Record: r}))
				}
				open[i] = append(open[i], r)
			case n < 65 && len(open[i]) > 0:
				at := rng.IntN(len(open[i]))
				r := open[i][at]
				open[i], r.Status, want[r.Call] = slices.Delete(open[i], at, at+1), 200, 200
				check(t, s.Commit(ctx, Change{Record: r}))
				r.Status, r.Amends = 499, true
				check(t, s.Commit(ctx, Change{Record: r}))
			case n < 70:
				check(t, s.Checkpoint(ctx))
			case n < 73: // it dies, and its leases lapse
				check(t, s.renewLeases(ctx, time.Now().Add(-leaseLife)))
				for _, r := range open[i] {
					want[r.Call] = 0
				}
				writers[i], open[i] = openServing(t, o), nil
			default:
				check(t, reader.CheckCursor(ctx, feed.Cursor))
				check(t, reader.CatchUp(ctx, feed))
				if !maps.Equal(given, want) {
					t.Fatalf("step %d: given %v, want %v", step, given, want)
				}
			}
		}
	})
}

func TestCursorOutlivesRetentionButNotARestore(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		var log logBuffer
		o.Retention, o.Log = time.Hour, log.logger()
		s, given := openLog(t, o, 2), 0
		feed := &Feed{Cursor: Cursor{}, Pause: func() error { return nil }, Give: func(*audit.Record) error { given++; return nil }}
		writeLog(t, s, 1, 2)
		check(t, s.CatchUp(ctx, feed))
		writeLog(t, s, 3, 4)
		check(t, s.Checkpoint(ctx))
		check(t, s.pruneLog(ctx, time.Now().Add(2*time.Hour)))
		writeLog(t, s, 5, 6)
		check(t, s.CheckCursor(ctx, feed.Cursor))
		check(t, s.CatchUp(ctx, feed))
		if given != 4 || !strings.Contains(log.String(), "pruned records before the cursor") {
			t.Errorf("%d calls were given, and the log says: %s", given, log.String())
		}
		exec(t, s, `DELETE FROM audit_batches WHERE first = $1`, int64(audit.At(1, 6)))
		wantErr(t, s.CheckCursor(ctx, feed.Cursor), ErrOtherLog)
	})
}

func TestAPartHasEveryCallSinceAndShowsTampering(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		rng, start := rand.New(rand.NewPCG(5, 6)), time.Now().Add(-time.Minute)
		writers := []*Store{openLog(t, o, 5), openLog(t, o, 5), openLog(t, o, 5)}
		began := map[string]time.Time{}
		for i := range 40 { // some have begun long before they are recorded
			r := &audit.Record{Call: fmt.Sprintf("call%02d", i), Time: start.Add(time.Duration(i-10*rng.IntN(5)/4) * time.Second), Status: 200}
			began[r.Call] = r.Time
			check(t, writers[rng.IntN(3)].Commit(ctx, Change{Record: r}))
			if i%4 == 0 {
				check(t, writers[0].Checkpoint(ctx))
			}
		}
		var whole bytes.Buffer
		check(t, writers[0].Export(ctx, &whole))
		verifyLines := func(lines []string) error {
			_, err := audit.VerifyExport(strings.NewReader(strings.Join(lines, "")), must(verifier(whole.String())))
			return err
		}
		for _, seconds := range []int{-20, 3, 17, 30, 39, 100} {
			since := start.Add(time.Duration(seconds) * time.Second)
			var part bytes.Buffer
			check(t, writers[1].ExportSince(ctx, &part, since))
			for call, at := range began {
				if has := strings.Contains(part.String(), `"`+call+`"`); !has && !at.Before(since) || has && at.Before(since.Add(-10*time.Second)) {
					t.Errorf("since %d s: %s is in the part: %v", seconds, call, has)
				}
			}
			lines := slices.Collect(strings.Lines(part.String()))
			check(t, verifyLines(lines))
			for i := range lines {
				if isWhole := i == 0 && seconds < 0; verifyLines(slices.Delete(slices.Clone(lines), i, i+1)) == nil && !isWhole {
					t.Errorf("since %d s: it verifies without line %d", seconds, i+1)
				}
			}
		}
	})
}

func TestCapturesGoWithRetention(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		s, now := openLog(t, o, 8), time.Now()
		for i := range 150 {
			check(t, s.Commit(ctx, Change{Capture: &Capture{Call: fmt.Sprint(i), Time: now.Add(-time.Duration(i) * time.Hour), Request: []byte("pay")}}))
		}
		check(t, s.pruneCaptures(ctx, now))
		must(s.Captured(ctx, "149"))
		s.retention = 90 * time.Minute // set after they were kept
		check(t, s.pruneCaptures(ctx, now))
		if got := must(s.Captured(ctx, "1")); string(got) != "pay" || count(t, s, "docs") != 2 {
			t.Errorf("%d are left, one with %q", count(t, s, "docs"), got)
		}
	})
}

func TestFollow(t *testing.T) {
	both(t, func(t *testing.T, o Options) {
		s := openLog(t, o, 4)
		writeLog(t, s, 1, 3)
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		var got []string
		wrote := false
		feed := &Feed{Filter: audit.Filter{Subject: "alice", Last: 2}, Cursor: Cursor{}, Give: func(r *audit.Record) error {
			if got = append(got, r.Call); len(got) == 4 {
				cancel()
			}
			return nil
		}, Pause: func() error {
			if !wrote {
				check(t, s.Commit(ctx, Change{Record: &audit.Record{Subject: "alice", Status: 200, Amends: true}}))
				check(t, s.Commit(ctx, Change{Record: &audit.Record{Subject: "bob", Status: 200}}))
				writeLog(t, s, 4, 4)
				writeLog(t, openLog(t, o, 4), 5, 5)
			}
			wrote = true
			return nil
		}}
		check(t, s.GivePast(ctx, feed))
		wantErr(t, s.Follow(ctx, feed), context.Canceled)
		if slices.Sort(got); strings.Join(got, " ") != "call02 call03 call04 call05" {
			t.Errorf("followed %v", got)
		}
	})
}
