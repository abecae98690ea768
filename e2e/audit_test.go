package e2e

import (
	"bufio"
	"database/sql"
	"encoding/csv"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

func auditMust[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func auditWant(t *testing.T, text string, pieces ...string) {
	t.Helper()
	for _, piece := range pieces {
		if !strings.Contains(text, piece) {
			t.Errorf("%q is missing from:\n%s", piece, text)
		}
	}
}

func auditFails(t *testing.T, p *harness.Proxy, want string, args ...string) {
	t.Helper()
	out, stderr, status := p.Try(append([]string{"audit", "verify"}, args...)...)
	if status != 1 {
		t.Errorf("exit status %d, want 1: %s%s", status, out, stderr)
	}
	auditWant(t, out, "FAILED", want)
}

func TestAuditOfAChain(t *testing.T) {
	t.Parallel()
	travel, hotels := harness.NewMock(t), harness.NewMock(t)
	travel.Require("travel:plan")
	hotels.Require("hotels:search")
	p := harness.Start(t, `
		agents:
		  travel: {url: `+travel.URL+`, side_effects: false, may_call: [hotels]}
		  hotels: {url: `+hotels.URL+`, side_effects: false}
	`)
	travel.Handle(func(c *harness.Call) {
		c.Task("completed", p.Caller("hotels", c.Token).Send(c.Text).Text)
	})
	alice := p.As("alice", "travel", "travel:plan", "hotels:search", "mail:send")
	root := alice.Send("a private itinerary").OK(t)
	refused := p.As("=bob()", "travel").Send("hi").Forbidden(t, "insufficient_scope")
	hop := p.Audit("--agent", "hotels")[0]

	t.Run("filters", func(t *testing.T) {
		for flags, want := range map[string]string{
			"":                            root.Call + " " + hop.Call + " " + refused.Call,
			"--subject alice":             root.Call + " " + hop.Call,
			"--decision deny":             refused.Call,
			"--reason insufficient_scope": refused.Call,
			"--task " + root.TaskID:       root.Call,
			"--agent travel --since 1h":   root.Call + " " + refused.Call,
			"--until 1h":                  "",
		} {
			var calls []string
			for _, r := range p.Audit(strings.Fields(flags)...) {
				calls = append(calls, r.Call)
			}
			if got := strings.Join(calls, " "); got != want {
				t.Errorf("audit list %s: %q, want %q", flags, got, want)
			}
		}
	})

	t.Run("show", func(t *testing.T) {
		tree := p.Run("audit", "show", root.Call)
		auditWant(t, tree, "chain "+root.Call+"\n", "alice → travel  SendMessage  allow  completed", "│  shed      mail:send",
			"└─ travel (for alice) → hotels", "      granted   hotels:search\n", "      shed      travel:plan")
		for _, id := range []string{hop.Call, hop.Task, root.TaskID} {
			if got := p.Run("audit", "show", id); got != tree {
				t.Errorf("audit show %s:\n%s", id, got)
			}
		}
	})

	t.Run("csv", func(t *testing.T) {
		rows := auditMust(csv.NewReader(strings.NewReader(p.Run("audit", "export", "--format", "csv"))).ReadAll())
		if len(rows) != 4 || rows[3][4] != "'=bob()" {
			t.Errorf("rows = %q", rows)
		}
	})

	t.Run("no token and no text is stored", func(t *testing.T) {
		for _, path := range auditMust(filepath.Glob(filepath.Join(p.Dir, "hopguard-data", "hopguard.db*"))) {
			stored := string(auditMust(os.ReadFile(path)))
			for _, secret := range []string{"private itinerary", alice.Token, travel.Last(t).Token, hotels.Last(t).Token} {
				if strings.Contains(stored, secret) {
					t.Errorf("%s holds %q", path, secret)
				}
			}
		}
	})

	t.Run("an export verifies elsewhere, across a key rotation", func(t *testing.T) {
		p.Run("audit", "export")
		p.Run("keys", "rotate")
		export := p.Run("audit", "export")
		resp := auditMust(http.Get(p.URL + "/.well-known/jwks.json"))
		defer resp.Body.Close()
		auditor := harness.New(t).Write("jwks.json", string(auditMust(io.ReadAll(resp.Body)))).
			Write("audit.jsonl", export).Write("edited.jsonl", strings.Replace(export, `"decision":"deny"`, `"decision":"allow"`, 1))
		auditWant(t, auditor.Run("audit", "verify", "audit.jsonl", "--jwks", "jwks.json"), "ok: 6 records")
		auditFails(t, auditor, refused.Call, "edited.jsonl", "--jwks", "jwks.json")
	})

	t.Run("follow", func(t *testing.T) {
		follow := p.Command("audit", "list", "--follow", "--json", "--agent", "hotels")
		follow.Stdout = nil
		lines := bufio.NewReader(auditMust(follow.StdoutPipe()))
		auditMust(0, follow.Start())
		auditWant(t, auditMust(lines.ReadString('\n')), hop.Call)
		next := alice.Send("again").OK(t)
		auditWant(t, auditMust(lines.ReadString('\n')), `"parent":"`+next.Call, `"status":200`)
		auditMust(0, follow.Process.Signal(os.Interrupt))
		if err := follow.Wait(); err != nil {
			t.Errorf("after an interrupt: %v", err)
		}
	})

	t.Run("revoke by any call", func(t *testing.T) {
		auditWant(t, p.Run("revoke", "--chain", hop.Call), "revoked chain "+root.Call)
		if _, note, status := p.Try("revoke", "--subject", "alice"); status != 0 || note != "" {
			t.Errorf("alice has calls on record: exit %d, %s", status, note)
		}
	})
}

func TestAuditShowsTampering(t *testing.T) {
	t.Parallel()
	p := harness.Start(t, `agents: {travel: {url: `+harness.NewMock(t).URL+`}}`)
	p.As("alice", "travel").Send("hi").OK(t)
	second := p.As("carol", "travel").Send("hi").OK(t)
	p.Signal(syscall.SIGTERM)
	p.Wait()
	p.Write("process.log", p.Log())
	auditWant(t, p.Run("audit", "verify", "--checkpoint", "process.log"), "ok: 4 records", "agrees with")

	db := auditMust(sql.Open("sqlite3", filepath.Join(p.Dir, "hopguard-data", "hopguard.db")))
	defer db.Close()
	auditMust(db.Exec(`UPDATE audit_batches SET body = unhex(replace(hex(body), hex('carol'), hex('david')))`))
	if got := p.Record(second.Call).Subject; got != "david" {
		t.Fatalf("the edit did not take: subject %q", got)
	}
	auditFails(t, p, `record 3 of writer 1 (call "`+second.Call)

	auditMust(db.Exec(`DELETE FROM audit_batches; DELETE FROM audit_blocks; DELETE FROM audit_writers`))
	auditFails(t, p, "record 1 of writer 1 was cut off", "--checkpoint", "process.log")
}

func TestExportOfAPartVerifies(t *testing.T) {
	onBothStores(t, func(t *testing.T, top string) {
		t.Parallel()
		p, _, alice := oneAgentBehind(t, top)
		other := otherReplica(p, top).Caller("a", alice.Token)
		old := []string{alice.Send("hello").Call, other.Send("hello").Call}
		whole := p.Run("audit", "export")
		since := time.Now().Format(time.RFC3339Nano)
		recent := []string{alice.Send("hello").Call, other.Send("hello").Call}
		part := p.Run("audit", "export", "--since", since)
		cardsWant(t, part, recent...)
		cardsLack(t, part, old...)
		auditor := harness.New(t).Write("jwks.json", string(harness.Caller{URL: p.URL}.Do("GET", "/.well-known/jwks.json", "").Body)).Write("whole", whole).Write("part", part)
		cardsWant(t, auditor.Run("audit", "verify", "part", "--jwks", "jwks.json", "--checkpoint", "whole"), "ok: 4 records", "a part of the log")
		auditFails(t, auditor.Write("part", part[strings.Index(part, "\n")+1:]), "removed", "part", "--jwks", "jwks.json")
	})
}

func TestRefusalIsRecordedUnderItsSubject(t *testing.T) {
	w := taintStart(t, "limits: {refusal_rate: 2/h}\nmcp: {tools: {url: '"+harness.NewServer(t, nil, nil, "find").URL+"'}}", "")
	expired := w.issuer.Token(idp.Token{Subject: "late", Audience: []string{"agents"}, TTL: -time.Hour})
	want := func(r *harness.Reply, subject, caller string) {
		t.Helper()
		if record := w.Record(r.Call); record.Decision != "deny" || record.Subject != subject || record.Caller != caller || (record.Issuer == w.issuer.URL) != (subject != "") {
			t.Errorf("want a refusal of %q, got %s", subject, record.Raw)
		}
	}
	want(w.Caller("hotels", expired).Send("hi").Refused(t, 401, "invalid_token"), "late", "")
	want(w.MCP("tools", expired).Call("find", `{}`).Refused(t, 401, "invalid_token"), "late", "")
	signature := strings.LastIndex(expired, ".") + 1
	want(w.Caller("hotels", expired[:signature]+strings.Repeat("A", len(expired)-signature)).Send("hi").Refused(t, 401, "invalid_token"), "", "")
	w.agents["hotels"].NeverReached(t)

	want(w.user("alice", "hotles").Send("hi").Refused(t, 404, "not_found"), "alice", "")
	want(w.MCP("tolls", w.user("bob", "").Token).Call("find", `{}`).Refused(t, 404, "not_found"), "bob", "")
	_, travel := w.inside(t, w.user("carol", "travel"))
	want(travel("hotles").Send("hi").Refused(t, 404, "not_found"), "carol", "travel")
	byBaggage := w.Caller("hotles", travelKey).With("Baggage", w.agents["travel"].Last(t).Header.Get("Baggage"))
	want(byBaggage.Send("hi").Refused(t, 404, "not_found"), "carol", "travel")

	for _, agent := range []string{"hotels", "hotels", "rates"} {
		w.Caller(agent, expired).Send("hi")
	}
	w.Signal(syscall.SIGTERM)
	w.Wait()
	counted := map[string]int{}
	for _, r := range w.Audit("--subject", "late", "--reason", "invalid_token") {
		n, _ := strconv.Atoi(r.Raw.Str("count"))
		counted[r.Agent] += n
	}
	if !maps.Equal(counted, map[string]int{"hotels": 2, "rates": 1, "tools": 0}) {
		t.Errorf("counted %v", counted)
	}
}
