package cardverify

import (
	"net/url"
	"regexp"
	"strings"
)

// A scrubber cleans what an agent wrote, and takes its addresses out of it.
type scrubber struct {
	hosts       map[string]bool
	replacement string
	clean       func(string) string
}

func newScrubber(interfaces []Interface, f Front) scrubber {
	s := scrubber{map[string]bool{}, f.URL, f.Clean}
	if s.clean == nil {
		s.clean = func(text string) string { return text }
	}
	for _, i := range interfaces {
		if i.URL != nil {
			s.hosts[i.URL.Hostname()] = true
		}
		for _, address := range []string{i.Advertised, "//" + i.Advertised} {
			if u, err := url.Parse(address); err == nil && u.Hostname() != "" {
				s.hosts[hostname(u.Hostname())] = true
				break
			}
		}
	}
	return s
}

const (
	hostSyntax = `([\pL\pN_-]+(?:\.[\pL\pN_-]+)*|\[[0-9a-fA-F:.]+\])`
	tailSyntax = `(?:[/?#][^\s"'<>)\]]*)?`
)

// An address is a URL of any scheme, or host:port.
var (
	addressSyntax = regexp.MustCompile(`(?:[a-zA-Z][a-zA-Z0-9+.-]*:)?//(?:[^\s/@]*@)?` + hostSyntax + `(?::\d+)?|` + hostSyntax + `:\d+`)
	tail          = regexp.MustCompile(`^` + tailSyntax)
)

// text cleans a text and replaces the agent's addresses in it. It cleans first, because
// an invisible character could hide a host from the search. It also searches inside
// other hosts' URLs, whose query may hold the agent's address.
func (s scrubber) text(text string) string {
	text = s.clean(text)
	var out strings.Builder
	done := 0
	for _, at := range addressSyntax.FindAllStringSubmatchIndex(text, -1) {
		host := hostname(strings.Trim(text[max(at[2], at[4]):max(at[3], at[5])], "[]"))
		if at[0] >= done && (s.hosts[host] || local(host)) {
			out.WriteString(text[done:at[0]] + s.replacement)
			done = at[1] + len(tail.FindString(text[at[1]:]))
		}
	}
	return out.String() + text[done:]
}

// object applies text to every string in doc, and drops a value that is only an address
// of the agent. It also drops a member whose name cleaning would change, or else
// "u\u200brl" would come out as "url" and lead clients past the proxy.
func (s scrubber) object(doc object) object {
	scrubbed, _ := mapTree("", doc, func(name string, v any) (any, bool) {
		if text, ok := v.(string); ok {
			v = s.text(text)
		}
		return v, v != s.replacement && s.text(name) == name
	})
	return as[object](scrubbed)
}
