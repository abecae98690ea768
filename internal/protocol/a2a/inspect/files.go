package inspect

import (
	"encoding/base64"
	"errors"
	"strings"

	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/sanitize"
)

// The errors of Outgoing, which may be shown to the caller.
var (
	errLocalURL  = errors.New("a file part's URL is local to the agent, or malformed: give a URL on the network, or send the bytes")
	errActiveURL = errors.New("a file part's data: URL holds HTML, SVG, or XML that a browser could run: send the bytes, or have the type added to the agent's media_types")
)

// Outgoing checks the file parts of a caller's message as those of a reply are
// checked, and retypes active content in q. Where a reply would lose the part,
// the request is refused.
func Outgoing(q *wire.Request, mediaTypes []string) ([]string, error) {
	var found sanitize.Findings
	for p := range q.MessageParts() {
		f, keep := checkFile(p, mediaTypes, nil)
		found |= f
		switch {
		case keep:
		case f == sanitize.ForbiddenURL:
			return found.Names(), errLocalURL
		default:
			return found.Names(), errActiveURL
		}
	}
	return found.Names(), nil
}

// checkFile judges a part's URL or bytes, and reports whether the part may stay.
// cleaner is what its text will go through, or nil.
func checkFile(p wire.Part, mediaTypes []string, cleaner *sanitize.Cleaner) (found sanitize.Findings, keep bool) {
	claims := p.File()
	if claims == (wire.File{}) && p.Kind() != wire.PartFile {
		return 0, true
	}
	if claims.URL != "" {
		if file, ok := sanitize.DataURL(claims.URL); ok && file.Active(mediaTypes) {
			return sanitize.ActiveContent, false
		}
		found = sanitize.CheckURL(claims.URL)
		return found, found != sanitize.ForbiddenURL
	}
	// In 1.0 a text part, too, can say that it is a page.
	file := sanitize.File{Name: claims.Name, MediaType: claims.MediaType, Head: head(p.Base64())}
	if p.Kind() == wire.PartData || !file.Active(mediaTypes) {
		return 0, true
	}
	// XML is harmless if there is nothing to run in all of it.
	file.Head = content(p, cleaner)
	if len(file.Head) > 0 && !file.Active(mediaTypes) {
		return 0, true
	}
	file = file.Inert()
	p.SetMediaType(file.MediaType)
	if file.Name != "" {
		p.SetName(file.Name)
	}
	return sanitize.ActiveContent, true
}

// content returns all of a part's text or bytes as its receiver will see them.
// It returns nil for malformed base64, which clients decode in different ways.
func content(p wire.Part, cleaner *sanitize.Cleaner) []byte {
	if p.Kind() == wire.PartText {
		text := p.Text()
		if cleaner != nil { // removing a hidden character can complete a namespace
			text, _ = cleaner.Clean(text)
		}
		return []byte(text)
	}
	digits := strings.TrimRight(p.Base64(), "=\r\n")
	encoding := base64.RawStdEncoding
	if strings.ContainsAny(digits, "-_") {
		encoding = base64.RawURLEncoding
	}
	decoded, err := encoding.DecodeString(digits)
	if err != nil {
		return nil
	}
	return decoded
}

// head decodes the start of an inline file as the most lenient client would:
// in either alphabet, skipping what is in neither.
func head(encoded string) []byte {
	want := min(len(encoded), base64.RawStdEncoding.EncodedLen(sanitize.SniffSize))
	digits := make([]byte, 0, want)
	for i := 0; i < len(encoded) && len(digits) < want; i++ {
		switch b := encoded[i]; {
		case b == '-':
			digits = append(digits, '+')
		case b == '_':
			digits = append(digits, '/')
		case b == '+', '/' <= b && b <= '9', 'A' <= b && b <= 'Z', 'a' <= b && b <= 'z':
			digits = append(digits, b)
		}
	}
	decoded, _ := base64.RawStdEncoding.AppendDecode(nil, digits) // at worst a last digit is left over
	return decoded
}
