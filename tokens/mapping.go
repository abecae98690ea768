package tokens

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// ClockSkew is how far an issuer's clock may run ahead. An expiry gets none.
const ClockSkew = time.Minute

var errNotAccess = errors.New("the token is not an access token: an ID token does not open an agent")

// A Mapping names the claims that hold each fact, in place of a profile's. A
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
		p.machineScopes = nil
	}
	if p.access == nil {
		p.access = standard.access
	}
	p.machine = slices.Concat(p.machine, standard.machine)
	p.idToken = slices.Concat(p.idToken, notAccess)
	return &p, nil
}

// checkAccess refuses a JWT that is not an access token. typ is from its header.
func (p *profile) checkAccess(typ string, c claims) error {
	switch strings.TrimPrefix(strings.ToLower(typ), "application/") {
	case accessTokenType:
		return nil
	case "", "jwt", "jose":
		if c.fits(p.access) && (c.fits(isAccess) || !c.fits(p.idToken)) {
			return nil
		}
	}
	return errNotAccess
}

// principal reads the claims of a token from issuer. raw is their JSON.
func (p *profile) principal(issuer string, c claims, raw []byte, now time.Time) (*Principal, error) {
	expiry, err1 := c.date("exp")
	issued, err2 := c.date("iat")
	notBefore, err3 := c.date("nbf")
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	// A token dated ahead would outlast its subject's revocation.
	if limit := now.Add(ClockSkew); notBefore.After(limit) || issued.After(limit) {
		return nil, errors.New("the token is not valid yet: check the clocks")
	}
	out := &Principal{
		Subject: Subject{issuer, c.first(p.subject...)}, ClientID: c.first(p.clientID...), Scopes: c.scopes(p.scopes...),
		Expiry: expiry, IssuedAt: issued, Claims: raw, audiences: p.audiences(c),
	}
	if p.formerSubject != "" {
		out.FormerID = c.first(p.formerSubject)
	}
	// RFC 9068 has a client's own token name the client as its sub. Some issuers
	// leave it out instead.
	sub := c.first("sub")
	out.Machine = c.fits(p.machine) || out.ClientID != "" && (sub == out.ClientID || sub == "" && out.Subject.ID == "")
	if out.Machine {
		out.Subject.ID = cmp.Or(out.Subject.ID, out.ClientID)
		out.Scopes = out.Scopes.Union(c.scopes(p.machineScopes...))
	}
	if c.find("may_act") != nil {
		out.mayAct = &mayAct{c.first("may_act.sub"), c.first("may_act.client_id")}
	}
	if cnf := c.find("cnf"); cnf != nil {
		// Taken as a bearer token, one that is bound to a key would lose the
		// protection that its issuer promised.
		if out.certificate = object(cnf).first("x5t#S256"); out.certificate == "" || len(object(cnf)) != 1 {
			return nil, errors.New("the token is bound to a key that hopguard cannot check, as by DPoP")
		}
	}
	return out, CheckSubject(out.Subject.ID)
}

func (p *profile) audiences(c claims) []string {
	var all []string
	for _, name := range p.audience {
		if all = c.list(name); all != nil {
			break
		}
	}
	for _, name := range p.applications {
		for _, item := range c.list(name) {
			application, _, _ := strings.Cut(item, ".")
			all = append(all, application)
		}
	}
	return all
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
