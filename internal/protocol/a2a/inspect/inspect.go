// Package inspect applies package sanitize to everything that an agent wrote in
// a reply, and checks the file parts of a request.
package inspect

import (
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/sanitize"
)

// Options describe one call.
type Options struct {
	Cleaner      *sanitize.Cleaner
	Source       string   // the agent's name
	Fence        bool     // a model reads the reply
	Secrets      []string // this call's credential and handle
	KeepMetadata []string // framework keys that this agent may send
	MediaTypes   []string // active types that this agent may send

	// Values, if set, is given each value in the reply, some more than once,
	// before the event that holds it is returned. It must clone what it keeps.
	Values func(kind, value string)
}

// An Inspector cleans, labels and fences the events of one reply, in order.
type Inspector struct {
	opts    Options
	cleaner *sanitize.Cleaner
	found   sanitize.Findings
	open    []*artifact // those that may get more chunks, oldest first

	// The methods cleanString and dropKey, bound once to save two allocations for each part.
	clean func(string) string
	drop  func(string, jsontext.Value) bool
	// They are called back by package wire, and use these.
	at     place
	latest sanitize.Findings
}

// A place describes where in a reply the Inspector is.
type place struct {
	ids          [3]string // of the task, the context and the container; these are not reported as values
	narration    bool      // it is a task's history, or a status update of a task that is still at work
	conclusion   bool      // it is a Message, or belongs to a task that has ended or waits for its caller
	confirmation bool      // it is a part in which ADK asks for a confirmation
}

// New returns an Inspector.
func New(o Options) *Inspector {
	in := &Inspector{opts: o, cleaner: o.Cleaner.With(o.Secrets...)}
	in.clean, in.drop = in.cleanString, in.dropKey
	return in
}

// Findings names all that was found so far.
func (in *Inspector) Findings() []string { return in.found.Names() }

// Event returns what to send in place of e, which it edits. That is nothing if
// all of e is held back, and more than one event if text that was held back must
// go out first. After an error, e must not be sent.
func (in *Inspector) Event(e *wire.Event) ([]*wire.Event, error) {
	if e.Kind == wire.KindKeepAlive {
		return []*wire.Event{e}, nil
	}
	atRest := e.Final || e.State.Terminal() || e.State.Interrupted()
	progress := e.Kind == wire.KindStatus && !atRest
	in.at = place{ids: [3]string{e.TaskID, e.ContextID}, narration: progress, conclusion: atRest || e.Kind == wire.KindMessage}
	defer func() { in.at = place{} }() // the ids would keep e's bytes in memory while a stream is idle
	around, err := cleanFields(in, e, "")
	if err != nil {
		return nil, err
	}
	if e.Kind == wire.KindArtifact {
		return in.chunk(e, around)
	}
	for c := range e.Containers() {
		in.at.narration = progress || c.InHistory()
		if err := in.whole(c, around); err != nil {
			return nil, err
		}
		// ADK records a reply whose role is user as the user's own words. The user's
		// message does belong in the history, and ADK repeats it in the submitted status.
		if !c.InHistory() && e.State != wire.StateSubmitted {
			c.AttributeToAgent()
		}
	}
	if atRest || e.Kind == wire.KindError {
		return append(in.Flush(), e), nil
	}
	return []*wire.Event{e}, nil
}

// whole inspects a message, or an artifact that does not come in chunks. A message
// in the history is treated like any other, because the agent wrote the history.
func (in *Inspector) whole(c wire.Container, around sanitize.Findings) error {
	t := text{Stream: *in.cleaner.Stream()}
	parts, err := in.read(c, &t, around)
	if err != nil {
		return err
	}
	settled := in.settle(&t, parts, c.IsArtifact(), true)
	if len(settled) == 0 && len(parts) > 0 {
		settled = t.standIn(parts, true)
	}
	in.write(c, &t, settled)
	return nil
}

// A scope is an event, a container or a part.
type scope interface {
	Strings(clean func(string) string) error
	Metadata(key string) jsontext.Value
	DropMetadata(drop func(key string, value jsontext.Value) bool)
}

// cleanFields drops the metadata that an agent may not set, and cleans every
// string of s but a part's text. If s is a text part, text is that text.
func cleanFields[S scope](in *Inspector, s S, text string) (sanitize.Findings, error) {
	in.latest = 0
	if label := s.Metadata(sanitize.LabelKey); label != nil && !in.cleaner.Relayed(label, s.Metadata(sanitize.SealKey), text) {
		in.latest = sanitize.ForgedLabel
	}
	// Cleaning cannot bring a dropped key back: Strings drops a key that it would change.
	s.DropMetadata(in.drop)
	err := s.Strings(in.clean)
	in.found |= in.latest
	if err != nil {
		return 0, fmt.Errorf("cleaning the reply: %w", err)
	}
	return in.latest, nil
}

func (in *Inspector) cleanString(raw string) string {
	clean, found := in.cleaner.Clean(raw)
	in.latest |= found
	if in.opts.Values != nil && !slices.Contains(in.at.ids[:], clean) {
		in.cleaner.Values(clean, in.opts.Values)
	}
	return clean
}

// SealNotices puts a seal beside the label of each text that hopguard wrote in e.
// If an agent later passes such a part on, the seal shows that the label is no forgery.
// Call it only on an event that has been inspected, or that hopguard made.
func SealNotices(e *wire.Event, cleaner *sanitize.Cleaner) {
	for c := range e.Containers() {
		for p := range c.Parts() {
			if string(p.Metadata(sanitize.LabelKey)) == sanitize.NoticeLabel {
				p.Label(sanitize.SealKey, cleaner.Seal(p.Text()))
			}
		}
	}
}
