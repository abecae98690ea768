package cardverify

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

// wrappers maps 0.3's scheme types to 1.0's member names.
var wrappers = map[string]string{
	"apiKey": "apiKeySecurityScheme", "http": "httpAuthSecurityScheme", "oauth2": "oauth2SecurityScheme",
	"openIdConnect": "openIdConnectSecurityScheme", "mutualTLS": "mtlsSecurityScheme",
}

// readScheme reads the flat form, the wrapped one, or both at once.
func readScheme(name string, entry object) (Scheme, error) {
	var halves []Scheme
	for typ, wrapper := range wrappers {
		if inner, ok := entry[wrapper].(object); ok {
			halves = append(halves, schemeOf(name, typ, inner))
		}
	}
	if typ := as[string](entry["type"]); typ != "" || len(halves) == 0 {
		halves = append(halves, schemeOf(name, cmp.Or(typ, impliedType(entry)), entry))
	}
	first := halves[0]
	for _, s := range halves[1:] {
		// SDKs differ in which half they read, so the halves must say the same.
		if s.Kind != first.Kind || s.In != first.In || s.Param != first.Param || s.MetadataURL != first.MetadataURL {
			return Scheme{}, errors.New("it is given in two forms that disagree")
		}
	}
	return first, nil
}

// impliedType stands in for `type`, which Python 0.3 leaves out of what it signs.
func impliedType(entry object) string {
	for _, sign := range [][2]string{{"flows", "oauth2"}, {"openIdConnectUrl", "openIdConnect"}, {"scheme", "http"}, {"in", "apiKey"}} {
		if entry[sign[0]] != nil {
			return sign[1]
		}
	}
	return ""
}

func schemeOf(name, typ string, entry object) Scheme {
	field := func(name string) string { return as[string](entry[name]) }
	s := Scheme{Name: name}
	if len(field("description")) <= maxDescription {
		s.Description = field("description")
	}
	switch strings.ToLower(typ) {
	case "apikey":
		in := strings.ToLower(cmp.Or(field("in"), field("location")))
		if slices.Contains([]string{"header", "query", "cookie"}, in) && paramSyntax.MatchString(field("name")) {
			s.Kind, s.In, s.Param = APIKey, in, field("name")
		}
	case "http", "httpauth":
		if kind := Kind(strings.ToLower(field("scheme"))); kind == Bearer || kind == Basic {
			s.Kind = kind
		}
	case "openidconnect":
		s.Kind, s.MetadataURL = OIDC, field("openIdConnectUrl")
	case "oauth2":
		s.Kind, s.MetadataURL, s.Flows = OAuth2, field("oauth2MetadataUrl"), readFlows(as[object](entry["flows"]))
	case "mutualtls":
		s.Kind = MutualTLS
	}
	return s
}

func readFlows(all object) []Flow {
	var flows []Flow
	for _, name := range sortedKeys(flowsShape.fields) {
		entry, ok := all[name].(object)
		if !ok {
			continue
		}
		flow := Flow{Name: name, URLs: map[string]string{}, PKCE: as[bool](entry["pkceRequired"])}
		flow.Scopes = slices.DeleteFunc(sortedKeys(as[object](entry["scopes"])), func(s string) bool { return !scopeSyntax.MatchString(s) })
		flow.Scopes = flow.Scopes[:min(len(flow.Scopes), maxFlowScopes)]
		for field := range flowShape.fields {
			if u := as[string](entry[field]); u != "" && strings.HasSuffix(field, "Url") {
				flow.URLs[field] = u
			}
		}
		flows = append(flows, flow)
	}
	return flows
}
