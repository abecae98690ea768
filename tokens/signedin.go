package tokens

import (
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// SignedIn returns who a user that has signed in by OpenID Connect is in their
// access tokens. Only the Subject and FormerID are set.
//
// idClaims are those of an ID token, which the caller must have verified.
// verifiedEmail is from the issuer's userinfo endpoint, or "".
func (v *Verifier) SignedIn(issuerURL string, idClaims jsontext.Value, verifiedEmail string) (*Principal, error) {
	i := v.issuers[issuerKey(issuerURL)]
	if i == nil {
		return nil, fmt.Errorf("%s is not among the issuers", issuerURL)
	}
	c, err := parseClaims(idClaims)
	if err != nil {
		return nil, err
	}
	if verifiedEmail != "" {
		c["email"], _ = jsontext.AppendQuote(nil, verifiedEmail) // it came from JSON, so it is valid UTF-8
		c["email_verified"] = jsontext.Value("true")
	}
	if i.Profile == "okta" { // its two kinds of token name the same things differently
		c["uid"] = c["sub"]
		if login := c.find("preferred_username"); login != nil {
			c["sub"] = login
		}
	}
	p := &Principal{Subject: Subject{i.URL, c.first(i.profile.subject...)}}
	if i.profile.formerSubject != "" {
		p.FormerID = c.first(i.profile.formerSubject)
	}
	switch {
	case CheckSubject(p.Subject.ID) != nil:
		return nil, fmt.Errorf("the ID token lacks the claim %s, by which hopguard knows this issuer's users", strings.Join(i.profile.subject, " or "))
	case !i.allows(p, c):
		return nil, errors.New("the subject is not among those that the issuer's allow lists")
	}
	return p, nil
}
