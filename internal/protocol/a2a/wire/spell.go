package wire

import (
	"encoding/base64"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
	"github.com/hopguard/hopguard/sanitize"
)

// A speller writes a normalized tree in a receiver's dialect.
type speller struct {
	to form
	// translator is nil if the receiver can take the tree just as the sender wrote it.
	translator *translator
}

// needsTranslation reports whether something that is written in one form may
// be impossible to write in the other. The two JSON bindings of 1.0 are alike.
func needsTranslation(from, to form) bool {
	return from.dialect != to.dialect || to.binding == GRPC && from.binding != GRPC
}

// spell puts n into the receiver's dialect. n is then no longer normalized, and is fit only for writing out.
func (s speller) spell(n *node) (*node, error) {
	s.object(n)
	if s.translator != nil && s.translator.err != nil {
		return nil, s.translator.err
	}
	return n, nil
}

func (s speller) object(n *node) {
	if s.translator != nil {
		s.translator.object(n)
	}
	if n.Tag == rolePart {
		restoreBlocks(n)
	}
	kept := takeAsWritten(n)
	if s.to.dialect == REST03 && isContainer(n) {
		moveLabelsUp(n)
	}
	for c := range n.Children() {
		if holdsObjects(c) {
			s.object(c)
		}
	}
	switch n.Tag {
	case rolePart:
		s.part(n, kept)
	case roleMessage:
		s.message(n)
	case roleStatus:
		states.spell(n, s.to.dialect)
	case roleTaskObject:
		s.addKind(n, eventNames[KindTask].kind)
	case roleStatusUpdate:
		s.addKind(n, eventNames[KindStatus].kind)
	case roleArtifactUpdate:
		s.addKind(n, eventNames[KindArtifact].kind)
	case roleConfiguration:
		s.waiting(n)
	}
	for c := kept.First(); c != nil; c = kept.First() {
		n.Set(kept.Take(c.Name()))
	}
}

func takeAsWritten(n *node) *node {
	kept := n.Tagged(roleAsWritten)
	if kept != nil {
		n.Remove(func(c *node) bool { return c == kept })
	}
	return kept
}

// addKind puts the kind first, where the .NET SDK looks for it.
func (s speller) addKind(n *node, kind string) {
	if s.to.dialect == JSONRPC03 {
		n.Prepend(text("kind", kind))
	}
}

func (e enum) spell(n *node, d Dialect) {
	c := n.Get(e.name)
	if value, known := e.values[c.Text()]; known && value[d] != c.Text() {
		c.SetText(value[d])
	}
}

func (s speller) message(n *node) {
	s.addKind(n, eventNames[KindMessage].kind)
	authors.spell(n, s.to.dialect)
	if parts := n.Get("parts"); parts != nil && s.to.dialect == REST03 {
		parts.Rename("content")
	}
}

func (s speller) waiting(n *node) {
	switch {
	case s.translator == nil:
		n.Take("returnImmediately") // the sender's own flags were kept as written
	case s.to.dialect != V1:
		n.Set(boolean("blocking", n.Take("returnImmediately") == nil))
	}
}

var partKindNames = [...]string{PartText: "text", PartData: "data", PartFile: "file"}

func (s speller) part(n, kept *node) {
	kind := partKind(n)
	if kind != PartOther {
		s.addKind(n, partKindNames[kind])
	}
	if raw := kept.Take("raw"); raw != nil {
		n.Set(raw)
	} else if raw := n.Get("raw"); raw != nil && s.translator != nil && s.to.doubleBase64 {
		raw.SetText(base64.StdEncoding.EncodeToString([]byte(raw.Text())))
	}
	if file := wrapperFor("file", kept, kind == PartFile && s.to.dialect != V1); file != nil {
		dialect := max(s.to.dialect, JSONRPC03) // a 1.0 sender that wrote a file object spelt it as 0.3 does
		for _, names := range fileFields {
			file.Set(member(names[dialect], n.Take(names[V1])))
		}
		n.Set(file)
	}
	if wrapper := wrapperFor("data", kept, kind == PartData && s.to.dialect == REST03); wrapper != nil {
		wrapper.Set(n.Take("data"))
		n.Set(wrapper)
	}
}

// wrapperFor returns the object that 0.3 has around a part's file or data, or
// nil if there is to be none. What the sender wrote prevails over what is usual.
func wrapperFor(name string, kept *node, usual bool) *node {
	switch written := kept.Take(name); {
	case written.Is('{'):
		return written
	case written == nil && usual:
		return member(name, object())
	}
	return nil
}

// restoreBlocks gives a part back the content blocks that the agent wrote as its
// text. They were cleaned one by one, so if that gave another text than cleaning
// them together did, the part gets that text as a plain string.
func restoreBlocks(n *node) {
	if blocks := n.Tagged(roleAsWritten).Get("text"); blocks != nil && textOfBlocks(blocks) != n.Get("text").Text() {
		flattenBlocks(n)
	}
}

// flattenBlocks settles that a part's text is a string. Whatever else was in its
// content blocks, such as a tool call, goes into its metadata.
func flattenBlocks(n *node) {
	blocks := n.Tagged(roleAsWritten).Take("text")
	if !blocks.Is('[') {
		return
	}
	blocks.Remove(func(block *node) bool {
		if blockText(block) == nil {
			return false
		}
		block.Remove(func(c *node) bool { return c.Name() == "text" || c.Name() == "type" || c.Name() == "index" })
		return block.First() == nil
	})
	if blocks.First() != nil {
		carry(n, blocks)
	}
}

// moveLabelsUp gives a message or artifact one label in place of those of its
// parts, because strict clients of REST03 refuse a part that has metadata.
func moveLabelsUp(n *node) {
	var labels [][]byte
	if label := n.Tagged(roleMetadata).Get(sanitize.LabelKey); label != nil && label.Tag == roleOwn {
		labels = append(labels, label.Raw())
	}
	for part := range n.Get("parts").Children() {
		metadata := part.Tagged(roleMetadata)
		if label := metadata.Get(sanitize.LabelKey); label != nil && label.Tag == roleOwn {
			labels = append(labels, label.Raw())
			metadata.Remove(func(c *node) bool { return c.Tag == roleOwn })
			if metadata.First() == nil {
				part.Take("metadata")
			}
		}
	}
	if len(labels) > 0 {
		metadataOf(n).Set(jsontree.Literal(sanitize.LabelKey, sanitize.JoinLabels(labels)).As(roleOwn))
	}
}
