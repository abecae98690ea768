package sanitize

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"path"
	"slices"
	"strings"
)

// SniffSize is how many of a file's first bytes Active looks at.
const SniffSize = 1024

// A File is what the sender claims about some bytes, and how they start.
type File struct {
	Name, MediaType string
	Head            []byte
}

const htmlType, xhtmlType, svgType, xmlType = "text/html", "application/xhtml+xml", "image/svg+xml", "application/xml"

var activeExtensions = map[string]string{
	".html": htmlType, ".htm": htmlType, ".shtml": htmlType, ".mht": htmlType, ".mhtml": htmlType,
	".xhtml": xhtmlType, ".xht": xhtmlType, ".svg": svgType, ".svgz": svgType, ".xml": xmlType,
}

// Active reports whether a preview could run scripts in f, and the operator has
// not listed its type. That is HTML, SVG, and other XML, which can embed both.
// The type and the name are only claims, so the bytes count too.
func (f File) Active(listed []string) bool {
	unlisted := func(t string) bool {
		return !slices.ContainsFunc(listed, func(l string) bool { return strings.EqualFold(l, t) })
	}
	// A browser given "text/plain,text/html" takes the last.
	claimed := ""
	for t := range strings.SplitSeq(strings.ToLower(f.MediaType), ",") {
		t, _, _ = strings.Cut(t, ";")
		if claimed = strings.TrimSpace(t); isActiveType(claimed) && unlisted(claimed) {
			return true
		}
	}
	if isActiveType(claimed) {
		return false
	}
	if t := activeExtensions[strings.ToLower(path.Ext(strings.TrimRight(f.Name, ". ")))]; t != "" {
		return unlisted(t)
	}
	t := sniff(f.Head)
	return t != "" && !strings.HasPrefix(claimed, "text/") && unlisted(t)
}

// Inert returns f as plain text, which no preview runs. Its bytes are the same.
func (f File) Inert() File {
	if f.MediaType = "text/plain"; f.Name != "" {
		f.Name += ".txt"
	}
	return f
}

func isActiveType(t string) bool {
	return t == htmlType || t == xmlType || t == "text/xml" || t == "text/xsl" || strings.HasSuffix(t, "+xml")
}

func sniff(head []byte) string {
	head = bytes.TrimLeft(bytes.TrimPrefix(head, []byte("\uFEFF")), " \t\r\n\f")
	if !bytes.HasPrefix(head, []byte("<")) {
		return ""
	}
	lowered := bytes.ToLower(head)
	switch t := http.DetectContentType(head); {
	case !strings.HasPrefix(t, "text/"):
		return ""
	case bytes.Contains(lowered, []byte("<svg")) && !bytes.Contains(lowered, []byte("<html")):
		return svgType
	case strings.HasPrefix(t, "text/xml"):
		return xmlType
	}
	return htmlType
}

// DataURL returns the file that a data: URL holds, and false for another URL.
func DataURL(raw string) (File, bool) {
	const scheme = "data:"
	if shared(raw, scheme) != len(scheme) {
		return File{}, false
	}
	mediaType, body, _ := strings.Cut(raw[len(scheme):], ",")
	// Browsers drop tabs and line breaks from a URL before they read it.
	mediaType = strings.Join(strings.Fields(mediaType), "")
	head := []byte(body[:min(len(body), SniffSize)])
	if strings.HasSuffix(strings.ToLower(mediaType), ";base64") {
		head, _ = base64.StdEncoding.AppendDecode(nil, head) // what decodes is enough to sniff
	}
	return File{MediaType: mediaType, Head: head}, true
}
