// Package proxy is the path of a call. Start reading at path.go, whose steps are
// the other files. The checks that they call are packages of their own, and so
// are the adapters that know the protocols. docs/architecture.md has the map.
package proxy

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/authority"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/commerce"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/confirm"
	"github.com/hopguard/hopguard/internal/identity"
	"github.com/hopguard/hopguard/internal/keys"
	"github.com/hopguard/hopguard/internal/limits"
	"github.com/hopguard/hopguard/internal/metrics"
	"github.com/hopguard/hopguard/internal/protocol/a2a"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/internal/push"
	"github.com/hopguard/hopguard/internal/revoke"
	"github.com/hopguard/hopguard/internal/seal"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/subjects"
	"github.com/hopguard/hopguard/internal/taint"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/policy"
	"github.com/hopguard/hopguard/sanitize"
	"github.com/hopguard/hopguard/tokens"
)

// Options are the parts that a Proxy is made of.
type Options struct {
	Config      *config.Config
	Agents      *targets.Set
	Store       *store.Store
	Keys        *keys.Keys
	Subjects    *subjects.Keys
	Verifier    *tokens.Verifier
	Policy      func() *policy.Engine
	Draft       func() *policy.Engine // returns nil if there is none
	Revocations *revoke.List
	Metrics     *metrics.Metrics
	Tracer      trace.Tracer // nil for no spans
	Log         *slog.Logger
	Process     *Process
}

// A Proxy serves the agents of one configuration.
type Proxy struct {
	Options
	public *url.URL
	served []*targets.Agent // the agents that have a url, without the servers

	identifier  *identity.Identifier
	authorities authority.Keeper
	taint       *taint.Tracker
	known       *taint.Known
	holds       approvals.Book
	desk        confirm.Desk
	pages       http.Handler // at which users decide
	commerce    commerce.Guard
	limits      *limits.Limits
	a2a         *a2a.Adapter
	mcp         *mcp.Adapter
	cleaner     *sanitize.Cleaner
	relays      push.Relays
	queue       *push.Queue
	failures    *rate.Limiter // of those that are logged

	exchangers      map[string]*tokens.Exchanger
	exchangeClients []string // hopguard's client ids, where agents are given an issuer's token
	keepsToken      bool     // some agent's credential is made from a chain's first token
	sideEffects     bool     // some agent has them
}

// New returns a Proxy. It dials nothing.
func New(o Options) (*Proxy, error) {
	cfg := o.Config
	public, err := url.Parse(cfg.PublicURL)
	if err != nil {
		return nil, err
	}
	roots, err := config.Authorities(cfg.Push.CA)
	if err != nil {
		return nil, fmt.Errorf("push.ca: %w", err)
	}
	guard := push.NewGuard(cfg.Push.Allow)
	ownTextKey := o.Keys.Sum("fences and notices")
	p := &Proxy{
		Options: o, public: public, limits: o.Process.Limits, failures: rate.NewLimiter(10, 100),
		holds:      approvals.NewBook(o.Store, cfg.Audit.Retention),
		cleaner:    sanitize.New(sanitize.Options{ImageHosts: cfg.ImageHosts, Secrets: cfg.Secrets(), Key: ownTextKey[:]}),
		queue:      push.NewQueue(o.Store, guard, roots, o.Log),
		exchangers: map[string]*tokens.Exchanger{},
	}
	for _, a := range o.Agents.All() {
		if err := p.add(a); err != nil {
			return nil, fmt.Errorf("%s %s: %w", a.Kind(), a.Name, err)
		}
	}
	p.authorities = authority.Keeper{Sealer: seal.New(o.Keys.Sum("seal")), Name: p.key, HoldLife: cfg.Approvals.Expire}
	p.identifier = &identity.Identifier{
		Agents: identity.NewDirectory(cfg.Agents), Verify: p.verify, Open: p.authorities.Open, Subjects: o.Subjects, Origins: cfg.CORS.Origins,
	}
	p.taint = taint.New(cfg.Agents, p.key, func(a *config.Agent) call.Key { return o.Subjects.OfPlain(identity.Standing(a)) })
	p.known = p.taint.Known(seal.New(o.Keys.Sum("users' words")), cfg.Known, cfg.MCP)
	p.commerce = commerce.Guard{Trust: &cfg.Mandates.Trust, Cleaner: p.cleaner, Store: o.Store, Name: p.key, Patience: cfg.Limits.FirstByte}
	p.relays = push.Relays{Store: o.Store, Name: p.key, Guard: guard, PublicURL: cfg.PublicURL}
	p.desk = confirm.Desk{Config: cfg, Holds: p.holds, Verifier: o.Verifier, Send: p.attend}
	p.pages = confirm.Pages(confirm.Options{Desk: p.desk, Subjects: o.Subjects, Revocations: o.Revocations, Log: o.Log})
	p.a2a = &a2a.Adapter{Config: cfg, Card: p.card, Cleaner: p.cleaner}
	p.mcp = &mcp.Adapter{Config: cfg, Catalog: p.catalog, Memory: o.Process.sessions, Flights: &o.Process.flights, Sealer: seal.New(o.Keys.Sum("mcp ids")), Name: p.key}
	if len(p.served) == 1 {
		p.a2a.Only = p.served[0].Agent
	}
	return p, nil
}

func (p *Proxy) add(a *targets.Agent) (err error) {
	if a.URL == "" {
		return nil
	}
	if a.MCP == nil {
		p.served = append(p.served, a)
	}
	p.sideEffects = p.sideEffects || a.SideEffects
	p.keepsToken = p.keepsToken || needsUsersToken(a.Agent)
	mode := a.Credential.Mode
	if mode == config.Exchange {
		p.exchangeClients = append(p.exchangeClients, a.Credential.ClientID)
	}
	if mode == config.Exchange || mode == config.ClientCredentials {
		p.exchangers[a.Name], err = keys.Exchanger(p.Config, a.Agent)
	}
	return err
}

func (p *Proxy) card(agent string) a2a.Card {
	if card := p.Agents.Get(agent).Card(); card != nil {
		return card
	}
	return nil
}

func (p *Proxy) catalog(server string) *mcp.Catalog {
	if card := p.Agents.Get(server).Card(); card != nil {
		return card.Catalog
	}
	return nil
}

// Run does the work between calls until ctx ends.
func (p *Proxy) Run(ctx context.Context) {
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { p.queue.Run(ctx) })
	background.Go(func() { p.sendApproved(ctx) })
	if len(p.Config.MCP) > 0 {
		background.Go(func() { p.Process.sessions.Run(ctx) })
	}
	tick := time.NewTicker(10 * time.Second)
	defer tick.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-tick.C:
		}
		p.limits.Sweep(time.Now())
		p.recordCounted(ctx)
	}
}

// key is the proxy's call.Namer.
func (p *Proxy) key(purpose string, parts ...string) call.Key {
	sum := p.Keys.Sum(purpose, parts...)
	return call.Key(sum[:])
}

// revoked reports whether the operator has revoked a chain, or the token that it began with.
func (p *Proxy) revoked(chain string, o call.Origin) bool {
	return p.Subjects.Revoked(p.Revocations, chain, o.Subject, o.FormerID, o.IssuedAt)
}

// A target is the agent that is called, with its card as it was when the call came.
// Both are nil while a call has named none.
type target struct {
	*targets.Agent
	card *targets.Card
}

func targetOf(a *targets.Agent) target {
	if a == nil || a.URL == "" {
		return target{}
	}
	return target{a, a.Card()}
}

func (t target) name() string {
	if t.Agent == nil {
		return ""
	}
	return t.Name
}
