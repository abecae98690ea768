package tokens

import (
	"slices"
	"strings"
)

const (
	zitadelPrefix    = "urn:zitadel:"
	zitadelProject   = zitadelPrefix + "iam:org:project:"
	zitadelRoleScope = zitadelProject + "role:"
)

var openIDScopes = NewScopes("openid profile email phone address offline_access")

// zitadelRoles returns the roles in a Zitadel token, which has them in place of
// scopes. ours are the audiences of hopguard's agents.
//
// Zitadel lets any client add any audience to its tokens, and the plain roles
// claim is about the client's own project. So whoever runs another project on
// the instance could make up a role there and show it here. Roles therefore
// count only if they are not from such a project.
func zitadelRoles(c claims, clientID string, ours []string) Scopes {
	var roles Scopes
	fromElsewhere := false
	for _, project := range c.list("aud") {
		claim := zitadelProject + project + ":roles"
		if slices.Contains(ours, project) {
			roles = roles.Union(c.scopes(claim))
		} else if c.find(claim) != nil {
			fromElsewhere = true
		}
	}
	if !fromElsewhere || slices.Contains(ours, clientID) {
		roles = roles.Union(c.scopes(zitadelProject + "roles"))
	}
	return roles
}

// zitadelScope returns the scope by which Zitadel is asked for a role. One of
// its own scopes is returned as it is.
func zitadelScope(scope string) string {
	if strings.HasPrefix(scope, zitadelPrefix) || openIDScopes.Has(scope) {
		return scope
	}
	return zitadelRoleScope + scope
}
