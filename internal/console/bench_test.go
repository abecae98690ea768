package console

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/store/storetest"
)

// BenchmarkPages renders each page over a million calls and 6,000 holds of the last hour, half of which wait.
func BenchmarkPages(b *testing.B) {
	for _, name := range []string{"sqlite", "postgres"} {
		b.Run(name, func(b *testing.B) { benchmarkPages(b, newSiteOn(b, databases[name](b))) })
	}
}

func benchmarkPages(b *testing.B, s *site) {
	const calls = 1_000_000
	storetest.Fill(b, s.Store, calls)
	holds := approvals.NewBook(s.Store, 0)
	stored, err := heldRequest(b).MarshalBinary()
	var held *approvals.Hold
	for i := 0; i < 6000 && err == nil; i++ {
		now := time.Now()
		draft := approvals.Hold{
			Shown: approvals.Shown{
				ID: approvals.NewID(now), Protocol: "a2a", Agent: "payments", Created: now, Expires: now.Add(time.Hour),
				Path: []string{"portal", "travel"}, Sources: []string{"hotels"}, Reasons: []string{strings.Repeat("a reason ", 20)},
			},
			Internal: approvals.Internal{Digest: fmt.Sprint(i), SubjectKey: fmt.Sprint(i % 101), Summary: strings.Repeat("Pay 5 EUR. ", 90)},
		}
		held, _, err = holds.Open(b.Context(), draft, approvals.Request{Stored: stored}, 100)
		if err == nil && i%2 == 0 {
			_, err = holds.Deny(b.Context(), held.ID, approvals.Decider{Name: "olga", Operator: true})
		}
	}
	if err != nil {
		b.Fatal(err)
	}
	middle := storetest.Call(calls / 2)
	midway, long := middle.Time.UTC().Format(time.RFC3339Nano), audit.NewID(middle.Time)
	s.record(b, audit.Record{Call: long, Time: middle.Time, Agent: "travel", Decision: audit.Allow, Status: 200})
	for i := range 2 * chainSize {
		s.record(b, audit.Record{Chain: long, Parent: long, Time: middle.Time.Add(time.Duration(i+1) * time.Second), Caller: "travel", Agent: "mail", Tool: "read", Decision: audit.Allow, Status: 200})
	}
	for _, page := range [][2]string{
		{"map", "/"},
		{"map of all time", "/?since=all"},
		{"calls", "/calls"},
		{"older calls", "/calls?before=" + midway},
		{"newer calls", "/calls?after=" + midway},
		{"calls of a number on the map", "/calls?caller=expense&agent=payments&tool=-&decision=deny&only=calls&since=24h"},
		{"calls of a tool", "/calls?agent=mail&tool=read"},
		{"calls of a subject", "/calls?subject=user7"},
		{"refused calls of an agent", "/calls?agent=payments&decision=deny"},
		{"calls of a subject, agent and decision", "/calls?subject=user7&agent=travel&decision=hold"},
		{"no match", "/calls?reason=rate_limited"},
		{"calls of a task", "/calls?id=" + middle.Task},
		{"chain", "/chains/" + middle.Call},
		{"chain of a task", "/chains/" + middle.Task},
		{"long chain", "/chains/" + long},
		{"agents", "/agents"},
		{"approvals", "/approvals"},
		{"all approvals", "/approvals?all=1&after=" + held.ID},
		{"approval", "/approvals/" + held.ID},
	} {
		b.Run(page[0], func(b *testing.B) {
			for b.Loop() {
				s.page(b, page[1])
			}
		})
	}
}

func heldRequest(t testing.TB) *wire.Request {
	r := httptest.NewRequest("POST", "/", nil)
	r.Header.Set("Content-Type", "application/json")
	q := wire.Detect(r, "/")
	body := `{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"message":{"messageId":"m","role":"user","parts":[{"kind":"text","text":"pay"}]}}}`
	if err := q.Decode(r, []byte(body), 100); err != nil {
		t.Fatal(err)
	}
	return q
}
