package cardverify

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"reflect"
	"slices"
	"strings"
)

// A Front is what a proxy puts in a card in the agent's place.
type Front struct {
	Dialect Dialect
	// URL is the agent's URL at the proxy, for JSON-RPC and REST alike.
	URL string
	// Interfaces are those to offer: the card's own, as a rule.
	Interfaces []Interface
	// GRPCTenant goes before a gRPC interface's tenant, as gRPC has no path that
	// could say which agent is meant.
	GRPCTenant string
	// Security is what the proxy accepts. No scheme may have more than one flow.
	Security Requirement
	// Skills holds the requirements to show on each skill, in their order.
	Skills []Requirement
	// Clean is applied to all that the agent wrote. Nil changes nothing.
	Clean func(string) string
	// Sign signs the new card. Nil leaves it unsigned.
	Sign Signer
}

// jwtClaims are left out of a served card. A card and its signature can be put together
// as a JWT, so an agent could otherwise have the proxy sign a token with any claims it likes.
var jwtClaims = []string{"iss", "sub", "aud", "exp", "nbf", "iat", "jti", "scope", "scp", "act", "may_act", "azp", "client_id", "cnf"}

// Rewrite returns the card as a proxy serves it: with the proxy's endpoints and
// schemes, and with every field that some SDK insists on. URLs on the agent's host
// are removed, or a client could use them to avoid the proxy. Extension URIs stay,
// because they are only names. The agent's own signatures are removed.
func (c *Card) Rewrite(f Front) ([]byte, error) {
	public, err := ParseURL(f.URL)
	if err != nil {
		return nil, err
	}
	scrub := newScrubber(slices.Concat(c.Interfaces, f.Interfaces), f)
	doc := c.description(scrub, f.URL)
	if c.Extended {
		as[object](doc["capabilities"])["extendedAgentCard"], doc["supportsAuthenticatedExtendedCard"] = true, true
	}
	writeInterfaces(doc, f, net.JoinHostPort(public.Hostname(), port(public)))

	schemes := schemeWriter{scrub: scrub, defined: object{}}
	schemes.require(doc, f.Security)
	for i, skill := range objects(doc["skills"]) {
		if i < len(f.Skills) {
			schemes.require(skill, f.Skills[i])
		}
	}
	if len(schemes.defined) > 0 {
		doc["securitySchemes"] = schemes.defined
	}

	if f.Dialect == Proto03 {
		doc = protoSpelling(doc)
	} else {
		doc = project(doc, f.Dialect)
	}
	if f.Sign != nil {
		if err := sign(doc, f.Dialect, f.Sign); err != nil {
			return nil, err
		}
	}
	return encode(doc), nil
}

// description returns the agent's own part of the card, cleaned, and without its endpoints and security.
func (c *Card) description(scrub scrubber, publicURL string) object {
	doc := without(c.doc, "url", "preferredTransport", "protocolVersion", "additionalInterfaces", "supportedInterfaces",
		"securitySchemes", "security", "securityRequirements", "authentication", "supportsAuthenticatedExtendedCard")
	maps.DeleteFunc(doc, func(name string, _ any) bool {
		return slices.ContainsFunc(jwtClaims, func(claim string) bool { return sameName(name, claim) })
	})
	skills := []any{}
	for _, skill := range as[[]any](doc["skills"]) {
		skills = append(skills, withDefaults(without(as[object](skill), "security", "securityRequirements"), object{"id": skillID(skill)}))
	}
	doc["skills"] = skills
	doc = project(doc, Hybrid)
	extensions := objects(as[object](doc["capabilities"])["extensions"])

	doc = withDefaults(scrub.object(doc), object{
		"name": "agent", "description": "", "version": "", "capabilities": object{},
		"defaultInputModes": []any{"text/plain"}, "defaultOutputModes": []any{"text/plain"},
	})
	for i, extension := range objects(as[object](doc["capabilities"])["extensions"]) {
		extension["uri"] = scrub.clean(as[string](extensions[i]["uri"]))
	}
	if provider, ok := doc["provider"].(object); ok {
		doc["provider"] = withDefaults(provider, object{"organization": "", "url": publicURL})
	}
	for i, skill := range objects(doc["skills"]) {
		id := cmp.Or(as[string](skill["id"]), fmt.Sprint("skill-", i+1))
		skill["id"] = id
		as[[]any](doc["skills"])[i] = withDefaults(skill, object{"name": id, "description": "", "tags": []any{}})
	}
	return doc
}

// writeInterfaces writes the endpoints in both versions' fields.
func writeInterfaces(doc object, f Front, hostPort string) {
	var supported, legacy []any
	add := func(list *[]any, entry object) {
		if !slices.ContainsFunc(*list, func(e any) bool { return reflect.DeepEqual(e, entry) }) {
			*list = append(*list, entry)
		}
	}
	// A 0.3 client cannot read a card without `url`, even if it is only to find
	// that the agent speaks 1.0.
	version := "1.0"
	if slices.ContainsFunc(f.Interfaces, func(i Interface) bool { return i.Version == "0.3" }) {
		version = "0.3"
	}
	for _, i := range f.Interfaces {
		address, tenant := f.URL, i.Tenant
		if i.Binding == GRPC {
			address = hostPort
			if f.GRPCTenant != "" {
				tenant = strings.TrimSuffix(f.GRPCTenant+"/"+tenant, "/")
			}
		}
		entry := object{"url": address, "protocolBinding": i.Binding, "protocolVersion": i.Version}
		if tenant != "" {
			entry["tenant"] = tenant
		}
		add(&supported, entry)
		if i.Version == version {
			add(&legacy, object{"url": address, "transport": i.Binding})
		}
	}
	doc["supportedInterfaces"] = supported
	if len(legacy) > 0 {
		doc["url"], doc["preferredTransport"] = as[object](legacy[0])["url"], as[object](legacy[0])["transport"]
		doc["protocolVersion"], doc["additionalInterfaces"] = version+".0", legacy
	}
}

// A schemeWriter collects the schemes that the written requirements name.
type schemeWriter struct {
	scrub   scrubber
	defined object
}

// require writes r in both versions' fields.
func (w schemeWriter) require(owner object, r Requirement) {
	if r.Open() {
		return
	}
	var flat, wrapped []any
	for _, alternative := range r {
		v03, v10 := object{}, object{}
		for _, d := range alternative {
			name, scopes := w.define(d.Scheme), []any{}
			for _, scope := range d.Scopes {
				scopes = append(scopes, scope)
			}
			v03[name], v10[name] = scopes, object{"list": scopes}
		}
		flat, wrapped = append(flat, v03), append(wrapped, object{"schemes": v10})
	}
	owner["security"], owner["securityRequirements"] = flat, wrapped
}

// define adds s to the new card and returns its name there. Clients look up their
// credentials by that name, so it stays the same unless it is taken or unusable.
func (w schemeWriter) define(s Scheme) string {
	entry := w.hybrid(s)
	base := s.Name
	// The JS SDK takes a card with a scheme named "schemes" for one in proto spelling.
	if base == "" || base == "schemes" || w.scrub.text(base) != base {
		base = string(s.Kind)
	}
	name := base
	for n := 2; w.defined[name] != nil && !reflect.DeepEqual(w.defined[name], entry); n++ {
		name = fmt.Sprint(base, "-", n)
	}
	w.defined[name] = entry
	return name
}

// hybrid spells a scheme both ways at once: Go 0.3 refuses a card that has only
// the wrapped form, and Go v2 one that has only the flat form.
func (w schemeWriter) hybrid(s Scheme) object {
	typ, inner := string(s.Kind), object{}
	if s.Description != "" {
		inner["description"] = w.scrub.text(s.Description)
	}
	switch s.Kind {
	case Bearer, Basic:
		typ, inner["scheme"] = "http", string(s.Kind)
	case APIKey:
		inner["name"], inner["location"] = s.Param, s.In
	case OIDC:
		inner["openIdConnectUrl"] = s.MetadataURL
	case OAuth2:
		flows := object{}
		for _, flow := range s.Flows {
			flows[flow.Name] = flowObject(flow)
		}
		inner["flows"] = flows
		if s.MetadataURL != "" {
			inner["oauth2MetadataUrl"] = s.MetadataURL
		}
	}
	entry := without(inner, "location")
	entry["type"], entry[wrappers[typ]] = typ, inner
	if s.Kind == APIKey {
		entry["in"] = s.In
	}
	return entry
}

func flowObject(flow Flow) object {
	scopes := object{}
	for _, scope := range flow.Scopes {
		scopes[scope] = scope // with an empty description, most SDKs would not sign it
	}
	entry := object{"scopes": scopes}
	for field, u := range flow.URLs {
		entry[field] = u
	}
	if flow.PKCE {
		entry["pkceRequired"] = true
	}
	return entry
}

// protoSpelling has the fields of 0.3, with security spelled as in 1.0.
func protoSpelling(hybrid object) object {
	doc, v10 := project(hybrid, V03), project(hybrid, V10)
	delete(doc, "iconUrl")
	delete(as[object](doc["capabilities"]), "stateTransitionHistory")
	owners10 := append(objects(v10["skills"]), v10)
	for i, owner := range append(objects(doc["skills"]), doc) {
		if owner["security"] != nil {
			owner["security"] = owners10[i]["securityRequirements"]
		}
	}
	if v10["securitySchemes"] != nil {
		doc["securitySchemes"], _ = mapTree("", v10["securitySchemes"], func(name string, v any) (any, bool) {
			return v, name != "pkceRequired" && name != "deviceCode"
		})
	}
	return doc
}
