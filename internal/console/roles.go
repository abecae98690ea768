package console

import (
	"net/http"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/signin"
	"github.com/hopguard/hopguard/tokens"
)

// rights are what a person may do in the console.
type rights uint8

const (
	reads   rights = 1 << iota // records
	decides                    // holds, and so sees what they say
	manages                    // agents and their cards

	everything = reads | decides | manages
)

// These three are for templates.
func (r rights) Reads() bool   { return r&reads != 0 }
func (r rights) Decides() bool { return r&decides != 0 }
func (r rights) Manages() bool { return r&manages != 0 }

// rightsOf is asked at each request, so that a reload takes a role away at once.
func (c *console) rightsOf(p signin.Person) (r rights) {
	settings := c.Config.Console
	if p.ByLink { // whoever can make a link has the store
		return everything
	}
	if !tokens.SameIssuer(p.Issuer, settings.Issuer) {
		return 0
	}
	for role, people := range map[rights][]string{everything: settings.Allow, decides: settings.Approvers, reads: settings.Auditors} {
		if slices.ContainsFunc(people, func(entry string) bool { return names(entry, p) }) {
			r |= role
		}
	}
	return r
}

func names(entry string, p signin.Person) bool {
	// The lengths must match because EqualFold takes the Kelvin sign for a k,
	// so that an address which has one could pass for a listed one.
	return entry == p.Subject || p.Email != "" && len(entry) == len(p.Email) && strings.EqualFold(entry, p.Email)
}

// needs serves a page only to those who have the right.
func needs(right rights, page handler) handler {
	return func(v *visit) error {
		if v.rights&right == 0 {
			return problem{Status: http.StatusForbidden, Message: "Your role in the console does not allow this, and nothing was changed."}
		}
		return page(v)
	}
}
