package wire

import (
	"encoding/base64"
	"strings"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// normalize puts a checked tree into the spelling of A2A 1.0. spell.go has the way back.
func normalize(n *node, from form) error {
	for c := range n.Children() {
		if holdsObjects(c) {
			if err := normalize(c, from); err != nil {
				return err
			}
		}
	}
	switch n.Tag {
	case rolePart:
		return normalizePart(n, from)
	case roleMessage:
		normalizeKind(n, from)
		authors.normalize(n, from)
	case roleStatus:
		states.normalize(n, from)
	case roleTaskObject, roleArtifactUpdate:
		normalizeKind(n, from)
	case roleStatusUpdate:
		normalizeKind(n, from)
		keepAsWritten(n, n.Take("final"))
	case roleConfiguration:
		normalizeWaiting(n, from)
	}
	return nil
}

// holdsObjects reports whether n is, or may be a list of, objects of A2A.
func holdsObjects(n *node) bool {
	return n.First() != nil && n.Tag == roleKnown || n.Is('{') && n.Tag >= roleParams && n.Tag <= roleResult
}

// keepAsWritten remembers a member that 1.0 has no place for, or that was not
// written as its dialect has it. A receiver in the sender's own dialect gets it
// back, so that such a call means through hopguard what it would mean directly.
//
// These members are kept in one extra child of n, where cleaning reaches them.
// That child is never written out. A nil member is ignored.
func keepAsWritten(n, member *node) {
	if member == nil {
		return
	}
	kept := n.Tagged(roleAsWritten)
	if kept == nil {
		kept = jsontree.Object().As(roleAsWritten)
		n.Append(kept)
	}
	kept.Append(member)
}

// normalizeKind takes out the kind field, which only JSONRPC03 has. The checks
// have made sure that it agrees with the content.
func normalizeKind(n *node, from form) {
	if kind := n.Take("kind"); from.dialect != JSONRPC03 {
		keepAsWritten(n, kind)
	}
}

// normalize leaves a value that the enum does not have as it is.
func (e enum) normalize(n *node, from form) {
	c := n.Get(e.name)
	value, known := e.values[c.Text()]
	if !known {
		return
	}
	if c.Text() != value[from.dialect] {
		keepAsWritten(n, member(e.name, c))
	}
	if c.Text() != value[V1] {
		c.SetText(value[V1])
	}
}

// normalizeWaiting turns 0.3's blocking into its opposite, returnImmediately.
func normalizeWaiting(n *node, from form) {
	blocking, immediately := n.Take("blocking"), n.Take("returnImmediately")
	keepAsWritten(n, blocking)
	keepAsWritten(n, immediately)
	var waits bool
	switch {
	case blocking != nil && (from.dialect != V1 || immediately == nil):
		waits = !blocking.Is('f')
	case immediately != nil:
		waits = !immediately.Is('t')
	default:
		// ProtoJSON leaves out a false value, so in REST03 no blocking means false.
		waits = from.dialect != REST03
	}
	if !waits {
		n.Set(boolean("returnImmediately", true))
	}
}

func normalizePart(n *node, from form) error {
	if text := n.Get("text"); text != nil && !text.Is('"') {
		keepAsWritten(n, n.Take("text").As(roleKnown))
		n.Set(jsontree.String("text", textOfBlocks(text)).As(roleText))
	}
	normalizeFile(n, from)
	if from.dialect == REST03 {
		if err := normalizeData(n); err != nil {
			return err
		}
	}
	if partKind(n) != PartOther { // a part of an unknown kind is told by that field alone
		normalizeKind(n, from)
	}
	return nil
}

// textOfBlocks returns what a text says that is not a string. That is the text
// of LangChain's content blocks, such as [{"type":"text","text":"hi"}], or else the value's JSON.
func textOfBlocks(n *node) string {
	if !n.Is('[') {
		return string(n.Canonical())
	}
	var all strings.Builder
	for block := range n.Children() {
		all.WriteString(blockText(block).Text())
	}
	return all.String()
}

// blockText returns the string that is a content block's text, or nil.
func blockText(block *node) *node {
	if block.Is('"') {
		return block
	}
	if text := block.Get("text"); text.Is('"') {
		return text
	}
	return nil
}

// fileFields pairs the members of a 1.0 part with those of 0.3's file object.
var fileFields = [...]spellings{
	{"url", "uri", "fileWithUri"}, {"raw", "bytes", "fileWithBytes"},
	{"mediaType", "mimeType", "mimeType"}, {"filename", "name", "name"},
}

// notWrapped, as the value of file or data among the members that are kept as
// written, says that the sender left out the object that 0.3 has there.
var notWrapped = []byte("null")

// normalizeFile moves the members of 0.3's file object up into the part.
func normalizeFile(n *node, from form) {
	file := n.Take("file")
	if file == nil {
		if from.dialect != V1 && partKind(n) == PartFile {
			keepAsWritten(n, literal("file", notWrapped))
		}
		return
	}
	for _, names := range fileFields {
		if c := file.Take(names[JSONRPC03]); c != nil {
			c.Rename(names[V1])
			n.Append(c)
		}
	}
	if file.First() != nil || from.dialect == V1 || partKind(n) != PartFile {
		keepAsWritten(n, file)
	}
	// The checks on files must see the bytes that the receiver will end up with.
	if raw := n.Get("raw"); raw != nil && from.doubleBase64 {
		if inner, ok := undoubleBase64(raw.Text()); ok {
			keepAsWritten(n, member("raw", raw))
			raw.SetText(inner)
		}
	}
}

// undoubleBase64 takes off one layer of base64, if there is another below it.
func undoubleBase64(s string) (string, bool) {
	inner, err := base64.StdEncoding.DecodeString(s)
	if err != nil || len(inner) == 0 {
		return "", false
	}
	_, err = base64.StdEncoding.Strict().AppendDecode(nil, inner)
	return string(inner), err == nil
}

// normalizeData takes REST03's data out of the object around it, which is also called data.
func normalizeData(n *node) error {
	wrapper := member("data", n.Get("data"))
	if wrapper == nil {
		return nil
	}
	if wrapper.Is('{') {
		if err := (shape{loose("data")}).check(wrapper); err != nil {
			return within("parts.data", err)
		}
	}
	value := wrapper.Take("data")
	if value == nil {
		keepAsWritten(n, literal("data", notWrapped))
		return nil
	}
	n.Set(value)
	if wrapper.First() != nil {
		keepAsWritten(n, wrapper)
	}
	return nil
}
