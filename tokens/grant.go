package tokens

import "time"

// The issuers of subjects that no token names.
const (
	// AgentIssuer is the issuer of an agent that acts for no user.
	AgentIssuer = "urn:hopguard:agent"
	// AnonymousIssuer is the issuer of a caller that showed no credential.
	AnonymousIssuer = "urn:hopguard:anonymous"
)

// A Subject is a user or a workload. Two issuers' "alice" are two subjects.
type Subject struct {
	Issuer, ID string
}

// A Grant is what may be done for a subject, and until when. No method widens
// one. The zero Grant allows nothing.
type Grant struct {
	subject Subject
	scopes  Scopes
	expiry  time.Time
}

// NewGrant returns the Grant at the root of a chain.
func NewGrant(subject Subject, scopes Scopes, until time.Time) Grant {
	return Grant{subject, scopes, until}
}

// Narrow returns a Grant with those of g's scopes that are in want, which ends
// at until or when g does, whichever is first.
func (g Grant) Narrow(want Scopes, until time.Time) Grant {
	return Grant{g.subject, g.scopes.Intersect(want), earlier(g.expiry, until)}
}

// Subject returns whose authority this is.
func (g Grant) Subject() Subject { return g.subject }

// Scopes returns what g allows.
func (g Grant) Scopes() Scopes { return g.scopes }

// Expiry returns when g ends.
func (g Grant) Expiry() time.Time { return g.expiry }

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
