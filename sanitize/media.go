package sanitize

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

// SniffSize is how many of a file's first bytes decide what a browser takes it for.
const SniffSize = 1024

// A File is what the sender claims about some bytes, and how they start.
type File struct {
	Name, MediaType string
	// Head is at least the first SniffSize bytes. XML counts as active unless
	// Head is all of it, since a script may be anywhere.
	Head []byte
}

const htmlType, xhtmlType, svgType, xmlType = "text/html", "application/xhtml+xml", "image/svg+xml", "application/xml"

var activeExtensions = map[string]string{
	".html": htmlType, ".htm": htmlType, ".shtml": htmlType, ".mht": htmlType, ".mhtml": htmlType,
	".xhtml": xhtmlType, ".xht": xhtmlType, ".svg": svgType, ".svgz": svgType, ".xml": xmlType,
}

// Active reports whether a preview could run scripts in f, and the operator has
// not listed its type. That is HTML, SVG, and XML that embeds either or has a
// style sheet. A preview may go by the type, the name or the bytes, so all count.
func (f File) Active(listed []string) bool {
	isListed := func(t string) bool {
		return t != "" && slices.ContainsFunc(listed, func(l string) bool { return strings.EqualFold(l, t) })
	}
	// A browser given "text/plain,text/html" takes the last. Other readers take the first.
	var types []string
	for t := range strings.SplitSeq(strings.ToLower(f.MediaType), ",") {
		t, _, _ = strings.Cut(t, ";")
		types = append(types, strings.TrimSpace(t))
	}
	claimed := types[len(types)-1]
	isMarkup := isPage(claimed) || isXML(claimed)
	if !isMarkup || !isListed(claimed) {
		named := activeExtensions[strings.ToLower(path.Ext(strings.TrimRight(f.Name, ". ")))]
		types = append(types, named)
		if !isMarkup && !isListed(named) && !strings.HasPrefix(claimed, "text/") {
			types = append(types, sniff(f.Head))
		}
	}
	types = slices.DeleteFunc(types, isListed)
	if slices.ContainsFunc(types, isPage) {
		return true
	}
	return slices.ContainsFunc(types, isXML) && (!f.hasPlainCharset() || !plainXML(f.Head))
}

// Inert returns f as plain text, which no preview runs. Its bytes are the same.
func (f File) Inert() File {
	f.MediaType = "text/plain"
	if f.Name != "" {
		f.Name += ".txt"
	}
	return f
}

func isPage(t string) bool { return t == htmlType || t == xhtmlType || t == svgType }

func isXML(t string) bool {
	return t == xmlType || t == "text/xml" || t == "text/xsl" || strings.HasSuffix(t, "+xml")
}

// hasPlainCharset checks the media type's charset, which overrides the file's own.
func (f File) hasPlainCharset() bool {
	for _, rest := range strings.Split(strings.ToLower(f.MediaType), "charset")[1:] {
		label, _, _ := strings.Cut(rest, ";")
		if !plainCharset.MatchString(strings.Trim(label, `=" `)) {
			return false
		}
	}
	return true
}

// looseHTML matches the tags by which some browsers know HTML, beyond those of
// the standard that http.DetectContentType follows.
var looseHTML = regexp.MustCompile(`(?i)^<(img|frameset|link|base|applet|meta|center|form|isindex|h[2-6]|pre)[\s/>]`)

// sniff returns the kind of markup that a browser may take untyped bytes for, or "".
func sniff(head []byte) string {
	head = bytes.TrimLeft(bytes.TrimPrefix(head[:min(len(head), SniffSize)], []byte("\uFEFF")), " \t\r\n\f")
	if !bytes.HasPrefix(head, []byte("<")) {
		return ""
	}
	lowered := bytes.ToLower(head)
	switch t := http.DetectContentType(head); {
	case !strings.HasPrefix(t, "text/"):
		return ""
	case bytes.Contains(lowered, []byte("<svg")) && !bytes.Contains(lowered, []byte("<html")):
		return svgType
	case strings.HasPrefix(t, htmlType), looseHTML.Match(head), bytes.Contains(lowered, []byte("<html")), bytes.Contains(lowered, []byte("<script")):
		return htmlType
	}
	return xmlType
}

var percentEscape = regexp.MustCompile(`(%[[:xdigit:]]{2})+`)

// DataURL returns the file that a data: URL holds, and false for another URL.
func DataURL(raw string) (File, bool) {
	const scheme = "data:"
	if shared(raw, scheme) != len(scheme) {
		return File{}, false
	}
	// Browsers drop tabs and line breaks from a URL before they read it.
	raw = strings.NewReplacer("\t", "", "\r", "", "\n", "").Replace(raw[len(scheme):])
	mediaType, body, _ := strings.Cut(raw, ",")
	mediaType = strings.Join(strings.Fields(mediaType), "")
	// A browser leaves a stray "%" as it is, where url.PathUnescape would fail.
	body = percentEscape.ReplaceAllStringFunc(body, func(escapes string) string {
		decoded, _ := url.PathUnescape(escapes) // the pattern matches only valid ones
		return decoded
	})
	content := []byte(body)
	if strings.HasSuffix(strings.ToLower(mediaType), ";base64") {
		digits := strings.TrimRight(strings.Join(strings.Fields(body), ""), "=")
		content, _ = base64.RawStdEncoding.DecodeString(digits) // a browser shows nothing of what does not decode
	}
	return File{MediaType: mediaType, Head: content}, true
}
