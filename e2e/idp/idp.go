// Package idp runs a real OpenID provider, zitadel/oidc, on loopback for tests.
// The library speaks the protocols; this package is its storage.
//
// The library writes no scope claim. A provider from [Start] adds one, as RFC
// 9068 asks and most issuers do. One from [StartZitadel] does not, and gives
// tokens as the Zitadel server does.
package idp

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/zitadel/oidc/v3/pkg/op"
)

// Secret is the secret of every client. Any client id is known.
const Secret = "idp-client-secret"

// RoleScope and a role's name make the scope by which Zitadel is asked for that role.
const RoleScope = "urn:zitadel:iam:org:project:role:"

// The paths of the provider's endpoints, for [Provider.Requests] and for cards.
const (
	DiscoveryPath  = "/.well-known/openid-configuration"
	KeysPath       = "/keys"
	TokenPath      = "/oauth/token"
	IntrospectPath = "/oauth/introspect"
)

// A Token describes a token to issue.
type Token struct {
	Subject  string
	Audience []string
	Scope    string        // space-separated
	ClientID string        // default "app"; equal to Subject in a client's own token
	TTL      time.Duration // default an hour; negative for one that has expired
	Claims   map[string]any
	Opaque   bool
	Ahead    time.Duration // how fast the provider's clock is, for a JWT's iat
}

// Behaviour is how the provider answers at its own endpoints.
type Behaviour struct {
	// ExtraScope is added to every exchanged token, as by a provider that does
	// not narrow.
	ExtraScope string
	// Opaque makes the token endpoint's access tokens opaque.
	Opaque bool
	// Audience is that of client-credentials tokens. Default: the client.
	Audience string
	// User is who signs in by authorization code, with no form to fill in. Their
	// e-mail address is User@example.com. Default: alice.
	User string
	// Unverified says that the address has not been verified.
	Unverified bool
}

// A Provider is one issuer. It stops when the test ends.
type Provider struct {
	// URL is its issuer, with no trailing slash.
	URL string

	project string // "" unless it stands for the Zitadel server

	t  testing.TB
	op *op.Provider

	mu        sync.Mutex
	behaviour Behaviour
	stopped   bool
	requests  map[string]int
	keys      []signingKey // the last signs
	issued    map[string]issued
	logins    map[string]*login // by id, and by code
}

// Start starts a provider whose JWTs have a scope claim.
func Start(t testing.TB) *Provider {
	t.Helper()
	return start(t, "")
}

// StartZitadel starts a provider whose clients belong to the project. Its JWTs
// have no scope claim. They have the roles that scopes starting with
// [RoleScope] ask for, all of which every user has.
func StartZitadel(t testing.TB, project string) *Provider {
	t.Helper()
	return start(t, project)
}

func start(t testing.TB, project string) *Provider {
	t.Helper()
	server := httptest.NewUnstartedServer(nil)
	p := &Provider{
		URL: "http://" + server.Listener.Addr().String(), project: project, t: t,
		requests: map[string]int{}, issued: map[string]issued{}, logins: map[string]*login{},
	}
	p.Rotate()
	config := &op.Config{CodeMethodS256: true, AuthMethodPost: true}
	rand.Read(config.CryptoKey[:])
	var err error
	p.op, err = op.NewProvider(config, storage{Provider: p}, op.StaticIssuer(p.URL),
		op.WithAllowInsecure(), op.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	server.Config.Handler = http.HandlerFunc(p.serve)
	server.Start()
	t.Cleanup(server.Close)
	return p
}

func (p *Provider) serve(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	p.requests[r.URL.Path]++
	stopped := p.stopped
	p.mu.Unlock()
	if stopped {
		panic(http.ErrAbortHandler)
	}
	p.op.ServeHTTP(w, r)
}

// Token issues an access token.
func (p *Provider) Token(t Token) string {
	p.t.Helper()
	c := client{p, request{t}.GetClientID(), t.Opaque}
	token, _, _, err := op.CreateAccessToken(p.context(), request{t}, c.AccessTokenType(), p.op, fastClient{c, t.Ahead}, "")
	if err != nil {
		p.t.Fatal(err)
	}
	return token
}

// The library dates a token back by its client's clock skew.
type fastClient struct {
	client
	ahead time.Duration
}

func (c fastClient) ClockSkew() time.Duration { return -c.ahead }

// Access issues a JWT access token, good for an hour.
func (p *Provider) Access(subject, audience, scope string) string {
	p.t.Helper()
	return p.Token(Token{Subject: subject, Audience: []string{audience}, Scope: scope})
}

// IDToken issues an ID token, with neither a nonce nor a hash to give it away.
func (p *Provider) IDToken(t Token) string {
	p.t.Helper()
	r := request{t}
	token, err := op.CreateIDToken(p.context(), p.URL, r, cmp.Or(t.TTL, time.Hour), "", "", storage{Provider: p}, client{p, r.GetClientID(), false})
	if err != nil {
		p.t.Fatal(err)
	}
	return token
}

func (p *Provider) context() context.Context {
	return op.ContextWithIssuer(context.Background(), p.URL)
}

// Set changes how the provider answers from now on.
func (p *Provider) Set(b Behaviour) { p.locked(func() { p.behaviour = b }) }

// Rotate signs with a new key from now on. The old ones stay published.
func (p *Provider) Rotate() {
	p.t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		p.t.Fatal(err)
	}
	p.locked(func() { p.keys = append(p.keys, signingKey{rand.Text(), key}) })
}

// RemoveOldKeys stops publishing every key but the one that signs.
func (p *Provider) RemoveOldKeys() { p.locked(func() { p.keys = p.keys[len(p.keys)-1:] }) }

// Stop drops every request until Resume. The port stays taken, so that nothing
// else comes to listen on it, and Token still works.
func (p *Provider) Stop() { p.locked(func() { p.stopped = true }) }

// Resume undoes Stop.
func (p *Provider) Resume() { p.locked(func() { p.stopped = false }) }

// Requests returns how many requests for path have arrived.
func (p *Provider) Requests(path string) (n int) {
	p.locked(func() { n = p.requests[path] })
	return n
}

func (p *Provider) current() (b Behaviour) {
	p.locked(func() { b = p.behaviour })
	return b
}

func (p *Provider) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}
