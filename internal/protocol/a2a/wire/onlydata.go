package wire

import (
	"regexp"
	"slices"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// OnlyData reports whether a message tells its agent nothing but the values of its data
// parts. It lists what may be there besides, so that a member which A2A adds later counts as more.
func (q *Request) OnlyData() bool {
	if !q.Op.Sends() || q.Push != nil || len(q.References) > 0 {
		return false
	}
	for p := range q.MessageParts() {
		if p.Kind() != PartData || !hasOnly(p.n, "data", "mediaType", "kind") {
			return false
		}
	}
	return words.Match(jsontree.Quote(q.ContextID)) && hasOnly(q.envelope, "") && hasOnly(q.rest, "") &&
		hasOnly(q.message, "parts", "messageId", "role", "kind") &&
		hasOnly(q.configuration, "", "returnImmediately", "blocking", "historyLength", "acceptedOutputModes")
}

// hasOnly reports whether each member of n is empty, is the one named content, or is one of settings and made of words.
func hasOnly(n *node, content string, settings ...string) bool {
	for c := range n.Children() {
		switch {
		case c.Tag == roleAsWritten:
			if !hasOnly(c, "", settings...) {
				return false
			}
		case isEmpty(c), content != "" && c.Name() == content:
		case !slices.Contains(settings, c.Name()) || !words.Match(c.JSON()):
			return false
		}
	}
	return true
}

// words fits the JSON of an id, a role, a number, true, false or a short list of media types, and no sentence.
var words = regexp.MustCompile(`^(\w{1,10}|"[\w.:/+*-]{0,128}"|\[(\s*"[\w./+*-]{1,64}"\s*,?){1,12}\])$`)
