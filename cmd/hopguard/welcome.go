package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/server"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/internal/termtext"
)

// A greeting is what serve prints when it is ready.
type greeting struct {
	PublicURL string   `json:"public_url"`
	Admin     string   `json:"admin"`
	Request   string   `json:"request,omitempty"`
	ReadOnly  []string `json:"read_only,omitempty"` // the tools whose hints `serve --mcp` has taken
	Observed  []string `json:"observed,omitempty"`
}

// welcome says where the proxy is and, for one target, how to call it.
func (a *app) welcome(r server.Running) error {
	cfg := r.Config
	g := greeting{PublicURL: cfg.PublicURL, Admin: r.Admin, Observed: cfg.Observed()}
	var text string
	if cfg.Single {
		g, text = g.single(cfg, r.Agents.All()[0])
	}
	if !cfg.Single && slices.ContainsFunc(r.Agents.All(), func(a *targets.Agent) bool { return a.URL != "" && a.MCP == nil }) {
		text += fmt.Sprintf("hopguard serves each agent at %s/agents/NAME/\n", cfg.PublicURL)
	}
	if !cfg.Single && len(cfg.MCP) > 0 {
		text += fmt.Sprintf("hopguard serves each MCP server at %s/mcp/NAME\n", cfg.PublicURL)
	}
	for _, name := range g.Observed {
		text += fmt.Sprintf("%s is only observed: %s\n", name, whileObserved(cfg.Agents[name]))
	}
	if a.json {
		return a.emit(g)
	}
	_, err := fmt.Fprint(a.stdout, text)
	return err
}

func (g greeting) single(cfg *config.Config, target *targets.Agent) (greeting, string) {
	text := fmt.Sprintf("Public URL: %s\n\n", target.PublicURL)
	if card := target.Card(); card != nil && target.MCP != nil {
		var others []string
		for _, tool := range card.Tools() {
			if tool.SideEffects {
				others = append(others, tool.Name)
			} else {
				g.ReadOnly = append(g.ReadOnly, tool.Name)
			}
		}
		text += fmt.Sprintf("Taken to have no side effects, on the server's own word: %s\n", cmp.Or(strings.Join(g.ReadOnly, ", "), "none"))
		text += fmt.Sprintf("Held for a person once the caller has read a result: %s\n", cmp.Or(strings.Join(others, ", "), "none"))
		text += "To choose for yourself, write a file with 'hopguard init URL'.\n\n"
	}
	request, err := firstRequest(cfg, target)
	g.Request = request
	switch {
	case err != nil:
		return g, text + fmt.Sprintf("There is no request to try: %s\n", termtext.Lines(err.Error()))
	case len(cfg.Issuers) > 0:
		return g, text + fmt.Sprintf("Set TOKEN to an access token from %s for the audience %s, and try:\n\n%s\n\n", cfg.Issuers[0].URL, target.Audience, request)
	}
	return g, text + fmt.Sprintf("Try it from another terminal:\n\n%s\n\n", request)
}

// greetings are the first requests, best first, for the interfaces that curl speaks.
var greetings = []struct{ binding, version, path, body string }{
	{cardverify.JSONRPC, "1.0", "", `{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":{"messageId":%q,"role":"ROLE_USER","parts":[{"text":"hello"}]}}}`},
	{cardverify.JSONRPC, "0.3", "", `{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"message":{"kind":"message","messageId":%q,"role":"user","parts":[{"kind":"text","text":"hello"}]}}}`},
	{cardverify.REST, "1.0", "/message:send", `{"message":{"messageId":%q,"role":"ROLE_USER","parts":[{"text":"hello"}]}}`},
	{cardverify.REST, "0.3", "/v1/message:send", `{"message":{"messageId":%q,"role":"ROLE_USER","content":[{"text":"hello"}]}}`},
}

// firstRequest returns a shell command that calls the agent. It asks for its
// token when it is run, so that no token lands in a log.
func firstRequest(cfg *config.Config, agent *targets.Agent) (string, error) {
	card := agent.Card()
	if card == nil && agent.MCP != nil {
		return "", fmt.Errorf("the server's tools could not be listed: %s\nhopguard keeps trying, and answers 503 meanwhile", agent.Status().Cause)
	}
	if card == nil {
		return "", fmt.Errorf("the agent's card is not verified: %s\nhopguard keeps trying, and answers 503 meanwhile", agent.Status().Cause)
	}
	token, err := tokenSource(cfg, card)
	if err != nil {
		return "", err
	}
	if agent.MCP != nil {
		return strings.Join([]string{
			"  curl -sS " + shellQuote(agent.PublicURL),
			`-H "Authorization: Bearer ` + token + `"`,
			`-H 'Content-Type: application/json' -d '{"jsonrpc":"2.0","id":1,"method":"tools/list"}'`,
		}, " \\\n    "), nil
	}
	type endpoint struct {
		Binding string `json:"protocolBinding"`
		Version string `json:"protocolVersion"`
	}
	var served struct {
		Interfaces []endpoint `json:"supportedInterfaces"`
	}
	body, _ := card.Served(cfg.PublicURL)
	if err := json.Unmarshal(body, &served); err != nil {
		return "", err
	}
	for _, g := range greetings {
		if slices.Contains(served.Interfaces, endpoint{g.binding, g.version}) {
			return strings.Join([]string{
				"  curl -sS " + shellQuote(agent.PublicURL+g.path),
				`-H "Authorization: Bearer ` + token + `"`,
				"-H 'Content-Type: application/json' -H 'A2A-Version: " + g.version + "'",
				"-d " + shellQuote(fmt.Sprintf(g.body, rand.Text())),
			}, " \\\n    "), nil
		}
	}
	return "", errors.New("the agent speaks only gRPC; give a gRPC client the public URL, and a token from 'hopguard token'")
}

// tokenSource returns shell text that expands to a token that the agent accepts.
func tokenSource(cfg *config.Config, card *targets.Card) (string, error) {
	err := card.Admit(targets.Presented{Issuer: cfg.TrustedIssuers()[0]})
	lacking, ok := errors.AsType[*targets.ScopeError](err)
	if err != nil && !ok {
		return "", fmt.Errorf("%w\nrun 'hopguard init URL' to configure its callers in a file", err)
	}
	if len(cfg.Issuers) > 0 {
		return "$TOKEN", nil
	}
	// Under `go run`, hopguard is not on the PATH.
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	command := shellQuote(self) + " token --data " + shellQuote(cfg.Data) + " --sub alice"
	if ok {
		// The card wrote these, and the operator is about to paste them into a shell.
		command += " --scope " + shellQuote(termtext.Safe(lacking.Needed.String()))
	}
	return "$(" + command + ")", nil
}

var shellWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellQuote(s string) string {
	if shellWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
