package main

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// This file guesses a tool's `targets` and `content` from its schema, for the operator to
// review. An argument is content only if it clearly is: as a target, a wrong guess costs a hold, and opens nothing.

// A proposal is what init writes, commented out, under a tool.
type proposal struct {
	Targets     map[string]string `json:"targets,omitzero"`
	Content     []string          `json:"content,omitzero"`
	Destructive bool              `json:"destructive,omitzero"`
}

// An argumentSchema is the part of a JSON Schema that the guess reads.
type argumentSchema struct {
	Type        jsontext.Value            `json:"type"` // a name, or a list of them
	Format      string                    `json:"format"`
	Description string                    `json:"description"`
	Properties  map[string]jsontext.Value `json:"properties"`
	Items       jsontext.Value            `json:"items"`
	AnyOf       []jsontext.Value          `json:"anyOf"`
}

var (
	wordStart    = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	argumentName = regexp.MustCompile(`^[A-Za-z_][\w-]{0,63}$`)

	destructiveWords = anyWord("delete remove drop purge destroy erase wipe clear truncate revoke cancel reset kill terminate exec execute run eval password secret")
	addresseeWords   = anyWord("to cc bcc recipients? participants? attendees?")
	emailWords       = anyWord("e?mails? cc bcc")
	urlWords         = anyWord("urls? uris? links? endpoint webhook")
	pathWords        = anyWord("paths? dir directory folder")
	contentWords     = regexp.MustCompile(`(^|-)(body|contents?|text|message|subject|title|description|comment|notes?|summary|reason|memo|amount|date|time)$`)
)

func anyWord(words string) *regexp.Regexp {
	return regexp.MustCompile(`(^|-)(` + strings.ReplaceAll(words, " ", "|") + `)(-|$)`)
}

// wordsOf spells "sendEmail" and "send_email" as "send-email".
func wordsOf(name string) string {
	return strings.Trim(notInName.ReplaceAllString(strings.ToLower(wordStart.ReplaceAllString(name, "$1-$2")), "-"), "-")
}

func propose(tool draftTool, raw jsontext.Value) (p proposal) {
	var definition struct {
		InputSchema jsontext.Value `json:"inputSchema"`
		Annotations struct {
			Destructive bool `json:"destructiveHint"`
		} `json:"annotations"`
	}
	if json.Unmarshal(raw, &definition) != nil {
		return p
	}
	if !tool.ReadOnly && (definition.Annotations.Destructive || destructiveWords.MatchString(wordsOf(tool.Name))) {
		return proposal{Destructive: true}
	}
	p.Targets = map[string]string{}
	p.addMembers(wordsOf(tool.Name), "", schemaOf(definition.InputSchema))
	// A tool that only reads can still carry data out in a URL that it fetches.
	if tool.ReadOnly && !slices.Contains(slices.Collect(maps.Values(p.Targets)), "url") {
		return proposal{}
	}
	return p
}

// schemaOf looks through a list to its items, and through "this or null" to this.
func schemaOf(raw jsontext.Value) (s argumentSchema) {
	_ = json.Unmarshal(raw, &s) // what it cannot read says nothing
	inner := s.Items
	if len(s.AnyOf) > 0 {
		inner = s.AnyOf[0]
	}
	if inner == nil {
		return s
	}
	item := schemaOf(inner)
	item.Description += " " + s.Description
	return item
}

func (p *proposal) addMembers(tool, prefix string, s argumentSchema) {
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		member := schemaOf(s.Properties[name])
		switch kind := kindOf(tool, wordsOf(name), member); {
		case !argumentName.MatchString(name): // it stays in neither list
		case len(member.Properties) > 0:
			p.addMembers(tool, prefix+name+".", member)
		case kind == "":
			p.Content = append(p.Content, prefix+name)
		default:
			p.Targets[prefix+name] = kind
		}
	}
}

// kindOf returns the kind of target that an argument seems to be, or "" for content.
// Many schemas describe no argument, so the tool's name may be the only sign that "to" is an address.
func kindOf(tool, words string, s argumentSchema) string {
	switch {
	case s.Format == "email":
		return "email"
	case s.Format == "uri" || s.Format == "url":
		return "url"
	case contentWords.MatchString(words) || string(s.Type) == `"boolean"` || strings.HasPrefix(s.Format, "date"):
		return ""
	case strings.HasSuffix(words, "-id") || strings.HasSuffix(words, "-ids"):
		words = words[:strings.LastIndexByte(words, '-')]
	case emailWords.MatchString(words), addresseeWords.MatchString(words) && strings.Contains(tool+" "+strings.ToLower(s.Description), "mail"):
		return "email"
	case urlWords.MatchString(words):
		return "url"
	case pathWords.MatchString(words):
		return "path"
	}
	if words == "" || words[0] < 'a' {
		return "other"
	}
	return words[:min(len(words), 32)]
}
