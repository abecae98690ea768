package config

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/theory/jsonpath"
)

// This file checks `known`, `targets`, `content` and `vouches`. A slip in any of
// them could let a steered call through, so what has no meaning is an error.

var kindForm = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`)

// Judged reports whether the operator has described the tool's arguments, so that a tainted call may pass.
func (t *Tool) Judged() bool { return t.Targets != nil || t.Content != nil }

// Arguments returns every path in `targets` and `content`, in order.
func (t *Tool) Arguments() []string {
	return slices.Concat(slices.Sorted(maps.Keys(t.Targets)), t.Content)
}

// UnconfirmedPer returns limits.unconfirmed as so many calls in a period, or zero calls for no limit.
func (l Limits) UnconfirmedPer() (calls int, period time.Duration) {
	if l.Unconfirmed == 0 {
		return 0, 0
	}
	calls = max(l.UnconfirmedBurst, 1)
	return calls, time.Duration(float64(calls) / l.Unconfirmed * float64(time.Second)).Round(time.Millisecond)
}

func (c *checker) known() {
	used := map[string]bool{}
	c.eachTool(func(key string, t *Tool) {
		c.arguments(key, t)
		for _, kind := range t.Targets {
			used[kind] = true
		}
		used["url"] = used["url"] || len(t.Content) > 0 // for the links in it
	})
	usedKind := func(key, kind string) {
		if !used[kind] {
			c.fail(key, "%s: no target has the kind %q\nhint: the kinds in use are %s", key, kind, kindsIn(used))
		}
	}
	c.eachTool(func(key string, t *Tool) {
		for _, kind := range slices.Sorted(maps.Keys(t.Vouches)) {
			at := key + ".vouches." + kind
			usedKind(at, kind)
			if _, err := jsonpath.Parse(t.Vouches[kind]); err != nil {
				c.fail(at, "%s: %v\nhint: write a JSONPath in quotes, such as \"$.result[*].email\"", at, err)
			}
		}
	})
	for _, kind := range slices.Sorted(maps.Keys(c.cfg.Known)) {
		c.kind("known."+kind, kind)
		for i, entry := range c.cfg.Known[kind] {
			c.knownEntry(item("known."+kind, i), kind, entry)
		}
	}
}

func kindsIn(used map[string]bool) string {
	kinds := slices.DeleteFunc(slices.Sorted(maps.Keys(used)), func(kind string) bool { return !used[kind] })
	if len(kinds) == 0 {
		return "none yet"
	}
	return strings.Join(kinds, ", ")
}

func (c *checker) eachTool(visit func(key string, t *Tool)) {
	for _, server := range slices.Sorted(maps.Keys(c.cfg.MCP)) {
		tools := c.cfg.MCP[server].Tools
		for _, name := range slices.Sorted(maps.Keys(tools)) {
			visit("mcp."+server+".tools."+name, tools[name])
		}
	}
}

func (c *checker) kind(key, kind string) {
	if !kindForm.MatchString(kind) {
		c.fail(key, "%s: %q cannot be a kind\nhint: use a word in lower case, such as email or payee", key, kind)
	}
}

func (c *checker) arguments(key string, t *Tool) {
	if t.Judged() && !t.SideEffects {
		c.fail(key, "%s has targets or content, but `side_effects: false` lets every call to it pass\nhint: remove one or the other", key)
	}
	for _, path := range slices.Sorted(maps.Keys(t.Targets)) {
		c.kind(key+".targets."+path, t.Targets[path])
	}
	paths := t.Arguments()
	for i, path := range paths {
		if slices.Contains(strings.Split(path, "."), "") || strings.ContainsAny(path, "[]*, ") || strings.HasPrefix(path, "$.") {
			c.fail(key, "%s: %q is not the path of an argument\nhint: write names with dots between them, as in cc.address; each item of a list is looked at", key, path)
		}
		for _, other := range paths[:i] {
			if strings.HasPrefix(path+".", other+".") || strings.HasPrefix(other+".", path+".") {
				c.fail(key, "%s: %q and %q cover the same argument\nhint: give each argument once, as a target or as content", key, other, path)
			}
		}
	}
}

func (c *checker) knownEntry(key, kind, entry string) {
	fixed := strings.NewReplacer("https://", "", "http://", "", "www.", "").Replace(entry)
	// Of an address or a URL, it is the domain that says whose it is. Anyone can get one that ends in "*.com", or starts with "acme.*".
	domain := fixed[strings.LastIndexByte(fixed, '@')+1:]
	domain, _, _ = strings.Cut(domain, "/")
	tail := domain[strings.LastIndexByte(domain, '*')+1:]
	anyDomain := (kind == "email" || kind == "url") && tail != domain && (!strings.HasPrefix(tail, ".") || strings.Count(tail, ".") < 2)
	folder, below := strings.CutSuffix(entry, "/**")
	switch {
	case entry == "" || entry != strings.TrimSpace(entry):
		c.fail(key, "known.%s has an entry that is empty, or has a space at one end", kind)
	case strings.Contains(entry, "*") && !strings.ContainsFunc(fixed, isAlphanumeric), below && !strings.ContainsFunc(path.Clean(folder), isAlphanumeric):
		c.fail(key, "known.%s: %q matches everything, so an attacker could choose any target\nhint: list only what is safe for every user", kind, entry)
	case anyDomain:
		c.fail(key, "known.%s: %q matches everything at domains that an attacker can register\nhint: write the whole domain, as in *@acme.example or *.acme.example", kind, entry)
	case strings.Contains(entry, "**") && (kind != "path" || !below || strings.Contains(folder, "*")):
		c.fail(key, "known.%s: %q has **, which goes only at the end of a path with no other *, as in /srv/docs/**", kind, entry)
	}
}

func isAlphanumeric(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
