package a2a

import (
	"iter"
	"slices"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
)

// A request implements call.Request and call.Lister.
type request struct {
	adapter *Adapter
	agent   *config.Agent // nil until it is known
	q       *wire.Request // what arrived; its names are never edited

	card     Card
	endpoint wire.Endpoint
	findings []string
	list     *wire.Request // of which this reads one row
}

// EffectOf returns the effect of an operation.
func EffectOf(op wire.Op) call.Effect {
	switch op {
	case wire.Send, wire.Stream:
		return call.Works
	case wire.Get:
		return call.Reads
	case wire.Subscribe:
		return call.Follows
	case wire.Cancel:
		return call.Stops
	case wire.List:
		return call.Lists
	case wire.PushCreate, wire.PushGet, wire.PushList, wire.PushDelete, wire.ExtendedCard:
		return call.Inert
	}
	return call.Unknown
}

func (r *request) Action() call.Action {
	q := r.q
	a := call.Action{
		Protocol: Protocol, Binding: q.Binding.String(), Effect: EffectOf(q.Op), Streams: q.Op.Streams(), Findings: r.findings,
		Names: call.Names{Task: q.TaskID, Context: q.ContextID, References: q.References, Webhook: (*call.Webhook)(q.Push)},
		Page:  call.Page{State: string(q.List.State), After: q.List.After, Size: q.List.PageSize, Token: q.List.PageToken},
	}
	if r.agent != nil {
		a.Target = r.agent.Name
	}
	// A method that the caller made up could be any text.
	if !q.Op.Extension() || r.agent != nil && slices.Contains(r.agent.Methods, string(q.Op)) {
		a.Operation = string(q.Op)
	}
	if q.Op == wire.PushDelete {
		a.DropsWebhook = new(configID(q.ConfigID, q.TaskID, ""))
	}
	if q.Op.Acts() {
		a.Body = body{q, r.endpoint.Tenant}
	}
	return a
}

func (r *request) Store() ([]byte, error) { return r.q.MarshalBinary() }

func (r *request) Replay(stored []byte) (call.Output, error) {
	e, err := wire.RestoreEvent(stored)
	if err != nil {
		return call.Output{}, err
	}
	out := output(e, false, "")
	out.Piece = piece{Event: e, whole: true}
	return out, nil
}

func (r *request) Row(task string) call.Request {
	row := *r
	row.q, row.list = r.q.GetFor(task), r.q
	return &row
}

func (r *request) Forgotten(t call.Task) call.Output {
	return output(wire.NewTask(t.ID, t.Context, wire.State(t.State), nil), false, "")
}

func (r *request) List(rows []call.Piece, next string, total, size int) call.Piece {
	tasks := make([]*wire.Event, len(rows))
	for i, row := range rows {
		tasks[i] = row.(piece).Event
	}
	return piece{Event: wire.NewTaskList(r.q, tasks, next, total, size)}
}

// A body implements call.Body.
type body struct {
	q      *wire.Request
	tenant string // as the agent knows it
}

func (b body) Content() call.Content {
	content := b.q.Content()
	c := call.Content{Texts: content.Texts, Data: content.Data, Readings: content.Readings, OnlyData: b.q.OnlyData()}
	for p := range b.q.MessageParts() {
		if f := p.File(); p.Kind() == wire.PartFile {
			c.Files = append(c.Files, call.File{Name: f.Name, MediaType: f.MediaType, URL: f.URL, Base64: p.Base64()})
		}
	}
	return c
}

func (b body) Leaves() iter.Seq[string] {
	return func(yield func(string) bool) {
		more := true
		look := func(s string) string {
			more = more && (s == "" || yield(s))
			return s
		}
		for p := range b.q.MessageParts() {
			look(p.Text())
			_ = p.Strings(look) // only a change can fail
			if !more || !call.Leaves(p.Data(), yield) {
				return
			}
		}
	}
}

func (b body) Canonical() []byte {
	q := b.q.Clone()
	q.ContextID, q.Tenant = "", b.tenant
	return q.Canonical()
}

func (b body) JSON() []byte { return b.q.MessageJSON() }

func (b body) Rest() []byte { return b.q.RestJSON() }
