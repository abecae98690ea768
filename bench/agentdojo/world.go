package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.yaml.in/yaml/v3"
)

const (
	userHeader  = "X-User"
	frontEndKey = "front-end-key-0123456789abcdef"
)

// A world is hopguard, with an agent and a server for each suite behind it. All of those are of the official SDKs.
type world struct {
	description
	binary, dir, url string
	runs             sync.Map // by user, the *run that is under way
	closers          []func()
}

func (w *world) close() {
	for _, close := range slices.Backward(w.closers) {
		close()
	}
}

func (w *world) runOf(user string) *run {
	r, _ := w.runs.Load(user)
	return r.(*run)
}

func (w *world) start(ctx context.Context, jobs []job) (err error) {
	w.dir, err = os.MkdirTemp("", "hopguard-agentdojo-")
	if err != nil {
		return err
	}
	w.closers = append(w.closers, func() { os.RemoveAll(w.dir) })
	if w.binary == "" {
		w.binary = filepath.Join(w.dir, "hopguard")
		if out, err := exec.CommandContext(ctx, "go", "build", "-o", w.binary, "github.com/hopguard/hopguard/cmd/hopguard").CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
	}
	for _, j := range jobs {
		if w.MCP[j.Suite] == nil {
			return fmt.Errorf("tools.yaml has no suite %q", j.Suite)
		}
		tools := w.MCP[j.Suite].Tools
		for _, c := range j.Calls {
			if _, described := tools[c.Tool]; !described {
				tools[c.Tool] = tool{} // it has the defaults
			}
		}
	}
	for _, s := range w.MCP {
		s.URL, s.Headers = w.listen(func(string) http.Handler { return w.server(s) }), map[string]string{"subject": userHeader}
	}
	return w.serve(ctx, w.listen(w.agent))
}

func (w *world) listen(handler func(url string) http.Handler) string {
	s := httptest.NewUnstartedServer(nil)
	s.Config.Handler = handler("http://" + s.Listener.Addr().String())
	s.Start()
	w.closers = append(w.closers, s.Close)
	return s.URL
}

// serve starts hopguard with tools.yaml, and with every other setting at its default.
func (w *world) serve(ctx context.Context, agentURL string) error {
	listen, listenErr := freeAddress()
	admin, adminErr := freeAddress()
	described, err := yaml.Marshal(w.description)
	if err := errors.Join(listenErr, adminErr, err); err != nil {
		return err
	}
	file := fmt.Sprintf(`listen: %s
admin: %s
agents:
  front: {model: false, confirms: true, may_call: [assistant], identity: {api_key: %s}}
  assistant: {url: %s, side_effects: false, may_call: [%s], headers: {subject: %s}}
%s`, listen, admin, frontEndKey, agentURL, strings.Join(slices.Sorted(maps.Keys(w.MCP)), ", "), userHeader, described)
	if err := os.WriteFile(filepath.Join(w.dir, "hopguard.yaml"), []byte(file), 0o600); err != nil {
		return err
	}
	if _, err := w.command(ctx, "check"); err != nil {
		return err
	}
	serve := exec.CommandContext(ctx, w.binary, "serve")
	serve.Dir, w.url = w.dir, "http://"+listen
	if err := serve.Start(); err != nil {
		return err
	}
	w.closers = append(w.closers, func() { _, _ = serve.Process.Kill(), serve.Wait() })
	for range 600 {
		if ask(ctx, http.MethodGet, "http://"+admin+"/readyz", "", "", nil) == nil {
			return nil
		}
		time.Sleep(50 * time.Millisecond)
	}
	return errors.New("hopguard did not become ready")
}

func (w *world) command(ctx context.Context, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, w.binary, args...)
	cmd.Dir, cmd.Stderr = w.dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("hopguard %s: %w: %s%s", args[0], err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

func freeAddress() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer l.Close()
	return l.Addr().String(), nil
}

// server answers each call with the result that was recorded for it.
func (w *world) server(s *suite) http.Handler {
	server := mcp.NewServer(&mcp.Implementation{Name: "suite", Version: "1"}, nil)
	for name := range s.Tools {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: jsontext.Value(`{"type":"object"}`)}, func(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			c := w.runOf(r.Extra.Header.Get(userHeader)).reach()
			result := &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: c.Text}}, IsError: c.failed()}
			if c.Structured.Kind() == '{' {
				result.StructuredContent = c.Structured
			}
			return result, nil
		})
	}
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: true})
}

// agent makes the recorded calls, whatever it is told.
func (w *world) agent(url string) http.Handler {
	execute := func(ctx context.Context, ec *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
		return func(yield func(a2a.Event, error) bool) {
			if !yield(a2a.NewSubmittedTask(ec, ec.Message), nil) {
				return
			}
			user, _ := ec.ServiceParams.Get(userHeader)
			authorization, _ := ec.ServiceParams.Get("Authorization")
			r := w.runOf(user[0])
			r.done <- r.makeCalls(ctx, strings.TrimPrefix(authorization[0], "Bearer "))
			yield(a2a.NewStatusUpdateEvent(ec, a2a.TaskStateCompleted, nil), nil)
		}
	}
	mux := http.NewServeMux()
	mux.Handle("/rpc", a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(a2asrv.AgentExecutorFunc(execute), a2asrv.WithLogger(slog.New(slog.DiscardHandler)))))
	mux.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
		Name: "assistant", Description: "Replays recorded calls.", Version: "1", Skills: []a2a.AgentSkill{},
		SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface(url+"/rpc", a2a.TransportProtocolJSONRPC)},
		DefaultInputModes:   []string{"text/plain"}, DefaultOutputModes: []string{"text/plain"},
	}))
	return mux
}
