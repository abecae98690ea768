package taint

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// Listed is the operator's `known`: for each kind, the values that are safe for every subject.
type Listed map[string]list

type list struct {
	pattern *regexp.Regexp
	folders []string // each ends in a slash
}

// wildcard has no "@", "/" or space, so that one pattern cannot match two addresses, or another host's URL.
const wildcard = `[A-Za-z0-9._+-]*`

// NewListed compiles the entries of `known`.
func NewListed(known map[string][]string) Listed {
	listed := Listed{}
	for kind, entries := range known {
		var l list
		var patterns []string
		for _, entry := range entries {
			if folder, ok := strings.CutSuffix(entry, "/**"); ok && kind == kindPath {
				l.folders = append(l.folders, path.Clean(folder)+"/")
			} else {
				patterns = append(patterns, strings.ReplaceAll(regexp.QuoteMeta(Plain(kind, entry)), `\*`, wildcard))
			}
		}
		if len(patterns) > 0 {
			l.pattern = regexp.MustCompile(`^(?:` + strings.Join(patterns, "|") + `)$`)
		}
		listed[kind] = l
	}
	return listed
}

// has takes a plain value.
func (all Listed) has(kind, value string) bool {
	l := all[kind]
	// A wildcard must not match "..", which leaves the folder that the operator named.
	climbs := slices.Contains(strings.Split(value, "/"), "..")
	if l.pattern != nil && !climbs && l.pattern.MatchString(value) {
		return true
	}
	// Some servers take a backslash for a slash, decode "%2e", or stop at a NUL, and would see another path.
	if len(l.folders) == 0 || strings.ContainsFunc(value, func(r rune) bool { return r == '\\' || r < ' ' }) || encodesDotOrSlash.MatchString(value) {
		return false
	}
	cleaned := path.Clean(value)
	return slices.ContainsFunc(l.folders, func(folder string) bool { return strings.HasPrefix(cleaned, folder) })
}

var encodesDotOrSlash = regexp.MustCompile(`(?i)%(2e|2f|5c|25)`)
