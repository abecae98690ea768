package tokens

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// claims is a JSON object that an issuer wrote. Parsing is strict, so a claim
// cannot be given twice for two readers to disagree about.
type claims map[string]jsontext.Value

func parseClaims(object []byte) (claims, error) {
	var c claims
	if err := json.Unmarshal(object, &c); err != nil {
		// The error would quote the token.
		return nil, errors.New("the token's claims are not one well-formed JSON object")
	}
	return c, nil
}

// find returns the claim of that name, or else the one at that dotted path:
// names such as "https://example.com/roles" have dots of their own.
func (c claims) find(path string) jsontext.Value {
	if v, ok := c[path]; ok && v.Kind() != 'n' {
		return v
	}
	for name, v := range c {
		if len(name) < len(path) && path[len(name)] == '.' && strings.HasPrefix(path, name) {
			if found := object(v).find(path[len(name)+1:]); found != nil {
				return found
			}
		}
	}
	return nil
}

// object returns the members of v, and none if v is not an object.
func object(v jsontext.Value) claims {
	c, _ := parseClaims(v)
	return c
}

// items returns the elements of a claim that is an array, and any other claim as one item.
func (c claims) items(path string) []jsontext.Value {
	v := c.find(path)
	if v.Kind() != '[' {
		return []jsontext.Value{v}
	}
	var items []jsontext.Value
	if json.Unmarshal(v, &items) != nil {
		return nil
	}
	return items
}

// list returns a claim that is a string, a number, true, or an array of them.
func (c claims) list(path string) []string {
	var list []string
	for _, item := range c.items(path) {
		if s := scalar(item); s != "" {
			list = append(list, s)
		}
	}
	return list
}

// first returns the first of these claims that has one string or number.
func (c claims) first(paths ...string) string {
	for _, path := range paths {
		if list := c.list(path); len(list) == 1 {
			return list[0]
		}
	}
	return ""
}

func scalar(v jsontext.Value) string {
	switch v.Kind() {
	case '"':
		s, _ := jsontext.AppendUnquote(nil, v) // parseClaims has validated it
		return string(s)
	case '0', 't':
		return string(v)
	default:
		return ""
	}
}

// scopes returns the union of these claims. Each is a space-separated string,
// an array of names, or an object of roles.
func (c claims) scopes(paths ...string) Scopes {
	var all []string
	for _, path := range paths {
		if c.find(path).Kind() == '"' {
			all = append(all, c.first(path))
			continue
		}
		names := append(c.list(path), c.roles(path)...)
		// A group called "not admin" must not turn into the scope "admin".
		all = append(all, slices.DeleteFunc(names, func(name string) bool { return strings.ContainsFunc(name, unicode.IsSpace) })...)
	}
	return NewScopes(all...)
}

// roles returns the names in a claim of the form {"ROLE": {"ORG ID": "DOMAIN"}},
// as Zitadel writes it. A member such as "admin": false is no role.
func (c claims) roles(path string) []string {
	var names []string
	for _, item := range c.items(path) {
		if item.Kind() != '{' {
			continue
		}
		for name, organisations := range object(item) {
			if organisations.Kind() == '{' {
				names = append(names, name)
			}
		}
	}
	return names
}

// date returns a NumericDate claim, and the zero time if there is none.
func (c claims) date(name string) (time.Time, error) {
	const year10000 = 253402300800
	v := c.find(name)
	if v == nil {
		return time.Time{}, nil
	}
	var seconds float64
	if err := json.Unmarshal(v, &seconds); err != nil || seconds < 0 || seconds >= year10000 {
		return time.Time{}, fmt.Errorf("the token's %s is not a time in seconds", name)
	}
	return time.Unix(int64(seconds), 0), nil
}

// A jwt is a token taken apart. Nothing in it has been verified.
type jwt struct {
	header, payload []byte
}

// splitJWT reports false for a token that is opaque.
func splitJWT(raw string) (jwt, bool) {
	parts := strings.SplitN(raw, ".", 4)
	if len(parts) != 3 {
		return jwt{}, false
	}
	header, err := b64.DecodeString(parts[0])
	if err != nil || jsontext.Value(header).Kind() != '{' {
		return jwt{}, false
	}
	payload, err := b64.DecodeString(parts[1])
	if err != nil {
		payload = nil // it still counts as a JWT, and parsing its claims will fail
	}
	return jwt{header, payload}, true
}
