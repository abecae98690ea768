package harness

import (
	"bytes"
	"context"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	a2agrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/a2aproject/a2a-go/v2/a2asrv/push"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

const slowly = 500 * time.Millisecond

// script is the behaviour that the package comment describes.
func script(ctx context.Context, ec *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		text := ec.Message.Parts[0].Text()
		say := func(text string) *a2a.Message { return a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart(text)) }
		if text == "hello" {
			yield(say("echo: hello"), nil)
			return
		}
		if ec.StoredTask == nil && !yield(a2a.NewSubmittedTask(ec, ec.Message), nil) {
			return
		}
		if !yield(a2a.NewStatusUpdateEvent(ec, a2a.TaskStateWorking, nil), nil) {
			return
		}
		switch text {
		case "ask":
			yield(a2a.NewStatusUpdateEvent(ec, a2a.TaskStateInputRequired, say("Which one?")), nil)
			return
		case "wait":
			<-ctx.Done()
			return
		case "slow":
			time.Sleep(slowly)
		}
		first := a2a.NewArtifactEvent(ec, a2a.NewTextPart("echo: "))
		last := a2a.NewArtifactUpdateEvent(ec, first.Artifact.ID, a2a.NewTextPart(text))
		last.LastChunk = true
		_ = yield(first, nil) && yield(last, nil) && yield(a2a.NewStatusUpdateEvent(ec, a2a.TaskStateCompleted, nil), nil)
	}
}

func (a *Agent) goAgent(compat bool) http.Handler {
	a.Execute(script)
	card := &a2a.AgentCard{
		Name: "Echo", Description: "Repeats what it is told.", Version: "1.0.0",
		Capabilities:      a2a.AgentCapabilities{Streaming: true, PushNotifications: true, ExtendedAgentCard: true},
		DefaultInputModes: []string{"text/plain"}, DefaultOutputModes: []string{"text/plain"},
		Skills: []a2a.AgentSkill{{ID: "echo", Name: "Echo", Description: "Repeats a message.", Tags: []string{"test"}}},
		SupportedInterfaces: []*a2a.AgentInterface{
			a2a.NewAgentInterface(a.URL+"/rpc", a2a.TransportProtocolJSONRPC),
			a2a.NewAgentInterface(a.URL+"/rest", a2a.TransportProtocolHTTPJSON),
			a2a.NewAgentInterface(a.addr, a2a.TransportProtocolGRPC),
		},
	}
	executor := a2asrv.AgentExecutorFunc(func(ctx context.Context, ec *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
		a.mu.Lock()
		script := a.script
		a.mu.Unlock()
		return script.Execute(ctx, ec)
	})
	handler := a2asrv.NewHandler(executor, a2asrv.WithLogger(slog.New(slog.DiscardHandler)), a2asrv.WithExtendedAgentCard(card),
		a2asrv.WithPushNotifications(push.NewInMemoryStore(), push.NewHTTPPushSender(&push.HTTPSenderConfig{AllowPrivateNetworks: true})))
	rpc, grpcServer := a2asrv.NewJSONRPCHandler(handler), grpc.NewServer()
	a2agrpc.NewHandler(handler).RegisterWith(grpcServer)

	mux := http.NewServeMux()
	mux.Handle("/lf.a2a.v1.A2AService/", grpcServer)
	mux.Handle("/rest/", http.StripPrefix("/rest", a2asrv.NewRESTHandler(handler)))
	if !compat {
		mux.Handle("/rpc", rpc)
		mux.Handle(cardPath, a2asrv.NewStaticAgentCardHandler(card))
		return mux
	}
	card.SupportedInterfaces = append(card.SupportedInterfaces,
		&a2a.AgentInterface{URL: a.URL + "/rpc", ProtocolBinding: a2a.TransportProtocolJSONRPC, ProtocolVersion: a2av0.Version},
		&a2a.AgentInterface{URL: a.URL + "/rest", ProtocolBinding: a2a.TransportProtocolHTTPJSON, ProtocolVersion: a2av0.Version})
	mux.Handle(cardPath, a2asrv.NewAgentCardHandler(a2av0.NewStaticAgentCardProducer(card)))
	mux.Handle("/rest/v1/", http.StripPrefix("/rest", a2av0.NewRESTHandler(handler)))
	// JSON-RPC answers at every other path, so that a test's own card may name any.
	rpc03 := a2av0.NewJSONRPCHandler(handler)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the recorder has put it in memory
		r.Body = io.NopCloser(bytes.NewReader(body))
		if strings.Contains(JSON(body).Str("method"), "/") {
			rpc03.ServeHTTP(w, r)
		} else {
			rpc.ServeHTTP(w, r)
		}
	})
	return mux
}

// Go returns the client of a2a-go v2 that a Go1 or Go1Compat Client stands for,
// for the operations that Client lacks. The caller destroys it.
func (c *Client) Go(ctx context.Context) (*a2aclient.Client, error) {
	resolver := agentcard.NewResolver(defaultClient)
	options := []a2aclient.FactoryOption{
		a2aclient.WithDefaultsDisabled(),
		a2aclient.WithCallInterceptors(bearer{token: c.Token}),
	}
	switch {
	case c.SDK == Go1Compat && c.Binding == REST:
		options = append(options, a2av0.WithRESTTransport(a2av0.RESTTransportConfig{Client: defaultClient}))
	case c.SDK == Go1Compat:
		options = append(options, a2av0.WithJSONRPCTransport(a2av0.JSONRPCTransportConfig{Client: defaultClient}))
	case c.Binding == REST:
		options = append(options, a2aclient.WithRESTTransport(defaultClient))
	case c.Binding == GRPC:
		options = append(options, a2agrpc.WithGRPCTransport(grpc.WithTransportCredentials(insecure.NewCredentials())))
	default:
		options = append(options, a2aclient.WithJSONRPCTransport(defaultClient))
	}
	if c.SDK == Go1Compat {
		resolver.CardParser = a2av0.NewAgentCardParser()
	}
	card, err := resolver.Resolve(ctx, c.URL)
	if err != nil {
		return nil, err
	}
	return a2aclient.NewFromCard(ctx, card, options...)
}

type bearer struct {
	a2aclient.PassthroughInterceptor
	token string
}

func (b bearer) Before(ctx context.Context, req *a2aclient.Request) (context.Context, any, error) {
	if b.token != "" {
		req.ServiceParams.Append("Authorization", "Bearer "+b.token)
	}
	return ctx, nil, nil
}

func (c *Client) goCall(ctx context.Context, op string, m Msg, yield func(Event, error) bool) {
	client, err := c.Go(ctx)
	if err != nil {
		yield(Event{}, err)
		return
	}
	defer client.Destroy() //nolint:errcheck // the call is over
	id := a2a.TaskID(m.TaskID)
	send := &a2a.SendMessageRequest{
		Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(m.Text)),
		Config:  &a2a.SendMessageConfig{ReturnImmediately: m.NoWait},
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
		each(client.GetTask(ctx, &a2a.GetTaskRequest{ID: id}))
	case "cancel":
		each(client.CancelTask(ctx, &a2a.CancelTaskRequest{ID: id}))
	case "stream":
		client.SendStreamingMessage(ctx, send)(each)
	case "subscribe":
		client.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: id})(each)
	}
}
