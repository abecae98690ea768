package config

import (
	"bytes"
	"cmp"
	"flag"
	"net/netip"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

var update = flag.Bool("update", false, "write docs/hopguard.schema.json again")

const schemaFile = "../../docs/hopguard.schema.json"

type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Minimum     int                `json:"minimum,omitzero"`
	Items       *schema            `json:"items,omitempty"`
	Required    []string           `json:"required,omitempty"`
	AnyOf       []*schema          `json:"anyOf,omitempty"`
	Names       *schema            `json:"propertyNames,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Others      any                `json:"additionalProperties,omitzero"` // false, or a *schema
}

// manual returns the meaning of each key that docs/configuration.md lists.
func manual(t *testing.T) map[string]string {
	text, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	sections := map[string]string{"Server": "", "Limits": "limits.", "Issuers": "issuers.", "Agents": "agents.", "MCP servers": "mcp."}
	row := regexp.MustCompile("(?m)^\\| `([a-z_.]+)` \\|.*\\| (.*) \\|$")
	meanings := map[string]string{}
	for section := range strings.SplitSeq(string(text), "\n## ") {
		title, _, _ := strings.Cut(section, "\n")
		for _, m := range row.FindAllStringSubmatch(section, -1) {
			meanings[sections[title]+m[1]] = m[2]
		}
	}
	return meanings
}

// describe makes the schema of a key, and takes each meaning that it uses.
func describe(t *testing.T, meanings map[string]string, key string, typ reflect.Type, tag reflect.StructTag) *schema {
	if typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	switch {
	case typ.Kind() == reflect.Map:
		names := map[string]string{"mcp.tools": `^\S{1,128}$`, "mcp.env": variableName.String()}
		return &schema{Type: []string{"object"}, Names: &schema{Pattern: cmp.Or(names[key], nameForm.String())}, Others: describe(t, meanings, key, typ.Elem(), "")}
	case typ.Kind() == reflect.Slice:
		items := describe(t, meanings, key, typ.Elem(), "")
		s := &schema{Description: items.Description, Type: []string{"array", items.Type[0]}, Items: items}
		if items.Description = ""; tag.Get("as") == "metadata" {
			s.Type[1] = "boolean"
		}
		return s
	case typ.Kind() == reflect.Struct && typ != reflect.TypeFor[netip.Prefix]():
		s := &schema{Type: []string{"object"}, Properties: map[string]*schema{}, Others: false}
		for f := range typ.Fields() {
			if name := f.Tag.Get("yaml"); name != "" {
				s.Properties[name] = describe(t, meanings, strings.TrimPrefix(key+"."+name, "."), f.Type, f.Tag)
			}
		}
		return s
	}
	s := &schema{Description: meanings[key], Type: []string{"string"}, Enum: strings.Fields(tag.Get("oneof"))}
	if rest, ok := strings.CutPrefix(key, "mcp."); ok && s.Description == "" { // as for an agent, whose keys come first
		s.Description = meanings["used agents."+rest]
	}
	meanings["used "+key] = s.Description
	if s.Description == "" {
		t.Errorf("docs/configuration.md does not list %s", key)
	}
	delete(meanings, key)
	const orVariable = `|\$\{`
	switch reflect.Zero(typ).Interface().(type) {
	case bool:
		s.Type, s.Pattern = []string{"boolean", "string"}, `^(true|false)$`+orVariable
	case int:
		s.Type, s.Minimum, s.Pattern = []string{"integer", "string"}, 1, `^\d+$`+orVariable
	case int64:
		s.Type, s.Minimum, s.Pattern = []string{"string", "integer"}, 1, `^\d+ ?([KkMmGg]i?)?[Bb]$`+orVariable
	case float64:
		s.Pattern = `^off$|` + rateForm.String() + orVariable
	case time.Duration:
		s.Pattern = `^([\d.]+(ms|s|m|h))+$|` + daysForm.String() + orVariable
	}
	return s
}

// The schema is made from the types and the manual, so the three cannot part.
func TestSchemaAndManualListEveryKey(t *testing.T) {
	meanings := manual(t)
	s := describe(t, meanings, "", reflect.TypeFor[Config](), "")
	s.Dialect, s.Title = "http://json-schema.org/draft-07/schema#", "hopguard.yaml"
	s.AnyOf = []*schema{{Required: []string{"agents"}}, {Required: []string{"mcp"}}}
	for key := range meanings {
		if !strings.HasPrefix(key, "used ") {
			t.Errorf("docs/configuration.md lists %s, which is no key", key)
		}
	}
	want, err := json.Marshal(s, json.Deterministic(true), jsontext.WithIndent("  "))
	if err != nil {
		t.Fatal(err)
	}
	want = append(want, '\n')
	if *update {
		if err := os.WriteFile(schemaFile, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(schemaFile); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the schema is out of date (%v): run go test ./internal/config -update", err)
	}
}

func validate(t *testing.T, text string) error {
	t.Helper()
	compiled, err := jsonschema.NewCompiler().Compile(schemaFile)
	if err != nil {
		t.Fatal(err)
	}
	var value any
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return compiled.Validate(value)
}

func TestSchemaRefusesMistakes(t *testing.T) {
	for _, text := range []string{
		"agents: {a: {url: 'https://a', may_cal: [b]}}",
		"agents: {a: {url: 'https://a', side_effects: maybe}}",
		"agents: {a b: {url: 'https://a'}}",
		oneAgent + "limits: {rate: fast}",
		oneAgent + "fence: all",
	} {
		if validate(t, text) == nil {
			t.Errorf("the schema accepts %s", text)
		}
	}
}
