package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/hopguard/hopguard/e2e/harness"
)

func TestFormat1StoreOpensWhole(t *testing.T) {
	eachFormat1World(t, func(t *testing.T, w *format1World) {
		w.restore(t, "")
		w.travel.SetCard(w.card("travel", "changed since"))
		w.Start()
		for _, part := range []struct {
			name  string
			check func(*testing.T)
		}{
			// Taint comes before the calls that would taint the same users anew.
			{"holds", w.checkHolds}, {"taint", w.checkTaint}, {"owners", w.checkOwners}, {"contexts", w.checkContexts},
			{"pins", w.checkPins}, {"keys", w.checkKeys}, {"notification", w.checkNotification}, {"log", w.checkLog},
		} {
			t.Run(part.name, part.check)
		}
	})
}

func (w *format1World) checkHolds(t *testing.T) {
	w.As("mallory", "payments").Get(w.PendingHold).Refused(t, 200, "not_found")
	w.As("frank", "payments").Get(w.UsedHold).OK(t)
	// An approval that was not used is asked for again, since a store from a backup may not know that it was.
	for i, hold := range []struct{ user, id string }{{"erin", w.ApprovedHold}, {"dave", w.PendingHold}} {
		w.As(hold.user, "payments").Get(hold.id).OK(t)
		auditWant(t, w.Run("approvals", "show", hold.id), "pay "+hold.user, "pending")
		if paid := w.paid(); len(paid) > i {
			t.Fatalf("payments got %q before it was approved", paid)
		}
		w.Run("approvals", "approve", hold.id)
		w.As(hold.user, "payments").Get(hold.id).OK(t)
		harness.Eventually(t, "the approved message is sent", func() bool { return len(w.paid()) > i })
	}
	if paid := w.paid(); !slices.Equal(paid, []string{"pay erin", "pay dave"}) {
		t.Errorf("payments got %q", paid)
	}
	if !slices.ContainsFunc(w.payments.Calls(), func(c *harness.Call) bool { return c.TaskID == w.UsedTask }) {
		t.Error("a poll of the used hold did not lead to its task")
	}
}

func (w *format1World) paid() (texts []string) {
	for _, c := range w.payments.Calls() {
		if c.Text != "" {
			texts = append(texts, c.Text)
		}
	}
	return texts
}

func (w *format1World) checkTaint(t *testing.T) {
	w.As("carol", "travel").Resume(w.CarolTask, "go on").OK(t)
	w.payments.Reset()
	for name, caller := range map[string]harness.Caller{
		"alice": w.As("alice", "payments"), "bob": w.As("bob", "payments"), "travel": w.Caller("payments", w.travel.Last(t).Token),
	} {
		if r := w.Record(caller.Send("pay").OK(t).Call); r.Decision != "hold" || !slices.Contains(r.Taint, "hotels") {
			t.Errorf("%s has lost the taint: %s", name, r.Raw)
		}
	}
	w.payments.NeverReached(t)
	w.As("mallory", "payments").Send("pay").OK(t)
	w.payments.Last(t)
}

func (w *format1World) checkOwners(t *testing.T) {
	for user, task := range map[string]string{"alice": w.AliceTask, "bob": w.BobTask} {
		w.hotels.Reset()
		w.As("mallory", "hotels").Get(task).Refused(t, 200, "not_found")
		w.hotels.NeverReached(t)
		owner := w.As(user, "hotels")
		owner.Get(task).OK(t)
		if list := owner.RPC("ListTasks", `{}`).OK(t); !strings.Contains(string(list.Body), task) {
			t.Errorf("%s's list lacks %s: %s", user, task, list)
		}
	}
}

func (w *format1World) checkContexts(t *testing.T) {
	sent := func(user, context string) string {
		w.As(user, "hotels").Send("more", `"contextId":`+harness.Quote(context)).OK(t)
		return w.hotels.Last(t).ContextID
	}
	for context, upstream := range map[string]string{w.AliceContext: w.AliceContext, "mine": w.AliceUpstream} {
		if own, other := sent("alice", context), sent("mallory", context); own != upstream || other == upstream {
			t.Errorf("context %s was %s at the agent. It is now %s for alice, and %s for another", context, upstream, own, other)
		}
	}
}

func (w *format1World) checkPins(t *testing.T) {
	if card := w.Caller("travel", "").Card().OK(t); card.Body.Str("description") != "as pinned" {
		t.Errorf("a changed card was served: %s", card)
	}
}

func (w *format1World) checkKeys(t *testing.T) {
	before, now := harness.JSON(w.file(t, "jwks.json")), harness.Caller{URL: w.URL}.Do(http.MethodGet, "/.well-known/jwks.json", "").OK(t).Body
	for _, path := range []string{"keys.0.x", "keys.1.x"} {
		if before.Str(path) == "" || now.Str(path) != before.Str(path) {
			t.Errorf("the keys were %s, and are %s", before, now)
		}
	}
}

func (w *format1World) checkNotification(t *testing.T) {
	pushAwait(t, w.hook, "news")
	if got := w.hook.Last(t); got.Body.Event().TaskID != w.PushTask || got.Token != pushCredential {
		t.Errorf("the webhook got %v %s", got.Header, got.Body)
	}
}

func (w *format1World) checkLog(t *testing.T) {
	old := func(name string) string { return auditMust(filepath.Abs(filepath.Join(w.fixture, name))) }
	kept := []string{"--checkpoint", old("checkpoints.log"), "--checkpoint", old("export.jsonl")}
	w.Run("audit", "verify", old("export.jsonl"), "--jwks", old("jwks.json"))
	w.Write("new.jsonl", w.Run("audit", "export")) // which also signs what the kill left unsigned
	w.Run(append([]string{"audit", "verify"}, kept...)...)
	w.Run(append([]string{"audit", "verify", "new.jsonl", "--jwks", old("jwks.json")}, kept...)...)

	until := w.Written.Add(time.Minute).Format(time.RFC3339)
	wantNames(t, sortedCalls(w.Audit("--cursor", "siem", "--until", until)), sortedCalls(w.Audit("--until", until))...)
	w.Write("part.jsonl", w.Run("audit", "export", "--since", w.Audit()[5].Raw.Str("time")))
	w.Run(append([]string{"audit", "verify", "part.jsonl"}, kept...)...)

	var kinds []string
	for _, r := range w.Audit("--until", until) {
		kinds = append(kinds, r.Operation+" "+r.Raw.Str("kind")+" "+r.Raw.Str("protocol"))
	}
	for _, want := range []string{"SendMessage call a2a", "Approve action ", "RotateKeys action ", "PushNotification notification a2a"} {
		if !slices.Contains(kinds, want) {
			t.Errorf("the old records lack %q: %q", want, kinds)
		}
	}
}

// addOldTasks gives Alice more tasks at hotels, by copying the first bytes of her row in format 1.
func (w *format1World) addOldTasks(t *testing.T, n int) {
	db := w.openDatabase(t)
	defer db.Close()
	// A body is the agent and the id, each behind its length, and then the rest.
	head, id := []byte("\x06hotels\x07"), `CAST(i AS BLOB)`
	body := `CAST($1 || ` + id + ` || substr(body, $2) AS BLOB)`
	if w.onPostgres() {
		body = `$1::bytea || i::text::bytea || substr(body, $2::int)`
	}
	start := fmt.Sprintf("\x06hotels%c%s", len(w.AliceTask), w.AliceTask)
	_, err := db.Exec(`WITH RECURSIVE n (i) AS (SELECT 1000001 UNION ALL SELECT i + 1 FROM n WHERE i < `+fmt.Sprint(1000000+n)+`)
		INSERT INTO tasks SELECT i, owner, context, state, ended, updated, chain, `+body+` FROM n, tasks WHERE substr(body, 1, $2 - 1) = $3`, head, len(start)+1, []byte(start))
	noError(t, err)
}

func (w *format1World) wantFormat1(t *testing.T) {
	t.Helper()
	db := w.openDatabase(t)
	defer db.Close()
	if format := selectAll(t, db, `SELECT max(version_id) FROM hopguard_format`); string(format[0][0]) != "1" {
		t.Fatalf("the store has format %s", format[0][0])
	}
}

// The manual has operators run the new release's check while the old one still serves.
func TestCheckLeavesAFormat1StoreAsItIs(t *testing.T) {
	eachFormat1World(t, func(t *testing.T, w *format1World) {
		w.restore(t, "")
		w.Run("check")
		w.wantFormat1(t)
	})
}

func TestInterruptedMigrationLosesNothing(t *testing.T) {
	eachFormat1World(t, func(t *testing.T, w *format1World) {
		const added = 30_000 // enough for the migration to take a good while
		w.restore(t, "")
		w.addOldTasks(t, added)
		w.Launch()
		harness.Eventually(t, "the migration starts", func() bool { return strings.Contains(w.Log(), "migrating the store") })
		time.Sleep(30 * time.Millisecond)
		w.Kill()
		w.wantFormat1(t)

		w.Start()
		if total := w.As("alice", "hotels").RPC("ListTasks", `{"pageSize":1}`).OK(t).Body.Get("result.totalSize"); string(total) != fmt.Sprint(added+2) {
			t.Errorf("alice has %s tasks, want %d", total, added+2)
		}
		w.checkTaint(t)
		w.As("bob", "hotels").Get(w.BobTask).OK(t)
		w.checkLog(t)
	})
}

// The older process would go on writing its backlog in format 1, on top of tables of format 2.
func TestFormat1StoreIsNotMigratedUnderAnOlderProxy(t *testing.T) {
	t.Parallel()
	w := &format1World{Proxy: harness.New(t), fixture: filepath.Join("testdata", "format1", "sqlite"), address: harness.Addr(t)}
	w.restore(t, "")
	serving := flock.New(filepath.Join(w.dataDir(), "hopguard.db.serve.lock"))
	noError(t, serving.Lock())
	if _, stderr, status := w.Try("audit", "list"); status == 0 || !strings.Contains(stderr, "an older hopguard is serving") {
		t.Errorf("exit status %d: %s", status, stderr)
	}
	noError(t, serving.Close())
	auditWant(t, w.Run("audit", "list"), "alice")
}
