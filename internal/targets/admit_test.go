package targets

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/tokens"
)

func outcome(err error) string {
	if lack, ok := errors.AsType[*ScopeError](err); ok {
		return "needs " + lack.Needed.String()
	}
	return map[error]string{nil: "ok", ErrUnauthenticated: "unauthenticated", ErrIssuer: "issuer"}[err]
}

func TestAdmit(t *testing.T) {
	type cases map[string]string
	callers := map[string]Presented{
		"anonymous": {}, "user": user(), "reader": user("read"), "editor": user("read", "write"),
		"agent":      {Configured: true, Issuer: public},
		"agent+read": {Configured: true, Issuer: public, Scopes: tokens.NewScopes("read")},
		"agent+key":  {Configured: true, APIKey: true, Issuer: tokens.AgentIssuer},
	}
	const skill = `,"skills":[{"id":"s","security":[{"t":["write"]}]},{"id":"free","security":[{}]}]`
	for _, tt := range []struct {
		entry, security, served string
		want                    cases
	}{
		{"", `[]`, "bearer", cases{"anonymous": "unauthenticated", "user": "ok", "agent": "ok"}},
		{"", `[{},{"t":["read"]}]`, "bearer, or bearer [read]", cases{"anonymous": "unauthenticated", "user": "ok"}},
		{"anonymous: true", `[]`, "nothing", cases{"anonymous": "ok", "user": "ok"}},
		{"anonymous: true", `[{"t":[]}]`, "bearer", cases{"anonymous": "unauthenticated"}},
		{"anonymous: true", `[]` + skill, "bearer [write]", cases{"anonymous": "unauthenticated"}},
		{"requires: [write]", `[{"t":["read"]}]`, "bearer [read write]", cases{"reader": "needs read write", "editor": "ok", "agent+read": "needs read write"}},
		{"", `[{"t":["admin"]},{"t":["read"]}]`, "bearer [admin], or bearer [read]", cases{"user": "needs admin", "reader": "ok"}},
		{"", `[{"t":["read"]},{"k":[]}]`, "bearer [read], or apiKey in header X-Key", cases{"user": "needs read", "agent": "needs read", "agent+key": "ok"}},
		{"", `[{"t":["read"],"m":[]}]`, "bearer [read] and mutualTLS", cases{"reader": "unauthenticated", "agent": "needs read", "agent+read": "ok"}},
		{"", `[{"k":[]},{"b":[]}]`, "apiKey in header X-Key, or basic", cases{"editor": "unauthenticated", "agent": "ok"}},
		{"", `[{"d":[]},{"undefined":[]},{"t":["read"]}]`, "bearer [read]", cases{"user": "needs read", "agent+key": "needs read"}},
		{"", `[{"d":[]}]`, "bearer", cases{"editor": "unauthenticated", "anonymous": "unauthenticated"}},
		{"", `[{"t":["read"]}]` + skill, "bearer [read write]", cases{"reader": "needs read write", "editor": "ok"}},
		{"skills: agent", `[{"t":["read"]}]` + skill, "bearer [read]", cases{"reader": "ok"}},
		{"requires: [read], credential: {mode: static, value: 0123456789abcdef0123}", `[{"k":[]}]` + skill, "bearer [read]", cases{"user": "needs read", "reader": "ok"}},
	} {
		card := newWorld(t, schemes, `"security":`+tt.security).agent(tt.entry).Card()
		if got := card.Needs().String(); got != tt.served {
			t.Errorf("%s %s: serves %q, want %q", tt.entry, tt.security, got, tt.served)
		}
		for who, want := range tt.want {
			if got := outcome(card.Admit(callers[who])); got != want {
				t.Errorf("%s %s: %s got %q, want %q", tt.entry, tt.security, who, got, want)
			}
		}
	}
}

func TestIssuers(t *testing.T) {
	oidc := func(issuer string) string {
		return `{"type":"openIdConnect","openIdConnectUrl":"` + issuer + `/.well-known/openid-configuration"}`
	}
	flow := func(authorize, token string) string {
		return `{"type":"oauth2","flows":{"authorizationCode":{"authorizationUrl":"` + authorize + `","tokenUrl":"` + token + `"}}}`
	}
	for _, tt := range []struct{ entry, scheme, want string }{
		// Outcomes: a user of corp, one of partner, and an agent acting for the latter.
		{"", oidc("https://ID.example/realms/corp/"), "ok issuer issuer"},
		{"issuers: [" + partner + "]", oidc(corp), "issuer issuer ok"},
		{"", `{"type":"oauth2","oauth2MetadataUrl":"https://id.example/.well-known/oauth-authorization-server/realms/corp"}`, "ok issuer issuer"},
		{"", flow(corp+"/auth", corp+"/protocol/openid-connect/token"), "ok issuer issuer"},
		{"", flow(corp+"/auth", "https://other.example/token"), "ok issuer issuer"},
		{"issuers: [" + partner + "]", flow("https://other.example/auth", "https://other.example/token"), "issuer ok ok"},
		{"", `{"type":"http","scheme":"bearer"}`, "issuer issuer ok"},
		{"issuers: [" + corp + "]", oidc(public), "ok issuer issuer"},
		{"", oidc(corp + "2"), "`- url: " + corp + "2`"},
		{"", flow("", corp+"2/protocol/openid-connect/token"), "`- url: " + corp + "2`"},
		{"", flow("", corp+"/../other/token"), "not trusted"},
	} {
		a := newWorld(t, `"securitySchemes":{"s":`+tt.scheme+`},"security":[{"s":[]}]`).agent(tt.entry, corp, partner)
		got := a.Status().Cause
		if card := a.Card(); card != nil {
			got = fmt.Sprintln(outcome(card.Admit(Presented{Issuer: corp})), outcome(card.Admit(Presented{Issuer: partner})),
				outcome(card.Admit(Presented{Issuer: partner, Configured: true})))
			if body, _ := card.Served(public); strings.Contains(string(body), "other.example") {
				t.Errorf("the served card sends users elsewhere: %s", body)
			}
		}
		if !strings.Contains(got, tt.want) {
			t.Errorf("%s %s: got %q, want %q", tt.entry, tt.scheme, got, tt.want)
		}
	}
}

// The served card promises a user with a token exactly what Admit gives.
func TestTheServedCardTellsTheTruth(t *testing.T) {
	a := newWorld(t).agent("")
	scopes := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"x", "y", "z"}), 0, 3, rapid.ID)
	requirement := rapid.Custom(func(r *rapid.T) string {
		var alternatives []string
		for range rapid.IntRange(0, 3).Draw(r, "alternatives") {
			var demands []string
			for _, name := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"t", "t", "k", "d"}), 0, 2, rapid.ID).Draw(r, "schemes") {
				demands = append(demands, fmt.Sprintf("%q:%s", name, strings.ReplaceAll(fmt.Sprintf("%q", scopes.Draw(r, "scopes")), " ", ",")))
			}
			alternatives = append(alternatives, "{"+strings.Join(demands, ",")+"}")
		}
		return `"security":[` + strings.Join(alternatives, ",") + "]"
	})
	rapid.Check(t, func(r *rapid.T) {
		raw := fmt.Sprintf(`{"name":"a","url":"/",%s,%s,"skills":[{%s}]}`, schemes, requirement.Draw(r, "card"), requirement.Draw(r, "skill"))
		card, caller := newCard(a, must(a.Source.Verify(t.Context(), []byte(raw))), nil), user(scopes.Draw(r, "held")...)
		body, _ := card.Served(public)
		promised := false
		for _, alternative := range must(must(cardverify.NewSource("", cardverify.Options{Keys: a.set.keys.JWKS()})).Verify(t.Context(), body)).Security.Card[0] {
			d := alternative[0]
			promised = promised || len(alternative) == 1 && d.Kind.Token() && caller.Scopes.Covers(tokens.NewScopes(d.Scopes...))
		}
		if admitted := card.Admit(caller) == nil; admitted != (promised && len(card.Warnings) == 0) {
			r.Fatalf("admitted: %v, by %s", admitted, card.Needs())
		}
	})
}

func TestEndpoint(t *testing.T) {
	w := newWorld(t)
	w.card.Store(`{"name":"a","supportedInterfaces":[{"url":"/eu","protocolBinding":"JSONRPC","tenant":"eu"},
		{"url":"/us","protocolBinding":"JSONRPC","tenant":"us"},{"url":"/rest","protocolBinding":"HTTP+JSON","protocolVersion":"0.3"}]}`)
	card := w.agent("").Card()
	for _, tt := range []struct {
		binding      wire.Binding
		dialect      wire.Dialect
		tenant, want string
	}{
		{wire.JSONRPC, wire.V1, "", "/eu JSONRPC 1.0 eu"},
		{wire.JSONRPC, wire.V1, "us", "/us JSONRPC 1.0 us"},
		{wire.JSONRPC, wire.JSONRPC03, "", "/eu JSONRPC 1.0 eu"},
		{wire.REST, wire.REST03, "", "/rest HTTP+JSON 0.3 "},
		{wire.GRPC, wire.V1, "us", "/us JSONRPC 1.0 us"},
		{wire.JSONRPC, wire.V1, "asia", ""},
	} {
		e, ok := card.Endpoint(tt.binding, tt.dialect, tt.tenant)
		if ok != (tt.want != "") || ok && fmt.Sprint(e.URL, " ", e.Binding, " ", e.Dialect.Version(), " ", e.Tenant) != w.url+tt.want {
			t.Errorf("%+v: got %+v", tt, e)
		}
	}
	var served []string
	for _, i := range card.servedInterfaces() {
		served = append(served, i.Binding+" "+i.Version+" "+i.Tenant)
	}
	if got, want := strings.Join(served, ","), "JSONRPC 1.0 eu,JSONRPC 1.0 us,HTTP+JSON 0.3 ,HTTP+JSON 1.0 eu,HTTP+JSON 1.0 us,JSONRPC 0.3 ,GRPC 1.0 eu,GRPC 1.0 us"; got != want {
		t.Errorf("it serves %s", got)
	}
}

func TestPresent(t *testing.T) {
	for _, tt := range []struct{ credential, scheme, want string }{
		{"", `{"type":"apiKey","in":"header","name":"x-key"}`, "/ map[X-Key:[me:secret]]"},
		{"", `{"type":"apiKey","in":"query","name":"key"}`, "/?key=me%3Asecret map[]"},
		{"", `{"type":"apiKey","in":"cookie","name":"key"}`, "/ map[Cookie:[key=me:secret]]"},
		{"", `{"type":"http","scheme":"basic"}`, "/ map[Authorization:[Basic bWU6c2VjcmV0]]"},
		{"", `{"type":"mutualTLS"}`, "/ map[Authorization:[Bearer me:secret]]"},
		{", header: X-Own", `{"type":"http","scheme":"basic"}`, "/ map[X-Own:[me:secret]]"},
	} {
		r := httptest.NewRequest("GET", "/", nil)
		newWorld(t, `"securitySchemes":{"s":`+tt.scheme+`}`).agent("credential: {mode: static, value: 0123456789abcdef0123"+tt.credential+"}").Card().Present(r, "me:secret")
		if got := fmt.Sprint(r.URL, r.Header); got != tt.want {
			t.Errorf("%s: got %s", tt.scheme, got)
		}
	}

	card := newWorld(t, `"securitySchemes":{"o":{"type":"oauth2","flows":{"clientCredentials":{"tokenUrl":"https://third.example/token"}}}}`,
		`"security":[{"k":[]},{"o":["a"]},{"o":["admin"]}]`, `"skills":[{"security":[{"o":["b"]}]}]`,
	).agent("credential: {mode: client_credentials, client_id: c, client_secret: 0123456789abcdef0123}").Card()
	if body, _ := card.Served(public); card.TokenURL() != "https://third.example/token" || card.ClientScopes().String() != "a b" || strings.Contains(string(body), "third") {
		t.Errorf("got %s, %s, %s", card.TokenURL(), card.ClientScopes(), body)
	}
}

// BenchmarkCall is all that one call asks of this package.
func BenchmarkCall(b *testing.B) {
	a := newWorld(b, schemes, `"security":[{"k":[]},{"t":["read"]}]`, `"skills":[{"security":[{"t":["write"]}]}]`).agent("")
	caller := user("read", "write")
	for b.Loop() {
		_, ok := a.Card().Endpoint(wire.JSONRPC, wire.JSONRPC03, "")
		if !ok || a.Card().Admit(caller) != nil || a.set.Wanted(a, "").Len() != 2 {
			b.Fatal("refused")
		}
	}
}

func TestOneTokenIsDescribedOnce(t *testing.T) {
	card := newWorld(t).agent("requires: [read]", corp).Card()
	if got, want := card.Describe(), "a bearer token from "+corp+" [read]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAdviceWithNoFileSaysToWriteOne(t *testing.T) {
	w := newWorld(t, schemes, `"security":[{"k":[]}]`)
	cfg := must(config.ForAgent(config.Flags{Agent: w.url, Data: w.dir}))
	a := must(New(cfg, w.store, w.keys, slog.New(slog.DiscardHandler), nil)).Get(config.SingleAgent)
	a.Refresh(t.Context())
	if got := fmt.Sprint(a.Card().Warnings); !strings.Contains(got, "nobody can call it") || !strings.Contains(got, "hopguard init") {
		t.Error(got)
	}
}

func TestTheOperatorChoosesTheClientsScopes(t *testing.T) {
	card := newWorld(t, `"securitySchemes":{"o":{"type":"oauth2","flows":{"clientCredentials":{"tokenUrl":"https://third.example/token"}}}}`,
		`"security":[{"o":["read","admin"]}]`,
	).agent("credential: {mode: client_credentials, client_id: c, client_secret: 0123456789abcdef0123, scopes: [read]}").Card()
	if got := card.ClientScopes().String(); got != "read" {
		t.Errorf("got %q", got)
	}
}
