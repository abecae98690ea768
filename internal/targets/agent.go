package targets

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
)

// An Agent is one entry of the configuration, and what is known of its card.
type Agent struct {
	*config.Agent
	*Upstream // nil if it has no url

	set    *Set
	pinKey string

	mu     sync.Mutex // held while the pin is read and written
	state  atomic.Pointer[state]
	wanted atomic.Pointer[wanted]
}

func newAgent(s *Set, c *config.Agent) (a *Agent, err error) {
	a = &Agent{Agent: c, set: s}
	a.state.Store(&state{})
	if c.URL == "" {
		return a, nil
	}
	if a.Upstream, err = NewUpstream(c, s.cfg.Limits); err != nil {
		return nil, err
	}
	// To give a name another url is the operator's own act, and starts a new pin.
	a.pinKey = c.Name + " " + a.Source.Base()
	return a, nil
}

func pinnedName(key string) string {
	name, _, _ := strings.Cut(key, " ")
	return name
}

// Card returns the card in force, or nil if there is none.
func (a *Agent) Card() *Card { return a.state.Load().card }

// An Upstream is the way to one agent, with a connection pool of its own.
type Upstream struct {
	Source             *cardverify.Source
	web, streams, grpc *http.Transport
	limits             config.Limits
}

// NewUpstream reads the files that the agent's entry names.
func NewUpstream(c *config.Agent, limits config.Limits) (*Upstream, error) {
	tlsConfig, err := clientTLS(c)
	if err != nil {
		return nil, err
	}
	u := &Upstream{web: newTransport(tlsConfig, limits), grpc: newTransport(tlsConfig, limits), limits: limits}
	u.web.Protocols.SetHTTP1(true)
	u.grpc.Protocols.SetUnencryptedHTTP2(true)
	// A stream's connection writes once and reads little, but keeps its buffers for hours.
	u.streams = u.web.Clone()
	u.streams.WriteBufferSize, u.streams.ReadBufferSize = 256, 1<<10

	options := cardverify.Options{
		Transport: u.web, AllowHTTP: c.AllowHTTP, PublicURL: c.PublicURL, MaxSize: limits.Card,
		Origins: strings.Fields(c.Card.Origin),
	}
	if c.Card.JWKS != "" {
		if options.Keys, err = os.ReadFile(c.Card.JWKS); err != nil {
			return nil, err
		}
	}
	u.Source, err = cardverify.NewSource(c.URL, options)
	return u, err
}

// Transport follows no redirect, uses no proxy and asks for no compression.
func (u *Upstream) Transport(q *wire.Request) http.RoundTripper {
	switch {
	case q.Binding == wire.GRPC:
		return sender{u.grpc}
	case q.Op.Streams():
		return sender{u.streams}
	}
	return sender{u.web}
}

func newTransport(tlsConfig *tls.Config, limits config.Limits) *http.Transport {
	t := &http.Transport{
		DialContext:            (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:        tlsConfig.Clone(),
		TLSHandshakeTimeout:    10 * time.Second,
		ResponseHeaderTimeout:  limits.FirstByte,
		MaxResponseHeaderBytes: limits.Header,
		DisableCompression:     true,
		MaxIdleConnsPerHost:    1024,
		// Node and uvicorn close an idle connection after 5 seconds. A message that
		// crossed that close would fail, since none is ever sent twice.
		IdleConnTimeout: 4 * time.Second,
		Protocols:       new(http.Protocols),
	}
	t.Protocols.SetHTTP2(true)
	return t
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
