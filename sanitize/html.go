package sanitize

// htmlMedia defuses HTML tags that load remote media, and leaves the rest of a
// page alone.
type htmlMedia struct {
	htmlTag
	code codeTracker
}

// htmlTag follows a browser's tokeniser through a tag, so that a ">" in quotes
// does not end it and no length of padding hides an attribute.
type htmlTag struct {
	state     tagState
	quote     byte
	word      uint64 // the last eight bytes, in lower case and without space
	svg       bool   // the tag loads its href
	list      bool   // in a srcset, where a URL follows each comma
	lineStart bool
	// A tag opened inside another, which may have been in a comment. Where
	// either ends is unknown, so the rest of the text is suspect.
	lost bool
}

type tagState uint8

const (
	outside tagState = iota
	inTagName
	beforeName
	inName
	beforeValue
	inQuotes
	inValue
)

var (
	mediaTags     = []string{"img", "image", "source", "video", "audio", "input", "iframe", "embed", "object"}
	urlAttributes = []string{"src", "srcset", "poster", "data"}
)

func (t *htmlMedia) scan(p *pass, hosts imageHosts) int {
	s := p.in
	for i := 0; i < len(s); i++ {
		if t.state == outside {
			i = index(s, i, '<')
			if i == len(s) {
				break
			}
		}
		if s[i] == '<' {
			if !t.open(p, i, hosts) {
				return i
			}
			continue
		}
		if t.beforeURL(s[i]) {
			switch hosts.remote(s[i+1:], p.last) {
			case unsure:
				return i
			case yes: // the URL becomes a relative one
				p.replace(i+1, i+1, blocked, RemoteImage)
				t.step(s[i])
				t.step(blocked[0])
				continue
			case no:
			}
		}
		t.step(s[i])
	}
	return len(s)
}

// open handles the "<" at i. It returns false to wait for more text.
func (t *htmlMedia) open(p *pass, i int, hosts imageHosts) bool {
	name, a := mediaTag(p.in[i+1:])
	switch {
	case p.waits(a):
		return false
	case t.state != outside:
		t.lost, t.svg = t.lost || a == yes, t.svg || name == "image"
		t.step('<')
	case a == yes:
		tag := htmlTag{state: inTagName, svg: name == "image"}
		switch tag.loadsSoon(p.in[i+1:], hosts, p.last) {
		case unsure:
			return false
		case yes: // the usual form becomes text, which shows its URL
			quoted := t.code.quotes(p, i, true)
			if quoted == no {
				p.replace(i, i+1, "‹", RemoteImage)
			}
			return quoted != unsure
		case no:
			t.htmlTag = tag
		}
	}
	return true
}

// mediaTag reports which of mediaTags s starts with.
func mediaTag(s string) (string, answer) {
	for _, name := range mediaTags {
		if n := shared(s, name); n == len(s) {
			return "", unsure
		} else if n == len(name) && (isSpace(s[n]) || s[n] == '/') {
			return name, yes
		}
	}
	return "", no
}

// loadsSoon reports whether the tag names a remote URL near its start.
func (t htmlTag) loadsSoon(s string, hosts imageHosts, last bool) answer {
	for i := range min(len(s), maxImage) {
		if t.state == outside || s[i] == '<' || mayEndCode(s, i) {
			return no
		}
		if t.beforeURL(s[i]) {
			if a := hosts.remote(s[i+1:], last); a != no {
				return a
			}
		}
		t.step(s[i])
	}
	if t.state != outside && len(s) < maxImage && !last {
		return unsure
	}
	return no
}

// beforeURL reports whether a URL that loads by itself may follow b.
func (t *htmlTag) beforeURL(b byte) bool {
	if b != '=' {
		return b == ',' && t.list
	}
	for _, name := range urlAttributes {
		if t.after(name) {
			return true
		}
	}
	return t.svg && t.after("href")
}

func (t *htmlTag) after(name string) bool {
	for i := range len(name) {
		if byte(t.word>>(8*i)) != name[len(name)-1-i] {
			return false
		}
	}
	return true
}

func (t *htmlTag) step(b byte) {
	if b == '>' && t.lineStart { // a block quote's marker, which Markdown takes away
		b = ' '
	}
	space := isSpace(b)
	t.lineStart = b == '\n' || t.lineStart && space
	t.list = t.list || b == '=' && t.after("srcset")
	if !space {
		t.word = t.word<<8 | uint64(lower(b))
	}
	switch {
	case t.lost:
	case t.state == inQuotes:
		if b == t.quote {
			t.state, t.list = beforeName, false
		}
	case b == '>':
		t.state = outside
	case t.state == inValue, t.state == inTagName:
		if space || b == '/' && t.state == inTagName {
			t.state, t.list = beforeName, false
		}
	case space:
	case t.state == beforeValue && (b == '"' || b == '\''):
		t.state, t.quote = inQuotes, b
	case t.state == beforeValue:
		t.state = inValue
	case b == '/':
		t.state = beforeName
	case b == '=' && t.state == inName:
		t.state = beforeValue
	default:
		t.state = inName
	}
}
