package tokens

import (
	"maps"
	"slices"
)

// A profile says how one provider spells the facts in an access token. A field
// that it leaves out is read as in the standard profile.
type profile struct {
	subject  []string // the first of these claims that is there
	clientID []string // likewise
	audience []string // likewise
	scopes   []string // all of these claims

	// The claim that was the subject in an earlier release: see [Principal.FormerID].
	formerSubject string
	// Claims that are scopes only in a client's own token. In a user's token
	// they would be rights that the user never gave this client.
	machineScopes []string
	// Claims whose items, cut at the first dot, are audiences too.
	applications []string

	access  []rule // an access token fits one of these
	idToken []rule // beyond notAccess: what fits one of these is no access token
	machine []rule // a client's own token fits one of these, or its subject is its client
}

// A rule fits a token if each of its claims has a value that fits the pattern.
// In a pattern "*" is any text, "" says that the claim is absent, and "=name"
// stands for the value of another claim.
type rule map[string]string

// isAccess is how issuers say outright that a token is an access token.
var isAccess = []rule{{"typ": "Bearer"}, {"token_use": "access"}}

// notAccess marks ID, refresh and logout tokens, which the same keys sign. An
// ID token is given to a client, which could otherwise replay it as the user.
var notAccess = []rule{
	{"nonce": "*"}, {"at_hash": "*"}, {"c_hash": "*"}, {"s_hash": "*"}, {"events": "*"},
	{"typ": "ID"}, {"typ": "Refresh"}, {"typ": "Offline"}, {"typ": "Logout"}, {"token_use": "*"},
}

var standard = profile{
	subject:  []string{"sub"},
	clientID: []string{"client_id", "azp", "cid", "appid"},
	audience: []string{"aud"},
	scopes:   []string{"scope", "scp"},
	access:   []rule{{}},
	machine:  []rule{{"gty": "client-credentials"}, {"grant_type": "client_credentials"}},
}

var profiles = map[string]profile{
	"": {
		idToken: []rule{{"aud": "=azp", "scope": "", "scp": ""}, {"auth_time": "*", "scope": "", "scp": ""}},
	},
	"auth0": {
		scopes:  []string{"scope", "permissions"},
		idToken: []rule{{"aud": "=azp"}, {"azp": "", "client_id": ""}},
		machine: []rule{{"sub": "*@clients"}},
	},
	"cognito": {
		audience: []string{"aud", "client_id"},
		access:   []rule{{"token_use": "access"}},
	},
	"entra": {
		subject:       []string{"oid", "sub"}, // sub differs for each application
		scopes:        []string{"scp"},
		machineScopes: []string{"roles"},
		access:        []rule{{"scp": "*"}, {"roles": "*", "azp": "*"}, {"roles": "*", "appid": "*"}},
		machine:       []rule{{"scp": ""}},
	},
	"google": {
		machine: []rule{{"email": "*.gserviceaccount.com"}},
	},
	"keycloak": {
		access:  []rule{{"typ": "Bearer"}},
		machine: []rule{{"clientHost": "*"}, {"client_id": "*", "sid": "", "preferred_username": "service-account-*"}},
	},
	"kubernetes": {
		access:  []rule{{"sub": "system:serviceaccount:*"}},
		machine: []rule{{}},
	},
	"okta": {
		subject:       []string{"uid", "sub"}, // sub is a login, which can be given to someone else
		formerSubject: "sub",
		access:        []rule{{"cid": "*", "scp": "*"}},
	},
	"sap-ias": {
		clientID: []string{"azp", "aud"},
		scopes:   []string{"ias_apis"},
		machine:  []rule{{"sap_id_type": "app"}},
	},
	"xsuaa": {
		applications: []string{"aud", "scope", "azp"},
		access:       []rule{{"scope": "*.*"}},
	},
	"zitadel": {
		access: []rule{{"jti": "*"}},
	},
}

// Profiles returns the names that [Issuer.Profile] takes.
func Profiles() []string { return slices.Sorted(maps.Keys(profiles))[1:] }
