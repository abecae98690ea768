package config

import (
	"cmp"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/net/http/httpguts"
)

var (
	// A name goes into URLs, fences and tokens, so it needs no escaping in any.
	nameForm = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$`)
	// RFC 6749, section 3.3. With a space in it, one scope would become two;
	// with a comma, which the RFC allows, two have become one.
	scopeForm = regexp.MustCompile(`^[!#-+\--\[\]-~]+$`)
)

func (c *checker) agents() {
	served := 0
	for _, a := range c.cfg.Agents {
		if a.URL != "" {
			served++
		}
	}
	for _, name := range c.cfg.Names() {
		a, key := c.cfg.Agents[name], "agents."+name
		if a.MCP != nil {
			c.server("mcp."+name, a)
			continue
		}
		if !nameForm.MatchString(name) {
			c.fail(key, "%q cannot be an agent's name\nhint: use up to 63 letters (a to z), digits, dashes and underscores", name)
		}
		a.Name, a.PublicURL = name, c.cfg.PublicURL+"/agents/"+name
		if c.cfg.Single {
			a.PublicURL = c.cfg.PublicURL
		}
		a.Audience, a.Skills = cmp.Or(a.Audience, a.PublicURL), cmp.Or(a.Skills, "all")
		a.Model = a.Model || !c.has(key+".model")
		if a.URL == "" && a.Identity == (Identity{}) {
			c.fail(key, "%s needs a url, or an identity if it only calls others", key)
		}
		c.upstream(key, a)
		c.callers(key, a)
		c.edges(key, a)
		c.identity(key+".identity", a)
		c.frontEnd(key, a)
		c.headers(key+".headers", a)
		c.credential(key+".credential", a)
		if a.Mandate != nil {
			c.mandate(key+".mandate", a.Mandate.Audience)
		}
		// A default of false would let one agent's output set off another's payment.
		if a.URL != "" && served > 1 && !c.has(key+".side_effects") {
			c.fail(key, "%s needs side_effects, now that two agents or servers are served\nhint: write `side_effects: true` if it can pay, send or delete; otherwise false", key)
		}
	}
	if served == 0 {
		c.fail("agents", "no agent has a url\nhint: add `agents: {NAME: {url: https://...}}` or a server under `mcp`, or run 'hopguard init URL'")
	}
}

func (c *checker) upstream(key string, a *Agent) {
	if strings.HasPrefix(a.URL, "?") || strings.Contains(a.URL, "#") || strings.ContainsFunc(a.URL, unicode.IsControl) {
		c.fail(key+".url", "%s.url must be a whole URL on one line, with no fragment", key)
	}
	if strings.Contains(a.URL, "?") {
		a.SetURL(a.URL)
	}
	target, origin := c.baseURL(key+".url", &a.URL), c.origin(key+".card.origin", &a.Card.Origin)
	if !a.AllowHTTP && (plainOffLoopback(target) || plainOffLoopback(origin) && target.Scheme == "https") {
		c.fail(key+".url", "%s is reached by plain HTTP off loopback, where its card and tokens are exposed\nhint: use https, or set `allow_http: true` on the agent in a configuration file, as 'hopguard init --allow-http URL' does", key)
	}
	c.together(key+".client_cert", "cert", a.ClientCert.Cert, "key", a.ClientCert.Key)
	c.period(key+".card.refresh", &a.Card.Refresh, 5*time.Minute)
	for i, mediaType := range a.MediaTypes {
		a.MediaTypes[i] = strings.ToLower(mediaType)
	}
}

func (c *checker) callers(key string, a *Agent) {
	c.scopes(key+".requires", a.Requires)
	c.scopes(key+".uses", a.Uses)
	c.scopes(key+".standing_scopes", a.StandingScopes)
	for i := range a.Issuers {
		c.issuer(item(key+".issuers", i), &a.Issuers[i])
	}
	if a.Anonymous && len(a.Requires) > 0 {
		c.fail(key+".anonymous", "%s cannot be anonymous and have requires: anonymous callers hold no scope", key)
	}
	if a.StandingScopes != nil && a.Identity == (Identity{}) {
		c.fail(key+".standing_scopes", "%s.standing_scopes needs an identity, by which its own calls are known", key)
	}
}

func (c *checker) scopes(key string, scopes []string) {
	for i, scope := range scopes {
		if !scopeForm.MatchString(scope) {
			c.fail(item(key, i), "%s: %q is not one scope\nhint: write a list, as in [travel:plan, calendar:read]", key, scope)
		}
	}
}

func (c *checker) edges(key string, a *Agent) {
	c.refs(key+".trusts", a.Trusts)
	c.refs(key+".unfenced", a.Unfenced)
	for i, ref := range a.MayCall {
		if ref == "*" {
			continue
		}
		at := item(key+".may_call", i)
		if other := c.ref(at, key+".may_call", ref); other != nil && other.URL == "" {
			c.fail(at, "%s.may_call: %s has no url, so it cannot be called", key, ref)
		}
	}
}

func (c *checker) refs(key string, refs []string) {
	for i, ref := range refs {
		c.ref(item(key, i), key, ref)
	}
}

// ref checks the name of an agent, a server or a tool, in the list at key. It
// returns the agent or the server. Only the server can say which tools it has.
func (c *checker) ref(at, key, ref string) *Agent {
	name, tool := SplitRef(ref)
	other := c.cfg.Agents[name]
	switch {
	case other == nil && len(c.cfg.MCP) == 0:
		c.fail(at, "%s: there is no agent %q\nhint: did you mean %q?", key, name, Nearest(name, c.cfg.Names()))
	case other == nil:
		c.fail(at, "%s: there is no agent or server %q\nhint: did you mean %q?", key, name, Nearest(name, c.cfg.Names()))
	case name != ref && other.MCP == nil:
		c.fail(at, "%s: %s is an agent, and only a server has tools", key, name)
	case name != ref && !ValidToolName(tool):
		c.fail(at, "%s: %q is not the name of one tool\nhint: write %s for all of them", key, tool, name)
	}
	return other
}

func (c *checker) identity(key string, a *Agent) {
	id := &a.Identity
	if id.Subject != "" || id.ClientID != "" {
		c.issuer(key+".issuer", &id.Issuer)
	} else if id.Issuer != "" {
		c.fail(key+".issuer", "%s.issuer needs subject or client_id", key)
	}
	if id.Certificate != "" && c.cfg.TLS.ClientCA == "" {
		c.fail(key+".certificate", "%s.certificate needs tls.client_ca, the authority that issues it", key)
	}
	if id.Listener != "" {
		host, port := c.address(key+".listener", &id.Listener)
		if unspecified(host) || port == "0" {
			c.fail(key+".listener", "%s.listener must be one address and port: whoever reaches it is taken for %s", key, a.Name)
		}
		if !Loopback(host) && !a.AllowHTTP {
			c.fail(key+".listener", "%s.listener is plain HTTP off loopback, and whoever reaches it is taken for %s\nhint: if the network lets no one else reach it, set `allow_http: true` on the agent", key, a.Name)
		}
	}
	for _, way := range []struct{ key, issuer, value string }{
		{"api_key", "", id.APIKey}, {"certificate", "", strings.ToLower(id.Certificate)},
		{"subject", id.Issuer, id.Subject}, {"client_id", id.Issuer, id.ClientID},
	} {
		if way.value != "" {
			c.claim(key+"."+way.key, way.key+" "+way.issuer+" "+way.value, "give each agent its own, or one could act as the other")
		}
	}
}

var (
	// Headers that say how to read or route the request. A caller who set one
	// could make the agent run something other than what was checked.
	framingHeaders = regexp.MustCompile(`^(host|connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|accept-encoding|baggage|a2a-version|x-(http-)?method(-override)?|x-(original|rewrite)-url|(content|grpc|proxy|hopguard)-.*)$`)
	// Those that do so in MCP. A caller who set one could join another user's session.
	mcpHeaders = regexp.MustCompile(`^(accept|last-event-id|mcp-.*)$`)
	// Headers that hold the caller's credential.
	credentialHeaders = regexp.MustCompile(`^(authorization|cookie|dpop)$`)
	// Headers that an agent believes because a proxy is meant to have set them.
	forwardingHeaders = regexp.MustCompile(`^(forwarded|x-real-ip|x-forwarded-.*)$`)
)

// fold returns a header's name as the laxest server reads it: CGI and WSGI do
// not tell an underscore from a dash.
func fold(name string) string { return strings.ReplaceAll(strings.ToLower(name), "_", "-") }

func (c *checker) header(key string, name *string, reserved ...*regexp.Regexp) {
	if *name == "" {
		return
	}
	if !httpguts.ValidHeaderFieldName(*name) {
		c.fail(key, "%s: %q is not a header's name", key, *name)
	}
	if slices.ContainsFunc(reserved, func(form *regexp.Regexp) bool { return form.MatchString(fold(*name)) }) {
		c.fail(key, "%s: %s is reserved: hopguard sets or removes that header itself", key, *name)
	}
	*name = http.CanonicalHeaderKey(*name)
}

func (c *checker) headers(key string, a *Agent) {
	h := &a.Headers
	framing := []*regexp.Regexp{framingHeaders, credentialHeaders}
	if a.MCP != nil {
		framing = append(framing, mcpHeaders)
	}
	c.header(key+".subject", &h.Subject, framing...)
	for i, name := range h.Pass {
		c.header(item(key+".pass", i), &h.Pass[i], append(framing, forwardingHeaders)...)
		if fold(name) == fold(h.Subject) || fold(name) == fold(a.Credential.Header) {
			c.fail(item(key+".pass", i), "%s.pass: hopguard sets %s itself; passed on, it would let a caller name itself as anyone", key, name)
		}
	}
}

// credentialKeys lists, for each mode, the keys that it needs and that it takes.
var credentialKeys = map[string]struct{ needs, takes []string }{
	Exchange:          {[]string{"client_id", "client_secret"}, []string{"audience", "issuer", "token_url", "grant", "ignore_scopes"}},
	ClientCredentials: {[]string{"client_id", "client_secret"}, []string{"audience", "issuer", "token_url", "scopes"}},
	Static:            {[]string{"value"}, []string{"header"}},
}

func (c *checker) credential(key string, a *Agent) {
	cred := &a.Credential
	cred.Mode = cmp.Or(cred.Mode, Minted)
	keys := credentialKeys[cred.Mode]
	for field, value := range reflect.ValueOf(*cred).Fields() {
		switch name := field.Tag.Get("yaml"); {
		case name == "mode":
			if err := oneOf(cred.Mode, field.Tag.Get("oneof")); err != nil {
				c.fail(key, "%v", err)
			}
		case slices.Contains(keys.needs, name):
			if value.IsZero() {
				c.fail(key, "credential mode %s needs %s", cred.Mode, name)
			}
		case !value.IsZero() && !slices.Contains(keys.takes, name):
			c.fail(key+"."+name, "credential mode %s does not use %s\nhint: set mode, or remove the key", cred.Mode, name)
		}
	}
	c.secure(key+".token_url", c.url(key+".token_url", &cred.TokenURL))
	c.header(key+".header", &cred.Header, framingHeaders)
	c.scopes(key+".scopes", cred.Scopes)
	c.scopes(key+".ignore_scopes", cred.IgnoreScopes)
	if !httpguts.ValidHeaderFieldValue(cred.Value) {
		c.fail(key+".value", "%s.value has a line break or a control character", key)
	}
	if cred.Mode != Exchange {
		c.secure(key+".issuer", c.url(key+".issuer", &cred.Issuer))
		return
	}
	if len(c.cfg.Issuers) == 0 || a.Anonymous {
		c.fail(key, "credential mode exchange needs a caller's token from one of issuers, so it cannot go with the embedded issuer or with anonymous")
	}
	c.issuer(key+".issuer", &cred.Issuer)
	cred.Grant = cmp.Or(cred.Grant, "rfc8693")
}
