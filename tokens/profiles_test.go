package tokens

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
)

// Each token has the shape that its provider documents.
func TestProfiles(t *testing.T) {
	const idToken = ""
	type list = []string
	m := newMock(t)
	cases := []struct {
		profile, typ string
		claims       obj
		audience     string
		want         string // subject, client, machine and scopes
	}{
		{"", "at+JWT", obj{"client_id": "app", "scope": "b a", "nonce": "n"}, "", "alice app false [a b]"},
		{"", "application/at+jwt", obj{"sub": "app", "client_id": "app"}, "", "app app true []"},
		{"", "JWT", obj{}, "", "alice  false []"},
		{"", "JWT", obj{"scp": list{"a", "not admin"}, "cid": "app"}, "", "alice app false [a]"},
		{"", "JWT", obj{"typ": "Bearer", "nonce": "n", "scope": "a"}, "", "alice  false [a]"},
		{"", "JWT", obj{"nonce": "n"}, "", idToken},
		{"", "JWT", obj{"at_hash": "h", "scope": "a"}, "", idToken},
		{"", "JWT", obj{"aud": list{audience, "app"}, "azp": "app"}, "", idToken},
		{"", "JWT", obj{"auth_time": 1}, "", idToken},
		{"", "JWT", obj{"typ": "Refresh", "scope": "a"}, "", idToken},
		{"", "JWT", obj{"token_use": "id"}, "", idToken},

		{"keycloak", "JWT", obj{"typ": "Bearer", "aud": list{audience, "account"}, "azp": "app", "sid": "s", "scope": "a profile"}, "", "alice app false [a profile]"},
		{"keycloak", "JWT", obj{"typ": "Bearer", "sub": "f00", "azp": "job", "client_id": "job", "preferred_username": "service-account-job"}, "", "f00 job true []"},
		{"keycloak", "JWT", obj{"typ": "Bearer", "azp": "app", "sid": "s", "preferred_username": "service-account-job"}, "", "alice app false []"},
		{"keycloak", "JWT", obj{"typ": "ID", "azp": "app"}, "", idToken},

		{"entra", "JWT", obj{"ver": "1.0", "aud": "api://travel", "oid": "o1", "appid": "app", "scp": "Plan.Read", "roles": list{"Admin"}}, "api://travel", "o1 app false [Plan.Read]"},
		{"entra", "JWT", obj{"ver": "2.0", "aud": "6e74172b", "oid": "o2", "azp": "job", "roles": list{"Plan.All"}}, "6e74172b", "o2 job true [Plan.All]"},
		{"entra", "JWT", obj{"ver": "2.0", "oid": "o1", "roles": list{"Admin"}}, "", idToken},

		{"okta", "", obj{"cid": "app", "uid": "00u", "scp": list{"a", "b"}, "auth_time": 1}, "", "00u app false [a b]"},
		{"okta", "", obj{"sub": "job", "cid": "job", "scp": list{"a"}}, "", "job job true [a]"},
		{"okta", "", obj{"sub": "app", "uid": "00u", "cid": "app", "scp": list{"a"}}, "", "00u app false [a]"},
		{"okta", "", obj{"idp": "00o", "amr": list{"pwd"}}, "", idToken},

		{"auth0", "JWT", obj{"aud": list{audience, m.URL + "/userinfo"}, "azp": "app", "scope": "openid a", "permissions": list{"b"}}, "", "alice app false [a b openid]"},
		{"auth0", "JWT", obj{"sub": "job@clients", "azp": "job", "gty": "client-credentials"}, "", "job@clients job true []"},
		{"auth0", "at+jwt", obj{"sub": "job@clients", "client_id": "job"}, "", "job@clients job true []"},
		{"auth0", "JWT", obj{"sub": "samlp|corp|eve@clients", "azp": "app"}, "", "samlp|corp|eve@clients app false []"},
		{"auth0", "JWT", obj{"sid": "s", "email": "alice@example.com"}, "", idToken},

		{"cognito", "", obj{"token_use": "access", "aud": nil, "client_id": "app", "scope": "travel/plan"}, "app", "alice app false [travel/plan]"},
		{"cognito", "", obj{"token_use": "access", "sub": "job", "client_id": "job"}, "", "job job true []"},
		{"cognito", "", obj{"token_use": "id", "aud": "app"}, "", idToken},

		{"google", "JWT", obj{"sub": "1001", "azp": "1001", "email": "ci@p.iam.gserviceaccount.com", "email_verified": true}, "", "1001 1001 true []"},
		{"google", "JWT", obj{"azp": "app", "at_hash": "h", "nonce": "n"}, "", idToken},

		{"kubernetes", "", obj{"sub": "system:serviceaccount:ns:sa", "aud": list{audience}, "kubernetes.io": obj{"namespace": "ns"}}, "", "system:serviceaccount:ns:sa  true []"},
		{"kubernetes", "", obj{}, "", idToken},

		{"sap-ias", "JWT", obj{"aud": list{"travel", "app"}, "azp": "app", "ias_apis": list{"plan"}, "sap_id_type": "user", "app_tid": "t"}, "travel", "alice app false [plan]"},
		{"sap-ias", "JWT", obj{"aud": "job", "sub": "x", "sap_id_type": "app"}, "job", "x job true []"},

		{"xsuaa", "JWT", obj{"aud": list{}, "azp": "sb-app!t1", "scope": list{"openid", "travel!t1.Display"}, "zid": "z"}, "travel!t1", "alice sb-app!t1 false [openid travel!t1.Display]"},
		{"xsuaa", "JWT", obj{"aud": list{"travel!t1.Data"}, "cid": "job", "grant_type": "client_credentials", "scope": list{"x.y"}}, "travel!t1", "alice job true [x.y]"},
		{"xsuaa", "JWT", obj{"aud": list{"openid", "sb-travel!t1"}, "azp": "sb-travel!t1", "scope": list{"openid"}}, "sb-travel!t1", "alice sb-travel!t1 false [openid]"},
		{"xsuaa", "JWT", obj{"sub": "x", "azp": "job", "grant_type": "client_x509", "scope": list{"uaa.resource"}}, "job", "x job true [uaa.resource]"},
		{"xsuaa", "JWT", obj{"scope": list{"openid"}, "previous_logon_time": 1}, "", idToken},
		{"xsuaa", "JWT", obj{"scope": list{"openid"}, "acr": obj{"values": list{"password"}}}, "", idToken},
		{"xsuaa", "JWT", obj{"scope": list{"travel!t1.Read"}, "jti": "0f3a-r"}, "", idToken},

		{"zitadel", "JWT", obj{"jti": "1", "client_id": "app", zitadelProject + "roles": obj{"a": obj{"1": "acme"}, "not admin": obj{}, "b": false}}, "", "alice app false [a]"},
		{"zitadel", "JWT", obj{"client_id": "app", "azp": "app"}, "", idToken},
	}
	untested := Profiles()
	for i, c := range cases {
		untested = slices.DeleteFunc(untested, func(name string) bool { return name == c.profile })
		t.Run(fmt.Sprint(i, c.profile), func(t *testing.T) {
			v, token := trusting(t, Issuer{URL: m.URL, Profile: c.profile}), m.typed(c.typ, c.claims)
			if c.want == idToken {
				v.refuses(token, "not an access token")
				return
			}
			p := v.accepts(token)
			if got := fmt.Sprintf("%s %s %v [%s]", p.Subject.ID, p.ClientID, p.Machine, p.Scopes); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			if !p.For(cmp.Or(c.audience, audience)) || p.For("elsewhere") {
				t.Errorf("the audiences are %q", p.audiences)
			}
		})
	}
	if len(untested) > 0 {
		t.Errorf("no token for the profiles %v", untested)
	}
}

func TestClaimMapping(t *testing.T) {
	m := newMock(t)
	v := trusting(t, Issuer{URL: m.URL, Claims: Mapping{Subject: "user.id", Scopes: "resource_access.travel.api.roles", ClientID: "https://acme.example/app"}})
	p := v.accepts(m.token(obj{
		"user": obj{"id": uint64(12345678901234567891)}, "https://acme.example/app": "portal", "scope": "unmapped",
		"resource_access": obj{"travel.api": obj{"roles": []string{"plan", "book"}}},
	}))
	if p.Subject.ID != "12345678901234567891" || p.Scopes.String() != "book plan" || p.ClientID != "portal" {
		t.Errorf("got %+v", p)
	}
	v.refuses(m.token(nil), "subject is missing")
}

func TestUsersWithNoSubDoNotBecomeTheirClient(t *testing.T) {
	m := newMock(t)
	for _, profile := range []string{"", "keycloak"} {
		v := trusting(t, Issuer{URL: m.URL, Profile: profile})
		v.refuses(m.token(obj{"typ": "Bearer", "sub": nil, "azp": "app", "sid": "s"}), "subject is missing")
		if p := v.accepts(m.token(obj{"typ": "Bearer", "sub": nil, "azp": "job"})); !p.Machine || p.Subject.ID != "job" {
			t.Errorf("got %+v", p)
		}
	}
}

func TestOktaKeepsTheLoginAsFormerID(t *testing.T) {
	m := newMock(t)
	token := m.token(obj{"sub": "alice@acme.example", "uid": "00u", "cid": "app", "scp": []string{"a"}})
	if p := trusting(t, Issuer{URL: m.URL, Profile: "okta", Allow: []string{"*@acme.example"}}).accepts(token); p.FormerID != "alice@acme.example" {
		t.Errorf("got %+v", p)
	}
	if p := trusting(t, Issuer{URL: m.URL, Profile: "okta", Claims: Mapping{Subject: "uid"}}).accepts(token); p.FormerID != "" {
		t.Errorf("a subject that the operator chose has the former id %s", p.FormerID)
	}
}

func TestGoogleVouchesOnlyForItsOwnMailboxes(t *testing.T) {
	m := newMock(t)
	v := trusting(t, Issuer{URL: m.URL, Profile: "google", Allow: []string{"*@acme.example", "ada@gmail.com"}})
	v.accepts(m.token(obj{"email": "ada@acme.example", "email_verified": true, "hd": "acme.example"}))
	v.accepts(m.token(obj{"email": "ada@gmail.com", "email_verified": true}))
	v.refuses(m.token(obj{"email": "gone@acme.example", "email_verified": true}), "allow")
}

func TestZitadelRolesOfAnotherProjectDoNotCount(t *testing.T) {
	m := newMock(t)
	role := func(name string) obj { return obj{name: obj{"1": "acme.example"}} }
	token := m.token(obj{
		"jti": "1", "client_id": "their-app", "aud": []string{"their-app", "theirs", "ours"},
		zitadelProject + "roles": role("admin"), zitadelProject + "theirs:roles": role("admin"), zitadelProject + "ours:roles": role("plan"),
	})
	for want, issuer := range map[string]Issuer{
		"plan":       {Audiences: []string{"ours"}},
		"admin":      {Audiences: []string{"their-app"}},
		"admin plan": {Audiences: []string{"ours", "theirs"}},
		"":           {Audiences: []string{"ours"}, Claims: Mapping{Scopes: "scope"}},
	} {
		issuer.URL, issuer.Profile = m.URL, "zitadel"
		if got := trusting(t, issuer).accepts(token).Scopes.String(); got != want {
			t.Errorf("%+v: the scopes are %q, want %q", issuer, got, want)
		}
	}
	mapped := trusting(t, Issuer{URL: m.URL, Profile: "zitadel", Claims: Mapping{Scopes: zitadelProject + "ours:roles"}})
	if got := mapped.accepts(token).Scopes.String(); got != "plan" {
		t.Errorf("a mapped claim gave %q", got)
	}
}
