package sanitize

import "strings"

// OnlyRedacting returns a Cleaner that reports all that c finds, but takes only
// credentials and hopguard's own fence lines out of a text.
func (c *Cleaner) OnlyRedacting() *Cleaner {
	only := *c
	only.onlyRedacts = true
	return &only
}

// Values is the function [Values], for a text that c has returned. A hidden
// character that c has left in a value does not keep the value from being found.
func (c *Cleaner) Values(s string, yield func(kind, value string)) {
	if c.onlyRedacts {
		whole := *c
		whole.onlyRedacts = false
		s, _ = whole.Clean(s)
	}
	Values(s, yield)
}

// A redaction runs the stages that an OnlyRedacting Cleaner applies, beside those that only find.
type redaction struct {
	held           [3]string
	fences         ownFences
	secrets, extra redactor
}

func (r *redaction) run(c *Cleaner, s string, last bool) string {
	for i, scan := range [...]func(*pass) int{
		func(p *pass) int { return r.fences.scan(p, c.key) },
		func(p *pass) int { return r.secrets.scan(p, c.secrets) },
		func(p *pass) int { return r.extra.scan(p, c.extra) },
	} {
		p := pass{in: join(r.held[i], s), last: last}
		done := scan(&p)
		r.held[i], s = strings.Clone(p.in[done:]), p.output(done)
	}
	return s
}
