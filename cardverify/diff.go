package cardverify

import (
	"cmp"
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
	switch {
	case oldMembers != nil && newMembers != nil:
		if path != "" {
			path += "."
		}
		for _, name := range sortedKeys(withDefaults(oldMembers, maps.Clone(newMembers))) {
			changes = append(changes, diff(path+name, oldMembers[name], newMembers[name])...)
		}
	case len(objects(before)) > 0 && len(objects(after)) > 0:
		changes = diffItems(path, as[[]any](before), as[[]any](after))
	default:
		if c := (Change{path, show(before), show(after)}); c.Old != c.New {
			changes = append(changes, c)
		}
	}
	return changes
}

// diffItems compares each item of a list with its own earlier version, so that one
// which is inserted does not make all that follow look changed. One that has moved is
// listed as removed and as added, since order counts: clients take the first interface.
func diffItems(path string, before, after []any) (changes []Change) {
	oldKeys, oldPlaces := keysOf(before)
	newKeys, newPlaces := keysOf(after)
	at := func(i int) string { return fmt.Sprintf("%s[%d]", path, i) }
	i, j := 0, 0
	for i < len(before) && j < len(after) {
		// These say how far ahead each item is in the other list, and are negative if it is not to come.
		oldAhead, newAhead := newPlaces[oldKeys[i]]-1-j, oldPlaces[newKeys[j]]-1-i
		switch {
		case oldKeys[i] == newKeys[j] || oldAhead < 0 && newAhead < 0:
			changes = append(changes, diff(at(j), before[i], after[j])...)
			i, j = i+1, j+1
		case oldAhead < 0 || newAhead >= 0 && newAhead < oldAhead:
			changes = append(changes, diff(at(i), before[i], nil)...)
			i++
		default:
			changes = append(changes, diff(at(j), nil, after[j])...)
			j++
		}
	}
	for ; i < len(before); i++ {
		changes = append(changes, diff(at(i), before[i], nil)...)
	}
	for ; j < len(after); j++ {
		changes = append(changes, diff(at(j), nil, after[j])...)
	}
	return changes
}

// keysOf returns what tells each item from the others: its id, or else all of it.
// places has where each key last stands, counted from 1.
func keysOf(items []any) (keys []string, places map[string]int) {
	places = map[string]int{}
	for i, item := range items {
		key := cmp.Or(show(as[object](item)["id"]), show(item))
		keys, places[key] = append(keys, key), i+1
	}
	return keys, places
}

func show(v any) string {
	if v == nil {
		return ""
	}
	return string(encode(v))
}
