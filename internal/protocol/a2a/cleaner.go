package a2a

import (
	"cmp"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/a2a/inspect"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/sanitize"
)

var noticeLabel = []byte(sanitize.NoticeLabel)

// A cleaner implements call.Cleaner.
type cleaner struct {
	*inspect.Inspector
	request   *request
	treatment call.Treatment

	lastChunk *wire.Event // held back, since a notice goes in an artifact's last chunk
	noticed   bool        // a notice has gone out
}

func (r *request) Cleaner(t call.Treatment) call.Cleaner {
	return &cleaner{request: r, treatment: t, Inspector: inspect.New(inspect.Options{
		Cleaner: t.Cleaner, Source: t.Target.Name, Fence: t.Fence, Secrets: t.Secrets,
		KeepMetadata: t.Target.KeepMetadata, MediaTypes: t.Target.MediaTypes, Values: t.Values,
	})}
}

func (c *cleaner) Clean(out call.Output, v call.View) ([]call.Piece, error) {
	p := out.Piece.(piece)
	switch p.Kind {
	case wire.KindCard:
		card, err := c.request.card.Extended(p.Card, c.request.q.CardDialect(), c.treatment.Base, c.treatment.Secrets...)
		p.Card = card
		return []call.Piece{p}, err
	case wire.KindPushConfigs:
		p.Configs = nil
		for _, webhook := range out.Webhooks {
			p.Configs = append(p.Configs, wire.PushConfig(webhook))
		}
	}
	events, err := c.Event(p.Event)
	if err != nil {
		return nil, err
	}
	events = c.show(events, v, out.EndsTurn)
	if p.whole && c.request.q.Op.Streams() {
		events = events[0].AsStream()
	}
	return pieces(events), nil
}

func (c *cleaner) Flush(v call.View) []call.Piece {
	return pieces(c.show(c.Inspector.Flush(), v, true))
}

// show turns cleaned events into what the caller sees: its own ids, and hopguard's notice.
func (c *cleaner) show(events []*wire.Event, v call.View, endsTurn bool) []*wire.Event {
	for i, e := range events {
		if v.Tasks != nil || v.Contexts != nil {
			e.Rename(func(id string) string { return cmp.Or(v.Tasks[id], id) }, func(id string) string { return cmp.Or(v.Contexts[id], id) })
		}
		if v.AsTask != "" {
			events[i] = e.AsTask(v.AsTask, v.AsContext)
		}
	}
	if v.Notice == "" && c.lastChunk == nil {
		return events
	}
	events = c.addNotice(events, v.Notice, endsTurn)
	for _, e := range events {
		inspect.SealNotices(e, c.treatment.Cleaner)
	}
	return events
}

// addNotice appends the notice to each artifact and to the turn's last message.
// In a place of its own, frameworks would show it instead of the agent's answer.
func (c *cleaner) addNotice(events []*wire.Event, notice string, endsTurn bool) (shown []*wire.Event) {
	appendTo := func(e *wire.Event) {
		c.noticed = notice != "" && e.AppendNotice("\n\n"+notice, noticeLabel) || c.noticed
	}
	release := func(ended bool) {
		if c.lastChunk != nil && ended {
			appendTo(c.lastChunk)
		}
		if c.lastChunk != nil {
			shown, c.lastChunk = append(shown, c.lastChunk), nil
		}
	}
	for _, e := range events {
		continues := c.lastChunk != nil && e.Kind == wire.KindArtifact && e.Append && e.ArtifactID == c.lastChunk.ArtifactID
		release(!continues)
		switch {
		case e.Kind == wire.KindArtifact:
			c.lastChunk = e
			if e.LastChunk {
				release(true)
			}
			continue
		case endsTurn && notice != "":
			if appendTo(e); !c.noticed {
				c.noticed = e.AddStatusMessage(noticeLabel, notice) // there is no answer for it to replace
			}
		}
		shown = append(shown, e)
	}
	if endsTurn {
		release(true)
	}
	return shown
}

func pieces(events []*wire.Event) []call.Piece {
	all := make([]call.Piece, len(events))
	for i, e := range events {
		all[i] = piece{Event: e}
	}
	return all
}
