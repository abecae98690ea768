package tokens

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

const maxSubject = 1024

// A Principal is what a verified token says. One is shared by all the calls
// that show the same token: do not change it.
type Principal struct {
	Subject Subject
	// FormerID is the id that an earlier release knew this subject by, where the
	// profile has since moved to a more stable claim: at Okta, the login. It may
	// be given to someone else. For most issuers it is "".
	FormerID string
	ClientID string
	// Machine is set when the token is a client's own, and stands for no user.
	Machine bool
	// Opaque is set when the issuer was asked about the token, by introspection.
	Opaque bool
	Scopes Scopes
	Expiry time.Time
	// IssuedAt is zero if the token does not say.
	IssuedAt time.Time
	Claims   jsontext.Value
	// Hop is set when hopguard minted the token for an agent. Such a token is
	// never a user's: it is good for no audience, and only names its chain.
	Hop *Hop

	audiences   []string
	anyAudience bool
	mayAct      *mayAct
	certificate string // the thumbprint that the token is bound to
}

// A Hop names the agent that a token was minted for, and the call that it was
// minted in.
type Hop struct {
	Agent, Handle string
	// Exchanged is set for a token that hopguard got from an issuer for that agent, and did not mint.
	Exchanged bool
}

// mayAct is RFC 8693's may_act: the one party that may act with a token.
type mayAct struct {
	subject, clientID string
}

// For reports whether the token is a user's or a client's token for audience.
func (p *Principal) For(audience string) bool {
	return p.anyAudience || slices.ContainsFunc(p.audiences, func(a string) bool {
		// Clients that derive a resource from a URL add a slash to an empty path.
		return a != "" && strings.TrimSuffix(a, "/") == strings.TrimSuffix(audience, "/")
	})
}

// AllowsActor reports whether the token's may_act claim, if it has one, names
// the agent that has this name or this client id.
func (p *Principal) AllowsActor(name, clientID string) bool {
	if p.mayAct == nil {
		return true
	}
	named := func(s string) bool { return s != "" && (s == name || s == clientID) }
	return named(p.mayAct.subject) || named(p.mayAct.clientID)
}

// checkBinding refuses a certificate-bound token (RFC 8705) on a connection
// without that certificate, so that stealing the token is not enough.
func (p *Principal) checkBinding(cert *x509.Certificate) error {
	if p.certificate == "" {
		return nil
	}
	if cert != nil {
		if sum := sha256.Sum256(cert.Raw); b64.EncodeToString(sum[:]) == p.certificate {
			return nil
		}
	}
	return errors.New("the token is bound to a client certificate that this connection did not show")
}

// CheckSubject refuses ids that could not go into a header or a log as they
// are. HTTP trims a header's value, so "alice " would reach an agent as "alice".
func CheckSubject(id string) error {
	switch {
	case id == "":
		return errors.New("the subject is missing")
	case len(id) > maxSubject:
		return fmt.Errorf("the subject is longer than %d bytes", maxSubject)
	case !utf8.ValidString(id) || strings.ContainsFunc(id, unicode.IsControl) || strings.TrimSpace(id) != id:
		return errors.New("the subject has a control character, invalid UTF-8, or a space at one end")
	}
	return nil
}
