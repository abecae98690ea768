package identity

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/call/calltest"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/tokens"
)

type plainSubjects struct{}

func (plainSubjects) Of(_ context.Context, s tokens.Subject, _ string) (call.Key, error) {
	return calltest.Name("subject", s.ID), nil
}

func (plainSubjects) Inherited(context.Context, tokens.Subject, string) (string, error) {
	return "", nil
}

func TestWhoCallsAndForWhom(t *testing.T) {
	agents := map[string]*config.Agent{
		"travel": {Name: "travel", MayCall: []string{"pay"}, Identity: config.Identity{APIKey: "travel-key"}},
		"cron":   {Name: "cron", StandingScopes: []string{"s"}, Identity: config.Identity{APIKey: "cron-key", Subject: "cron-sub"}},
		"portal": {Name: "portal", Identity: config.Identity{ClientID: "portal-id"}},
		"pay":    {Name: "pay"},
	}
	user := func(id, client string) *tokens.Principal {
		return &tokens.Principal{Subject: tokens.Subject{Issuer: "idp", ID: id}, ClientID: client, Expiry: calltest.Noon.Add(time.Hour)}
	}
	known := map[string]*tokens.Principal{
		"alice": user("alice", ""), "bob": user("bob", ""), "alice-by-portal": user("alice", "portal-id"), "cron": user("cron-sub", ""),
		"for-travel": {Hop: &tokens.Hop{Agent: "travel", Handle: "h1"}}, "for-pay": {Hop: &tokens.Hop{Agent: "pay"}},
	}
	tickets := map[string]*call.Ticket{
		"h1": {Agent: "travel", ID: call.Key{1}, Subject: calltest.Name("subject", "alice"), Chain: "c1"},
		"h2": {Agent: "travel", ID: call.Key{2}, Subject: calltest.Name("subject", "bob"), Chain: "c2"},
	}
	id := &Identifier{
		Agents: NewDirectory(agents), Subjects: plainSubjects{}, Open: func(handle string) *call.Ticket { return tickets[handle] },
		Verify: func(_ context.Context, raw string, _ *x509.Certificate) (*tokens.Principal, error) {
			if known[raw] == nil {
				return nil, errors.New("bad signature")
			}
			return known[raw], nil
		},
	}

	for _, c := range []struct{ bearer, key, handles, want string }{
		{want: " for anonymous"},
		{bearer: "alice", want: " for alice"},
		{bearer: "alice-by-portal", want: "portal for alice"},
		{bearer: "alice-by-portal", key: "travel-key", want: "travel for alice"},
		{bearer: "cron", want: "cron for cron"},
		{key: "cron-key", handles: "h1", want: "cron for cron"},
		{bearer: "for-travel", want: "travel in c1"},
		{bearer: "for-travel", handles: "h2", want: "travel in c1"},
		{key: "travel-key", handles: "h2", want: "travel in c2"},
		{bearer: "alice", key: "travel-key", handles: "h1", want: "travel in c1"},

		{bearer: "forged", key: "travel-key", handles: "h1", want: call.InvalidToken},
		{bearer: "alice", key: "guessed", want: call.InvalidToken},
		{bearer: "for-travel", key: "cron-key", want: call.InvalidToken},
		{bearer: "bob", key: "travel-key", handles: "h1", want: call.InvalidToken},
		{bearer: "for-pay", want: call.DelegationDenied},
		{key: "travel-key", want: call.DelegationDenied},
		{key: "travel-key", handles: "h1 h2", want: call.DelegationDenied},
		{handles: "h1", want: call.Unauthenticated},
	} {
		r := httptest.NewRequest("POST", "/", nil)
		r.Header.Set("X-Key", c.key)
		if c.bearer != "" {
			r.Header.Set("Authorization", "Bearer "+c.bearer)
		}
		caller, err := id.Who(r, Door{KeyPlaces: []KeyPlace{{"header", "X-Key"}}})
		if err == nil {
			caller, err = id.ForWhom(t.Context(), caller, strings.Fields(c.handles), calltest.Noon)
		}
		got := caller.Name() + " for " + caller.Origin.Subject.ID
		if err != nil {
			got = call.AsRefusal(err).Reason
		} else if caller.Ticket != nil {
			got = caller.Name() + " in " + caller.Ticket.Chain
		}
		if got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}

	page := httptest.NewRequest("POST", "/", nil)
	page.Header.Set("Origin", "https://evil.example")
	if _, err := id.Who(page, Door{Listener: agents["travel"]}); err == nil {
		t.Error("a web page was taken for the agent whose listener it called")
	}
}

func TestBaggageHidesNoHandle(t *testing.T) {
	handles, others := SplitBaggage([]string{"user=1;p, hopguard = a;ttl=1", "HopGuard=b,%68opguard=c,+hopguard=d,broken,%zz=1"})
	if want := []string{"a", "b", "c", "d"}; !slices.Equal(handles, want) {
		t.Errorf("handles %q, want %q", handles, want)
	}
	if want := []string{"user=1;p"}; !slices.Equal(others, want) {
		t.Errorf("others %q, want %q", others, want)
	}
}

func TestBaggageFillsItsLimitExactly(t *testing.T) {
	member := func(size int) string { return "k=" + strings.Repeat("v", size-2) }
	for size, passes := range map[int]bool{maxBaggage - 1: true, maxBaggage: true, maxBaggage + 1: false} {
		one, two := member(size), fmt.Sprint(member(100), ",", member(size-101))
		if got := Baggage("", []string{one}); (got == one) != passes {
			t.Errorf("one member of %d bytes became %d", size, len(got))
		}
		if got := Baggage("", []string{two}); (got == two) != passes {
			t.Errorf("two members of %d bytes became %d", size, len(got))
		}
	}
	if got := Baggage("own", []string{"hopguard=planted," + member(maxBaggage)}); got != "hopguard=own" {
		t.Errorf("the handle must come first, but got %.40q", got)
	}
}
