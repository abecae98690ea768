package cardverify

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// A Kind is the kind of credential that a security scheme asks for.
type Kind string

// The kinds.
const (
	Unchecked Kind = "" // HTTP digest, say, or a scheme that the card does not define
	Bearer    Kind = "bearer"
	OIDC      Kind = "openIdConnect"
	OAuth2    Kind = "oauth2"
	Basic     Kind = "basic"
	APIKey    Kind = "apiKey"
	MutualTLS Kind = "mutualTLS"
)

// Token reports whether the credential is a bearer token.
func (k Kind) Token() bool { return k == Bearer || k == OIDC || k == OAuth2 }

// A Scheme is an entry of securitySchemes, whichever way it was spelled.
type Scheme struct {
	Name        string
	Kind        Kind
	Description string
	In, Param   string // of an API key: "header", "query" or "cookie", and its name there
	MetadataURL string // the discovery document of OIDC, or OAuth2's metadata
	Flows       []Flow
}

// A Flow is one of an OAuth2 scheme's ways to get a token.
type Flow struct {
	Name   string            // such as "clientCredentials"
	URLs   map[string]string // by field, such as "tokenUrl"
	Scopes []string
	PKCE   bool
}

// A Requirement is met by meeting any one of its alternatives.
type Requirement []Alternative

// An Alternative is met by meeting all of its demands. An empty one asks for nothing.
type Alternative []Demand

// A Demand is a credential, and the scopes that it must have.
type Demand struct {
	Scheme
	Scopes []string
}

// Open reports whether r can be met with no credential.
func (r Requirement) Open() bool {
	return len(r) == 0 || slices.ContainsFunc(r, func(a Alternative) bool { return len(a) == 0 })
}

// Checkable reports whether a asks only for credentials of a known kind.
func (a Alternative) Checkable() bool {
	return !slices.ContainsFunc(a, func(d Demand) bool { return d.Kind == Unchecked })
}

func (r Requirement) String() string {
	var alternatives []string
	for _, a := range r {
		var demands []string
		for _, d := range a {
			s := cmp.Or(string(d.Kind), fmt.Sprintf("%q (cannot be checked)", d.Name))
			if d.Kind == APIKey {
				s += " in " + d.In + " " + d.Param
			}
			if len(d.Scopes) > 0 {
				s += " [" + strings.Join(d.Scopes, " ") + "]"
			}
			demands = append(demands, s)
		}
		alternatives = append(alternatives, cmp.Or(strings.Join(demands, " and "), "nothing"))
	}
	return cmp.Or(strings.Join(slices.Compact(alternatives), ", or "), "nothing")
}

// Security is what a card asks of callers.
type Security struct {
	Schemes []Scheme // all that it defines, by name
	// A caller must meet every Requirement in Card and in Skills. The card or a skill
	// has two of them if its `security` and its `securityRequirements` disagree.
	Card   []Requirement
	Skills [][]Requirement // in the order of the skills
}

// All returns the requirements of the card, and then those of each skill.
func (s Security) All() []Requirement { return slices.Concat(s.Card, slices.Concat(s.Skills...)) }

var (
	// Scopes and the names of API keys end up in headers and in the served card, so they must be plain.
	scopeSyntax = regexp.MustCompile(`^[\x21\x23-\x5b\x5d-\x7e]{1,256}$`) // RFC 6749, section 3.3
	paramSyntax = regexp.MustCompile(`^[\w.$-]{1,128}$`)
)

// These bound the work that one card can add to each call and to its rewriting.
const (
	maxDemands     = 4096
	maxDescription = 2048
	maxFlowScopes  = 256
)

// A securityReader reads the requirements of one card.
type securityReader struct {
	schemes   map[string]Scheme
	undefined Kind // what a scheme is taken for if the card does not define it
	demands   int
}

func readSecurity(doc object, undefined Kind) (Security, error) {
	var sec Security
	r := securityReader{schemes: map[string]Scheme{}, undefined: undefined}
	defined, ok := doc["securitySchemes"].(object)
	if !ok && doc["securitySchemes"] != nil {
		return sec, errors.New("securitySchemes is not an object")
	}
	for _, name := range sortedKeys(defined) {
		scheme, err := readScheme(name, as[object](defined[name]))
		if err != nil {
			return sec, fmt.Errorf("security scheme %q: %w", name, err)
		}
		r.schemes[name] = scheme
		sec.Schemes = append(sec.Schemes, scheme)
	}
	var err error
	sec.Card, err = r.requirements(doc)
	if err != nil {
		return sec, err
	}
	if legacy := readAuthentication(doc); len(sec.Card) == 0 && len(legacy) > 0 {
		sec.Card = []Requirement{legacy}
	}
	for i, skill := range as[[]any](doc["skills"]) {
		requirements, err := r.requirements(as[object](skill))
		if err != nil {
			return sec, fmt.Errorf("skills[%d]: %w", i, err)
		}
		sec.Skills = append(sec.Skills, requirements)
	}
	return sec, nil
}

// readAuthentication reads protocol 0.1's list of scheme names.
func readAuthentication(doc object) Requirement {
	var r Requirement
	for _, item := range as[[]any](as[object](doc["authentication"])["schemes"]) {
		scheme := Scheme{Name: strings.ToLower(as[string](item))}
		switch scheme.Name {
		case "none", "public":
			return nil
		case "bearer", "oauth2", "jwt":
			scheme.Kind = Bearer
		case "basic":
			scheme.Kind = Basic
		}
		r = append(r, Alternative{{Scheme: scheme}})
	}
	return r
}

func (r *securityReader) requirements(owner object) ([]Requirement, error) {
	var all []Requirement
	for _, field := range []string{"securityRequirements", "security"} {
		// A requirement that cannot be read is an error. Skipping it would leave the agent open to anyone.
		list, ok := owner[field].([]any)
		if !ok && owner[field] != nil {
			return nil, fmt.Errorf("%s is not a list", field)
		}
		var requirement Requirement
		for i, item := range list {
			alternative, err := r.alternative(item)
			if err != nil {
				return nil, fmt.Errorf("%s[%d]: %w", field, i, err)
			}
			requirement = append(requirement, alternative)
		}
		if len(requirement) > 0 && (len(all) == 0 || !reflect.DeepEqual(all[0], requirement)) {
			all = append(all, requirement)
		}
	}
	return all, nil
}

// alternative reads {NAME: SCOPES} and {"schemes": {NAME: SCOPES}}.
func (r *securityReader) alternative(item any) (Alternative, error) {
	entry, ok := item.(object)
	if !ok {
		return nil, errors.New("not an object")
	}
	if inner, ok := entry["schemes"].(object); ok && len(entry) == 1 {
		entry = inner
	}
	var alternative Alternative
	for _, name := range sortedKeys(entry) {
		scopes, err := readScopes(entry[name])
		if err != nil {
			return nil, fmt.Errorf("the scopes of %q: %w", name, err)
		}
		r.demands += 1 + len(scopes)
		if r.demands > maxDemands {
			return nil, fmt.Errorf("the card demands more than %d schemes and scopes", maxDemands)
		}
		scheme, ok := r.schemes[name]
		if !ok {
			scheme = Scheme{Name: name, Kind: r.undefined}
		}
		alternative = append(alternative, Demand{scheme, scopes})
	}
	return alternative, nil
}

// readScopes reads [SCOPE...] and {"list": [SCOPE...]}.
func readScopes(v any) ([]string, error) {
	if wrapper, ok := v.(object); ok && len(without(wrapper, "list")) == 0 {
		v = wrapper["list"]
	}
	list, ok := v.([]any)
	if !ok && v != nil {
		return nil, errors.New("not a list")
	}
	var scopes []string
	for _, item := range list {
		names := strings.Fields(as[string](item))
		if len(names) == 0 || slices.ContainsFunc(names, func(s string) bool { return !scopeSyntax.MatchString(s) }) {
			return nil, fmt.Errorf("%.80s is not an OAuth scope, which is printable ASCII", encode(item))
		}
		scopes = append(scopes, names...)
	}
	return scopes, nil
}
