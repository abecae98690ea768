package confirm

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/termtext"
)

// A Request is all that the target would get, laid out for a person.
type Request struct {
	Parts []Part `json:"parts"`
	// Extras are what goes with the content, such as metadata. A target may act on those too.
	Extras []Field `json:"extras,omitzero"`
	// Warnings say what could be missed.
	Warnings []string `json:"warnings,omitzero"`
	// TooLong says that only its start is here.
	TooLong bool `json:"too_long,omitzero"`
	// Exact is the request as JSON, unless that is too long.
	Exact jsontext.Value `json:"exact,omitzero"`

	marked []Span // each value that came from an agent, once
}

// A Part has Text, or Fields. That of a File has the Text of as much as can be shown.
type Part struct {
	File   *File   `json:"file,omitzero"`
	Text   Text    `json:"text,omitzero"`
	Fields []Field `json:"fields,omitzero"`
	// Reading says that it is an earlier part again, as the target may read it: escapes in JSON could hide words.
	Reading bool `json:"reading,omitzero"`
}

// A File is described by its name, its type and its size or address.
type File struct {
	Name  Text `json:"name"`
	About Text `json:"about"`
	// Unseen says what of its content is not shown, or is "".
	Unseen string `json:"unseen,omitzero"`
}

// A Field is one value of structured data, or one argument of a tool call.
type Field struct {
	Name  Text `json:"name"`
	Value Text `json:"value"`
}

const (
	// maxShown bounds what one page shows of a request, in bytes, and so the memory that it takes.
	maxShown = 1 << 20
	// spanCost is what a span counts for, beside its text.
	spanCost = 16
	// longRequest is in lines. It is about what a phone shows at once.
	longRequest = 25
)

// A layout builds one Request.
type layout struct {
	Request
	marks marks
	room  int // what is left of maxShown
	lines int
	seen  map[*Mark]bool
}

func layOut(body call.Body, m marks) *Request {
	l := &layout{marks: m, room: maxShown, seen: map[*Mark]bool{}}
	content := body.Content()
	for _, text := range content.Texts {
		l.add(func() Part { return Part{Text: l.text(text)} })
	}
	for i, data := range content.Data {
		l.add(func() Part {
			return Part{Fields: l.fields(data, true), Reading: i >= len(content.Data)-content.Readings}
		})
	}
	if arguments := l.fields(content.Arguments, true); len(arguments) > 0 {
		l.Parts = append(l.Parts, Part{Fields: arguments})
	}
	l.Extras = l.fields(body.Rest(), false)
	// Files come last, and each gets a share of what room is left: a large attachment is no reason to refuse.
	share := l.room / (2 * max(1, len(content.Files)))
	for _, file := range content.Files {
		l.add(func() Part { return l.file(file, share) })
	}
	if exact := body.JSON(); len(exact) <= maxShown && !l.TooLong {
		l.Exact = exact
	}
	l.warn()
	return &l.Request
}

func (l *layout) add(part func() Part) {
	if !l.TooLong {
		l.Parts = append(l.Parts, part())
	}
}

func (l *layout) warn() {
	switch {
	case l.TooLong:
		l.Warnings = append(l.Warnings, "This request is too long to show, so it cannot be approved here. Only its start is below. An operator can approve it on the command line.")
	case l.lines > longRequest:
		l.Warnings = append(l.Warnings, "This request is long. Read it to its end: all of it would be sent.")
	}
	if slices.ContainsFunc(l.Parts, func(p Part) bool { return p.File != nil && p.File.Unseen != "" }) {
		l.Warnings = append(l.Warnings, "It has a file that cannot be shown in full. A file can hold further instructions.")
	}
}

func (l *layout) take(room int) {
	l.room -= room
	l.TooLong = l.room < 0
}

// text takes room for s. What does not fit is cut off, and makes the request TooLong.
func (l *layout) text(s string) Text {
	fits := s[:min(len(s), max(l.room, 0))]
	t := markedText(fits, l.marks)
	l.take(len(s) + spanCost*(1+len(t)))
	l.lines += t.lines()
	for _, span := range t {
		if span.Mark != nil && len(span.Mark.Sources) > 0 && !l.seen[span.Mark] {
			l.seen[span.Mark], l.marked = true, append(l.marked, span)
		}
	}
	return t
}

// fields flattens a JSON value, since nesting could indent a value out of sight.
// Unless withEmpty is set, it leaves out empty objects and arrays.
func (l *layout) fields(value jsontext.Value, withEmpty bool) (fields []Field) {
	if len(value) == 0 {
		return nil
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	var walk func(path []string)
	walk = func(path []string) {
		token, err := decoder.ReadToken()
		if err != nil { // it has been parsed before, but what follows must not go unseen
			l.take(maxShown + 1)
			return
		}
		kind, text := token.Kind(), token.String()
		l.take(spanCost)
		if kind == '{' || kind == '[' {
			members := 0
			for ; !l.TooLong && decoder.PeekKind() != '}' && decoder.PeekKind() != ']'; members++ {
				name := strconv.Itoa(members + 1)
				if kind == '{' {
					key, _ := decoder.ReadToken() // an error comes again with the value
					name = key.String()
				}
				walk(append(path, name))
			}
			_, _ = decoder.ReadToken() // the closing bracket
			if members > 0 || !withEmpty || len(path) == 0 {
				return
			}
			text = ""
		}
		field := Field{Name: l.text(strings.Join(path, " › ")), Value: l.text(text)}
		if text == "" {
			field.Value = Text{{Text: "empty", StandIn: true}}
		}
		fields = append(fields, field)
	}
	walk(nil)
	return fields
}

// file shows up to room bytes of a file, if it is text.
func (l *layout) file(f call.File, room int) Part {
	part := Part{File: &File{Name: l.text(cmp.Or(f.Name, "(no name)"))}}
	if f.URL != "" {
		part.File.About = l.text(strings.TrimSpace(f.MediaType + " at " + f.URL))
		part.File.Unseen = "What is at this address cannot be shown."
		return part
	}
	// It may be in either of Base64's alphabets, with or without padding.
	digits := strings.NewReplacer("-", "+", "_", "/").Replace(strings.TrimRight(f.Base64, "=\r\n"))
	content, err := base64.RawStdEncoding.DecodeString(digits)
	part.File.About = l.text(strings.TrimPrefix(f.MediaType+", "+termtext.Count(base64.RawStdEncoding.DecodedLen(len(digits)), "byte"), ", "))
	if err != nil || !utf8.Valid(content) && !strings.HasPrefix(strings.ToLower(f.MediaType), "text/") {
		part.File.Unseen = "This file is not text, so it cannot be shown."
		return part
	}
	shown := content[:min(len(content), room)]
	if len(shown) < len(content) {
		part.File.Unseen = "Only the start of this file is shown. It has " + termtext.Count(len(content)-len(shown), "more byte") + "."
	}
	part.Text = l.text(string(shown))
	return part
}
