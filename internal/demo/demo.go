// Package demo runs four agents and two MCP servers, of the official Go SDKs, behind a
// real proxy, and tells what happens to their calls from the proxy's own audit log.
package demo

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/confirm"
	"github.com/hopguard/hopguard/internal/console"
	"github.com/hopguard/hopguard/internal/server"
)

// Options say where the demo is told.
type Options struct {
	Story    io.Writer
	Records  io.Writer // if set, gets each audit record as a line of JSON
	Stay     bool      // go on serving until the context ends
	Operator string    // who is signed in to the console
	// Command returns how to run hopguard with a configuration file, as shell text.
	Command func(file string) string
	Log     *slog.Logger
}

const configuration = `listen: %s
admin: %s
agents:
  travel:
    url: %s
    side_effects: false
    may_call: [hotels, payments]
  hotels:
    url: %s
    side_effects: false
  payments:
    url: %s
    side_effects: true
  assistant:
    url: %s
    side_effects: false
    may_call: [mail, bank]
mcp:
  mail:
    url: %s
    tools:
      read_inbox: {requires: [mail:read], side_effects: false}
      send_email: {requires: [mail:send]}
  bank:
    url: %s
    tools:
      read_bill: {side_effects: false}
      send_money: {requires: [payments:pay], targets: {to: payee}, content: [amount]}
`

// Run plays the story. It fails if any call ends otherwise than the story says.
func Run(ctx context.Context, o Options) error {
	dir, err := os.MkdirTemp("", "hopguard-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	// The demo takes free ports, so that it runs beside a real hopguard. It keeps them open, or another program could take one.
	sockets := make([]net.Listener, 2)
	for i := range sockets {
		sockets[i], err = net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer sockets[i].Close()
	}
	listen, admin := sockets[0].Addr().String(), sockets[1].Addr().String()
	agents, err := startAgents("http://" + listen)
	if err != nil {
		return err
	}
	defer agents.close()
	file := filepath.Join(dir, "hopguard.yaml")
	if err := os.WriteFile(file, fmt.Appendf(nil, configuration, listen, admin, agents.travel, agents.hotels, agents.payments, agents.assistant, agents.mail, agents.bank), 0o600); err != nil {
		return err
	}

	// The proxy outlives the story, which reads the proxy's store.
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	ready := make(chan server.Running, 1)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return server.Run(serving, server.Options{
			Load:    func() (*config.Config, error) { return config.Load(file) },
			Ready:   func(r server.Running) error { ready <- r; return nil },
			Log:     o.Log,
			Sockets: sockets,
			// The demo's configuration is in a temporary folder, where a plain
			// `hopguard console` would not find it.
			LinkCommand: o.Command(file) + " console",
		})
	})
	group.Go(func() error {
		defer stop()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case proxy := <-ready:
			s := &story{Options: o, proxy: proxy, agents: agents}
			if err := s.play(ctx); err != nil {
				return err
			}
			return s.end(ctx, file)
		}
	})
	return group.Wait()
}

func (s *story) end(ctx context.Context, file string) error {
	if !s.Stay {
		s.say("Next: 'hopguard demo --stay' opens this in the console, and")
		s.say("      'hopguard serve --agent URL' guards an agent of your own.")
		return nil
	}
	link, err := console.Link(ctx, s.proxy.Config, s.proxy.Store, s.Operator)
	if err != nil {
		return err
	}
	login, err := confirm.Link(ctx, s.proxy.Config, s.proxy.Store, "alice")
	if err != nil {
		return err
	}
	s.say("The planted payments and e-mail still wait for a decision. Open the console:\n\n    %s\n", link)
	s.say("Or see it as alice does:\n\n    %s\n", login)
	s.say("Every command works on this proxy, for example:\n\n    %s audit list\n", s.Command(file))
	s.say("Ctrl-C ends the demo and deletes its data.")
	<-ctx.Done()
	return nil
}
