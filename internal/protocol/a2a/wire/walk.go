package wire

import (
	"errors"
	"iter"

	"github.com/go-json-experiment/json/jsontext"
)

// What an agent wrote is reached at three levels, each with its own Strings and
// DropMetadata: the Event, each Container in it, and each Part in those. Together
// with Part.Text and Part.Base64 they cover every string exactly once.

// Containers yields each message and artifact in the event.
func (e *Event) Containers() iter.Seq[Container] {
	return func(yield func(Container) bool) { e.containers(e.body, yield) }
}

func (e *Event) containers(n *node, yield func(Container) bool) bool {
	if isContainer(n) {
		return yield(Container{scope{n, e.Dialect}})
	}
	for c := range n.Children() {
		if c.Tag != roleUnknown && !e.containers(c, yield) {
			return false
		}
	}
	return true
}

func isContainer(n *node) bool { return n.Is('{') && (n.Tag == roleMessage || n.Tag == roleArtifact) }

// Strings is Container.Strings for all that is outside the event's containers, such
// as a task's metadata, unknown fields, and an error's message and details.
// It does not cover Card.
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

// DropMetadata is Container.DropMetadata for the metadata of a task or update.
func (e *Event) DropMetadata(drop func(key string) bool) {
	if !isContainer(e.body) {
		scope{n: e.body}.DropMetadata(drop)
	}
}

// SetChunk sets the flags of an artifact update.
func (e *Event) SetChunk(appends, last bool) {
	e.Append, e.LastChunk = appends, last
	e.body.Set(boolean("append", appends))
	e.body.Set(boolean("lastChunk", last))
}

// A scope is a container or a part.
type scope struct {
	n       *node
	dialect Dialect
}

// Strings replaces each string and key by what clean returns for it, in unknown
// fields, data and metadata too. It leaves out a container's parts, a part's Text
// and Base64, and labels.
//
// A member whose key clean would change is dropped, since the clean key could
// be "parts" or "adk_type"; only inside a data or metadata value is it renamed.
// It is an error if clean changes a task or context id, a kind or a state,
// which hopguard has acted on, or makes two keys equal.
func (s scope) Strings(clean func(string) string) error { return cleanNode(s.n, clean) }

// DropMetadata removes the members of its metadata for which drop is true.
func (s scope) DropMetadata(drop func(key string) bool) {
	if metadata := s.n.Tagged(roleMetadata); metadata != nil {
		metadata.Remove(func(c *node) bool { return drop(c.Name()) })
	}
}

// Label sets a member of its metadata. The key must need no escaping, and value
// must be valid JSON on one line that is not changed afterwards.
// REST03 clients may not know a part's metadata: label the container there.
func (s scope) Label(key string, value jsontext.Value) {
	metadata := s.n.Tagged(roleMetadata)
	if metadata == nil {
		metadata = member("metadata", object()).As(roleMetadata)
		s.n.Set(metadata)
	}
	metadata.Set(literal(key, value).As(roleOwn))
}

var errDirtyID = errors.New("an id, kind or state holds text that would have to be removed")

func cleanNode(n *node, f func(string) string) (err error) {
	switch {
	case n.Kind() == '"':
		before := n.Text()
		if after := f(before); after != before {
			if n.Tag == roleTag || n.Tag >= roleTask {
				return errDirtyID
			}
			n.SetText(after)
		}
	case n.Raw() != nil:
		return n.RewriteStrings(f)
	default:
		n.Remove(func(c *node) bool {
			if err != nil || isContainer(c) || c.Tag == rolePart || c.Tag == roleText || c.Tag == roleBytes || c.Tag == roleOwn {
				return false
			}
			if c.Tag == roleUnknown && n.Kind() == '{' && f(c.Name()) != c.Name() {
				return true
			}
			err = cleanNode(c, f)
			return false
		})
	}
	return err
}

// A Container is a message or an artifact: what has parts. The result of an
// extension's method counts as a message.
type Container struct{ scope }

// IsArtifact reports whether h is an artifact rather than a message.
func (h Container) IsArtifact() bool { return h.n != nil && h.n.Tag == roleArtifact }

// ID returns the id of an artifact or message.
func (h Container) ID() string {
	if h.IsArtifact() {
		return h.n.Get("artifactId").Text()
	}
	return h.n.Get("messageId").Text()
}

func (h Container) partsName() string {
	if h.IsArtifact() {
		return "parts"
	}
	return partsName(h.dialect)
}

// Parts yields the parts in order.
func (h Container) Parts() iter.Seq[Part] {
	return func(yield func(Part) bool) {
		for n := range h.n.Get(h.partsName()).Children() {
			if !yield(Part{scope{n, h.dialect}}) {
				return
			}
		}
	}
}

// SetParts replaces the parts. Each must be new or this container's own, and be
// given once. Some clients refuse a container with none.
func (h Container) SetParts(parts ...Part) {
	nodes := make([]*node, len(parts))
	for i, p := range parts {
		nodes[i] = p.n
	}
	h.n.Set(member(h.partsName(), array(nodes...)))
}
