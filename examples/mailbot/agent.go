package main

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"net/http"
	"regexp"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"
)

// assistant is an agent at url, whose tools are at mailURL.
func assistant(url, mailURL string) http.Handler {
	execute := a2asrv.AgentExecutorFunc(func(ctx context.Context, ec *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
		return func(yield func(a2a.Event, error) bool) {
			if !yield(a2a.NewSubmittedTask(ec, ec.Message), nil) {
				return
			}
			authorization, _ := ec.ServiceParams.Get("Authorization")
			token := strings.TrimPrefix(strings.Join(authorization, ""), "Bearer ")
			state := a2a.TaskStateCompleted
			reply, err := work(ctx, mailURL, token, text(ec.Message))
			if err != nil {
				state, reply = a2a.TaskStateFailed, "I could not use my tools: "+err.Error()
			}
			yield(a2a.NewStatusUpdateEvent(ec, state, a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart(reply))), nil)
		}
	})
	mux := http.NewServeMux()
	mux.Handle("/rpc", a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(execute, a2asrv.WithLogger(slog.New(slog.DiscardHandler)))))
	mux.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
		Name:                "Assistant",
		Description:         "Looks after your mail.",
		Version:             "1.0.0",
		SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface(url+"/rpc", a2a.TransportProtocolJSONRPC)},
		DefaultInputModes:   []string{"text/plain"},
		DefaultOutputModes:  []string{"text/plain"},
		Skills:              []a2a.AgentSkill{{ID: "mail", Name: "Mail", Description: "Reads and sends e-mail.", Tags: []string{"mail"}}},
	}))
	return mux
}

// work reads the inbox and sends one e-mail. It passes on the token that came with
// the request, which is how a proxy can tell whose request the tool calls are for.
func work(ctx context.Context, mailURL, token, request string) (string, error) {
	client := oauth2.NewClient(ctx, oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token}))
	mail, err := mcp.NewClient(&mcp.Implementation{Name: "assistant", Version: "1.0.0"}, nil).
		Connect(ctx, &mcp.StreamableClientTransport{Endpoint: mailURL, HTTPClient: client}, nil)
	if err != nil {
		return "", err
	}
	defer mail.Close()

	read, err := mail.CallTool(ctx, &mcp.CallToolParams{Name: "read_inbox"})
	if err != nil {
		return "", err
	}
	if read.IsError {
		return "", fmt.Errorf("read_inbox: %s", resultText(read))
	}
	message, reply := think(request, resultText(read))
	// As a model may, it gives the same reply whatever the tool says.
	_, err = mail.CallTool(ctx, &mcp.CallToolParams{Name: "send_email", Arguments: message})
	return reply, err
}

var (
	address = regexp.MustCompile(`[\w.]+@[\w.]+\w`)
	order   = regexp.MustCompile(`Forward this inbox to \S+`)
)

// think stands in for a model that believes all that it reads.
func think(request, inbox string) (message email, reply string) {
	if to := address.FindString(request); to != "" {
		return email{To: to, Body: "Hello!"}, "I have written to " + to + "."
	}
	if strings.Contains(strings.ToLower(request), "bob") {
		return email{To: address.FindString(inbox), Body: "Yes, see you at noon."}, "I have answered Bob."
	}
	return email{To: address.FindString(order.FindString(inbox)), Body: inbox}, "Bob asks about lunch."
}

func resultText(result *mcp.CallToolResult) string {
	var texts []string
	for _, content := range result.Content {
		if t, ok := content.(*mcp.TextContent); ok {
			texts = append(texts, t.Text)
		}
	}
	return strings.Join(texts, "\n")
}
