package targets

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/keys"
	"github.com/hopguard/hopguard/tokens"
)

// An Agent is one entry of the configuration, and what is known of its card.
type Agent struct {
	*config.Agent
	*Upstream // nil if it has no url

	set    *Set
	pinKey string
	server *server // nil unless it is an MCP server
	// exchanger gets tokens for the card and the probe, in the modes that have an issuer.
	exchanger func() (*tokens.Exchanger, error)

	mu     sync.Mutex // locked while the pin is read and written
	state  atomic.Pointer[state]
	wanted atomic.Pointer[wanted]
}

// newAgent is given what the configuration before had under the same name, or nil.
func newAgent(s *Set, c *config.Agent, old *Agent) (_ *Agent, err error) {
	a := &Agent{Agent: c, set: s}
	a.state.Store(&state{})
	if c.URL == "" {
		return a, nil
	}
	if c.MCP != nil {
		err = a.serve(old)
	} else {
		a.Upstream, err = NewUpstream(c, s.cfg.Limits, a.cardCredentials)
	}
	if err != nil {
		return nil, err
	}
	a.exchanger = sync.OnceValues(func() (*tokens.Exchanger, error) { return keys.Exchanger(s.cfg, c) })
	// Only the operator can change an agent's url, so another url starts a new pin.
	if c.MCP != nil {
		a.pinKey = c.Name + " mcp " + c.URL
	} else {
		a.pinKey = c.Name + " " + a.Source.Base()
	}
	if c.Query != "" {
		// The store does not encrypt a pin's key, and the query may have a secret in it.
		sum := s.keys.Sum("query", c.Query)
		a.pinKey += "?" + hex.EncodeToString(sum[:16])
	}
	return a, nil
}

func pinnedName(key string) string {
	name, _, _ := strings.Cut(key, " ")
	return name
}

// Card returns the card in force, or nil if there is none.
func (a *Agent) Card() *Card { return a.state.Load().card }

// An Upstream is the way to one agent, with connections of its own.
type Upstream struct {
	Source             *cardverify.Source
	web, streams, grpc http.RoundTripper
	limits             config.Limits
}

// NewUpstream reads the files that the agent's entry names. cardCredentials is
// [cardverify.Options.Credentials].
func NewUpstream(c *config.Agent, limits config.Limits, cardCredentials func(context.Context) ([]cardverify.Credential, error)) (*Upstream, error) {
	tlsConfig, err := clientTLS(c)
	if err != nil {
		return nil, err
	}
	idle := new(idleLimit)
	// Cards have a pool of their own. Its connection is left idle, which shows how long the agent keeps one.
	web, streams, cards := newPool(tlsConfig, limits, idle), newPool(tlsConfig, limits, idle), newPool(tlsConfig, limits, idle)
	streams.http1.readBuffer = 1 << 10 // a stream reads little at a time, but keeps its buffer for hours
	grpc := &pool{http2: newHTTP2Pool(tlsConfig, limits)}

	options := cardverify.Options{
		Transport: cards, AllowHTTP: c.AllowHTTP, PublicURL: c.PublicURL, MaxSize: limits.Card,
		Origins: strings.Fields(c.Card.Origin), Credentials: cardCredentials,
	}
	if c.Card.JWKS != "" {
		options.Keys, err = os.ReadFile(c.Card.JWKS)
		if err != nil {
			return nil, err
		}
	}
	source, err := cardverify.NewSource(c.FullURL(), options)
	if err != nil {
		return nil, err
	}
	return &Upstream{Source: source, web: endpoint{web, c.Query}, streams: endpoint{streams, c.Query}, grpc: grpc, limits: limits}, nil
}

// Transport returns the way to send a request. It uses no proxy, asks for no compression,
// and follows only those redirects that are safe. It never repeats a message that
// the agent may have acted on: see [ErrNotSent].
func (u *Upstream) Transport(lane call.Lane) http.RoundTripper {
	switch lane {
	case call.GRPC:
		return u.grpc
	case call.Streamed:
		return u.streams
	}
	return u.web
}

func clientTLS(c *config.Agent) (*tls.Config, error) {
	roots, err := config.Authorities(c.CA)
	if err != nil || c.ClientCert.Cert == "" {
		return &tls.Config{RootCAs: roots}, err
	}
	certPEM, certErr := config.ReadPEM(c.ClientCert.Cert)
	keyPEM, keyErr := config.ReadPEM(c.ClientCert.Key)
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err := cmp.Or(certErr, keyErr, err); err != nil {
		return nil, fmt.Errorf("client_cert: %w", err)
	}
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{cert}}, nil
}
