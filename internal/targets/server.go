package targets

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/time/rate"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/internal/stdio"
	"github.com/hopguard/hopguard/tokens"
)

// This file is the way to an MCP server. Its tools are pinned as an agent's card is: see tools.go.

// stdioTimeout is FetchTimeout for a program, which may have to download itself first.
const stdioTimeout = 2 * time.Minute

// A server is what a reload keeps of an MCP server.
type server struct {
	pool *stdio.Pool // nil unless it is on stdio
	// stale asks for a refresh. Callers can cause one, so they are spaced out.
	stale   chan struct{}
	spacing *rate.Limiter

	mu      sync.Mutex
	changed chan struct{}
	unknown map[string]jsontext.Value // tools that it has listed to callers since the last refresh
}

// maxUnknown bounds the tools that wait to be accepted because a caller was listed them.
const maxUnknown = 1000

// Stale implements mcp.Watcher.
func (s *server) Stale(unknown map[string]jsontext.Value) {
	const maxDefinition = 64 << 10
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, definition := range unknown {
		if len(s.unknown) < maxUnknown && len(definition) <= maxDefinition {
			s.unknown[name] = definition
		}
	}
	select {
	case s.stale <- struct{}{}:
	default:
	}
}

func (s *server) takeUnknown() map[string]jsontext.Value {
	s.mu.Lock()
	defer s.mu.Unlock()
	unknown := s.unknown
	s.unknown = map[string]jsontext.Value{}
	return unknown
}

// Changed implements mcp.Watcher.
func (s *server) Changed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed
}

func (s *server) announce() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.changed = make(chan struct{})
}

// serve sets up the way to a server. It keeps the processes of old, which may be nil, if they are the same program.
func (a *Agent) serve(old *Agent) (err error) {
	a.server = &server{stale: make(chan struct{}, 1), spacing: rate.NewLimiter(rate.Every(time.Minute), 1), changed: make(chan struct{}), unknown: map[string]jsontext.Value{}}
	switch {
	case old != nil && old.MCP != nil && old.URL == a.URL && sameProgram(old.MCP, a.MCP):
		a.server = old.server
	case a.MCP.Stdio():
		a.server.pool, err = stdio.New(a.MCP, a.set.log.With("server", a.Name))
	}
	if err != nil {
		return err
	}
	if pool := a.server.pool; pool != nil {
		pool.Set(a.set.cfg.Limits, a.set.cleaner())
		a.Upstream = &Upstream{web: pool, streams: pool, limits: a.set.cfg.Limits}
		return nil
	}
	a.Upstream, err = NewUpstream(a.Agent, a.set.cfg.Limits, nil)
	return err
}

func sameProgram(a, b *config.Server) bool {
	return slices.Equal(a.Command, b.Command) && reflect.DeepEqual(a.Env, b.Env) && a.User == b.User
}

// Retire ends the processes of the servers that next, which may be nil, does not go on with.
func (s *Set) Retire(next *Set) {
	var pools sync.WaitGroup
	defer pools.Wait()
	for _, a := range s.all {
		kept := next != nil && next.Get(a.Name) != nil && next.Get(a.Name).server == a.server
		if a.server != nil && a.server.pool != nil && !kept {
			pools.Go(a.server.pool.Retire)
		}
	}
}

// Visitor returns the way to ask a server things with a credential, which may be nil.
func (u *Upstream) Visitor(c *config.Agent, credential cardverify.Credential) mcp.Visitor {
	return mcp.Visitor{Server: c, Limits: u.limits, RoundTrip: func(r *http.Request) (*http.Response, error) {
		r.Header.Set("User-Agent", "hopguard")
		if credential != nil {
			credential(r)
		}
		return u.web.RoundTrip(r)
	}}
}

// visitor has a credential of hopguard's own. If that is minted, it has the scopes, and is for user unless that is "".
func (a *Agent) visitor(ctx context.Context, user string, scopes []string) (mcp.Visitor, error) {
	var token string
	var err error
	switch a.Credential.Mode {
	case config.NoCredential:
		return a.Visitor(a.Agent, nil), nil
	case config.Static:
		token = a.Credential.Value
	case config.ClientCredentials:
		token, err = a.clientToken(ctx)
	case config.Exchange:
		token, err = a.exchangeClientToken(ctx)
	default:
		m := a.mint()
		m.Sub = user
		token, err = ownToken(a.set.keys.Keyring, m, scopes)
	}
	var scheme cardverify.Scheme
	if header := a.Credential.Header; header != "" {
		scheme = cardverify.Scheme{In: "header", Param: header}
	}
	return a.Visitor(a.Agent, func(r *http.Request) {
		present(r, scheme, token)
		if a.Headers.Subject != "" && user != "" {
			r.Header.Set(a.Headers.Subject, user)
		}
	}), err
}

var errUsersOnly = errors.New("the server lists its tools only to users, and hopguard has no token of its own that it takes")

// survey asks with every tool's scopes, since a server may list only what its caller could call.
func (a *Agent) survey(ctx context.Context) (mcp.Definitions, mcp.Offer, error) {
	timeout := FetchTimeout
	if a.MCP.Stdio() {
		timeout = stdioTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	visitor, err := a.visitor(ctx, "", a.scopesFor(a.Name))
	exchanges := a.Credential.Mode == config.Exchange
	switch {
	case err != nil && exchanges: // many issuers give an exchange's client no token of its own
		visitor = a.Visitor(a.Agent, nil)
	case err != nil:
		return mcp.Definitions{}, mcp.Offer{}, err
	}
	definitions, offer, err := visitor.Survey(ctx)
	if errors.Is(err, call.ErrCredential) && exchanges {
		return definitions, offer, errUsersOnly
	}
	if errors.Is(err, call.ErrCredential) {
		advice := "check the values under `credential`"
		if a.Credential.Mode == config.Minted {
			advice = "have it trust " + a.set.cfg.PublicURL + tokens.JWKSPath + ", or set `credential.mode` to static, client_credentials or exchange"
		}
		err = fmt.Errorf("the server rejects hopguard's credential (%w): %s", err, advice)
	}
	return definitions, offer, err
}

// EndLink tells a link's server that it is over.
func (s *Set) EndLink(ctx context.Context, link *mcp.Link) {
	a := s.Get(link.Server)
	if a == nil || a.MCP == nil || a.Card() == nil {
		return
	}
	if visitor, err := a.visitor(ctx, link.User, a.Requires); err == nil { // the server also ends it by itself, in time
		visitor.End(ctx, a.Card().Catalog.Offer, link)
	}
}

// scopesFor returns the scopes that go with a target, or with one tool, by the configuration.
func (a *Agent) scopesFor(ref string) []string {
	scopes := slices.Concat(a.Requires, a.Uses)
	if a.MCP == nil {
		return scopes
	}
	if _, tool := config.SplitRef(ref); tool != "" {
		return append(scopes, a.MCP.Tool(tool).Requires...)
	}
	for _, tool := range a.MCP.Tools {
		if !tool.Hidden {
			scopes = append(scopes, tool.Requires...)
		}
	}
	return scopes
}

// unknownTools names those that the configuration speaks of and the server lacks.
// A slip in a tool's name would leave the real tool without its `requires` or `hidden`.
func (a *Agent) unknownTools(catalog *mcp.Catalog) (warnings []string) {
	named := map[string]bool{}
	note := func(refs []string) {
		for _, ref := range refs {
			if target, tool := config.SplitRef(ref); target == a.Name && tool != "" {
				named[tool] = true
			}
		}
	}
	for tool := range a.MCP.Tools {
		named[tool] = true
	}
	for _, other := range a.set.cfg.Agents {
		note(slices.Concat(other.MayCall, other.Trusts, other.Unfenced))
	}
	for _, other := range a.set.cfg.MCP {
		for _, tool := range other.Tools {
			note(tool.Trusts)
		}
	}
	for _, tool := range slices.Sorted(maps.Keys(named)) {
		if catalog.Has(tool) {
			continue
		}
		warning := fmt.Sprintf("the configuration names the tool %q, which is not among the server's accepted tools", tool)
		if tools := catalog.Tools(); len(tools) > 0 {
			warning += fmt.Sprintf("; did you mean %q?", config.Nearest(tool, tools))
		}
		warnings = append(warnings, warning)
	}
	if len(catalog.Skipped) > 0 {
		warnings = append(warnings, fmt.Sprintf("tools with spaces or odd characters in their names, or larger than limits.card, are not served: %q", strings.Join(catalog.Skipped, ", ")))
	}
	return warnings
}
