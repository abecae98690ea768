package cardverify

import (
	"fmt"
	"maps"
	"strings"
)

// A Dialect is a spelling of the card.
type Dialect uint8

// The dialects.
const (
	Hybrid  Dialect = iota // 0.3 and 1.0 in one document, which every official client reads
	V10                    // 1.0 alone, for parsers that refuse unknown fields
	V03                    // 0.3 as its JSON Schema has it
	Proto03                // 0.3 as its REST and gRPC bindings have it
	Open10                 // 1.0 alone, and vendors' fields
)

// A shape says what the specifications allow at one place in a card.
// The zero shape allows anything.
type shape struct {
	kind   byte    // as in jsontext.Kind, with 't' for both booleans
	fields fields  // an object's known members
	each   *shape  // a list's items, or a map's values
	only   Dialect // V03 or V10 if the other lacks the field
}

type fields map[string]shape

func record(f fields) shape { return shape{kind: '{', fields: f} }
func listOf(s shape) shape  { return shape{kind: '[', each: &s} }
func mapOf(s shape) shape   { return shape{kind: '{', each: &s} }

func (s shape) in(d Dialect) shape {
	s.only = d
	return s
}

var (
	text  = shape{kind: '"'}
	flag  = shape{kind: 't'}
	texts = listOf(text)

	flowShape = record(fields{
		"authorizationUrl": text, "tokenUrl": text, "refreshUrl": text, "scopes": mapOf(text),
		"deviceAuthorizationUrl": text.in(V10), "pkceRequired": flag.in(V10),
	})
	flowsShape = record(fields{
		"authorizationCode": flowShape, "clientCredentials": flowShape, "implicit": flowShape, "password": flowShape,
		"deviceCode": flowShape.in(V10),
	})
	schemeFields = fields{
		"description": text, "name": text, "in": text.in(V03), "location": text.in(V10), "scheme": text, "bearerFormat": text,
		"openIdConnectUrl": text, "oauth2MetadataUrl": text, "flows": flowsShape,
	}
	requirementsShape = listOf(record(fields{"schemes": mapOf(record(fields{"list": texts}))})).in(V10)

	cardShape = record(fields{
		"name": text, "description": text, "version": text, "documentationUrl": text, "iconUrl": text,
		"provider":          record(fields{"organization": text, "url": text}),
		"defaultInputModes": texts, "defaultOutputModes": texts,
		"capabilities": record(fields{
			"streaming": flag, "pushNotifications": flag, "stateTransitionHistory": flag.in(V03), "extendedAgentCard": flag.in(V10),
			"extensions": listOf(record(fields{"uri": text, "description": text, "required": flag, "params": mapOf(shape{})})),
		}),
		"skills": listOf(record(fields{
			"id": text, "name": text, "description": text, "tags": texts, "examples": texts, "inputModes": texts, "outputModes": texts,
			"security": {only: V03}, "securityRequirements": requirementsShape,
		})),
		"supportedInterfaces":               listOf(record(fields{"url": text, "protocolBinding": text, "protocolVersion": text, "tenant": text})).in(V10),
		"url":                               text.in(V03),
		"preferredTransport":                text.in(V03),
		"protocolVersion":                   text.in(V03),
		"additionalInterfaces":              listOf(record(fields{"url": text, "transport": text})).in(V03),
		"supportsAuthenticatedExtendedCard": flag.in(V03),
		"securitySchemes":                   mapOf(schemeShape()),
		"security":                          {only: V03},
		"securityRequirements":              requirementsShape,
		"signatures":                        listOf(record(fields{"protected": text, "signature": text, "header": mapOf(shape{})})),
	})
)

// schemeShape has a scheme's fields twice: flat, and inside each wrapper.
func schemeShape() shape {
	all := fields{"type": text.in(V03)}
	for name, field := range schemeFields {
		all[name] = field.in(V03)
	}
	for _, wrapper := range wrappers {
		all[wrapper] = record(schemeFields).in(V10)
	}
	return record(all)
}

func sameName(a, b string) bool {
	return strings.EqualFold(strings.ReplaceAll(a, "_", ""), strings.ReplaceAll(b, "_", ""))
}

// member returns the proper spelling of an object's member, and its shape.
func (s shape) member(name string) (_ string, _ shape, known bool) {
	if s.each != nil {
		return name, *s.each, true
	}
	if field, ok := s.fields[name]; ok {
		return name, field, true
	}
	for proper, field := range s.fields {
		if sameName(name, proper) {
			return proper, field, true
		}
	}
	return name, shape{}, false
}

// respell gives each known field its proper name. Go clients ignore case, and
// others accept snake_case. If "URL" were passed on as a vendor's field, those
// clients would take it for the agent's address and call the agent directly.
func (s shape) respell(v any) (any, error) {
	if items, ok := v.([]any); ok && s.kind == '[' {
		out := make([]any, len(items))
		for i, item := range items {
			var err error
			out[i], err = s.each.respell(item)
			if err != nil {
				return nil, err
			}
		}
		return out, nil
	}
	members, ok := v.(object)
	if !ok || s.kind != '{' {
		return v, nil
	}
	out := object{}
	for name, value := range members {
		// The JS SDK serves a oneof as {"scheme": {"$case": NAME, "value": VALUE}}.
		if choice := as[object](value); s.fields != nil && as[string](choice["$case"]) != "" {
			name, value = as[string](choice["$case"]), choice["value"]
		}
		name, field, _ := s.member(name)
		if _, twice := out[name]; twice {
			return nil, fmt.Errorf("%q is given twice, in different spellings", name)
		}
		var err error
		out[name], err = field.respell(value)
		if err != nil {
			return nil, err
		}
	}
	return out, nil
}

// project returns a copy of v without values of the wrong type and, unless d is
// Hybrid, without the fields that d lacks.
func (s shape) project(v any, d Dialect) (_ any, keep bool) {
	if s.kind == 0 {
		return v, true
	}
	switch v := v.(type) {
	case string:
		return v, s.kind == '"'
	case bool:
		return v, s.kind == 't'
	case []any:
		if s.kind != '[' {
			return nil, false
		}
		out := []any{}
		for _, item := range v {
			if item, keep := s.each.project(item, d); keep {
				out = append(out, item)
			}
		}
		return out, true
	case object:
		out := object{}
		for name, value := range v {
			_, field, known := s.member(name)
			if d.lacks(field, known) {
				continue
			}
			if value, keep := field.project(value, d); keep {
				out[name] = value
			}
		}
		return out, s.kind == '{'
	}
	return nil, false
}

func (d Dialect) lacks(field shape, known bool) bool {
	if d == Open10 {
		return field.only == V03
	}
	return d != Hybrid && (!known || field.only != Hybrid && field.only != d)
}

func project(doc object, d Dialect) object {
	projected, _ := cardShape.project(doc, d)
	return as[object](projected)
}

// objects returns the items of a list that are objects.
func objects(list any) []object {
	var out []object
	for _, item := range as[[]any](list) {
		if o, ok := item.(object); ok {
			out = append(out, o)
		}
	}
	return out
}

// withDefaults gives o the members of defaults that it lacks.
func withDefaults(o, defaults object) object {
	maps.Copy(defaults, o)
	return defaults
}
