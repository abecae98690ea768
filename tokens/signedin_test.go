package tokens

import (
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

func TestAnIDTokenNamesTheSubjectOfAccessTokens(t *testing.T) {
	const okta = `{"sub": "00u", "preferred_username": "alice@acme.example"}`
	for name, c := range map[string]struct {
		issuer               Issuer
		claims, email        string
		wantID, wantFormerID string // no id for a refusal
	}{
		"standard":                  {Issuer{}, `{"sub": "alice", "email": "a@acme.example"}`, "", "alice", ""},
		"Entra":                     {Issuer{Profile: "entra"}, `{"sub": "pairwise", "oid": "object"}`, "", "object", ""},
		"Okta":                      {Issuer{Profile: "okta", Allow: []string{"*@acme.example"}}, okta, "", "00u", "alice@acme.example"},
		"Okta by login":             {Issuer{Profile: "okta", Claims: Mapping{Subject: "sub"}}, okta, "", "alice@acme.example", ""},
		"an address from userinfo":  {Issuer{Claims: Mapping{Subject: "email"}}, `{"sub": "7"}`, "a@acme.example", "a@acme.example", ""},
		"a claim that is not there": {Issuer{Claims: Mapping{Subject: "employee"}}, `{"sub": "7"}`, "", "", ""},
		"an unverified address":     {Issuer{Allow: []string{"*@acme.example"}}, `{"sub": "7", "email": "a@acme.example"}`, "", "", ""},
	} {
		c.issuer.URL = "https://id.example/"
		p, err := trusting(t, c.issuer).SignedIn("https://id.example", jsontext.Value(c.claims), c.email)
		if (err != nil) != (c.wantID == "") || err == nil && (p.Subject != Subject{c.issuer.URL, c.wantID} || p.FormerID != c.wantFormerID) {
			t.Errorf("%s: got %+v, %v", name, p, err)
		}
	}
}
