package wire

import (
	"errors"
	"iter"

	"github.com/go-json-experiment/json/jsontext"
)

// What an agent wrote is reached at three levels, each with its own Strings and
// DropMetadata: the Event, each Holder in it, and each Part in those. Together
// with Part.Text and Part.Base64 they cover every string exactly once.

// Holders yields each message and artifact in the event.
func (e *Event) Holders() iter.Seq[Holder] {
	return func(yield func(Holder) bool) { e.holders(e.body, yield) }
}

func (e *Event) holders(n *node, yield func(Holder) bool) bool {
	if n.isHolder() {
		return yield(Holder{scope{n, e.Dialect}})
	}
	for c := range n.children() {
		if c.role != roleUnknown && !e.holders(c, yield) {
			return false
		}
	}
	return true
}

func (n *node) isHolder() bool { return n.is('{') && (n.role == roleMessage || n.role == roleArtifact) }

// Strings is Holder.Strings for all that is outside the event's holders, such
// as a task's metadata, unknown fields, and an error's message and details.
// It does not cover Card.
func (e *Event) Strings(clean func(string) string) error {
	for _, c := range e.Configs {
		if clean(c.ID) != c.ID {
			return errDirtyID
		}
	}
	if e.wrapper != nil {
		if err := e.wrapper.clean(clean); err != nil {
			return err
		}
	}
	if e.body == nil || e.body.isHolder() {
		return nil
	}
	return e.body.clean(clean)
}

// DropMetadata is Holder.DropMetadata for the metadata of a task or update.
func (e *Event) DropMetadata(drop func(key string) bool) {
	if !e.body.isHolder() {
		scope{n: e.body}.DropMetadata(drop)
	}
}

// SetChunk sets the flags of an artifact update.
func (e *Event) SetChunk(appends, last bool) {
	e.Append, e.LastChunk = appends, last
	e.body.set(boolean("append", appends))
	e.body.set(boolean("lastChunk", last))
}

// A scope is a holder or a part.
type scope struct {
	n       *node
	dialect Dialect
}

// Strings replaces each string and key by what clean returns for it, in unknown
// fields, data and metadata too. It leaves out a holder's parts, a part's Text
// and Base64, and labels.
//
// A member whose key clean would change is dropped, since the clean key could
// be "parts" or "adk_type"; only inside a data or metadata value is it renamed.
// It is an error if clean changes a task or context id, a kind or a state,
// which hopguard has acted on, or makes two keys equal.
func (s scope) Strings(clean func(string) string) error { return s.n.clean(clean) }

// DropMetadata removes the members of its metadata for which drop is true.
func (s scope) DropMetadata(drop func(key string) bool) {
	if metadata := s.n.withRole(roleMetadata); metadata != nil {
		metadata.remove(func(c *node) bool { return drop(c.name) })
	}
}

// Label sets a member of its metadata. The key must need no escaping, and value
// must be valid JSON on one line that is not changed afterwards.
// P03 clients may not know a part's metadata: label the holder there.
func (s scope) Label(key string, value jsontext.Value) {
	metadata := s.n.withRole(roleMetadata)
	if metadata == nil {
		metadata = &node{name: "metadata", kind: '{', role: roleMetadata}
		s.n.set(metadata)
	}
	metadata.set(literal(key, value).as(roleOwn))
}

var errDirtyID = errors.New("an id, kind or state holds text that would have to be removed")

func (n *node) clean(f func(string) string) (err error) {
	switch {
	case n.kind == '"':
		before := n.str()
		if after := f(before); after != before {
			if n.role == roleTag || n.role >= roleTask {
				return errDirtyID
			}
			n.raw = quote(after)
		}
	case n.kind != '{' && n.kind != '[':
	case n.raw != nil:
		raw, err := rewrite(n.raw, f)
		if err != nil {
			return err
		}
		n.raw = raw
	default:
		n.remove(func(c *node) bool {
			if err != nil || c.isHolder() || c.role == rolePart || c.role == roleText || c.role == roleBytes || c.role == roleOwn {
				return false
			}
			if c.role == roleUnknown && n.kind == '{' && f(c.name) != c.name {
				return true
			}
			err = c.clean(f)
			return false
		})
	}
	return err
}

// A Holder is a message or an artifact: what has parts. The result of an
// extension's method counts as a message.
type Holder struct{ scope }

// IsArtifact reports whether h is an artifact rather than a message.
func (h Holder) IsArtifact() bool { return h.n != nil && h.n.role == roleArtifact }

// ID returns the id of an artifact or message.
func (h Holder) ID() string {
	if h.IsArtifact() {
		return h.n.get("artifactId").str()
	}
	return h.n.get("messageId").str()
}

func (h Holder) partsName() string {
	if h.IsArtifact() {
		return "parts"
	}
	return partsName(h.dialect)
}

// Parts yields the parts in order.
func (h Holder) Parts() iter.Seq[Part] {
	return func(yield func(Part) bool) {
		for n := range h.n.get(h.partsName()).children() {
			if !yield(Part{scope{n, h.dialect}}) {
				return
			}
		}
	}
}

// SetParts replaces the parts. Each must be new or this holder's own, and be
// given once. Some clients refuse a holder with none.
func (h Holder) SetParts(parts ...Part) {
	nodes := make([]*node, len(parts))
	for i, p := range parts {
		nodes[i] = p.n
	}
	h.n.set(member(h.partsName(), array(nodes...)))
}
