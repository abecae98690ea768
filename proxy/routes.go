package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/tokens"
)

const (
	agentsPath   = "/agents/"
	pushPath     = "/push/"
	resourcePath = "/.well-known/oauth-protected-resource"
)

// An entry is an address that hopguard listens on.
type entry struct {
	p    *Proxy
	base string         // hopguard's URL for those who come this way
	only *targets.Agent // whose identity.listener it is; nil for the public address
}

// Handler serves the public address, or the identity.listener of the named agent.
func (p *Proxy) Handler(listenerOf string) http.Handler {
	if a := p.Agents.Get(listenerOf); a != nil {
		return entry{p, "http://" + a.Identity.Listener, a}
	}
	return entry{p, p.Config.PublicURL, nil}
}

func (e entry) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &Call{p: e.p, ctx: r.Context(), w: w, r: r, entry: e}
	c.rec.Time = time.Now()
	c.rec.Call = audit.NewID(c.rec.Time)
	w.Header()["Hopguard-Call"] = []string{c.rec.Call}
	if e.p.answerBrowser(w, r) {
		return
	}

	path := e.p.trimPrefix(r.URL.EscapedPath())
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	if reads && e.serveWellKnown(w, path) {
		return
	}
	if secret, ok := strings.CutPrefix(path, pushPath); ok && r.Method == http.MethodPost && !strings.ContainsAny(secret, "/:") {
		c.in = &wire.Request{Binding: wire.REST, Op: notification}
		c.serve(func() error { return c.notified(secret) })
		return
	}

	agent, rest := e.p.route(path)
	c.agent, c.in = agent, wire.Detect(r, rest)
	switch {
	case agent == nil && (c.in.Binding != wire.GRPC || rest != path): // gRPC has no path to spare: its tenant names the agent
		c.serve(func() error { return errNoAgent.because(fmt.Errorf("no agent is at %.100q", r.URL.Path)) })
	case agent != nil && reads && isCardPath(rest):
		c.serveCard()
	default:
		c.serve(c.path)
	}
}

// trimPrefix removes the path of public_url, unless a proxy in front has done so.
func (p *Proxy) trimPrefix(path string) string {
	if rest, ok := strings.CutPrefix(path, p.public.EscapedPath()); ok && (rest == "" || rest[0] == '/') {
		return rest
	}
	return path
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
	if a := p.Agents.Get(name); a != nil && a.URL != "" {
		return a, under[len(name):]
	}
	return nil, under[len(name):]
}

func isCardPath(path string) bool {
	switch path {
	case "", "/", "/.well-known/agent-card.json", "/.well-known/agent.json":
		return true
	}
	return false
}

func (c *Call) serveCard() {
	card := c.agent.Card()
	if card == nil {
		c.serve(func() error { return errNoCard })
		return
	}
	body, etag := card.Served(c.entry.base, c.r.Header.Get("A2A-Version") != "")
	if body == nil {
		c.serve(func() error { return errors.New("the card could not be signed") })
		return
	}
	h := c.w.Header()
	h.Set("Content-Type", "application/json")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "public, max-age=60")
	h.Set("ETag", etag)
	h.Add("Vary", "A2A-Version")
	http.ServeContent(c.w, c.r, "", time.Time{}, bytes.NewReader(body))
}

// serveWellKnown answers for hopguard's keys, its discovery document and each agent's RFC 9728 metadata.
func (e entry) serveWellKnown(w http.ResponseWriter, path string) bool {
	var body []byte
	switch resource, isResource := strings.CutPrefix(path, resourcePath); {
	case path == "/.well-known/jwks.json":
		body = e.p.Keys.JWKS()
	case path == "/.well-known/openid-configuration":
		body = tokens.Discovery(e.p.Config.PublicURL)
	case isResource:
		resource = e.p.trimPrefix(resource)
		a, _ := e.p.route(resource)
		if a == nil {
			return false
		}
		body = a.ResourceMetadata(e.base + resource)
	default:
		return false
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = w.Write(body)
	return true
}

// answerBrowser adds the CORS headers for a listed origin, and answers its
// preflight, which by definition has no credential to authenticate.
func (p *Proxy) answerBrowser(w http.ResponseWriter, r *http.Request) (answered bool) {
	if len(p.Config.CORS.Origins) == 0 {
		return false
	}
	h := w.Header()
	h.Add("Vary", "Origin")
	origin := r.Header.Get("Origin")
	if origin == "" || !slices.Contains(p.Config.CORS.Origins, origin) {
		return false
	}
	h.Set("Access-Control-Allow-Origin", origin)
	if r.Method != http.MethodOptions || r.Header.Get("Access-Control-Request-Method") == "" {
		h.Set("Access-Control-Expose-Headers", "Hopguard-Call, Hopguard-Reason, Hopguard-Trust, WWW-Authenticate, Retry-After, ETag, A2A-Version, A2A-Extensions, X-A2A-Extensions")
		return false
	}
	h.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	h.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	h.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return true
}

// serve runs a path, and sees to it that however it ends, the call is on record and the caller is answered.
func (c *Call) serve(path func() error) {
	span := c.startSpan()
	defer c.giveBack()
	if err := c.recovering(path); err != nil {
		c.refuse(err)
	}
	if c.writer != nil {
		c.writer.Close()
	}
	c.observe(span)
}

// recovering makes a bug a refusal, so that its call still gets an outcome and its authority ends.
func (c *Call) recovering(path func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			c.p.Log.Error("panic", "call", c.rec.Call, "value", v, "stack", string(debug.Stack()))
			err = errors.New("hopguard has a bug; its log has the stack")
		}
	}()
	return path()
}
