package console

import (
	"fmt"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/store/storetest"
)

// BenchmarkPages renders each page over a million calls and 3,000 approvals.
func BenchmarkPages(b *testing.B) {
	const calls = 1_000_000
	s := newSite(b)
	storetest.Fill(b, s.Store, calls)
	var held *approvals.Approval
	for i := range 3000 {
		var err error
		draft := approvals.Approval{Agent: "payments", Digest: fmt.Sprint(i), Created: time.Now(), Expires: time.Now().Add(time.Hour)}
		if held, _, err = approvals.Hold(b.Context(), s.Store, draft, heldRequest(b), "alice", 100); err == nil && i < 2950 {
			err = approvals.Decide(b.Context(), s.Store, held.ID, false, "olga")
		}
		if err != nil {
			b.Fatal(err)
		}
	}
	middle := storetest.Call(calls / 2)
	for _, page := range [][2]string{
		{"map", "/"},
		{"map of all time", "/?since=all"},
		{"calls", "/calls"},
		{"older calls", "/calls?before=" + middle.Call},
		{"calls of a subject", "/calls?subject=user7"},
		{"refused calls of an agent", "/calls?agent=payments&decision=deny"},
		{"calls of a subject, agent and decision", "/calls?subject=user7&agent=travel&decision=hold"},
		{"no match", "/calls?reason=rate_limited"},
		{"calls of a task", "/calls?id=" + middle.Task},
		{"chain", "/chains/" + middle.Call},
		{"agents", "/agents"},
		{"approvals", "/approvals"},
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
