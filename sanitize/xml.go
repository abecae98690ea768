package sanitize

import (
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// In an XML file, a browser runs scripts and event handlers only in elements of
// these namespaces.
var activeNamespaces = []string{"http://www.w3.org/1999/xhtml", "http://www.w3.org/2000/svg", "http://www.w3.org/1998/Math/MathML"}

// plainCharset matches the encodings in which markup is the same whichever of
// them a browser picks. In others, such as ISO-2022-JP, it could find the end of
// a comment where we find none.
var plainCharset = regexp.MustCompile(`(?i)^(utf-?8|utf-16(le|be)?|(us-)?ascii|latin1|iso-8859-\d+|windows-125\d)$`)

// maxXMLDepth bounds the memory that reading a hostile file takes.
const maxXMLDepth = 1000

// plainXML reports whether content is a whole XML document in which a browser
// would find nothing to run. A part of one is not: a script may be in the rest.
func plainXML(content []byte) bool {
	d := xml.NewDecoder(transform.NewReader(bytes.NewReader(content), unicode.BOMOverride(transform.Nop)))
	d.CharsetReader = func(label string, r io.Reader) (io.Reader, error) {
		switch {
		case !plainCharset.MatchString(label):
			return nil, errors.ErrUnsupported
		case strings.HasPrefix(strings.ToLower(label), "utf-16"): // decoded already, by its byte order mark
			return r, nil
		}
		return charset.NewReaderLabel(label, r)
	}
	depth, hasRoot := 0, false
	for depth < maxXMLDepth {
		token, err := d.Token()
		if err != nil {
			return errors.Is(err, io.EOF) && hasRoot
		}
		switch token := token.(type) {
		case xml.StartElement:
			if slices.Contains(activeNamespaces, token.Name.Space) {
				return false
			}
			depth, hasRoot = depth+1, true
		case xml.EndElement:
			depth--
		case xml.ProcInst:
			// An XSLT style sheet can turn any document into a page.
			if token.Target == "xml-stylesheet" {
				return false
			}
		case xml.Directive:
			// Inside a DOCTYPE, entities and default attributes can add elements and namespaces.
			if bytes.ContainsAny(token, "[<") {
				return false
			}
		}
	}
	return false
}
