package a2a

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
)

// A reply implements call.Reply.
type reply struct {
	*wire.Reply
	request   *request
	status    int
	headers   http.Header
	messageID string // of the message that it answers
}

func (r *reply) Status() int          { return r.status }
func (r *reply) Headers() http.Header { return r.headers }

func (r *reply) Next() (call.Output, error) {
	e, err := r.Reply.Next()
	if err != nil {
		return call.Output{}, replyError(err)
	}
	if list := r.request.list; list != nil {
		e.DropArtifacts(list)
	}
	out := output(e, r.Streaming(), r.messageID)
	out.Followed = r.Followed()
	if out.Kind == call.WebhookList && r.request.q.Op != wire.PushList {
		out.Kind = call.OneWebhook
	}
	return out, nil
}

func replyError(err error) error {
	switch {
	case errors.Is(err, wire.ErrCredential):
		return fmt.Errorf("%w: %w", call.ErrCredential, err)
	case errors.Is(err, wire.ErrTooLarge):
		return fmt.Errorf("%w: %w", call.ErrReplyTooLarge, err)
	}
	return err
}

// A piece implements call.Piece.
type piece struct {
	*wire.Event
	whole bool // it is a stored answer, which a stream gets as several events
}

// output describes an event. With more set, others may follow it.
func output(e *wire.Event, more bool, messageID string) call.Output {
	out := call.Output{
		Piece: piece{Event: e}, Task: e.TaskID, Context: e.ContextID, OtherTasks: e.OtherTasks(),
		State: call.State{
			Name: string(e.State), Since: e.Timestamp, Ended: e.State.Terminal(),
			Canceled: e.State == wire.StateCanceled, Failed: e.State == wire.StateFailed || e.State == wire.StateRejected,
		},
		Echoes: messageID != "" && e.HasMessage(messageID),
		Last:   !more || e.Final || e.State.Terminal(),
	}
	out.EndsTurn = out.Last || e.State.Interrupted() || e.Kind == wire.KindMessage || e.Kind == wire.KindError
	switch {
	case e.NotFound():
		out.Kind = call.NoSuchTask
	case e.Kind == wire.KindError:
		out.Kind = call.Failure
	case e.Kind == wire.KindKeepAlive:
		out.Kind = call.KeepAlive
	case e.Kind == wire.KindPushConfigs:
		out.Kind = call.WebhookList
		for _, config := range e.Configs {
			out.Webhooks = append(out.Webhooks, call.Webhook(config))
		}
	}
	return out
}
