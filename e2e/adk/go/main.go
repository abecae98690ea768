// This is an orchestrator of adk-go, for the end-to-end tests. It is a module of
// its own, so that hopguard does not depend on ADK.
//
//	orchestrator tool|sub-agent MODEL_URL HOPGUARD_URL
//
// It prints its URL, and exits when its standard input closes.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"log"
	"net"
	"net/http"
	"os"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"google.golang.org/adk/v2/agent"
	"google.golang.org/adk/v2/agent/llmagent"
	"google.golang.org/adk/v2/agent/remoteagent/v2"
	"google.golang.org/adk/v2/model"
	"google.golang.org/adk/v2/runner"
	"google.golang.org/adk/v2/server/adka2a/v2"
	"google.golang.org/adk/v2/session"
	"google.golang.org/adk/v2/tool/agenttool"
	"google.golang.org/genai"
)

// A scripted model is the URL of a server that is posted the conversation, and answers with one part.
type scripted string

func (scripted) Name() string { return "scripted" }

func (s scripted) GenerateContent(_ context.Context, request *model.LLMRequest, _ bool) iter.Seq2[*model.LLMResponse, error] {
	return func(yield func(*model.LLMResponse, error) bool) {
		reply := must(http.Post(string(s), "application/json", bytes.NewReader(must(json.Marshal(request.Contents)))))
		defer reply.Body.Close()
		part := new(genai.Part)
		err := json.NewDecoder(reply.Body).Decode(part)
		yield(&model.LLMResponse{Content: genai.NewContentFromParts([]*genai.Part{part}, genai.RoleModel)}, err)
	}
}

// forwarding is all that hopguard asks of an agent: it sends on the token that came with its task.
type forwarding struct{}

func (forwarding) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if incoming, ok := a2asrv.CallContextFrom(r.Context()); ok {
		r.Header["Authorization"], _ = incoming.ServiceParams().Get("Authorization")
	}
	return http.DefaultTransport.RoundTrip(r)
}

func orchestrator(use, modelURL, hopguard string) agent.Agent {
	config := llmagent.Config{Name: "travel", Description: "Books trips", Model: scripted(modelURL)}
	clients := a2aclient.NewFactory(a2aclient.WithJSONRPCTransport(&http.Client{Transport: forwarding{}}))
	for _, name := range []string{"hotels", "payments"} {
		remote := must(remoteagent.NewA2A(remoteagent.A2AConfig{
			Name: name, Description: name,
			AgentCardProvider: remoteagent.NewAgentCardProvider(hopguard + "/agents/" + name + "/"),
			ClientProvider:    remoteagent.NewA2AClientProvider(clients),
		}))
		if use == "tool" {
			config.Tools = append(config.Tools, agenttool.New(remote, nil))
		} else {
			config.SubAgents = append(config.SubAgents, remote)
		}
	}
	return must(llmagent.New(config))
}

func main() {
	travel := orchestrator(os.Args[1], os.Args[2], os.Args[3])
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	url := "http://" + listener.Addr().String()
	http.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
		Name: travel.Name(), Description: travel.Description(), Version: "1.0.0", Skills: adka2a.BuildAgentSkills(travel),
		SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface(url+"/invoke", a2a.TransportProtocolJSONRPC)},
		DefaultInputModes:   []string{"text/plain"}, DefaultOutputModes: []string{"text/plain"},
		Capabilities: a2a.AgentCapabilities{Streaming: true},
	}))
	http.Handle("/invoke", a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(adka2a.NewExecutor(adka2a.ExecutorConfig{
		RunnerConfig: runner.Config{AppName: travel.Name(), Agent: travel, SessionService: session.InMemoryService()},
	}))))
	go func() { log.Fatal(http.Serve(listener, nil)) }()
	fmt.Println(url)
	must(io.Copy(io.Discard, os.Stdin))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
