package tokens

import (
	"maps"
	"slices"
)

// A profile says how one provider spells the facts in an access token. A field
// that it leaves out is read as in the standard profile.
type profile struct {
	subject  []string // the first of these claims that the token has
	clientID []string // likewise
	audience []string // likewise
	scopes   []string // all of these claims together

	// formerSubject is the claim that was the subject in an earlier release. See [Principal.FormerID].
	formerSubject string
	// machineScopes are scopes only in a client's own token. In a user's token
	// they would be rights that the user never gave this client.
	machineScopes []string
	// machineSuffix follows the client id in the sub of a client's own token.
	machineSuffix string

	access        []rule // an access token fits one of these
	notAccess     []rule // a token that fits one of these is of another kind, such as an ID token
	machine       []rule // a client's own token fits one of these, or has its client as its sub
	verifiedEmail []rule // the e-mail address is the user's own if the token fits one of these

	xsuaaAudiences bool // see xsuaaAudiences
	tenantCheck    bool // see tenantChecker
	zitadelRoles   bool // see zitadelRoles
	entraEndpoint  bool // see entraV2
}

// A rule fits a token if each of its claims has a value that fits the pattern.
// In a pattern "*" is any text, "" says that the claim is absent, and "=name"
// stands for the value of another claim.
type rule map[string]string

// isAccess is how issuers say outright that a token is an access token.
var isAccess = []rule{{"typ": "Bearer"}, {"token_use": "access"}}

// hasUser marks a token that was issued for a user who signed in.
var hasUser = []rule{
	{"sid": "*"}, {"session_state": "*"}, {"auth_time": "*"}, {"preferred_username": "*"}, {"username": "*"}, {"user_name": "*"}, {"email": "*"},
}

var standard = profile{
	subject:  []string{"sub"},
	clientID: []string{"client_id", "azp", "cid", "appid"},
	audience: []string{"aud"},
	scopes:   []string{"scope", "scp"},
	access:   []rule{{}},
	// These mark ID, refresh and logout tokens, which the same keys sign. An ID
	// token is given to a client, which could otherwise replay it as the user.
	notAccess: []rule{
		{"nonce": "*"}, {"at_hash": "*"}, {"c_hash": "*"}, {"s_hash": "*"}, {"events": "*"},
		{"typ": "ID"}, {"typ": "Refresh"}, {"typ": "Offline"}, {"typ": "Logout"}, {"token_use": "*"},
	},
	machine:       []rule{{"gty": "client-credentials"}, {"grant_type": "client_credentials"}},
	verifiedEmail: []rule{{"email_verified": "true"}},
}

var profiles = map[string]profile{
	"": {
		notAccess: []rule{{"aud": "=azp", "scope": "", "scp": ""}, {"auth_time": "*", "scope": "", "scp": ""}},
	},
	"auth0": {
		scopes:        []string{"scope", "permissions"},
		notAccess:     []rule{{"aud": "=azp"}, {"azp": "", "client_id": ""}},
		machineSuffix: "@clients",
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
		entraEndpoint: true,
	},
	"google": {
		machine: []rule{{"email": "*.gserviceaccount.com"}},
		// A private account keeps an outside address as "verified" after its owner
		// has lost that mailbox, as by leaving the company.
		verifiedEmail: []rule{
			{"email_verified": "true", "hd": "*"},
			{"email_verified": "true", "email": "*@gmail.com"},
			{"email_verified": "true", "email": "*.gserviceaccount.com"},
		},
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
		clientID:    []string{"azp", "aud"},
		scopes:      []string{"ias_apis"},
		machine:     []rule{{"sap_id_type": "app"}},
		tenantCheck: true,
	},
	"xsuaa": {
		access: []rule{{"scope": "*"}},
		// Its ID and refresh tokens have a scope claim too. The first two rules
		// are claims of its ID tokens, and the third is a refresh token's id.
		notAccess:      []rule{{"previous_logon_time": "*"}, {"acr.values": "*"}, {"jti": "*-r"}},
		machine:        []rule{{"grant_type": "client_x509"}},
		xsuaaAudiences: true,
	},
	"zitadel": {
		access:       []rule{{"jti": "*"}},
		zitadelRoles: true,
	},
}

// Profiles returns the names that [Issuer.Profile] takes.
func Profiles() []string { return slices.Sorted(maps.Keys(profiles))[1:] }
