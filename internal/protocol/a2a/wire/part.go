package wire

import (
	"cmp"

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
// share memory with the whole body: clone those that are to be kept.
type Part struct{ scope }

// NewTextPart returns a text part for a container of that dialect.
func NewTextPart(d Dialect, s string) Part {
	n := object(kindTag(d, "text"), jsontree.String("text", s).As(roleText))
	return Part{scope{n.As(rolePart), d}}
}

func kindTag(d Dialect, kind string) *node { return text("kind", pick(d, "", kind, "")) }

// Kind returns what the part holds.
func (p Part) Kind() PartKind {
	for c := range p.n.Children() {
		switch c.Name() {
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
func (p Part) Text() string { return p.n.Get("text").Text() }

// SetText replaces a text part's text.
func (p Part) SetText(s string) { p.n.Get("text").SetText(s) }

// Wrap puts text around a text part's text, without encoding that again.
func (p Part) Wrap(before, after string) { p.n.Get("text").Wrap(before, after) }

// Data returns a data part's value, which the caller must not change.
func (p Part) Data() jsontext.Value {
	n := p.n.Get("data")
	if p.dialect == REST03 {
		n = cmp.Or(n.Get("data"), n)
	}
	if n == nil {
		return nil
	}
	if n.Raw() != nil {
		return n.Raw()
	}
	return n.JSON()
}

// A File describes a file part. URL is empty if the file is inline.
type File struct{ Name, MediaType, URL string }

// File describes a file part. In 1.0, other parts may have a name and type too.
func (p Part) File() File {
	file := p.n.Get("file")
	return File{
		Name:      cmp.Or(file.Get("name"), p.n.Get("filename")).Text(),
		MediaType: cmp.Or(file.Get("mimeType"), p.n.Get("mediaType")).Text(),
		URL:       cmp.Or(fileURL(file), p.n.Get("url")).Text(),
	}
}

func fileURL(file *node) *node { return cmp.Or(file.Get("uri"), file.Get("fileWithUri")) }

// Base64 returns an inline file's content as it was sent, not validated.
func (p Part) Base64() string {
	return cmp.Or(p.n.Get("file").Tagged(roleBytes), p.n.Tagged(roleBytes)).Text()
}

// SetMediaType replaces the part's media type.
func (p Part) SetMediaType(mediaType string) {
	if file := p.n.Get("file"); file != nil {
		file.Set(jsontree.String("mimeType", mediaType).As(roleKnown))
	} else {
		p.n.Set(jsontree.String("mediaType", mediaType).As(roleKnown))
	}
}

// SetName replaces the part's file name.
func (p Part) SetName(name string) {
	if file := p.n.Get("file"); file != nil {
		file.Set(jsontree.String("name", name).As(roleKnown))
	} else {
		p.n.Set(jsontree.String("filename", name).As(roleKnown))
	}
}
