package taint

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/call"
)

// Taint says that a caller may be steered. What an attacker needs is to choose
// where the effect lands. This file finds those places in a tool call, and
// known.go says whether untrusted text could have chosen them.

// Kinds of target that are compared in a way of their own. The operator names any others.
const (
	kindEmail = "email"
	kindURL   = "url"
	kindPath  = "path"
)

const (
	// maxTargets bounds the work for one call. One that has more is held.
	maxTargets = 1000
	// maxTarget is the length, in bytes, past which a value is never known.
	maxTarget = 2048
)

// A Rule is what the operator says of a tool's arguments. It is a tree, by their names.
type Rule struct {
	kind    string // set for a target
	content bool   // it may say anything, but for links
	members map[string]*Rule
}

// NewRule returns the rule for a tool's `targets` and `content`.
func NewRule(targets map[string]string, content []string) *Rule {
	root := &Rule{members: map[string]*Rule{}}
	for path, kind := range targets {
		root.at(path).kind = kind
	}
	for _, path := range content {
		root.at(path).content = true
	}
	return root
}

func (r *Rule) at(path string) *Rule {
	for name := range strings.SplitSeq(path, ".") {
		if r.members == nil {
			r.members = map[string]*Rule{}
		}
		if r.members[name] == nil {
			r.members[name] = new(Rule)
		}
		r = r.members[name]
	}
	return r
}

// Targets lists all that must be known for a call to pass: each target, and each link
// in its content. An argument that the rule does not cover is listed with no Kind, and is never known.
func (r *Rule) Targets(arguments jsontext.Value) []call.Target {
	if len(arguments) == 0 {
		return nil
	}
	w := walk{decoder: jsontext.NewDecoder(bytes.NewBuffer(arguments))}
	if err := w.value(r, ""); err != nil || len(w.found) > maxTargets {
		return append(w.found[:min(len(w.found), maxTargets)], call.Target{Path: otherName})
	}
	return w.found
}

type walk struct {
	decoder *jsontext.Decoder
	found   []call.Target
}

func (w *walk) add(t call.Target) {
	if len(w.found) <= maxTargets {
		w.found = append(w.found, t)
	}
}

// value reads one JSON value, for which r is the rule. r is nil if it is in neither list.
func (w *walk) value(r *Rule, path string) error {
	switch next := w.decoder.PeekKind(); {
	case r != nil && r.content && r.kind == "" && r.members == nil:
		return w.content(path)
	case next == '[' && r != nil:
		return w.within(func() error { return w.value(r, path) })
	case next == '{' && r != nil && r.members != nil:
		return w.within(func() error { return w.member(r, path) })
	}
	raw, err := w.decoder.ReadValue()
	switch kind := raw.Kind(); {
	case err != nil, isEmpty(raw):
	case r == nil || r.kind == "" || kind == '{':
		w.add(call.Target{Path: path})
	case kind == '"':
		text, err := jsontext.AppendUnquote(nil, raw)
		w.add(call.Target{Path: path, Kind: r.kind, Value: string(text)})
		return err
	default:
		w.add(call.Target{Path: path, Kind: r.kind, Value: string(raw)})
	}
	return err
}

func isEmpty(raw jsontext.Value) bool {
	return raw.Kind() == 'n' || string(raw) == `""` || raw.Kind() == '[' && len(bytes.TrimSpace(raw[1:len(raw)-1])) == 0
}

// within calls each for every item of the list, or member of the object, that comes next.
func (w *walk) within(each func() error) error {
	_, err := w.decoder.ReadToken()
	for err == nil && w.decoder.PeekKind() != ']' && w.decoder.PeekKind() != '}' {
		err = each()
	}
	if err != nil {
		return err
	}
	_, err = w.decoder.ReadToken()
	return err
}

// A model chooses the name of an argument that is in neither list, and its path
// goes on record. So a name that could hold a value is not kept.
var plainName = regexp.MustCompile(`^[A-Za-z_-]{1,32}[0-9]?$`)

const otherName = "(other)"

func (w *walk) member(r *Rule, path string) error {
	token, err := w.decoder.ReadToken()
	if err != nil {
		return err
	}
	name := token.String()
	rule := r.members[name]
	if rule == nil && !plainName.MatchString(name) {
		name = otherName
	}
	if path != "" {
		name = path + "." + name
	}
	return w.value(rule, name)
}

// content finds the links in every string of the next value, names included.
func (w *walk) content(path string) error {
	for depth := w.decoder.StackDepth(); ; {
		token, err := w.decoder.ReadToken()
		if err != nil {
			return err
		}
		if token.Kind() == '"' {
			for link := range Links(token.String()) {
				w.add(call.Target{Path: path, Kind: kindURL, Value: link})
			}
		}
		if w.decoder.StackDepth() == depth {
			return nil
		}
	}
}
