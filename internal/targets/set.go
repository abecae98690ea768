// Package targets is the live registry of the configured agents: for each, the
// card that is in force, what it asks of callers, and how to reach the agent.
package targets

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/keys"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/sanitize"
	"github.com/hopguard/hopguard/tokens"
)

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 5 * time.Second
	pollEvery  = time.Second
)

// A Set is the agents of one configuration.
type Set struct {
	cfg   *config.Config
	store *store.Store
	keys  *keys.Keys
	log   *slog.Logger

	all    []*Agent
	byName map[string]*Agent
	// cleaner is for what servers say about themselves.
	cleaner func() *sanitize.Cleaner
	// generation counts changes of cards. Each may change the result of Wanted for any agent.
	generation atomic.Int64
	// pinning bounds the pins that are written at once. On a first start with many
	// agents they would otherwise fill the store's queue, and delay calls' records.
	pinning chan struct{}
}

// New fetches nothing. The agents that previous, if not nil, also has keep their
// cards, checked again under cfg, so that a reload refuses no call.
func New(cfg *config.Config, st *store.Store, k *keys.Keys, log *slog.Logger, previous *Set) (*Set, error) {
	s := &Set{cfg: cfg, store: st, keys: k, log: log, byName: map[string]*Agent{}, pinning: make(chan struct{}, 32)}
	s.cleaner = sync.OnceValue(func() *sanitize.Cleaner {
		return sanitize.New(sanitize.Options{ImageHosts: cfg.ImageHosts, Secrets: cfg.Secrets()})
	})
	for _, name := range cfg.Names() {
		var old *Agent
		if previous != nil {
			old = previous.Get(name)
		}
		a, err := newAgent(s, cfg.Agents[name], old)
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w", cfg.Agents[name].Kind(), name, err)
		}
		s.all, s.byName[name] = append(s.all, a), a
		if old != nil && a.URL != "" && old.pinKey == a.pinKey {
			was := old.state.Load()
			a.adopt(was.pin, was.fetch)
			// The reload fails, where a typing slip would otherwise take the server out of service.
			if problem := a.state.Load().problem; errors.Is(problem, mcp.ErrNoSuchArgument) {
				return nil, problem
			}
		}
	}
	return s, nil
}

// Get returns the agent of that name, or nil.
func (s *Set) Get(name string) *Agent { return s.byName[name] }

// All returns the agents by name, those with no url too.
func (s *Set) All() []*Agent { return slices.Clone(s.all) }

// ReadPins puts the accepted cards in force, and fetches nothing.
func (s *Set) ReadPins(ctx context.Context) error {
	for _, a := range s.all {
		if a.URL == "" {
			continue
		}
		if err := a.update(ctx, nil, nil); err != nil {
			return err
		}
	}
	return nil
}

// Callers returns the other agents whose may_call has a.
func (s *Set) Callers(a *Agent) []*Agent {
	return slices.DeleteFunc(s.All(), func(b *Agent) bool {
		return b == a || !b.Calls(a.Name)
	})
}

// Ready reports whether each card has been tried.
func (s *Set) Ready() bool {
	return !slices.ContainsFunc(s.all, func(a *Agent) bool { return a.URL != "" && a.state.Load().fetch.at.IsZero() })
}

// Run keeps the cards current until ctx ends. Each agent has its own loop, so one
// that hangs delays no other.
func (s *Set) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, a := range s.all {
		if a.URL != "" {
			wg.Go(func() { a.run(ctx) })
		}
	}
	for sleep(ctx, pollEvery) {
		s.Poll(ctx)
	}
}

func (a *Agent) run(ctx context.Context) {
	for retry := firstRetry; ; retry = min(2*retry, lastRetry) {
		a.Refresh(ctx)
		wait := a.Agent.Card.Refresh
		if a.Card() == nil {
			wait = min(wait, retry)
		}
		// The jitter keeps a thousand agents from being asked at one moment.
		if !a.await(ctx, wait-rand.N(wait/10+1)) {
			return
		}
	}
}

// await is sleep, but it ends sooner if a server's tools seem to have changed.
func (a *Agent) await(ctx context.Context, d time.Duration) bool {
	if a.server == nil {
		return sleep(ctx, d)
	}
	waiting, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	select {
	case <-a.server.stale:
		sleep(waiting, a.server.spacing.Reserve().Delay())
	case <-waiting.Done():
	}
	return ctx.Err() == nil
}

// Poll takes up what commands and other replicas did to the pins. A failure is
// left to the next round: no call passes while the store is down.
func (s *Set) Poll(ctx context.Context) {
	docs, _ := s.store.Docs(ctx, store.DocFilter{Kind: pinKind, Group: changedGroup, KeysOnly: true})
	for _, doc := range docs {
		if a := s.Get(pinnedName(doc.Key)); a != nil && a.pinKey == doc.Key && a.state.Load().pin.version != doc.Version {
			_ = a.update(ctx, nil, nil)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

type wanted struct {
	generation int64
	scopes     tokens.Scopes
}

// Wanted returns the scopes that a needs, and that those it may call need,
// transitively. Only accepted cards count, or an agent could widen its own grant
// by changing its card. With a tool's name it returns those of that tool, and no other's.
func (s *Set) Wanted(a *Agent, tool string) tokens.Scopes {
	if tool != "" {
		return tokens.NewScopes(a.scopesFor(config.ToolRef(a.Name, tool))...)
	}
	generation := s.generation.Load()
	if w := a.wanted.Load(); w != nil && w.generation == generation {
		return w.scopes
	}
	var scopes []string
	for ref, b := range s.reachable(a) {
		scopes = append(scopes, b.scopesFor(ref)...)
		if card := b.Card(); card != nil {
			scopes = append(scopes, card.scopes...)
		}
	}
	w := &wanted{generation, tokens.NewScopes(scopes...)}
	a.wanted.Store(w)
	return w.scopes
}

// reachable returns from and all that it may call, transitively, each under its name in may_call.
func (s *Set) reachable(from *Agent) map[string]*Agent {
	found := map[string]*Agent{from.Name: from}
	for queue := []*Agent{from}; len(queue) > 0; queue = queue[1:] {
		for _, ref := range queue[0].MayCall {
			if ref == "*" {
				return s.byName
			}
			if name, _ := config.SplitRef(ref); s.Get(name) != nil && found[ref] == nil {
				found[ref], queue = s.Get(name), append(queue, s.Get(name))
			}
		}
	}
	return found
}
