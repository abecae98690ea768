package inspect

import (
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
	"github.com/hopguard/hopguard/sanitize"
)

// A text is the text parts of one message or artifact. Clients join them, so they
// are cleaned as one: a control token that is cut in two is still a control token.
//
// Where the parts' hiding changes, as from a model's thoughts to its answer, the
// text ends and a new one begins. Otherwise an agent could mark the part that has
// the fence's opening line as a thought, and ADK would show the rest unfenced.
type text struct {
	sanitize.Stream
	begun   bool              // it has had a part, and has not ended
	hiding  hiding            // of its parts
	closing string            // the fence's last line, once the fence is open
	recent  string            // the end of the text so far, where a value may have begun
	pending sanitize.Findings // that belong to no part that was kept; the next labels get them
	sent    bool              // a part of this message or artifact has gone out
}

// A part is a part on its way out.
type part struct {
	wire.Part
	isText        bool
	removed       bool // it is a file that may not pass
	hiding        hiding
	raw, text     string // as it came, and as it was cleaned
	before, after string // the fence's lines
	found         sanitize.Findings
}

func newTextPart(s string, h hiding) part {
	p := part{Part: wire.NewTextPart(s), isText: true, hiding: h, raw: s, text: s}
	h.applyTo(p.SetMetadata)
	return p
}

// isBlank reports whether p is a text part with nothing to send.
func (p *part) isBlank() bool { return p.isText && p.text == "" && p.before == "" && p.after == "" }

// read cleans all of c but the text of its parts, and returns the parts.
func (in *Inspector) read(c wire.Container, t *text, around sanitize.Findings) ([]part, error) {
	in.at.ids[2] = c.ID()
	own, err := cleanFields(in, c, "")
	if err != nil {
		return nil, err
	}
	t.pending |= around | own
	var parts []part
	openCalls := 0
	for p := range c.Parts() {
		in.at.confirmation = isConfirmation(p)
		openCalls += in.openCalls(p)
		next, err := in.readPart(p)
		in.at.confirmation = false
		if err != nil {
			return nil, err
		}
		parts = append(parts, next)
	}
	if openCalls != 0 {
		in.found |= sanitize.FrameworkMetadata
		t.pending |= sanitize.FrameworkMetadata
	}
	return parts, nil
}

func (in *Inspector) readPart(p wire.Part) (part, error) {
	raw := p.Text()
	found, err := cleanFields(in, p, raw)
	if err != nil {
		return part{}, err
	}
	// Files are checked after cleaning, which can change where a URL leads.
	file, keep := checkFile(p, in.opts.MediaTypes, in.cleaner)
	in.found |= file
	kind := p.Kind()
	if kind == wire.PartData && in.opts.Values != nil {
		for number := range jsontree.Numbers(p.Data()) { // an account may be written as one
			sanitize.Values(number, in.opts.Values)
		}
	}
	if in.opts.Fence { // a fence cannot go around a list of content blocks
		p.Flatten()
	}
	return part{Part: p, isText: kind == wire.PartText, removed: !keep, hiding: hidingOf(p), raw: raw, found: found | file}, nil
}

// settle cleans and fences the text parts, and returns the parts that are to be
// sent. last says that no more will follow. A text that the agent sent empty
// stays. One that became empty here goes, since some clients fail on those.
func (in *Inspector) settle(t *text, parts []part, artifact, last bool) []part {
	var settled []part
	all := parts
	for first := true; first || len(parts) > 0; first = false {
		n := sameHiding(parts)
		run, ends := slices.Clip(parts[:n]), last || n < len(parts)
		parts = parts[n:]
		if i := lastText(run); i >= 0 {
			t.hiding = run[i].hiding
		} else if ends && t.begun {
			run = append(run, newTextPart("", t.hiding)) // for what was held back, and the fence's last line
		}
		if !t.begun {
			in.begin(t, all, artifact)
		}
		in.cleanText(t, run, ends)
		if in.opts.Fence {
			in.fence(t, run, artifact, ends)
		}
		for i := range run {
			if p := &run[i]; p.removed || p.isBlank() && (p.raw != "" || i >= n) {
				t.pending |= p.found
			} else {
				settled = append(settled, *p)
			}
		}
	}
	return settled
}

// begin tells the cleaner how a text will be shown, which decides what in it is code.
func (in *Inspector) begin(t *text, parts []part, artifact bool) {
	if in.opts.Fence {
		t.InFence()
	}
	severalTexts := sameHiding(parts) < len(parts)
	if len(parts) < 2 || artifact && !severalTexts {
		return
	}
	var views []string
	for _, p := range parts {
		views = append(views, p.raw)
	}
	if severalTexts { // a client that ignores ADK's metadata still joins them
		views = append(views, strings.Join(views, ""))
	}
	t.ShownApart(views)
}

// sameHiding returns how many of the first parts belong to one text.
func sameHiding(parts []part) int {
	first := slices.IndexFunc(parts, func(p part) bool { return p.isText })
	for i := range parts {
		if parts[i].isText && parts[i].hiding != parts[first].hiding {
			return i
		}
	}
	return len(parts)
}

// standIn returns one part for a message, artifact or chunk that has lost all of
// its parts, because the Java SDK refuses an empty list of them. last says that
// nothing will follow it.
func (t *text) standIn(lost []part, last bool) []part {
	if last && !t.sent && t.pending != 0 {
		return []part{newTextPart("⟦removed⟧", t.hiding)}
	}
	if i := lastText(lost); i >= 0 {
		return lost[i : i+1] // it is empty now, and still has its metadata
	}
	return []part{newTextPart("", t.hiding)}
}

// lastText returns the index of the last text part, or -1.
func lastText(parts []part) int {
	i := len(parts) - 1
	for i >= 0 && !parts[i].isText {
		i--
	}
	return i
}

func (in *Inspector) cleanText(t *text, parts []part, ends bool) {
	end, moved := lastText(parts), false
	for i := range parts {
		p := &parts[i]
		if !p.isText {
			continue
		}
		var found sanitize.Findings
		if ends && i == end {
			p.text, found = t.Close(p.raw)
		} else {
			p.text, found = t.Next(p.raw)
		}
		t.begun = !ends
		moved = moved || i < end && p.text != p.raw
		p.found |= found
		in.found |= found
		if in.opts.Values != nil {
			t.values(in.cleaner, p.text, in.opts.Values)
		}
	}
	// The cleaner may have held back the end of one part and released it with the
	// next. If it changed nothing in the end, each part gets its own text back.
	if moved && sameText(parts) {
		for i := range parts {
			parts[i].text = parts[i].raw
		}
	}
}

func sameText(parts []part) bool {
	var raw, cleaned strings.Builder
	for _, p := range parts {
		raw.WriteString(p.raw)
		cleaned.WriteString(p.text)
	}
	return raw.String() == cleaned.String()
}

// fence puts one fence around an artifact's text, since its parts are pieces of
// that. Each part of a message gets its own, since a framework may show any one
// of them alone. No fence is opened around nothing.
func (in *Inspector) fence(t *text, parts []part, artifact, ends bool) {
	end := lastText(parts)
	for i := range parts {
		p := &parts[i]
		if !p.isText {
			continue
		}
		if t.closing == "" && p.text != "" {
			p.before, t.closing = in.cleaner.Fence(in.opts.Source)
		}
		if !artifact || ends && i == end {
			p.after, t.closing = t.closing, ""
		}
	}
}

// write puts parts into c, with their labels. If there are none, c gets the label.
func (in *Inspector) write(c wire.Container, t *text, parts []part) {
	if len(parts) == 0 {
		c.Label(sanitize.LabelKey, sanitize.Label(in.opts.Source, t.pending))
		return
	}
	list := make([]wire.Part, len(parts))
	for i, p := range parts {
		if p.text != p.raw {
			p.SetText(p.text)
		}
		if p.before != "" || p.after != "" {
			p.Wrap(p.before, p.after)
		}
		p.Label(sanitize.LabelKey, sanitize.Label(in.opts.Source, p.found|t.pending))
		list[i] = p.Part
	}
	c.SetParts(list...)
	t.sent, t.pending = true, 0
}
