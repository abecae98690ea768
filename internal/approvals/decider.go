package approvals

import (
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/tokens"
)

// A Decider is a person who decides holds.
type Decider struct {
	Name string // for the record
	// User is the key of the subject that has signed in. It is zero for an operator.
	User     call.Key
	Operator bool
	// Names are all that an operator in the console goes by. There are none on
	// the command line, where whoever has the store can decide anything.
	Names []tokens.Subject
}

// ErrNotYours means that the hold is for someone else to decide.
var ErrNotYours = errors.New("this hold is for someone else to decide")

// May reports whether this person may decide the hold. Nobody allows their own request in the company's name.
func (d Decider) May(h *Hold) bool {
	if h.OperatorOnly {
		return d.Operator && !d.Resembles(h)
	}
	return d.Operator || d.Owns(h)
}

// Owns reports whether the hold is of a request made for this very subject.
func (d Decider) Owns(h *Hold) bool {
	return h.HasUser() && d.User != call.Key{} && d.User.Hex() == h.SubjectKey
}

// Resembles reports whether the hold may be this person's own, under any name.
// It believes names that nobody has verified, so it may only ever refuse.
func (d Decider) Resembles(h *Hold) bool {
	if !h.HasUser() {
		return false
	}
	names := append(slices.Clip(h.Names), tokens.Subject{Issuer: h.Issuer, ID: h.Subject})
	return d.Owns(h) || slices.ContainsFunc(d.Names, func(own tokens.Subject) bool {
		return slices.ContainsFunc(names, func(name tokens.Subject) bool { return sameName(own, name) })
	})
}

// sameName keeps two issuers' alice apart. An address, and a name with no issuer, is one person everywhere.
func sameName(a, b tokens.Subject) bool {
	everywhere := a.Issuer == "" || b.Issuer == "" || strings.Contains(a.ID, "@")
	return a.ID != "" && strings.EqualFold(a.ID, b.ID) && (everywhere || tokens.SameIssuer(a.Issuer, b.Issuer))
}

// NamesIn returns the names that the claims of a token give its user.
func NamesIn(issuer string, claims jsontext.Value) (names []tokens.Subject) {
	var byName map[string]jsontext.Value
	_ = json.Unmarshal(claims, &byName) // a call for no user has no claims
	add := func(issuer, claim string) {
		var name string
		if json.Unmarshal(byName[claim], &name) == nil && tokens.CheckSubject(name) == nil {
			names = append(names, tokens.Subject{Issuer: issuer, ID: name})
		}
	}
	for _, claim := range []string{"sub", "email", "upn", "preferred_username"} {
		add(issuer, claim)
	}
	add("", "oid") // Entra ID has two issuers, and one oid for a user at both
	return names
}
