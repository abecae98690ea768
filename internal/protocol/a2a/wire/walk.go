package wire

import (
	"errors"
	"iter"

	"github.com/go-json-experiment/json/jsontext"
)

// What an agent wrote is reached at three levels: the Event, each Container in
// it, and each Part in those. Each level has its own Strings and its own
// metadata. Together with Part.Text and Part.Base64 they cover every string.

// Containers yields each message and artifact in the event.
func (e *Event) Containers() iter.Seq[Container] {
	return func(yield func(Container) bool) { containers(e.body, false, yield) }
}

func containers(n *node, inHistory bool, yield func(Container) bool) bool {
	if isContainer(n) {
		return yield(Container{scope{n}, inHistory})
	}
	for c := range n.Children() {
		if c.Tag != roleUnknown && !containers(c, inHistory || c.Name() == "history", yield) {
			return false
		}
	}
	return true
}

func isContainer(n *node) bool {
	return n.Is('{') && (n.Tag == roleMessage || n.Tag == roleArtifact || n.Tag == roleResult)
}

// Strings does what Container.Strings does, for all that is outside the event's
// containers: a task's metadata, unknown fields, and an error's message and
// details. It does not cover Card.
func (e *Event) Strings(clean func(string) string) error {
	for _, c := range e.Configs {
		if clean(c.ID) != c.ID {
			return errDirtyID
		}
	}
	if e.wrapper != nil {
		if err := cleanNode(e.wrapper, clean); err != nil {
			return err
		}
	}
	if e.body == nil || isContainer(e.body) {
		return nil
	}
	return cleanNode(e.body, clean)
}

// own returns the scope of a task or an update. A Message has none: it is a Container.
func (e *Event) own() scope {
	if isContainer(e.body) {
		return scope{}
	}
	return scope{e.body}
}

// Metadata returns a member of the metadata of a task or an update, or nil.
func (e *Event) Metadata(key string) jsontext.Value { return e.own().Metadata(key) }

// SetMetadata sets a member of the metadata of a task or an update.
func (e *Event) SetMetadata(key string, value jsontext.Value) { e.own().SetMetadata(key, value) }

// DropMetadata removes members from the metadata of a task or an update.
func (e *Event) DropMetadata(drop func(key string, value jsontext.Value) bool) {
	e.own().DropMetadata(drop)
}

// SetChunk sets the flags of an artifact update.
func (e *Event) SetChunk(appends, last bool) {
	e.Append, e.LastChunk = appends, last
	e.body.Set(boolean("append", appends))
	e.body.Set(boolean("lastChunk", last))
}

// OnlyText reports whether an artifact update says nothing but its ids, its
// flags and the text of its parts.
func (e *Event) OnlyText() bool { return e.wrapper.First() == nil && onlyText(e.body) }

func onlyText(n *node) bool {
	for c := range n.Children() {
		switch c.Name() {
		case "taskId", "contextId", "artifactId", "append", "lastChunk", "text", "kind":
		case "artifact", "parts", "":
			if !onlyText(c) {
				return false
			}
		default:
			if !isEmpty(c) && (c.Name() != "mediaType" || c.Text() != impliedTypes[PartText]) {
				return false
			}
		}
	}
	return true
}

// A scope is an object that has metadata.
type scope struct{ n *node }

// Strings replaces each string and key by what clean returns for it, in unknown
// fields, data and metadata too. It leaves out a container's parts, a part's Text
// and Base64, and labels.
//
// A member whose key clean would change is dropped, because the clean key could
// be "parts" or "adk_type". Only inside a value of data or metadata is it renamed.
// It is an error if clean makes two keys equal, or if it changes a task or context
// id, a kind or a state, because hopguard has already acted on those.
func (s scope) Strings(clean func(string) string) error { return cleanNode(s.n, clean) }

// Metadata returns a member of the metadata, or nil.
func (s scope) Metadata(key string) jsontext.Value { return valueOf(s.n.Tagged(roleMetadata).Get(key)) }

// SetMetadata sets a member of the metadata. value must be valid JSON on one
// line, and must not be changed afterwards.
func (s scope) SetMetadata(key string, value jsontext.Value) {
	metadataOf(s.n).Set(literal(key, value))
}

// DropMetadata removes the members of the metadata for which drop is true.
func (s scope) DropMetadata(drop func(key string, value jsontext.Value) bool) {
	s.n.Tagged(roleMetadata).Remove(func(c *node) bool { return drop(c.Name(), valueOf(c)) })
}

// Label is SetMetadata for what hopguard says about the content. Strings leaves
// it alone, and in REST03 a part's label is moved to its container.
func (s scope) Label(key string, value jsontext.Value) {
	metadataOf(s.n).Set(literal(key, value).As(roleOwn))
}

// metadataOf returns n's metadata, which it adds if there is none.
func metadataOf(n *node) *node {
	metadata := n.Tagged(roleMetadata)
	if metadata == nil {
		metadata = object().As(roleMetadata)
		metadata.Rename("metadata")
		n.Set(metadata)
	}
	return metadata
}

var errDirtyID = errors.New("an id, kind or state holds text that would have to be removed")

func cleanNode(n *node, clean func(string) string) error {
	if n.Tag == roleDecisive && n.Is('"') || isName(n) {
		if clean(n.Text()) != n.Text() {
			return errDirtyID
		}
		return nil
	}
	if n.Raw() != nil {
		return n.RewriteStrings(clean)
	}
	if n.Is('{') {
		n.Remove(func(c *node) bool { return c.Tag == roleUnknown && clean(c.Name()) != c.Name() })
	}
	for c := range n.Children() {
		if isContainer(c) || c.Tag == rolePart || c.Tag == roleText || c.Tag == roleBytes || c.Tag == roleOwn {
			continue
		}
		if err := cleanNode(c, clean); err != nil {
			return err
		}
	}
	return nil
}

// A Container is what has parts: a message or an artifact. The result of an
// extension's method counts as a message.
type Container struct {
	scope
	inHistory bool
}

// IsArtifact reports whether c is an artifact rather than a message.
func (c Container) IsArtifact() bool { return c.n != nil && c.n.Tag == roleArtifact }

// InHistory reports whether c is a message in a task's history.
func (c Container) InHistory() bool { return c.inHistory }

// ID returns the id of an artifact or message.
func (c Container) ID() string {
	if c.IsArtifact() {
		return c.n.Get("artifactId").Text()
	}
	return c.n.Get("messageId").Text()
}

// AttributeToAgent sets a message's role to agent, if it names any other.
func (c Container) AttributeToAgent() {
	if author := c.n.Get("role"); c.n.Tag == roleMessage && author != nil && author.Text() != authorAgent {
		author.SetText(authorAgent)
		c.n.Tagged(roleAsWritten).Take("role")
	}
}

// Parts yields the parts in order.
func (c Container) Parts() iter.Seq[Part] {
	return func(yield func(Part) bool) {
		for n := range c.n.Get("parts").Children() {
			if !yield(Part{scope{n}}) {
				return
			}
		}
	}
}

// SetParts replaces the parts. Each must be new or this container's own, and be given once.
func (c Container) SetParts(parts ...Part) {
	nodes := make([]*node, len(parts))
	for i, p := range parts {
		nodes[i] = p.n
	}
	list := array(nodes...)
	list.Rename("parts")
	c.n.Set(list)
}
