package inspect

import (
	"errors"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/sanitize"
)

// Past either limit the oldest artifact is ended, so that an agent cannot make
// a stream hold memory without bound.
const (
	maxOpen    = 100
	maxWaiting = 8
)

// An artifact is one that may get more chunks.
type artifact struct {
	text
	dialect           wire.Dialect
	id, task, context string
	// Its first chunk, while that has nothing to send. It names the artifact
	// and must arrive before any that appends, so it takes the next parts.
	waiting *wire.Event
}

func (in *Inspector) chunk(e *wire.Event, around sanitize.Findings) ([]*wire.Event, error) {
	h, ok := containerOf(e)
	if !ok {
		return nil, errors.New("an artifact update has no artifact")
	}
	var out []*wire.Event
	i := slices.IndexFunc(in.open, func(a *artifact) bool { return a.id == e.ArtifactID && a.task == e.TaskID })
	if i >= 0 && !e.Append { // it starts again
		out, i = in.end(out, i), -1
	}
	if i < 0 {
		i = len(in.open)
		in.open = append(in.open, &artifact{
			text: text{Stream: *in.cleaner.Stream(), owed: !e.Append}, dialect: e.Dialect,
			id: strings.Clone(e.ArtifactID), task: strings.Clone(e.TaskID), context: strings.Clone(e.ContextID),
		})
	}
	a := in.open[i]
	parts, err := in.read(h, &a.text, around)
	if err != nil {
		return nil, err
	}
	if e.LastChunk {
		in.open = slices.Delete(in.open, i, i+1)
	}
	return in.trim(in.send(out, a, e, parts)), nil
}

// send appends to out the event, if any, that carries the parts of chunk e.
func (in *Inspector) send(out []*wire.Event, a *artifact, e *wire.Event, parts []part) []*wire.Event {
	last := e.LastChunk
	parts = in.settle(a.dialect, &a.text, parts, true, last)
	if len(parts) == 0 {
		if !e.Append {
			a.waiting = e
		}
		return out
	}
	if a.waiting != nil {
		e, a.waiting = a.waiting, nil
		e.SetChunk(false, last)
	}
	h, _ := containerOf(e)
	in.write(a.dialect, h, &a.text, parts)
	return append(out, e)
}

// trim ends the oldest artifact while there are too many.
func (in *Inspector) trim(out []*wire.Event) []*wire.Event {
	waiting := 0
	for i, a := range slices.Backward(in.open) {
		if a.waiting != nil {
			waiting++
		}
		if waiting > maxWaiting || len(in.open)-i > maxOpen {
			return in.end(out, i)
		}
	}
	return out
}

// end appends to out what in.open[i] held back, and the close of its fence.
func (in *Inspector) end(out []*wire.Event, i int) []*wire.Event {
	a := in.open[i]
	in.open = slices.Delete(in.open, i, i+1)
	return in.send(out, a, wire.NewChunk(a.dialect, a.task, a.context, a.id, true), nil)
}

// Flush ends every artifact that is still open. Call it when the reply ends,
// however it ends, and send what it returns.
func (in *Inspector) Flush() []*wire.Event {
	var out []*wire.Event
	for len(in.open) > 0 {
		out = in.end(out, 0)
	}
	return out
}

func containerOf(e *wire.Event) (wire.Container, bool) {
	for h := range e.Containers() {
		return h, true
	}
	return wire.Container{}, false
}
