// Package proxy is the path of a call. Start reading at path.go: every other file is one of its steps.
package proxy

import (
	"context"
	"crypto/cipher"
	"fmt"
	"log/slog"
	"net/url"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
	"golang.org/x/crypto/chacha20poly1305"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/keys"
	"github.com/hopguard/hopguard/internal/metrics"
	"github.com/hopguard/hopguard/internal/push"
	"github.com/hopguard/hopguard/internal/revoke"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/subjects"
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
	Revocations *revoke.List
	Metrics     *metrics.Metrics
	Tracer      trace.Tracer // nil for no spans
	Log         *slog.Logger
	Previous    *Proxy // the one that this replaces, whose subjects stay within their limits
}

// A Proxy serves the agents of one configuration.
type Proxy struct {
	Options
	public     *url.URL
	served     []*targets.Agent // those with a url
	identities identities
	exchangers map[string]*tokens.Exchanger
	sealer     cipher.AEAD
	cleaner    *sanitize.Cleaner
	limits     *limits
	guard      push.Guard
	queue      *push.Queue

	exchangeClients []string // hopguard's client ids, where agents are given an issuer's token
	keepsToken      bool     // some agent's credential is made from a chain's first token
	sideEffects     bool     // some agent has them
}

// New returns a Proxy. It dials nothing.
func New(o Options) (*Proxy, error) {
	p := &Proxy{Options: o, exchangers: map[string]*tokens.Exchanger{}, guard: push.NewGuard(o.Config.Push.Allow)}
	p.limits = newLimits(o.Config.Limits, o.Previous)
	p.Previous = nil
	var err error
	if p.public, err = url.Parse(o.Config.PublicURL); err != nil {
		return nil, err
	}
	sealKey := o.Keys.Sum("seal")
	if p.sealer, err = chacha20poly1305.NewX(sealKey[:]); err != nil {
		return nil, err
	}
	for _, a := range o.Agents.All() {
		if err := p.add(a); err != nil {
			return nil, fmt.Errorf("agent %s: %w", a.Name, err)
		}
	}
	p.cleaner = sanitize.New(sanitize.Options{ImageHosts: o.Config.ImageHosts, Secrets: o.Config.Secrets()})

	roots, err := config.Authorities(o.Config.Push.CA)
	if err != nil {
		return nil, fmt.Errorf("push.ca: %w", err)
	}
	p.queue = push.NewQueue(o.Store, p.guard, roots, o.Log)
	return p, nil
}

func (p *Proxy) add(a *targets.Agent) (err error) {
	p.identities.add(a)
	if a.URL == "" {
		return nil
	}
	p.served = append(p.served, a)
	p.sideEffects = p.sideEffects || a.SideEffects
	mode := a.Credential.Mode
	if mode == config.Exchange {
		p.exchangeClients = append(p.exchangeClients, a.Credential.ClientID)
	}
	p.keepsToken = p.keepsToken || mode == config.Exchange || mode == config.Forward
	if mode == config.Exchange || mode == config.ClientCredentials {
		p.exchangers[a.Name], err = keys.Exchanger(p.Config, a.Agent)
	}
	return err
}

// Run does the work between calls until ctx ends.
func (p *Proxy) Run(ctx context.Context) {
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { p.queue.Run(ctx) })
	tick := time.NewTicker(10 * time.Second)
	defer tick.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-tick.C:
		}
		p.limits.sweep(p.Config.Limits)
		p.recordCounted(ctx)
	}
}

// key derives a name in the store that nobody without hopguard's keys can compute or reverse.
func (p *Proxy) key(purpose string, parts ...string) call.Key {
	sum := p.Keys.Sum(purpose, parts...)
	return call.Key(sum[:])
}

func (p *Proxy) hexKey(purpose string, parts ...string) string {
	return p.key(purpose, parts...).Hex()
}
