package wire

import (
	"cmp"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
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
// share memory with the whole body: clone those that are to be kept.
type Part struct{ scope }

// NewTextPart returns a text part for a holder of that dialect.
func NewTextPart(d Dialect, s string) Part {
	n := object(kindTag(d, "text"), literal("text", quote(s)).as(roleText))
	return Part{scope{n.as(rolePart), d}}
}

func kindTag(d Dialect, kind string) *node { return text("kind", pick(d, "", kind, "")) }

// Kind returns what the part holds.
func (p Part) Kind() PartKind {
	for c := range p.n.children() {
		switch c.name {
		case "text":
			return PartText
		case "data":
			return PartData
		case "file", "url", "raw":
			return PartFile
		}
	}
	return PartOther
}

// Text returns a text part's text. If that has escapes, each call decodes them.
func (p Part) Text() string { return p.n.get("text").str() }

// SetText replaces a text part's text.
func (p Part) SetText(s string) { p.n.get("text").raw = quote(s) }

// Wrap puts text around a text part's text, without encoding that again.
func (p Part) Wrap(before, after string) {
	n, head, tail := p.n.get("text"), quote(before), quote(after)
	n.raw = slices.Concat(head[:len(head)-1], n.raw[1:len(n.raw)-1], tail[1:])
}

// Data returns a data part's value, which the caller must not change.
func (p Part) Data() jsontext.Value {
	n := p.n.get("data")
	if p.dialect == P03 {
		n = cmp.Or(n.get("data"), n)
	}
	if n == nil {
		return nil
	}
	if n.raw != nil {
		return n.raw
	}
	return n.json()
}

// A File describes a file part. URL is empty if the file is inline.
type File struct{ Name, MediaType, URL string }

// File describes a file part. In 1.0, other parts may have a name and type too.
func (p Part) File() File {
	file := p.n.get("file")
	return File{
		Name:      cmp.Or(file.get("name"), p.n.get("filename")).str(),
		MediaType: cmp.Or(file.get("mimeType"), p.n.get("mediaType")).str(),
		URL:       cmp.Or(fileURL(file), p.n.get("url")).str(),
	}
}

func fileURL(file *node) *node { return cmp.Or(file.get("uri"), file.get("fileWithUri")) }

// Base64 returns an inline file's content as it was sent, not validated.
func (p Part) Base64() string {
	return cmp.Or(p.n.get("file").withRole(roleBytes), p.n.withRole(roleBytes)).str()
}

// SetMediaType replaces the part's media type.
func (p Part) SetMediaType(mediaType string) {
	if file := p.n.get("file"); file != nil {
		file.set(literal("mimeType", quote(mediaType)))
	} else {
		p.n.set(literal("mediaType", quote(mediaType)))
	}
}

// SetName replaces the part's file name.
func (p Part) SetName(name string) {
	if file := p.n.get("file"); file != nil {
		file.set(literal("name", quote(name)))
	} else {
		p.n.set(literal("filename", quote(name)))
	}
}
