package tokens

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/hopguard/hopguard/e2e/idp"
)

func TestRealProvider(t *testing.T) {
	provider, other := idp.Start(t), newMock(t)
	v := trusting(t, Issuer{URL: provider.URL, Introspection: Client{"hopguard", idp.Secret}})
	if err := v.Check(t.Context(), provider.URL); err != nil {
		t.Fatal(err)
	}
	spec := idp.Token{Subject: "alice", Audience: []string{audience}, Scope: "a b"}
	v.refuses(provider.IDToken(spec), "not an access token")
	v.refuses(other.token(nil), "not from a trusted issuer")

	var token string
	for _, spec.Opaque = range []bool{false, true} {
		token = provider.Token(spec)
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() {
				p, err := v.Verify(t.Context(), token, nil)
				if err != nil || p.Subject != (Subject{provider.URL, "alice"}) || p.Scopes.String() != "a b" || p.ClientID != "app" || p.Machine || !p.For(audience) {
					t.Errorf("opaque %v: got %+v, %v", spec.Opaque, p, err)
				}
			})
		}
		wg.Wait()
	}
	v.refuses("made-up", "not active")
	v.refuses("made-up", "not active")
	if n := provider.Requests(idp.IntrospectPath); n != 3 {
		t.Errorf("%d introspections, want one each for the check and the two opaque tokens", n)
	}

	provider.Stop()
	v.advance(introspectionLife)
	v.cannotTell(token, "introspection")
	provider.Resume()
	wrong := trusting(t, Issuer{URL: provider.URL, Introspection: Client{"hopguard", "wrong"}})
	wantError(t, wrong.Check(t.Context(), provider.URL), "HTTP 401")
}

func TestIntrospectionAnswers(t *testing.T) {
	m := newMock(t)
	answers := map[string]obj{
		"not active":          {"active": "true"},
		"not an access token": {"active": true, "token_type": "refresh_token"},
		"an ID token":         {"active": true, "typ": "ID"},
		"trusted issuer":      {"active": true, "iss": "https://elsewhere.example"},
		"expired":             {"active": true, "exp": 1},
		"client certificate":  {"active": true, "cnf": obj{"x5t#S256": "x"}},
	}
	m.mux.HandleFunc("/introspect", func(w http.ResponseWriter, r *http.Request) {
		if answer, ok := answers[r.FormValue("token")]; ok {
			reply(w, m.claims(answer))
		} else {
			reply(w, obj{"active": true, "client_id": "job"})
		}
	})
	v := trusting(t, Issuer{URL: m.URL, Introspection: Client{"hopguard", "secret"}})
	for words := range answers {
		v.refuses(words, words)
	}
	if p := v.accepts("sparse"); p.Subject.ID != "job" || !p.Machine || p.For(audience) || time.Until(p.Expiry) > assumedLife {
		t.Errorf("got %+v", p)
	}
}
