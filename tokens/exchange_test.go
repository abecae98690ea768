package tokens

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hopguard/hopguard/e2e/idp"
)

func TestExchangeAtRealProvider(t *testing.T) {
	provider := idp.Start(t)
	client := Client{"hopguard", idp.Secret}
	options := ExchangerOptions{Issuer: Issuer{URL: provider.URL}, Client: client, Audience: "expense"}
	x := must(NewExchanger(options))
	e := Exchange{SubjectToken: provider.Access("alice", audience, "a b"), Issuer: provider.URL, Grant: grantOf(provider.URL, "a", time.Hour), Share: "chain 1"}

	var wg sync.WaitGroup
	for range 10 {
		wg.Go(func() { must(x.Exchange(t.Context(), e)) })
	}
	wg.Wait()
	first := must(x.Exchange(t.Context(), e))
	if n := provider.Requests(idp.TokenPath); n != 1 {
		t.Errorf("%d requests for one token", n)
	}
	p := trusting(t, options.Issuer).accepts(first.Token)
	if p.Subject.ID != "alice" || p.Scopes.String() != "a" || !p.For("expense") || p.For(audience) || !p.Expiry.Equal(first.Expiry) {
		t.Errorf("got %+v", p)
	}

	for name, change := range map[string]func(*Exchange){
		"share":  func(e *Exchange) { e.Share = "chain 2" },
		"scopes": func(e *Exchange) { e.Grant = grantOf(provider.URL, "b", time.Hour) },
		"token":  func(e *Exchange) { e.SubjectToken = provider.Access("alice", audience, "a") },
	} {
		other := e
		change(&other)
		if must(x.Exchange(t.Context(), other)) == first {
			t.Errorf("a request with another %s got the same token", name)
		}
	}
	x.Forget(first.Token)
	if must(x.Exchange(t.Context(), e)) == first {
		t.Error("a forgotten token came back")
	}

	e.Share = "chain 3"
	for _, opaque := range []bool{false, true} {
		provider.Set(idp.Behaviour{ExtraScope: "admin", Opaque: opaque})
		if _, err := x.Exchange(t.Context(), e); !errors.Is(err, ErrWider) {
			t.Errorf("opaque %v: %v", opaque, err)
		}
	}
	options.IgnoreScopes, options.Issuer.Introspection = NewScopes("admin"), client
	must(must(NewExchanger(options)).Exchange(t.Context(), e))
	if provider.Requests(idp.IntrospectPath) != 1 {
		t.Error("an opaque token was not looked into")
	}

	options.Client.Secret = "wrong"
	if _, err := must(NewExchanger(options)).Exchange(t.Context(), e); !errors.Is(err, ErrRefused) {
		t.Errorf("with a wrong secret: %v", err)
	}
	provider.Stop()
	if _, err := x.Exchange(t.Context(), e); !errors.Is(err, ErrUnavailable) {
		t.Errorf("with the provider down: %v", err)
	}
}

func TestExchangeChecksWhatCameBack(t *testing.T) {
	m := newMock(t)
	var answer obj
	m.mux.HandleFunc("/token", func(w http.ResponseWriter, _ *http.Request) { reply(w, answer) })
	jwt := func(changes obj) string {
		c := obj{"aud": "expense", "scope": "a"}
		maps.Copy(c, changes)
		return m.token(c)
	}
	for name, c := range map[string]struct {
		asked  string
		answer obj
		want   error
	}{
		"as asked":                {"a", obj{"access_token": jwt(nil), "token_type": "bearer"}, nil},
		"narrower":                {"a b", obj{"access_token": jwt(nil), "scope": "a"}, nil},
		"opaque":                  {"a", obj{"access_token": "opaque"}, nil},
		"wider in the response":   {"a", obj{"access_token": jwt(nil), "scope": "a admin"}, ErrWider},
		"wider in the token":      {"a", obj{"access_token": jwt(obj{"scope": "a admin"}), "scope": "a"}, ErrWider},
		"wider in scp":            {"a", obj{"access_token": jwt(obj{"scp": []string{"admin"}})}, ErrWider},
		"wider in an array item":  {"a", obj{"access_token": jwt(obj{"scope": []string{"a admin"}})}, ErrWider},
		"wider by case":           {"a", obj{"access_token": jwt(obj{"scope": "A"})}, ErrWider},
		"inherits when none":      {"", obj{"access_token": jwt(nil)}, ErrWider},
		"unknown when none":       {"", obj{"access_token": "opaque"}, ErrWider},
		"second audience":         {"a", obj{"access_token": jwt(obj{"aud": []string{"expense", "payments"}})}, ErrWider},
		"no audience":             {"a", obj{"access_token": jwt(obj{"aud": []string{}})}, ErrWider},
		"another subject":         {"a", obj{"access_token": jwt(obj{"sub": "root"})}, ErrWider},
		"the user's token back":   {"a", obj{"access_token": "users-token"}, ErrWider},
		"scope is not a string":   {"a", obj{"access_token": "opaque", "scope": []string{"admin"}}, ErrRefused},
		"not for use as a bearer": {"a", obj{"access_token": jwt(nil), "token_type": "N_A"}, ErrRefused},
		"a refresh token":         {"a", obj{"access_token": "opaque", "issued_token_type": tokenTypePrefix + "refresh_token"}, ErrRefused},
		"a line break":            {"a", obj{"access_token": "a\r\nb"}, ErrRefused},
		"expired":                 {"a", obj{"access_token": jwt(obj{"exp": 1})}, ErrRefused},
		"no token":                {"a", obj{}, ErrUnavailable},
	} {
		answer = c.answer
		x := must(NewExchanger(ExchangerOptions{Issuer: Issuer{URL: m.URL}, Audience: "expense"}))
		got, err := x.Exchange(t.Context(), Exchange{SubjectToken: "users-token", Issuer: m.URL, Grant: grantOf(m.URL, c.asked, time.Hour)})
		if !errors.Is(err, c.want) || (got.Token == "") != (err != nil) {
			t.Errorf("%s: got %q, %v", name, got.Token, err)
		}
	}
}

func TestExchangeKeepsTheUsersTokenToItself(t *testing.T) {
	m := newMock(t)
	var paths []string
	m.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		paths = append(paths, r.URL.Path)
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(http.StatusTemporaryRedirect)
		fmt.Fprint(w, r.FormValue("subject_token"))
	})
	x := must(NewExchanger(ExchangerOptions{Issuer: Issuer{URL: m.URL}, Audience: "expense"}))
	for _, issuer := range []string{"https://other.example", m.URL} {
		_, err := x.Exchange(t.Context(), Exchange{SubjectToken: "users-token", Issuer: issuer, Grant: grantOf(issuer, "a", time.Hour)})
		if !errors.Is(err, ErrRefused) || strings.Contains(err.Error(), "users-token") {
			t.Errorf("from %s: %v", issuer, err)
		}
	}
	if fmt.Sprint(paths) != "[/token]" {
		t.Errorf("the token was sent to %v", paths)
	}
}

func TestOnBehalfOf(t *testing.T) {
	m := newMock(t)
	var form, scp string
	m.mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		form = fmt.Sprint([]string{r.FormValue("grant_type"), r.FormValue("assertion"), r.FormValue("requested_token_use"), r.FormValue("client_secret"), r.FormValue("scope")})
		reply(w, obj{
			"token_type": "Bearer", "scope": "api://6e74/files.read",
			"access_token": m.token(obj{"aud": "6e74", "sub": "pairwise", "scp": scp}),
		})
	})
	exchange := func(scope string) error {
		x := must(NewExchanger(ExchangerOptions{Issuer: Issuer{URL: m.URL, Profile: "entra"}, Client: Client{"id", "secret"}, Audience: "api://6e74", OnBehalfOf: true}))
		_, err := x.Exchange(t.Context(), Exchange{SubjectToken: "users-token", Issuer: m.URL, Grant: grantOf(m.URL, scope, time.Hour)})
		return err
	}
	scp = "Files.Read"
	if err := exchange("Files.Read"); err != nil || form != "[urn:ietf:params:oauth:grant-type:jwt-bearer users-token on_behalf_of secret api://6e74/Files.Read]" {
		t.Errorf("sent %s: %v", form, err)
	}
	if err := exchange(""); !errors.Is(err, ErrWider) || !strings.HasSuffix(form, " api://6e74/.default]") {
		t.Errorf("sent %s: %v", form, err)
	}
	scp = "Files.Read Files.Write" // all that has consent
	wantError(t, exchange("Files.Read"), `"Files.Write"`)
}

func TestClientCredentials(t *testing.T) {
	provider, card := idp.Start(t), newMock(t)
	card.mux.HandleFunc("/token", func(http.ResponseWriter, *http.Request) { t.Error("the card overrode the configuration") })
	client := Client{"acme", idp.Secret}
	for cardURL, options := range map[string]ExchangerOptions{
		provider.URL + idp.TokenPath: {Client: client},
		card.URL + "/token":          {Client: client, TokenURL: provider.URL + idp.TokenPath},
		card.URL + "/token?":         {Client: client, Issuer: Issuer{URL: provider.URL}},
	} {
		x := must(NewExchanger(options))
		got := must(x.ClientCredentials(t.Context(), cardURL, NewScopes("search")))
		if p := trusting(t, Issuer{URL: provider.URL}).accepts(got.Token); p.Subject.ID != "acme" || !p.Machine || p.Scopes.String() != "search" {
			t.Errorf("got %+v", p)
		}
		if must(x.ClientCredentials(t.Context(), cardURL, NewScopes("search"))) != got {
			t.Error("the token was not reused")
		}
	}
	_, err := must(NewExchanger(ExchangerOptions{Client: client})).ClientCredentials(t.Context(), "", Scopes{})
	wantError(t, err, "credential.token_url")
}

func TestSecretsNeedTLS(t *testing.T) {
	for endpoint, good := range map[string]bool{
		"https://id.example/token": true, "http://127.0.0.1:1/token": true, "http://[::1]/token": true, "http://LOCALHOST/token": true,
		"http://id.example/token": false, "http://localhost.example/token": false, "http://127.0.0.1@id.example/": false, "file:///token": false,
	} {
		if _, err := NewExchanger(ExchangerOptions{TokenURL: endpoint}); (err == nil) != good {
			t.Errorf("%s: %v", endpoint, err)
		}
	}
}

func TestEntraV1IssuerIsAskedAtTheV2Endpoint(t *testing.T) {
	m := newMock(t)
	m.discovery["token_endpoint"] = m.URL + "/tenant/oauth2/token"
	m.mux.HandleFunc("/tenant/oauth2/v2.0/token", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, obj{"token_type": "Bearer", "access_token": m.token(obj{"ver": "1.0", "aud": "api://6e74", "scp": "Files.Read"})})
	})
	options := ExchangerOptions{Issuer: Issuer{URL: m.URL, Profile: "entra"}, Audience: "api://6e74"}
	if _, err := must(NewExchanger(options)).ClientCredentials(t.Context(), "", NewScopes("api://6e74/.default")); err != nil {
		t.Error(err)
	}
	options.OnBehalfOf = true
	e := Exchange{SubjectToken: "users-token", Issuer: m.URL, Grant: grantOf(m.URL, "Files.Read", time.Hour)}
	if _, err := must(NewExchanger(options)).Exchange(t.Context(), e); err != nil {
		t.Error(err)
	}
}

func TestExchangeNarrowsZitadelRoles(t *testing.T) {
	provider := idp.StartZitadel(t, "2001")
	issuer := Issuer{URL: provider.URL, Profile: "zitadel", Audiences: []string{"2001"}}
	x := must(NewExchanger(ExchangerOptions{Issuer: issuer, Client: Client{"hopguard", idp.Secret}, Audience: "2001"}))
	e := Exchange{
		SubjectToken: provider.Access("alice", "2001", idp.RoleScope+"plan "+idp.RoleScope+"pay"),
		Issuer:       provider.URL, Grant: grantOf(provider.URL, "plan", time.Hour),
	}
	if got := trusting(t, issuer).accepts(must(x.Exchange(t.Context(), e)).Token).Scopes.String(); got != "plan" {
		t.Errorf("the agent's token has the roles %q", got)
	}

	// The response names only what was asked for, and the token has more.
	m := newMock(t)
	m.mux.HandleFunc("/token", func(w http.ResponseWriter, _ *http.Request) {
		roles := obj{"plan": obj{"1": "acme"}, "pay": obj{"1": "acme"}}
		reply(w, obj{"scope": idp.RoleScope + "plan", "access_token": m.token(obj{"aud": "2001", zitadelProject + "2001:roles": roles})})
	})
	x = must(NewExchanger(ExchangerOptions{Issuer: Issuer{URL: m.URL, Profile: "zitadel"}, Audience: "2001"}))
	_, err := x.Exchange(t.Context(), Exchange{SubjectToken: "users-token", Issuer: m.URL, Grant: grantOf(m.URL, "plan", time.Hour)})
	wantError(t, err, `adds the scopes "pay"`)
}
