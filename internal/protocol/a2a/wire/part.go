package wire

import (
	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// A PartKind says what a Part holds.
type PartKind uint8

// The kinds of part.
const (
	PartOther PartKind = iota // no content that A2A defines
	PartText
	PartData
	PartFile // by URL or inline
)

// A Part is one part of a message or artifact. The strings that it returns may
// share memory with the whole body, so clone those that are kept for long.
type Part struct{ scope }

// NewTextPart returns a text part.
func NewTextPart(s string) Part {
	return Part{scope{object(jsontree.String("text", s).As(roleText)).As(rolePart)}}
}

// Kind returns what the part holds.
func (p Part) Kind() PartKind { return partKind(p.n) }

func partKind(part *node) PartKind {
	for c := range part.Children() {
		switch c.Name() {
		case "text":
			return PartText
		case "data":
			return PartData
		case "url", "raw":
			return PartFile
		}
	}
	return PartOther
}

// Text returns a text part's text. If that has escapes, each call decodes them.
func (p Part) Text() string { return p.n.Get("text").Text() }

// SetText replaces a text part's text.
func (p Part) SetText(s string) { p.n.Get("text").SetText(s) }

// Wrap puts text around a text part's text, without encoding that again.
func (p Part) Wrap(before, after string) { p.n.Get("text").Wrap(before, after) }

// Flatten makes sure that the part's text is written as a plain string, where
// the agent wrote a list of content blocks.
func (p Part) Flatten() { flattenBlocks(p.n) }

// Data returns a data part's value, which the caller must not change.
func (p Part) Data() jsontext.Value { return valueOf(p.n.Get("data")) }

// valueOf returns n's JSON without copying it if it can, or nil for nil.
func valueOf(n *node) jsontext.Value {
	if n == nil || n.Raw() != nil {
		return n.Raw()
	}
	return n.JSON()
}

// A File describes a file part. URL is empty if the file is inline.
type File struct{ Name, MediaType, URL string }

// File describes a file part. In 1.0, other parts may have a name and type too.
func (p Part) File() File {
	return File{Name: p.n.Get("filename").Text(), MediaType: p.n.Get("mediaType").Text(), URL: p.n.Get("url").Text()}
}

// Base64 returns an inline file's content, which has not been validated.
func (p Part) Base64() string { return p.n.Get("raw").Text() }

// SetMediaType replaces the part's media type.
func (p Part) SetMediaType(mediaType string) {
	p.n.Set(jsontree.String("mediaType", mediaType).As(roleKnown))
}

// SetName replaces the part's file name.
func (p Part) SetName(name string) { p.n.Set(jsontree.String("filename", name).As(roleKnown)) }
