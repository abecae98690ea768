package harness

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/a2aproject/a2a-go/a2a"
	"github.com/a2aproject/a2a-go/a2aclient"
	"github.com/a2aproject/a2a-go/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/a2asrv"
	"github.com/a2aproject/a2a-go/a2asrv/eventqueue"
	"github.com/a2aproject/a2a-go/a2asrv/push"
)

// script03 is the behaviour that the package comment describes.
type script03 struct{}

func (script03) Execute(ctx context.Context, rc *a2asrv.RequestContext, q eventqueue.Queue) error {
	part, _ := rc.Message.Parts[0].(a2a.TextPart)
	say := func(text string) *a2a.Message { return a2a.NewMessage(a2a.MessageRoleAgent, a2a.TextPart{Text: text}) }
	if part.Text == "hello" {
		return q.Write(ctx, say("echo: hello"))
	}
	if rc.StoredTask == nil {
		if err := q.Write(ctx, a2a.NewSubmittedTask(rc, rc.Message)); err != nil {
			return err
		}
	}
	if err := q.Write(ctx, a2a.NewStatusUpdateEvent(rc, a2a.TaskStateWorking, nil)); err != nil {
		return err
	}
	switch part.Text {
	case "ask":
		return q.Write(ctx, final03(rc, a2a.TaskStateInputRequired, say("Which one?")))
	case "wait":
		// This SDK sends a subscriber nothing until the task's next event.
		for ctx.Err() == nil && q.Write(ctx, a2a.NewStatusUpdateEvent(rc, a2a.TaskStateWorking, nil)) == nil {
			time.Sleep(slowly / 5)
		}
		return nil
	case "slow":
		time.Sleep(slowly)
	}
	first := a2a.NewArtifactEvent(rc, a2a.TextPart{Text: "echo: "})
	last := a2a.NewArtifactUpdateEvent(rc, first.Artifact.ID, a2a.TextPart{Text: part.Text})
	last.LastChunk = true
	for _, e := range []a2a.Event{first, last, final03(rc, a2a.TaskStateCompleted, nil)} {
		if err := q.Write(ctx, e); err != nil {
			return err
		}
	}
	return nil
}

func (script03) Cancel(ctx context.Context, rc *a2asrv.RequestContext, q eventqueue.Queue) error {
	return q.Write(ctx, final03(rc, a2a.TaskStateCanceled, nil))
}

func final03(rc *a2asrv.RequestContext, state a2a.TaskState, m *a2a.Message) a2a.Event {
	e := a2a.NewStatusUpdateEvent(rc, state, m)
	e.Final = true
	return e
}

func (a *Agent) go03Agent() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/rpc", a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(script03{}, a2asrv.WithLogger(slog.New(slog.DiscardHandler)),
		a2asrv.WithPushNotifications(push.NewInMemoryStore(), push.NewHTTPPushSender(nil)))))
	mux.Handle(cardPath, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
		Name: "Echo", Description: "Repeats what it is told.", Version: "1.0.0", ProtocolVersion: "0.3.0",
		URL: a.URL + "/rpc", PreferredTransport: a2a.TransportProtocolJSONRPC,
		Capabilities:      a2a.AgentCapabilities{Streaming: true, PushNotifications: true},
		DefaultInputModes: []string{"text/plain"}, DefaultOutputModes: []string{"text/plain"},
		Skills: []a2a.AgentSkill{{ID: "echo", Name: "Echo", Description: "Repeats a message.", Tags: []string{"test"}}},
	}))
	return mux
}

func (c *Client) go03Client(ctx context.Context) (*a2aclient.Client, error) {
	card, err := agentcard.NewResolver(defaultClient).Resolve(ctx, c.URL)
	if err != nil {
		return nil, err
	}
	meta := a2aclient.CallMeta{}
	if c.Token != "" {
		meta["Authorization"] = []string{"Bearer " + c.Token}
	}
	return a2aclient.NewFromCard(ctx, card, a2aclient.WithDefaultsDisabled(), a2aclient.WithJSONRPCTransport(defaultClient),
		a2aclient.WithInterceptors(a2aclient.NewStaticCallMetaInjector(meta)))
}

func (c *Client) go03Call(ctx context.Context, op string, m Msg, yield func(Event, error) bool) {
	client, err := c.go03Client(ctx)
	if err != nil {
		yield(Event{}, err)
		return
	}
	id := a2a.TaskID(m.TaskID)
	send := &a2a.MessageSendParams{
		Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.TextPart{Text: m.Text}),
		Config:  &a2a.MessageSendConfig{Blocking: new(!m.NoWait)},
	}
	send.Message.TaskID, send.Message.ContextID = id, m.ContextID
	if m.Webhook != "" {
		send.Config.PushConfig = &a2a.PushConfig{URL: m.Webhook, Token: m.WebhookToken}
	}
	each := func(e a2a.Event, err error) bool { return yield(marshalled(e, err)) }
	switch op {
	case "send":
		each(client.SendMessage(ctx, send))
	case "get":
		each(client.GetTask(ctx, &a2a.TaskQueryParams{ID: id}))
	case "cancel":
		each(client.CancelTask(ctx, &a2a.TaskIDParams{ID: id}))
	case "stream":
		client.SendStreamingMessage(ctx, send)(each)
	case "subscribe":
		client.ResubscribeToTask(ctx, &a2a.TaskIDParams{ID: id})(each)
	}
}
