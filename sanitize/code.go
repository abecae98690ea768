package sanitize

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// A codeTracker follows Markdown's code blocks and code spans, so that an image
// which is only quoted in one can stay as it is.
//
// Renderers disagree about what is code. A fence that is indented, never closed
// or closed by a longer one is code to CommonMark and prose to Python-Markdown,
// and a backtick inside a link or a tag may or may not open a span. An attacker
// would put an image just there. So only the plainest forms count as code, and
// after anything doubtful nothing does.
//
// A client may render a stream as it grows, and would load the image while its
// code is still open. So the image goes out in one piece with the end of its
// code. For that, neither image stage may ever wait for more text in front of
// something that can end code: see mayEndCode.
type codeTracker struct {
	read int // how much of the stage's present input has been followed

	line      line
	paragraph paragraph
	brackets  int  // "[" that are not closed yet; a link's label may swallow a fence
	noSpans   bool // for the rest of the text
	noCode    bool // for the rest of the text: it is unknown whether a fence is open

	last rune // the character before this one
	run  int  // how many backticks or tildes have just been read, all equal to last

	block block
	span  int // the backticks that opened the span, or 0 outside one

	// Blocks and spans are numbered, so that each is looked through only once.
	opened, closed int // the newest that began, and the newest that ended plainly
	judged         int // the newest that was looked through
	plain          bool
}

type line struct {
	number  int
	indent  int  // in columns
	started bool // it has more than spaces and tabs
	visible bool // it has more than any kind of white space
	worded  bool // it has a letter, so it is past any list or quote markers
	heading bool // it has a "#" before any letter
	leading bool // the run of backticks or tildes is the first thing on it
	linkish bool // the present word may be a bare URL, which swallows backticks
}

// A paragraph lasts until a blank line.
type paragraph struct {
	noSpans    bool
	html       bool // it may be raw HTML, in which a tag is a tag even between fences
	tag        tagStart
	inURL      bool // between the "](" of a link and its ")"
	definition bool // it has had a "]:", after which a quote may open a title of many lines

	starred, underscored bool // it has had that character outside code
}

// A tagStart is the name after a "<" that starts a line.
type tagStart struct {
	reading bool
	name    [len("textarea")]byte
	size    int
}

// A block is a fenced code block.
type block struct {
	marker       rune // 0 outside one
	size, indent int
	line         int // the number of its first
	part         blockPart
}

type blockPart uint8

const (
	afterOpener blockPart = iota
	inLanguage
	inBody
	afterCloser
)

// maxCode bounds, in bytes, how long a stream waits for the end of the code that
// an image is in.
const maxCode = 16 << 10

// quotes reports whether the character at p.in[i] is in plain code. isTag says
// that it starts an HTML tag, and not a piece of a Markdown image.
func (c *codeTracker) quotes(p *pass, i int, isTag bool) answer {
	c.follow(p.in, i)
	ahead := *c
	ahead.follow(p.in, i+1)
	switch {
	case !ahead.inside(), isTag && ahead.paragraph.html:
		return no
	case c.judged != ahead.opened:
		ends := ahead.endsPlainly(p)
		if ends == unsure && len(p.in)-i < maxCode {
			return unsure
		}
		c.judged, c.plain = ahead.judged, ends == yes
	}
	if c.plain {
		return yes
	}
	return no
}

// inside reports whether the last character was in code that is plain so far.
func (c *codeTracker) inside() bool {
	if c.block.marker != 0 {
		return !c.noCode && c.block.indent == 0 && c.block.part == inBody
	}
	return !c.noCode && !c.noSpans && !c.paragraph.noSpans && c.span > 0
}

// endsPlainly reads on to the end of the present block or span.
func (c *codeTracker) endsPlainly(p *pass) answer {
	c.judged = c.opened
	for _, r := range p.in[c.read:] {
		c.step(r)
		switch {
		case c.closed == c.judged:
			return yes
		case c.noCode, c.block.marker == 0 && !c.inside():
			return no
		}
	}
	if !p.last {
		return unsure
	}
	c.step('\n')
	if c.closed == c.judged {
		return yes
	}
	return no
}

// mayEndCode reports whether s[i] could be the start of a closing fence, or of
// the backticks that end a span.
func mayEndCode(s string, i int) bool {
	return s[i] == '`' || s[i] == '~' && i > 0 && s[i-1] == '\n'
}

// follow reads s up to end.
func (c *codeTracker) follow(s string, end int) {
	for c.read < end && !c.noCode {
		r, size := utf8.DecodeRuneInString(s[c.read:])
		c.read += size
		// Most letters change nothing, and every byte of a stream comes through here.
		if c.line.worded && c.run == 0 && !c.paragraph.tag.reading && c.block.part != afterCloser && isLetter(s[c.read-size]) {
			c.last = r
			continue
		}
		c.step(r)
	}
}

// finish ends a pass whose input is settled up to done. The rest of it starts
// the next pass's input.
func (c *codeTracker) finish(p *pass, done int) int {
	if !p.last {
		c.follow(p.in, done)
	}
	c.read = 0
	return done
}

func (c *codeTracker) step(r rune) {
	if c.run > 0 && r != c.last {
		// The Markdown stage may hold a "]" back, and the HTML stage needs the
		// character after a span to see that it has ended.
		c.paragraph.noSpans = c.paragraph.noSpans || c.span > 0 && r == ']'
		c.endRun()
	}
	switch {
	case r == '\n':
		c.endLine()
	case r == '\r': // an earlier stage has left only those of CRLF
	case r == ' ' && !c.line.started:
		c.line.indent++
	case r == '\t' && !c.line.started:
		c.line.indent += 4 - c.line.indent%4
	default:
		c.character(r)
	}
	c.last = r
}

func (c *codeTracker) character(r rune) {
	isMarker := r == '`' || r == '~'
	if isMarker {
		if c.run == 0 {
			c.line.leading = !c.line.started
		}
		c.run++
	}
	switch {
	case c.block.marker != 0:
		c.inBlock(r)
	case c.span > 0:
		// A table cuts its cells at "|" before it looks for spans, and some
		// renderers look for the end of emphasis first.
		endsEmphasis := r == '*' && c.paragraph.starred || r == '_' && c.paragraph.underscored
		if r == '|' || endsEmphasis || isSeparator(r) || r == '`' && c.last == '\\' {
			c.paragraph.noSpans = true
		}
		c.inProseOrSpan(r)
	default:
		c.inProse(r)
		c.inProseOrSpan(r)
	}
	c.line.started = true
	c.line.visible = c.line.visible || !unicode.IsSpace(r) && !isSeparator(r)
	c.line.worded = c.line.worded || unicode.IsLetter(r)
}

func (c *codeTracker) inBlock(r rune) {
	b := &c.block
	switch {
	case b.part == inBody:
		// A line that is indented less than its fence may have left a list, and the block.
		c.noCode = c.noCode || c.line.indent < b.indent
	case r == ' ' && b.part != inLanguage: // to Showdown, a space after the language undoes the fence
	case b.part <= inLanguage && r < utf8.RuneSelf && (isBase64(byte(r)) || r == '+' || r == '#'):
		b.part = inLanguage
	default:
		c.noCode = true
	}
}

// inProseOrSpan looks for what would start a block of another kind, which can
// hide a fence. Until a span has closed, its text may yet turn out to be prose.
func (c *codeTracker) inProseOrSpan(r rune) {
	isMath := c.last == '$' && r == '$' || c.last == '\\' && r == '['
	isFrontMatter := c.line.number == 0 && !c.line.worded && r == c.last && (r == '-' || r == '+')
	isDirective := !c.line.worded && c.last == ':' && r == ':'
	isTitle := c.paragraph.definition && strings.ContainsRune(`"'(`, r)
	isLineBreak := isSeparator(r) || r == '\u2028' || r == '\u2029'
	if isMath || isFrontMatter || isDirective || isTitle || isLineBreak {
		c.noCode = true
	}
}

func (c *codeTracker) inProse(r rune) {
	p := &c.paragraph
	c.readTagStart(r)
	switch r {
	case '[':
		c.brackets++
	case ']':
		if c.last != '\\' {
			c.brackets = max(0, c.brackets-1)
		}
	case '(':
		p.noSpans = p.noSpans || p.inURL
		p.inURL = c.last == ']'
	case '#':
		c.line.heading = c.line.heading || !c.line.worded
	case '*':
		p.starred = true
	case '_':
		p.underscored = true
	case ')':
		p.inURL = false
	case '"', '\'':
		p.noSpans = p.noSpans || p.inURL
	case ':':
		p.definition = p.definition || c.last == ']'
		c.noSpans = c.noSpans || p.definition // Showdown joins the paragraphs around one
		c.line.linkish = true
	case '.', '@':
		c.line.linkish = true
	case ' ':
		c.line.linkish = false
	case '`':
		p.noSpans = p.noSpans || c.brackets > 0 || p.inURL || c.line.linkish
	case '\\', '$', '{':
		p.noSpans = true
	case '<':
		p.noSpans = true
		if !c.line.worded {
			// To Python-Markdown, such a tag starts raw HTML that outlasts blank lines.
			p.html, p.tag, c.noSpans = true, tagStart{reading: true}, true
		}
	}
}

// readTagStart looks for the kinds of raw HTML that outlast a blank line in
// CommonMark too: comments, declarations and four tags.
func (c *codeTracker) readTagStart(r rune) {
	tag := &c.paragraph.tag
	if !tag.reading {
		return
	}
	if r >= utf8.RuneSelf || !isLetter(byte(r)) || tag.size == len(tag.name) {
		tag.reading = false
		c.noCode = c.noCode || tag.size == 0 && (r == '!' || r == '?')
		return
	}
	tag.name[tag.size] = lower(byte(r))
	tag.size++
	switch string(tag.name[:tag.size]) {
	case "pre", "script", "style", "textarea":
		c.noCode = true
	}
}

// endRun handles a run of backticks or tildes, once its length is known.
func (c *codeTracker) endRun() {
	size, marker, b := c.run, c.last, &c.block
	c.run = 0
	switch {
	case b.marker != 0:
		if marker == b.marker && size >= b.size {
			// Showdown does not let a block be empty, and reads on past its end.
			isEmpty := c.line.number == b.line+1
			c.noCode = c.noCode || size > b.size || !c.line.leading || c.line.indent != b.indent || isEmpty
			b.part = afterCloser
		}
	case size >= 3:
		// Marked and Mistune take the fence after "[a]:" for the link's URL.
		c.noCode = c.noCode || !c.line.leading || c.brackets > 0 || c.paragraph.definition
		c.noSpans = c.noSpans || c.line.indent > 0
		*b = block{marker: marker, size: size, indent: c.line.indent, line: c.line.number}
		c.opened++
	case marker != '`':
		c.paragraph.noSpans = c.paragraph.noSpans || size == 2 // some renderers find ~~this~~ before spans
	case c.span == 0:
		c.span = size
		c.opened++
	case c.span == size && c.inside():
		c.span, c.closed = 0, c.opened
	default:
		c.span, c.paragraph.noSpans = 0, true
	}
}

func (c *codeTracker) endLine() {
	switch b := &c.block; {
	case b.marker == 0 && !c.line.started && c.line.indent == 0: // to Mistune, a line with a tab is not blank
		c.paragraph = paragraph{}
	case b.marker == 0:
		c.noCode = c.noCode || c.line.heading && !c.line.worded // Mistune takes the next line for its title
		c.paragraph.noSpans = c.paragraph.noSpans || c.span > 0 || c.paragraph.inURL
	case b.part == afterCloser:
		*b = block{}
		if !c.noCode {
			c.closed = c.opened
		}
	default:
		// Raw HTML ends at a blank line, and the rest of the block would be prose.
		c.noCode = c.noCode || c.paragraph.html && !c.line.visible
		b.part = inBody
	}
	c.span, c.line = 0, line{number: c.line.number + 1}
}
