// Package inspect applies package sanitize to everything that an agent wrote in
// a reply, and checks the file parts of a request.
package inspect

import (
	"fmt"
	"slices"
	"strings"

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
	open    []*artifact // still receiving chunks, oldest first

	// What fields works with. The methods are bound once, not for each part.
	clean  func(string) string
	drop   func(string) bool
	latest sanitize.Findings
	ids    [3]string // of the task, context and container, which are not values
}

// New returns an Inspector.
func New(o Options) *Inspector {
	in := &Inspector{opts: o, cleaner: o.Cleaner.With(o.Secrets...)}
	in.clean, in.drop = in.cleanField, in.dropKey
	return in
}

// Findings names all that was found so far.
func (in *Inspector) Findings() []string { return in.found.Names() }

// Event returns what to send in place of e, which it edits. That is nothing if
// all of e is held back, and more than one event if e ends an artifact's stream.
// After an error, e must not be sent.
func (in *Inspector) Event(e *wire.Event) ([]*wire.Event, error) {
	if e.Kind == wire.KindKeepAlive {
		return []*wire.Event{e}, nil
	}
	in.ids = [3]string{e.TaskID, e.ContextID}
	defer clear(in.ids[:]) // they would keep e's bytes in memory while a stream is idle
	around, err := fields(in, e)
	if err != nil {
		return nil, err
	}
	if e.Kind == wire.KindArtifact {
		return in.chunk(e, around)
	}
	// A message that says `role: user` is treated like any other: the agent
	// wrote the history, whoever it names.
	for h := range e.Containers() {
		t := text{Stream: *in.cleaner.Stream(), owed: e.Kind != wire.KindOther}
		parts, err := in.read(h, &t, around)
		if err != nil {
			return nil, err
		}
		in.write(e.Dialect, h, &t, in.settle(e.Dialect, &t, parts, h.IsArtifact(), true))
	}
	if e.Final || e.State.Terminal() || e.State.Interrupted() || e.Kind == wire.KindError {
		return append(in.Flush(), e), nil
	}
	return []*wire.Event{e}, nil
}

// A scope is an event, a container or a part.
type scope interface {
	Strings(clean func(string) string) error
	DropMetadata(drop func(key string) bool)
}

// fields cleans every string of s but a part's text, and drops the metadata
// that an agent may not set.
func fields[S scope](in *Inspector, s S) (sanitize.Findings, error) {
	in.latest = 0
	err := s.Strings(in.clean)
	// After cleaning, which can turn another key into one of these.
	s.DropMetadata(in.drop)
	in.found |= in.latest
	if err != nil {
		return 0, fmt.Errorf("cleaning the reply: %w", err)
	}
	return in.latest, nil
}

func (in *Inspector) cleanField(raw string) string {
	clean, found := in.cleaner.Clean(raw)
	in.latest |= found
	if in.opts.Values != nil && !slices.Contains(in.ids[:], clean) {
		sanitize.Values(clean, in.opts.Values)
	}
	return clean
}

func (in *Inspector) dropKey(key string) bool {
	switch lowered := strings.ToLower(key); {
	case strings.HasPrefix(lowered, "urn:hopguard:"): // or an agent could call itself trusted
		in.latest |= sanitize.ForgedLabel
	case strings.HasPrefix(lowered, "adk_") && !slices.Contains(in.opts.KeepMetadata, key):
		// Google's ADK obeys these: they call tools, edit state and hand over control.
		in.latest |= sanitize.FrameworkMetadata
	default:
		return false
	}
	return true
}
