// Package server wires hopguard's parts together, listens, reloads and drains.
package server

import (
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/keys"
	"github.com/hopguard/hopguard/internal/metrics"
	"github.com/hopguard/hopguard/internal/protocol"
	"github.com/hopguard/hopguard/internal/revoke"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/proxy"
)

// Options say what Run serves, and whom it tells.
type Options struct {
	// Load is called at the start, and again for each value from Reload.
	Load   func() (*config.Config, error)
	Reload <-chan struct{}
	Log    *slog.Logger
	// Ready, if set, is called once each card has been tried, before /readyz
	// says so. An error from it ends Run.
	Ready func(Running) error
	// LinkCommand, if set, replaces `hopguard console` on the sign-in page.
	LinkCommand string
	// Sockets are open already, and are used for the configured addresses that they have.
	Sockets []net.Listener
}

// Running is a server as it was when it became ready.
type Running struct {
	Config *config.Config
	Agents *targets.Set
	Store  *store.Store
	Keys   *keys.Keys
	// Admin is the admin address as it was bound.
	Admin string
}

// server holds what outlives a reload.
type server struct {
	Options
	clientCAs   *x509.CertPool // as read at the start; nil if there are none
	store       *store.Store
	keys        *keys.Keys
	revocations *revoke.List
	metrics     *metrics.Metrics
	tracer      trace.Tracer
	listeners   *listeners
	process     *proxy.Process

	current atomic.Pointer[generation]
	ready   atomic.Bool
	// Background work, which ends before the store is closed.
	work sync.WaitGroup
}

// Run serves until ctx ends, then lets open calls finish. It returns nil after
// a clean end.
func Run(ctx context.Context, o Options) (err error) {
	cfg, err := o.Load()
	if err != nil {
		return err
	}
	s := &server{Options: o, metrics: metrics.New()}
	s.store, err = store.Open(ctx, store.Options{
		Dir: cfg.Data, Database: cfg.Database, Secret: cfg.Secret,
		Serving: true, Retention: cfg.Audit.Retention, Log: o.Log,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.store.Close()) }()

	var flushSpans func()
	s.tracer, flushSpans, err = tracing(ctx, o.Log)
	if err != nil {
		return err
	}
	defer flushSpans()

	// Calls that are draining still need revocations, keys and policy, so
	// background work does not end with ctx.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer s.work.Wait()
	defer stop()
	s.listeners = newListeners(cfg.Limits, o.Log, o.Sockets)
	s.process = proxy.NewProcess(s.listeners.calls, s.store)
	if err := s.open(background, cfg); err != nil {
		return err
	}

	defer func() { s.current.Load().agents.Retire(nil) }()
	defer s.drain()
	if err := s.listen(background, cfg); err != nil {
		return err
	}
	return s.supervise(ctx, background)
}

// open makes everything that a call needs.
func (s *server) open(ctx context.Context, cfg *config.Config) (err error) {
	s.keys, err = keys.Open(ctx, s.store)
	if err != nil {
		return err
	}
	s.store.SetSigner(s.keys)
	s.work.Go(func() { s.keys.Watch(ctx) })
	s.revocations, err = revoke.Watch(ctx, s.store, s.Log)
	if err != nil {
		return err
	}
	if err := approvals.NewBook(s.store, cfg.Audit.Retention).Migrate(ctx, protocol.Describe); err != nil {
		return err
	}
	g, err := s.build(ctx, cfg, &generation{})
	if err != nil {
		return err
	}
	s.start(g)
	return nil
}

// listen opens every address.
func (s *server) listen(ctx context.Context, cfg *config.Config) error {
	secure, obtain, err := s.setUpTLS(ctx, cfg)
	if err != nil {
		return err
	}
	l := s.listeners
	l.public, err = l.serve("listen", cfg.Listen, secure, s.handler(publicAddress))
	if err != nil {
		return err
	}
	if err := s.listenForAgents(cfg); err != nil {
		return err
	}
	if !cfg.AdminTLS() {
		secure = nil
	}
	l.admin, err = l.serve("admin", cfg.Admin, secure, s.admin())
	if err != nil {
		return err
	}
	s.Log.Info("listening", "listen", l.public.socket.Addr().String(), "admin", l.admin.socket.Addr().String(), "public_url", cfg.PublicURL)
	if !config.Loopback(cfg.Listen) && config.Loopback(cfg.PublicHost()) {
		s.Log.Warn("cards name an address that only this machine can reach; set public_url")
	}
	if cfg.Secret != "" && len(cfg.Secret) < 16 {
		s.Log.Warn("secret is short enough to be guessed by anyone with a copy of the database")
	}
	return obtain()
}

// supervise reports readiness and reloads, until ctx ends or a listener fails.
func (s *server) supervise(ctx, background context.Context) error {
	poll := time.NewTicker(5 * time.Millisecond)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-s.listeners.failed:
			return err
		case <-s.Reload:
			s.reload(background)
		case <-poll.C:
			g := s.current.Load()
			if !g.agents.Ready() {
				continue
			}
			poll.Stop()
			if s.Ready != nil {
				admin := s.listeners.admin.socket.Addr().String()
				if err := s.Ready(Running{Config: g.cfg, Agents: g.agents, Store: s.store, Keys: s.keys, Admin: admin}); err != nil {
					return err
				}
			}
			s.ready.Store(true)
			s.Log.Info("ready")
		}
	}
}

func (s *server) drain() {
	limit := s.current.Load().cfg.Limits.Drain
	if s.ready.Swap(false) {
		s.Log.Info("draining", "limit", limit)
	}
	s.listeners.drain(limit, s.process.Drain)
}
