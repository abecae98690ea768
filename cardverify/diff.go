package cardverify

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A Change is one difference between two cards. Old and New are JSON, or empty
// where the value is absent. All three are the agent's text.
type Change struct {
	Path string `json:"path"`
	Old  string `json:"old,omitempty"`
	New  string `json:"new,omitempty"`
}

// Diff lists what differs between two cards, or between their signed parts. A change
// of signing key is listed too, unless the new key is one that the operator gave.
func Diff(before, after *Card) []Change {
	if after.Signature != nil && after.Signature.Listed {
		return diff("", without(before.pinned(), "key"), without(after.pinned(), "key"))
	}
	return diff("", before.pinned(), after.pinned())
}

// Models read a card's version too, so one that could hold a sentence of instructions is not harmless.
var plainVersion = regexp.MustCompile(`^"[\w.+-]{0,64}"$`)

// Harmless reports whether the changes are no more than a new version number.
func Harmless(changes []Change) bool {
	return !slices.ContainsFunc(changes, func(c Change) bool {
		return c.Path != "card.version" || !plainVersion.MatchString(c.New)
	})
}

// pinned is everything about a card that must not change unnoticed.
func (c *Card) pinned() object {
	view := object{"card": c.doc}
	if c.Signature != nil {
		view["key"] = c.Signature.Thumbprint
	}
	if unsigned := c.Unsigned; len(unsigned.All())+len(unsigned.Schemes) > 0 {
		// The summary is for people, and leaves out names and issuers. The hash shows a change in those too.
		whole, _ := json.Marshal(unsigned, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
		view["unsigned"] = fmt.Sprintf("%v %v (schemes %.16x)", unsigned.Card, unsigned.Skills, sha256.Sum256(whole))
	}
	return view
}

func diff(path string, before, after any) []Change {
	var changes []Change
	oldMembers, newMembers := as[object](before), as[object](after)
	oldItems, newItems := as[[]any](before), as[[]any](after)
	switch {
	case oldMembers != nil && newMembers != nil:
		if path != "" {
			path += "."
		}
		for _, name := range sortedKeys(withDefaults(oldMembers, maps.Clone(newMembers))) {
			changes = append(changes, diff(path+name, oldMembers[name], newMembers[name])...)
		}
	case len(objects(before)) > 0 && len(objects(after)) > 0:
		for i := range max(len(oldItems), len(newItems)) {
			changes = append(changes, diff(fmt.Sprintf("%s[%d]", path, i), itemAt(oldItems, i), itemAt(newItems, i))...)
		}
	default:
		if c := (Change{path, show(before), show(after)}); c.Old != c.New {
			changes = append(changes, c)
		}
	}
	return changes
}

func itemAt(items []any, i int) any {
	if i < len(items) {
		return items[i]
	}
	return nil
}

func show(v any) string {
	if v == nil {
		return ""
	}
	return string(encode(v))
}
