// Package sanitize cleans, fences and labels text that a remote agent wrote.
//
// It removes what a model reads and a person cannot see, defuses markup that
// acts by itself, and redacts known credentials. Other text comes through byte
// for byte. It does not judge what a text means: a politely worded instruction
// passes, and only the caller's policy can keep that from doing harm.
package sanitize

import (
	"slices"
	"strings"
)

// Options configure a Cleaner.
type Options struct {
	// ImageHosts are the hosts from which an image may load by itself, as
	// "cdn.example.com" or "cdn.example.com:8443".
	ImageHosts []string

	// Secrets are redacted wherever they appear, as is every token that
	// hopguard minted. One shorter than 8 bytes is ignored, since it cannot
	// be told from an ordinary word.
	Secrets []string

	// Key lets the Cleaner recognise its own fences and notices when an agent
	// passes them on. It must be secret, and the same on every replica. With no
	// key, each is treated as an imitation.
	Key []byte
}

// A Cleaner cleans texts. It is safe for concurrent use.
type Cleaner struct {
	hosts   imageHosts
	secrets *secretSet
	extra   *secretSet
	key     macKey
	forTool bool

	onlyRedacts bool
}

// New returns a Cleaner.
func New(o Options) *Cleaner {
	c := &Cleaner{key: o.Key, secrets: newSecretSet(append([]string{mintedHeader}, o.Secrets...))}
	for _, host := range o.ImageHosts {
		c.hosts = append(c.hosts, strings.ToLower(host))
	}
	return c
}

// With returns a Cleaner that redacts secrets as well as those given to New.
// Its cost does not depend on how many those were, so it suits the credentials
// of a single call.
func (c *Cleaner) With(secrets ...string) *Cleaner {
	with := *c
	with.extra = newSecretSet(secrets)
	return &with
}

// ForTool returns a Cleaner for what a tool returns. It leaves images and line
// ends as they are, since an agent may write back the file that it has read.
func (c *Cleaner) ForTool() *Cleaner {
	forTool := *c
	forTool.forTool = true
	return &forTool
}

// Clean returns s cleaned, and what it found. Cleaning the result again
// changes nothing.
func (c *Cleaner) Clean(s string) (string, Findings) {
	if c.plain(s) {
		return s, 0
	}
	t := Stream{cleaner: c}
	return t.run(s, true)
}

// plain reports whether s is short and certainly needs no cleaning, as most ids,
// keys and sentences in a reply are. It saves running the stages on them. A long
// text is not tried, since it would often be read twice.
func (c *Cleaner) plain(s string) bool {
	return len(s) <= 256 && plainPrefix(s) == len(s) && index(s, 0, '<') == len(s) && index(s, 0, '[') == len(s) &&
		!c.secrets.in(s) && !c.extra.in(s) && !hasSecretShape(s)
}

// Stream starts a text that arrives in pieces.
func (c *Cleaner) Stream() *Stream { return &Stream{cleaner: c} }

// MaxHeld is the most that a Stream holds back, in bytes. Outside of code that
// quotes an image, it holds back 8 KiB at most.
const MaxHeld = 8<<10 + 2*maxCode

// The stages, in order. Each sees the output of the one before, so nothing
// that one removes or rewrites can hide a match from the next.
const (
	stageFences = iota
	stageHidden
	stageSecrets
	stageExtraSecrets
	stageAngles
	stageWideAngles
	stageBrackets
	stageMarkdown
	stageHTML
	stages
)

// A Stream cleans one text in pieces. What it returns, joined, equals what
// Clean returns for the whole text, wherever the text was cut. The exception is
// an image in code that goes on for over 16 KiB after it: a Stream cannot wait
// to see that code end, so it defuses the image.
type Stream struct {
	cleaner  *Cleaner
	begun    bool
	held     [stages]string
	fences   ownFences
	hidden   hidden
	secrets  redactor
	extra    redactor
	markdown markdown
	html     htmlMedia
	shapes   shapes

	redaction redaction
}

// InFence says that the text will follow the opening line of a [Fence]. To
// Markdown that line starts raw HTML, where backticks do not make a tag code.
// Call it before the first piece.
func (t *Stream) InFence() {
	t.markdown.code.paragraph.html, t.html.code.paragraph.html = true, true
}

// ShownApart says that the text will be these pieces, and that a client may show
// each by itself or on a line of its own. Code that holds an image only when
// they are joined does not count as code then. Call it before the first piece.
func (t *Stream) ShownApart(pieces []string) {
	if len(pieces) < 2 || !slices.ContainsFunc(pieces, func(s string) bool { return strings.ContainsAny(s, "`~") }) {
		return
	}
	for _, view := range slices.Concat(pieces, []string{strings.Join(pieces, "\n"), strings.Join(pieces, "\n\n")}) {
		trial := *t
		if _, found := trial.Close(view); found&RemoteImage != 0 {
			t.markdown.code.noCode, t.html.code.noCode = true, true
			return
		}
	}
}

// Next cleans the next piece. It holds back a tail that could still become a
// match, so the result may be empty.
func (t *Stream) Next(s string) (string, Findings) { return t.run(s, false) }

// Close cleans the last piece, which may be empty, and returns it with all
// that was held back. The Stream is then ready for a new text.
func (t *Stream) Close(s string) (string, Findings) {
	if !t.begun && t.cleaner.plain(s) {
		return s, 0
	}
	s, found := t.run(s, true)
	*t = Stream{cleaner: t.cleaner}
	return s, found
}

func (t *Stream) run(s string, last bool) (string, Findings) {
	clean, found := t.runStages(s, last)
	if t.cleaner.onlyRedacts {
		return t.redaction.run(t.cleaner, s, last), found
	}
	return clean, found
}

func (t *Stream) runStages(s string, last bool) (string, Findings) {
	// No stage writes a bracket, so a whole text without one needs neither of
	// the stages that start at it.
	whole := last && !t.begun
	noAngle, noBracket := whole && index(s, 0, '<') == len(s), whole && index(s, 0, '[') == len(s)
	t.begun = true
	var found Findings
	t.hidden.keepsCR = t.cleaner.forTool
	for stage := range stages {
		if t.cleaner.forTool && (stage == stageMarkdown || stage == stageHTML) {
			continue
		}
		if noAngle && (stage == stageAngles || stage == stageHTML) || noBracket && (stage == stageBrackets || stage == stageMarkdown) {
			continue
		}
		p := pass{in: join(t.held[stage], s), last: last}
		done := t.scan(stage, &p)
		// The tail is copied, since a slice of it would keep the whole piece in memory.
		t.held[stage] = strings.Clone(p.in[done:])
		s = p.output(done)
		found |= p.found
	}
	return s, found | t.shapes.scan(s, last)
}

// join is held + s, without the call into the runtime when nothing is held.
func join(held, s string) string {
	if held == "" {
		return s
	}
	return held + s
}

// scan runs one stage, and returns how much of its input is settled.
func (t *Stream) scan(stage int, p *pass) int {
	switch stage {
	case stageFences:
		return t.fences.scan(p, t.cleaner.key)
	case stageHidden:
		return t.hidden.scan(p)
	case stageSecrets:
		return t.secrets.scan(p, t.cleaner.secrets)
	case stageExtraSecrets:
		return t.extra.scan(p, t.cleaner.extra)
	case stageAngles:
		return defuseTokens(p, "<", "‹", angleToken)
	case stageWideAngles: // tokenisers that apply NFKC read this as "<"
		return defuseTokens(p, "＜", "‹", angleToken)
	case stageBrackets:
		return defuseTokens(p, "[", "⟦", bracketToken)
	case stageMarkdown:
		return t.markdown.code.finish(p, t.markdown.scan(p, t.cleaner.hosts))
	default:
		return t.html.code.finish(p, t.html.scan(p, t.cleaner.hosts))
	}
}

// A pass is one stage's work on one piece. It copies nothing until something
// changes.
type pass struct {
	in     string
	last   bool // no more input will come
	out    []byte
	copied int // in[:copied] is accounted for in out
	found  Findings
}

// replace puts with in place of in[from:to]. Calls go from left to right.
func (p *pass) replace(from, to int, with string, why Findings) {
	if p.out == nil {
		p.out = make([]byte, 0, len(p.in)+len(with))
	}
	p.out = append(append(p.out, p.in[p.copied:from]...), with...)
	p.copied = to
	p.found |= why
}

func (p *pass) output(done int) string {
	if p.out == nil {
		return p.in[:done]
	}
	return string(append(p.out, p.in[p.copied:done]...))
}

// waits reports whether the stage must stop until more input comes.
func (p *pass) waits(a answer) bool { return a == unsure && !p.last }

// An answer says whether the text at some point is a match.
type answer uint8

const (
	no answer = iota
	yes
	unsure // the text ends too soon to tell; at its real end this means no
)

// startsWith reports whether s starts with prefix.
func startsWith(s, prefix string) answer {
	switch {
	case strings.HasPrefix(s, prefix):
		return yes
	case strings.HasPrefix(prefix, s):
		return unsure
	}
	return no
}

// index returns the position of the first b in s[from:], or len(s).
func index(s string, from int, b byte) int {
	if i := strings.IndexByte(s[from:], b); i >= 0 {
		return from + i
	}
	return len(s)
}

func isDigit(b byte) bool  { return b-'0' < 10 }
func isLetter(b byte) bool { return (b|0x20)-'a' < 26 }
func isAlnum(b byte) bool  { return isLetter(b) || isDigit(b) }
func isSpace(b byte) bool  { return b == ' ' || b == '\n' || b == '\t' || b == '\r' || b == '\f' }

// isBase64 reports whether b is in the base64url alphabet.
func isBase64(b byte) bool { return isAlnum(b) || b == '-' || b == '_' }

func lower(b byte) byte {
	if isLetter(b) {
		return b | 0x20
	}
	return b
}
