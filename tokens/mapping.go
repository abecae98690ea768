package tokens

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// ClockSkew is how far an issuer's clock may run ahead. A token's expiry gets no such leeway.
const ClockSkew = time.Minute

var errNotAccess = errors.New("the token is not an access token: an ID token does not open an agent")

// A Mapping names the claims that have each fact, in place of a profile's. A
// name may be a dotted path, as in "realm_access.roles".
type Mapping struct {
	Subject, Scopes, ClientID string
}

func newProfile(name string, m Mapping) (*profile, error) {
	p, ok := profiles[name]
	if !ok {
		return nil, fmt.Errorf("unknown profile %q: use one of %s", name, strings.Join(Profiles(), ", "))
	}
	choose := func(mapped string, own, usual []string) []string {
		switch {
		case mapped != "":
			return []string{mapped}
		case own != nil:
			return own
		}
		return usual
	}
	p.subject = choose(m.Subject, p.subject, standard.subject)
	p.clientID = choose(m.ClientID, p.clientID, standard.clientID)
	p.audience = choose("", p.audience, standard.audience)
	p.scopes = choose(m.Scopes, p.scopes, standard.scopes)
	if m.Subject != "" {
		p.formerSubject = ""
	}
	if m.Scopes != "" {
		p.machineScopes, p.zitadelRoles = nil, false
	}
	if p.access == nil {
		p.access = standard.access
	}
	if p.verifiedEmail == nil {
		p.verifiedEmail = standard.verifiedEmail
	}
	p.machine = slices.Concat(p.machine, standard.machine)
	p.notAccess = slices.Concat(p.notAccess, standard.notAccess)
	return &p, nil
}

// checkAccess refuses a JWT that is not an access token. typ is from its header.
func (p *profile) checkAccess(typ string, c claims) error {
	switch strings.TrimPrefix(strings.ToLower(typ), "application/") {
	case accessTokenType:
		return nil
	case "", "jwt", "jose":
		if c.fits(p.access) && (c.fits(isAccess) || !c.fits(p.notAccess)) {
			return nil
		}
	}
	return errNotAccess
}

// principal reads the claims of a token from the issuer. raw is their JSON.
func (p *profile) principal(from *Issuer, c claims, raw []byte, now time.Time) (*Principal, error) {
	expiry, err1 := c.date("exp")
	issued, err2 := c.date("iat")
	notBefore, err3 := c.date("nbf")
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	// Revocation goes by iat, so a token that is dated in the future would escape it.
	if limit := now.Add(ClockSkew); notBefore.After(limit) || issued.After(limit) {
		return nil, errors.New("the token is not valid yet: check the clocks")
	}
	certificate, err := boundCertificate(c)
	if err != nil {
		return nil, err
	}
	out := &Principal{
		Subject: Subject{from.URL, c.first(p.subject...)}, ClientID: c.first(p.clientID...), Machine: p.isMachine(c),
		Scopes: p.scopesOf(c, from.Audiences), Expiry: expiry, IssuedAt: issued, Claims: raw,
		audiences: p.audiences(c), certificate: certificate,
	}
	if p.formerSubject != "" {
		out.FormerID = c.first(p.formerSubject)
	}
	if out.Machine {
		out.Subject.ID = cmp.Or(out.Subject.ID, out.ClientID)
		out.Scopes = out.Scopes.Union(c.scopes(p.machineScopes...))
	}
	if c.find("may_act") != nil {
		out.mayAct = &mayAct{c.first("may_act.sub"), c.first("may_act.client_id")}
	}
	return out, CheckSubject(out.Subject.ID)
}

// isMachine reports whether a token is a client's own, and stands for no user.
func (p *profile) isMachine(c claims) bool {
	sub, subject, client := c.first("sub"), c.first(p.subject...), c.first(p.clientID...)
	switch {
	case c.fits(p.machine):
		return true
	case client == "":
		return false
	case sub == "":
		// Some issuers leave sub out of a client's own token. But Keycloak can be
		// set to leave it out of users' tokens, and they would all become one subject.
		return subject == "" && !c.fits(hasUser)
	case p.formerSubject != "" && subject != sub:
		return false // a user, even if their login is spelt like the client's id
	}
	return sub == client || sub == client+p.machineSuffix
}

// scopesOf returns a token's scopes. ours are the audiences of hopguard's agents.
func (p *profile) scopesOf(c claims, ours []string) Scopes {
	scopes := c.scopes(p.scopes...)
	if p.zitadelRoles {
		return scopes.Union(zitadelRoles(c, c.first(p.clientID...), ours))
	}
	return scopes
}

// boundCertificate returns the thumbprint of the client certificate that a token
// is bound to, or "". Any other binding is an error: taken as a bearer token,
// the token would lose the protection that its issuer promised.
func boundCertificate(c claims) (string, error) {
	cnf := c.find("cnf")
	if cnf == nil {
		return "", nil
	}
	bindings := object(cnf)
	thumbprint := bindings.first("x5t#S256")
	if thumbprint == "" || len(bindings) != 1 {
		return "", errors.New("the token is bound to a key that hopguard cannot check, as by DPoP")
	}
	return thumbprint, nil
}

func (p *profile) audiences(c claims) []string {
	if p.xsuaaAudiences {
		return xsuaaAudiences(c)
	}
	for _, name := range p.audience {
		if audiences := c.list(name); audiences != nil {
			return audiences
		}
	}
	return nil
}

func (c claims) fits(rules []rule) bool {
	return slices.ContainsFunc(rules, func(r rule) bool {
		for name, pattern := range r {
			if !c.has(name, pattern) {
				return false
			}
		}
		return true
	})
}

func (c claims) has(name, pattern string) bool {
	if pattern == "" || pattern == "*" {
		return (c.find(name) != nil) == (pattern == "*")
	}
	if other, ok := strings.CutPrefix(pattern, "="); ok {
		return slices.Contains(c.list(name), c.first(other))
	}
	return slices.ContainsFunc(c.list(name), func(value string) bool { return match(pattern, value) })
}

// match reports whether value fits a pattern in which "*" stands for any text.
func match(pattern, value string) bool {
	parts := strings.Split(pattern, "*")
	rest, ok := strings.CutPrefix(value, parts[0])
	if len(parts) == 1 {
		return ok && rest == ""
	}
	for i := 1; ok && i < len(parts)-1; i++ {
		_, rest, ok = strings.Cut(rest, parts[i])
	}
	return ok && strings.HasSuffix(rest, parts[len(parts)-1])
}
