package inspect

import (
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/sanitize"
)

// A text is all the text parts of one message or artifact. Clients join them,
// so they are cleaned as one: a match cut in two is still a match.
type text struct {
	sanitize.Stream
	begun   bool              // a text part has come
	closing string            // of the fence, once that is open
	owed    bool              // no part has gone out, and one must
	untold  sanitize.Findings // of no part that was kept, for the next labels
	recent  string            // the end of the text so far, where a value may have begun
}

// A part is a part on its way out.
type part struct {
	wire.Part
	isText        bool
	raw, text     string // as it came, and cleaned
	before, after string // the fence's lines
	found         sanitize.Findings
}

// read cleans all of h but the text of its parts, and returns those that stay.
func (in *Inspector) read(h wire.Container, t *text, around sanitize.Findings) ([]part, error) {
	in.ids[2] = h.ID()
	own, err := fields(in, h)
	if err != nil {
		return nil, err
	}
	t.untold |= around | own
	var parts []part
	for p := range h.Parts() {
		found, err := fields(in, p)
		if err != nil {
			return nil, err
		}
		// After cleaning, which can change where a URL leads.
		file, keep := checkFile(p, in.opts.MediaTypes, in.cleaner)
		in.found |= file
		if found |= file; !keep {
			t.untold |= found
			continue
		}
		kind := p.Kind()
		if kind == wire.PartData && in.opts.Values != nil {
			numbers(p.Data(), in.opts.Values)
		}
		parts = append(parts, part{Part: p, isText: kind == wire.PartText, raw: p.Text(), found: found})
	}
	return parts, nil
}

// settle cleans and fences the text parts, and returns what is left to send.
// Some clients fail on an empty text or an empty list of parts, so it leaves
// neither at the end.
func (in *Inspector) settle(d wire.Dialect, t *text, parts []part, artifact, last bool) []part {
	if last && t.begun && lastText(parts) < 0 {
		parts = append(parts, part{Part: wire.NewTextPart(d, ""), isText: true}) // for what was held back
	}
	if !t.begun {
		in.begin(t, parts, artifact)
	}
	in.cleanText(t, parts, last)
	if in.opts.Fence {
		in.fence(t, parts, artifact, last)
	}
	parts = slices.DeleteFunc(parts, func(p part) bool {
		empty := p.isText && p.text == "" && p.before == "" && p.after == ""
		if empty {
			t.untold |= p.found
		}
		return empty
	})
	if last && len(parts) == 0 && t.owed {
		filler := " "
		if t.untold != 0 {
			filler = "⟦removed⟧"
		}
		parts = append(parts, part{Part: wire.NewTextPart(d, filler)})
	}
	return parts
}

// begin tells the cleaner how a text will be shown, which decides what in it is code.
func (in *Inspector) begin(t *text, parts []part, artifact bool) {
	if in.opts.Fence {
		t.InFence()
	}
	if !artifact && len(parts) > 1 {
		var texts []string
		for _, p := range parts {
			texts = append(texts, p.raw)
		}
		t.ShownApart(texts)
	}
}

func lastText(parts []part) int {
	i := len(parts) - 1
	for i >= 0 && !parts[i].isText {
		i--
	}
	return i
}

func (in *Inspector) cleanText(t *text, parts []part, last bool) {
	end, moved := lastText(parts), false
	for i := range parts {
		p := &parts[i]
		if !p.isText {
			continue
		}
		var found sanitize.Findings
		if last && i == end {
			p.text, found = t.Close(p.raw)
		} else {
			p.text, found = t.Next(p.raw)
		}
		t.begun, moved = true, moved || i < end && p.text != p.raw
		p.found |= found
		in.found |= found
		if in.opts.Values != nil {
			t.values(p.text, in.opts.Values)
		}
	}
	// A tail that was held back and proved harmless returns to its own part.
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

// fence puts one fence around an artifact, whose parts are pieces of one text,
// and one around each part of a message, of which a framework may show any.
func (in *Inspector) fence(t *text, parts []part, artifact, last bool) {
	end := lastText(parts)
	for i := range parts {
		p := &parts[i]
		if !p.isText || !artifact && p.text == "" {
			continue
		}
		if t.closing == "" {
			p.before, t.closing = sanitize.Fence(in.opts.Source)
		}
		if !artifact || last && i == end {
			p.after, t.closing = t.closing, ""
		}
	}
}

// write puts parts into h, with their labels.
func (in *Inspector) write(d wire.Dialect, h wire.Container, t *text, parts []part) {
	all, list := t.untold, make([]wire.Part, len(parts))
	for i, p := range parts {
		if p.text != p.raw {
			p.SetText(p.text)
		}
		if p.before != "" || p.after != "" {
			p.Wrap(p.before, p.after)
		}
		if d != wire.REST03 {
			p.Label(sanitize.LabelKey, sanitize.Label(in.opts.Source, p.found|t.untold))
		}
		all, list[i] = all|p.found, p.Part
	}
	if len(parts) > 0 {
		h.SetParts(list...)
		t.owed, t.untold = false, 0
	}
	if d == wire.REST03 || len(parts) == 0 {
		h.Label(sanitize.LabelKey, sanitize.Label(in.opts.Source, all))
	}
}
