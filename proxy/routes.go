package proxy

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/push"
	"github.com/hopguard/hopguard/internal/targets"
)

const agentsPath = "/agents/"

var errNoAgent = call.Refuse(call.NotFound, "there is no agent at this address; an agent's URL ends in /agents/NAME/").WithStatus(http.StatusNotFound)

var errNoServer = call.Refuse(call.NotFound, "there is no MCP server at this address; a server's URL ends in /mcp/NAME, or with `serve --mcp` in /mcp").WithStatus(http.StatusNotFound)

// An entry is an address that hopguard listens on.
type entry struct {
	p        *Proxy
	base     string        // hopguard's URL for those who come this way
	listener *config.Agent // whose identity.listener it is; nil for the public address
}

// Handler serves the public address, or the identity.listener of the named agent.
func (p *Proxy) Handler(listenerOf string) http.Handler {
	if a := p.Config.Agents[listenerOf]; a != nil {
		return entry{p, "http://" + a.Identity.Listener, a}
	}
	return entry{p, p.Config.PublicURL, nil}
}

// An arrival is what is known of a call before anything has been checked.
type arrival struct {
	entry
	id      string
	kind    string // of its record
	time    time.Time
	trace   string      // recorded to help people search; it proves nothing
	headers http.Header // the caller's
}

func (e entry) arrive(headers http.Header) arrival {
	now := time.Now()
	return arrival{entry: e, id: audit.NewID(now), kind: audit.KindCall, time: now, headers: headers}
}

func (e entry) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p, t := e.p, &trail{arrival: e.arrive(r.Header)}
	w.Header()["Hopguard-Call"] = []string{t.id}
	path := p.trimPrefix(r.URL.EscapedPath())
	if e.serveConfirm(w, r, t, path) || p.answerBrowser(w, r) {
		return
	}
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	if reads && e.serveWellKnown(w, path) {
		return
	}
	if secret, ok := strings.CutPrefix(path, push.Path); ok && r.Method == http.MethodPost && !strings.ContainsAny(secret, "/:") {
		p.serveNotification(w, r, t, secret)
		return
	}

	if server, rest, ok := p.routeServer(path); ok {
		e.serveMCP(w, r, t, server, rest)
		return
	}

	agent, rest := p.route(path)
	t.target = targetOf(agent)
	var named *config.Agent
	if agent != nil {
		named = agent.Agent
	}
	exchange := p.a2a.Open(w, r, named, rest, t.id)
	var refusal error
	switch {
	case agent == nil && (!exchange.NamesAgentInBody() || rest != path):
		refusal = errNoAgent.Because(fmt.Errorf("no agent is at %.100q", r.URL.Path))
	case agent != nil && reads && isCardPath(rest):
		refusal = e.serveCard(w, r, t.target.card)
		if refusal == nil {
			return
		}
	}
	p.serveExchange(w, r, t, exchange, refusal)
}

func (e entry) serveMCP(w http.ResponseWriter, r *http.Request, t *trail, server *targets.Agent, rest string) {
	t.target = targetOf(server)
	var named *config.Agent
	if server != nil {
		named = server.Agent
	}
	exchange := e.p.mcp.Open(w, r, named, t.id)
	refusal := exchange.Refusal(e.base, rest)
	if server == nil {
		refusal = errNoServer.Because(fmt.Errorf("no server is at %.100q", r.URL.Path))
	}
	e.p.serveExchange(w, r, t, exchange, refusal)
}

// serveExchange takes a call along the path, unless it has been refused for its address.
func (p *Proxy) serveExchange(w http.ResponseWriter, r *http.Request, t *trail, exchange call.Exchange, refusal error) {
	a := p.newAnswer(w, r, exchange)
	p.serve(r, t, a, func(ctx context.Context) (outcome, error) {
		if refusal != nil {
			p.noteLost(ctx, r, t, exchange)
			return outcome{}, refusal
		}
		result, err := p.path(ctx, t, r, exchange, a)
		if t.slot == nil && needsBody(t, err) {
			p.readForRefusal(r, t, exchange)
		}
		return result, err
	})
}

// trimPrefix removes the path of public_url, unless a proxy in front has done so.
func (p *Proxy) trimPrefix(path string) string {
	if rest, ok := strings.CutPrefix(path, p.public.EscapedPath()); ok && (rest == "" || rest[0] == '/') {
		return rest
	}
	return path
}

// routeServer reports whether a path is for an MCP server. It returns that server, or nil, and the rest of the path.
func (p *Proxy) routeServer(path string) (_ *targets.Agent, rest string, ok bool) {
	rest, ok = strings.CutPrefix(path, config.ServersPath)
	switch {
	case len(p.Config.MCP) == 0 || !ok || rest != "" && rest[0] != '/':
		return nil, "", len(p.served) == 0 && p.Config.Single
	case p.Config.Single:
		return p.Agents.Get(config.SingleServer), rest, true
	}
	name, rest, _ := strings.Cut(strings.TrimPrefix(rest, "/"), "/")
	if a := p.Agents.Get(name); a != nil && a.MCP != nil {
		return a, rest, true
	}
	return nil, "", true
}

// route returns the agent that a path names, or nil, and the rest of the path.
func (p *Proxy) route(path string) (*targets.Agent, string) {
	if p.Config.Single {
		return p.served[0], path
	}
	under, ok := strings.CutPrefix(path, agentsPath)
	if !ok {
		return nil, path
	}
	// Given a URL with no trailing slash, the JS SDK looks for the card one level up.
	if rest := "/" + under; len(p.served) == 1 && under != "" && isCardPath(rest) {
		return p.served[0], rest
	}
	name, _, _ := strings.Cut(under, "/")
	if a := p.Agents.Get(name); a != nil && a.URL != "" && a.MCP == nil {
		return a, under[len(name):]
	}
	return nil, under[len(name):]
}
