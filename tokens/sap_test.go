package tokens

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
)

// The cases follow JwtAudienceValidator in SAP's cloud-security-services-integration-library.
func TestXSUAAAudiences(t *testing.T) {
	type list = []string
	m := newMock(t)
	v := trusting(t, Issuer{URL: m.URL, Profile: "xsuaa"})
	for _, c := range []struct {
		claims   obj
		audience string
		want     bool
	}{
		{obj{"aud": list{"other!t2"}, "scope": list{"travel!t1.Read"}}, "travel!t1", false},
		{obj{"aud": list{}, "scope": list{"travel!t1.Read"}}, "travel!t1", true},
		{obj{"aud": nil, "scope": list{"travel!t1"}}, "travel!t1", false},
		{obj{"aud": list{"travel!t1.data"}}, "travel!t1", true},
		{obj{"aud": list{"other!t2"}, "azp": "sb-travel!t1"}, "sb-travel!t1", true},
		{obj{"aud": list{"other!t2"}, "azp": "sb-travel!t1.evil"}, "sb-travel!t1", false},
		{obj{"aud": list{"sb-c1!b9|travel!b1"}}, "travel!b1", true},
		{obj{"aud": list{"uaa"}, "azp": "sb-c1!b9|travel!b1"}, "travel!b1", true},
		{obj{"aud": list{"sb-c1!b9|travel!t1"}}, "travel!t1", false},
		{obj{"aud": list{"sb-c1!b9|time-travel!b1"}}, "travel!b1", false},
		{obj{"aud": list{"travel!b1|other!b2"}}, "travel!b1", false},
	} {
		if c.claims["scope"] == nil {
			c.claims["scope"] = list{"openid"}
		}
		if got := v.accepts(m.token(c.claims)).For(c.audience); got != c.want {
			t.Errorf("%v at %s: got %v", c.claims, c.audience, got)
		}
	}
}

// The mock answers as oidcclient/jwk.go in SAP's cloud-security-client-go expects.
func TestIASIsAskedAboutTheTenant(t *testing.T) {
	m := newMock(t)
	var asked atomic.Int32
	var subscribed atomic.Bool
	subscribed.Store(true)
	m.discovery["jwks_uri"] = m.URL + "/oauth2/certs"
	m.mux.HandleFunc("/oauth2/certs", func(w http.ResponseWriter, r *http.Request) {
		if question := r.Header.Get("x-client_id") + " " + r.Header.Get("x-app_tid") + " " + r.Header.Get("x-azp"); question != "  " {
			asked.Add(1)
			if question != "travel acme portal" || !subscribed.Load() {
				w.WriteHeader(http.StatusBadRequest)
				return
			}
		}
		reply(w, obj{"keys": m.published})
	})
	v := trusting(t, Issuer{URL: m.URL, Profile: "sap-ias", Audiences: []string{"travel", "expense"}})
	claims := func(sub, tenant, client string) obj {
		return obj{"sub": sub, "aud": []string{"travel", client}, "app_tid": tenant, "azp": client}
	}

	alice := m.token(claims("alice", "acme", "portal"))
	if !v.accepts(alice).For("travel") || !v.accepts(m.token(claims("bob", "acme", "portal"))).For("travel") || asked.Load() != 1 {
		t.Errorf("one tenant's users took %d questions", asked.Load())
	}
	v.refuses(sign(jose.ES256, newJWK("first"), "JWT", must(json.Marshal(m.claims(claims("eve", "forged", "portal"))))), "signature")
	if asked.Load() != 1 {
		t.Error("a forged token had the issuer asked about its tenant")
	}
	v.refuses(m.token(claims("eve", "other", "portal")), "app_tid")
	v.refuses(m.token(claims("eve", "acme", "other")), "app_tid")
	if p := v.accepts(m.token(obj{"aud": []string{"travel", "expense"}, "app_tid": "acme", "azp": "portal"})); !p.For("travel") || p.For("expense") {
		t.Errorf("the audiences are %q", p.audiences)
	}

	m.down.Store(true)
	v.cannotTell(m.token(claims("carol", "new", "portal")), "502")
	m.down.Store(false)
	subscribed.Store(false)
	v.advance(keysMaxAge)
	v.refuses(alice, "app_tid")
}

func TestIssuerWithNoScheme(t *testing.T) {
	m := newMock(t)
	host := strings.TrimPrefix(m.URL, "http://")
	m.discovery["issuer"] = host
	v := trusting(t, Issuer{URL: m.URL, Profile: "sap-ias"})
	if p := v.accepts(m.token(obj{"iss": host})); p.Subject.Issuer != m.URL {
		t.Errorf("the subject is %v", p.Subject)
	}
	m.discovery["issuer"] = host + ".example"
	trusting(t, Issuer{URL: m.URL}).cannotTell(m.token(obj{"iss": host}), "calls itself")
}
