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
	id, task, context string
	around            [2]hiding // of the latest chunk's event, and of the artifact in it

	// waiting is the first chunk, for as long as all of its text is held back.
	// It starts the artifact, so it must go out before any chunk that appends.
	waiting *wire.Event
	emptied []part // the parts of waiting
}

// chunk inspects an artifact update. Each of the agent's chunks goes out with its
// own flags. The only one that is skipped has nothing but text that was held back or removed.
func (in *Inspector) chunk(e *wire.Event, around sanitize.Findings) ([]*wire.Event, error) {
	c, ok := containerOf(e)
	if !ok {
		return nil, errors.New("an artifact update has no artifact")
	}
	var out []*wire.Event
	i := slices.IndexFunc(in.open, func(a *artifact) bool { return a.id == e.ArtifactID && a.task == e.TaskID })
	if i >= 0 && !e.Append { // the agent replaces the artifact
		out, i = in.end(out, i), -1
	}
	if i < 0 {
		i = len(in.open)
		in.open = append(in.open, &artifact{
			text: text{Stream: *in.cleaner.Stream(), sent: e.Append},
			id:   strings.Clone(e.ArtifactID), task: strings.Clone(e.TaskID), context: strings.Clone(e.ContextID),
		})
	}
	a := in.open[i]
	parts, err := in.read(c, &a.text, around)
	if err != nil {
		return nil, err
	}
	hidings := [2]hiding{hidingOf(e), hidingOf(c)}
	first := slices.IndexFunc(parts, func(p part) bool { return p.isText })
	if a.begun && (hidings != a.around || first >= 0 && parts[first].hiding != a.hiding) {
		out = in.endText(out, a, false)
	}
	a.around = hidings
	if e.LastChunk {
		in.open = slices.Delete(in.open, i, i+1)
	}
	return in.trim(in.send(out, a, e, parts)), nil
}

// send appends to out the events that carry the parts of the agent's chunk e.
func (in *Inspector) send(out []*wire.Event, a *artifact, e *wire.Event, parts []part) []*wire.Event {
	onlyText := e.OnlyText()
	settled := in.settle(&a.text, parts, true, e.LastChunk)
	if len(settled) == 0 && len(parts) > 0 {
		switch {
		case !e.Append && !e.LastChunk:
			a.waiting, a.emptied = e, parts
			return out
		case onlyText && !e.LastChunk:
			return out
		}
		settled = a.standIn(parts, e.LastChunk)
	}
	if a.waiting != nil && onlyText && len(settled) > 0 { // the two chunks can be one
		a.waiting.SetChunk(false, e.LastChunk)
		e, a.waiting, a.emptied = a.waiting, nil, nil
	}
	return in.emit(in.stopWaiting(out, a, false), a, e, settled)
}

// stopWaiting appends to out the chunk that waits, if there is one, with no text.
func (in *Inspector) stopWaiting(out []*wire.Event, a *artifact, last bool) []*wire.Event {
	if a.waiting == nil {
		return out
	}
	e, parts := a.waiting, a.standIn(a.emptied, last)
	a.waiting, a.emptied = nil, nil
	return in.emit(out, a, e, parts)
}

func (in *Inspector) emit(out []*wire.Event, a *artifact, e *wire.Event, parts []part) []*wire.Event {
	c, _ := containerOf(e)
	in.write(c, &a.text, parts)
	return append(out, e)
}

// endText appends to out what a's text held back, and the last line of its fence.
// That may take a chunk that the agent did not send. Such a chunk does not claim
// to be the last, because frameworks take the last chunk for the whole answer.
func (in *Inspector) endText(out []*wire.Event, a *artifact, last bool) []*wire.Event {
	parts := in.settle(&a.text, nil, true, true)
	if len(parts) == 0 {
		return in.stopWaiting(out, a, last)
	}
	e := a.waiting
	a.waiting, a.emptied = nil, nil
	if e == nil {
		e = wire.NewChunk(a.task, a.context, a.id, false)
		c, _ := containerOf(e)
		a.around[0].applyTo(e.SetMetadata)
		a.around[1].applyTo(c.SetMetadata)
	}
	return in.emit(out, a, e, parts)
}

// end forgets in.open[i], and appends to out what it still had to send.
func (in *Inspector) end(out []*wire.Event, i int) []*wire.Event {
	a := in.open[i]
	in.open = slices.Delete(in.open, i, i+1)
	return in.endText(out, a, true)
}

// trim ends the oldest artifact if there are too many.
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
	for c := range e.Containers() {
		return c, true
	}
	return wire.Container{}, false
}
