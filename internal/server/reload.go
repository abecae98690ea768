package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/console"
	"github.com/hopguard/hopguard/internal/keys"
	"github.com/hopguard/hopguard/internal/protocol"
	"github.com/hopguard/hopguard/internal/subjects"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/policy"
	"github.com/hopguard/hopguard/proxy"
)

// publicAddress is the key of `listen` in generation.handlers, whose other keys
// are the addresses of agents' own listeners.
const publicAddress = ""

// A generation is all that is made from one reading of the configuration. A
// call stays with the generation that it began in, so a reload drops none.
type generation struct {
	cfg      *config.Config
	agents   *targets.Set
	proxy    *proxy.Proxy
	console  http.Handler
	handlers map[string]http.Handler // by address

	ctx  context.Context // ends when the generation is replaced, and stops its background work
	stop context.CancelFunc
}

// build makes the generation that would follow previous, and changes nothing.
func (s *server) build(ctx context.Context, cfg *config.Config, previous *generation) (_ *generation, err error) {
	g := &generation{cfg: cfg}
	g.ctx, g.stop = context.WithCancel(ctx)
	defer func() {
		if err != nil {
			g.stop()
		}
	}()
	verifier, err := keys.Verifier(cfg, s.keys)
	if err != nil {
		return nil, err
	}
	subjectKeys, err := subjects.Open(ctx, s.store, s.keys, cfg)
	if err != nil {
		return nil, err
	}
	engine, err := policy.Watch(g.ctx, protocol.PolicyOptions(cfg), s.Log)
	if err != nil {
		return nil, err
	}
	g.agents, err = targets.New(cfg, s.store, s.keys, s.Log, previous.agents)
	if err != nil {
		return nil, err
	}
	g.proxy, err = proxy.New(proxy.Options{
		Config: cfg, Agents: g.agents, Store: s.store, Keys: s.keys, Subjects: subjectKeys, Verifier: verifier, Policy: engine,
		Draft:       policy.WatchDraft(g.ctx, protocol.DraftOptions(cfg), s.Log),
		Revocations: s.revocations, Metrics: s.metrics, Tracer: s.tracer, Log: s.Log, Process: s.process,
	})
	if err != nil {
		return nil, err
	}
	g.console = console.New(console.Options{Config: cfg, Agents: g.agents, Store: s.store, Verifier: verifier, Log: s.Log, LinkCommand: s.LinkCommand})
	g.handlers = map[string]http.Handler{publicAddress: g.proxy.Handler("")}
	for name, a := range cfg.Agents {
		if a.Identity.Listener != "" {
			g.handlers[a.Identity.Listener] = g.proxy.Handler(name)
		}
	}
	return g, nil
}

// start sends new calls to g.
func (s *server) start(g *generation) {
	if observed := g.cfg.Observed(); len(observed) > 0 {
		s.Log.Warn("some targets are only observed: calls to them are not refused for may_call, scopes or policy, nor held, and their text is not cleaned", "targets", observed)
	}
	paceCollector(g.cfg.Limits.Memory)
	s.process.Set(g.cfg.Limits, g.agents)
	s.work.Go(func() { g.agents.Run(g.ctx) })
	s.work.Go(func() { g.proxy.Run(g.ctx) })
	if old := s.current.Swap(g); old != nil {
		old.stop()
		s.work.Go(func() { old.agents.Retire(g.agents) })
	}
}

// handler passes each call at an address to the current generation.
func (s *server) handler(address string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := s.current.Load().handlers[address]
		if h == nil {
			// An open connection must not go on acting as an agent whose
			// listener was taken away.
			http.Error(w, "this address is no longer served", http.StatusServiceUnavailable)
			return
		}
		h.ServeHTTP(w, r)
	})
}

// listenForAgents opens each identity.listener that is not open yet.
func (s *server) listenForAgents(cfg *config.Config) error {
	for name, a := range cfg.Agents {
		if address := a.Identity.Listener; address != "" && s.listeners.ofAgents[address] == nil {
			l, err := s.listeners.serve("the listener of "+name, address, nil, s.handler(address))
			if err != nil {
				return err
			}
			s.listeners.ofAgents[address] = l
		}
	}
	return nil
}

func (s *server) reload(ctx context.Context) {
	err := s.replace(ctx)
	for address := range s.listeners.ofAgents {
		if s.current.Load().handlers[address] == nil {
			s.listeners.retire(address)
		}
	}
	if err != nil {
		s.metrics.Reloaded("failed")
		s.Log.Error("reload failed; the old configuration stays in force", "error", err)
		return
	}
	s.metrics.Reloaded("ok")
	s.Log.Info("configuration reloaded")
}

func (s *server) replace(ctx context.Context) error {
	old := s.current.Load()
	cfg, err := s.Load()
	if err != nil {
		return err
	}
	if key := needsRestart(old.cfg, cfg); key != "" {
		return fmt.Errorf("%s has changed, which takes a restart", key)
	}
	// The listener read this file at the start. If the reload succeeded, the operator
	// would believe that an authority was removed while it is still trusted.
	if pool, err := config.Authorities(cfg.TLS.ClientCA); err != nil || !pool.Equal(s.clientCAs) {
		return errors.New("the file of tls.client_ca has changed, which takes a restart")
	}
	g, err := s.build(ctx, cfg, old)
	if err != nil {
		return err
	}
	if err := s.listenForAgents(cfg); err != nil {
		g.stop()
		return err
	}
	s.start(g)
	return nil
}

// needsRestart names a changed key that a reload cannot apply. Applying the rest
// would leave the operator believing in a setting that is not in force.
func needsRestart(a, b *config.Config) string {
	for _, key := range []struct {
		name string
		same bool
	}{
		{"listen", a.Listen == b.Listen},
		{"admin", a.Admin == b.Admin},
		{"public_url", a.PublicURL == b.PublicURL},
		{"tls", reflect.DeepEqual(a.TLS, b.TLS)},
		{"data", a.Data == b.Data},
		{"database", a.Database == b.Database},
		{"secret", a.Secret == b.Secret},
		{"audit.retention", a.Audit == b.Audit},
		{"limits.header", a.Limits.Header == b.Limits.Header},
		{"limits.read", a.Limits.Read == b.Limits.Read},
	} {
		if !key.same {
			return key.name
		}
	}
	return ""
}
