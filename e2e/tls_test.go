package e2e

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"
	"github.com/miekg/dns"

	"github.com/hopguard/hopguard/e2e/harness"
)

// An issued is a certificate with its key.
type issued struct {
	tls.Certificate
	certPEM, keyPEM string
}

// issue makes a certificate for a name and for 127.0.0.1. With no parent it is an authority.
func issue(t *testing.T, name string, parent *issued) *issued {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	noError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		BasicConstraintsValid: true, IsCA: parent == nil,
	}
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if parent != nil {
		signer = parent.Certificate
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	noError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	noError(t, err)
	c := &issued{certPEM: pemText("CERTIFICATE", der), keyPEM: pemText("PRIVATE KEY", keyDER)}
	c.Certificate, err = tls.X509KeyPair([]byte(c.certPEM), []byte(c.keyPEM))
	noError(t, err)
	return c
}

func pemText(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// tlsClient reaches p under any name, over HTTP/2, and shows a certificate if it is given one.
func tlsClient(p *harness.Proxy, root *x509.Certificate, shown *issued) *http.Client {
	secure := &tls.Config{RootCAs: x509.NewCertPool()}
	secure.RootCAs.AddCert(root)
	if shown != nil {
		secure.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &shown.Certificate, nil }
	}
	return &http.Client{Timeout: time.Minute, Transport: &http.Transport{
		TLSClientConfig: secure, ForceAttemptHTTP2: true, DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, p.Listen)
		},
	}}
}

// servedCertificate returns the certificate that p shows over HTTP/2, or nil if none verifies.
func servedCertificate(t *testing.T, p *harness.Proxy, client *http.Client) *x509.Certificate {
	t.Helper()
	resp, err := client.Get(p.URL + "/.well-known/jwks.json")
	if err != nil {
		return nil
	}
	defer resp.Body.Close()
	if resp.ProtoMajor != 2 {
		t.Errorf("the reply came over %s", resp.Proto)
	}
	return resp.TLS.PeerCertificates[0]
}

// startPebble runs an ACME authority that really checks its challenges, at a port
// of 127.0.0.1. It counts the orders that it gets.
func startPebble(t *testing.T, port int) (server *httptest.Server, root *x509.Certificate, orders *atomic.Int32) {
	t.Setenv("PEBBLE_VA_NOSLEEP", "1")
	t.Setenv("PEBBLE_WFE_NONCEREJECT", "0")
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	noError(t, err)
	t.Cleanup(func() { socket.Close() })
	go dns.ActivateAndServe(socket, nil, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { //nolint:errcheck // it returns when closed
		reply := new(dns.Msg).SetReply(query)
		if q := query.Question[0]; q.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.IPv4(127, 0, 0, 1)}}
		}
		_ = w.WriteMsg(reply)
	}))

	quiet, memory := log.New(io.Discard, "", 0), db.NewMemoryStore()
	authority := ca.New(quiet, memory, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {}})
	front := wfe.New(quiet, memory, va.New(quiet, port, port, false, socket.Addr().String(), memory), authority, []string{"pebble.test"}, false, false, 0, 0)
	handler, orders := front.Handler(), new(atomic.Int32)
	server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/order-plz" {
			orders.Add(1)
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server, authority.GetRootCert(0).Cert, orders
}

func TestACMECertificate(t *testing.T) {
	agent, p := harness.NewMock(t), harness.New(t)
	port := int(netip.MustParseAddrPort(p.Listen).Port())
	pebble, root, orders := startPebble(t, port)
	p.URL = "https://agents.test:" + strconv.Itoa(port)
	p.Write("pebble.pem", pemText("CERTIFICATE", pebble.Certificate().Raw)).Configure(`
		public_url: ` + p.URL + `
		tls: {acme: {email: ops@agents.test, directory: "` + pebble.URL + `/dir", ca: pebble.pem}}
		agents: {a: {url: ` + agent.URL + `}}
	`).Start()

	caller := p.As("alice", "a")
	caller.Client = tlsClient(p, root, nil)
	var first *x509.Certificate
	obtained := func() bool { first = servedCertificate(t, p, caller.Client); return first != nil }
	harness.Eventually(t, "pebble's certificate is served", obtained)
	stream, release := pausedStream(t, agent, caller)
	release()
	finishes(t, stream)

	// The certificate is in the store, so a restart orders no other.
	before, ordered := first, orders.Load()
	p.Restart()
	harness.Eventually(t, "the certificate is served again", obtained)
	if !first.Equal(before) || ordered != 1 || orders.Load() != 1 {
		t.Errorf("%d orders, then %d; the same certificate: %v", ordered, orders.Load(), first.Equal(before))
	}
}

func TestCertificateFilesAreReloaded(t *testing.T) {
	t.Parallel()
	agent, p, root := harness.NewMock(t), harness.New(t), issue(t, "root", nil)
	old, renewed := issue(t, "old.test", root), issue(t, "renewed.test", root)
	p.URL = "https://" + p.Listen
	asWindowsSavesIt := "\ufeff" + strings.ReplaceAll(old.certPEM, "\n", "\r\n")
	p.Write("cert.pem", asWindowsSavesIt).Write("key.pem", old.keyPEM).Configure(`
		tls: {cert: cert.pem, key: key.pem}
		agents: {a: {url: ` + agent.URL + `}}
	`).Start()
	caller := p.As("alice", "a")
	if r := (harness.Caller{URL: "http://" + p.Listen + "/agents/a", Token: caller.Token}).Send("hi"); r.Succeeded() {
		t.Error("plain HTTP was served on the TLS port")
	}
	agent.NeverReached(t)
	caller.Client = tlsClient(p, root.Leaf, nil)
	stream, release := pausedStream(t, agent, caller)

	p.Write("cert.pem", renewed.certPEM)
	logs(t, p, "the old one stays in force")
	if !old.Leaf.Equal(servedCertificate(t, p, caller.Client)) {
		t.Error("half a renewal replaced the certificate")
	}
	p.Write("key.pem", renewed.keyPEM)
	harness.Eventually(t, "the renewed certificate is served", func() bool {
		return renewed.Leaf.Equal(servedCertificate(t, p, caller.Client))
	})
	release()
	finishes(t, stream)
}

func TestClientCertificateNamesTheCaller(t *testing.T) {
	t.Parallel()
	agent, p, root := harness.NewMock(t), harness.New(t), issue(t, "root", nil)
	own := issue(t, "hopguard.test", root)
	p.URL = "https://" + p.Listen
	p.Write("cert.pem", own.certPEM).Write("key.pem", own.keyPEM).Write("ca.pem", root.certPEM).Configure(`
		tls: {cert: cert.pem, key: key.pem, client_ca: ca.pem}
		agents:
		  a: {url: ` + agent.URL + `}
		  planner: {identity: {certificate: planner.test}, standing_scopes: [], may_call: [a]}
	`).Start()
	showing := func(c *issued) harness.Caller {
		return harness.Caller{URL: p.AgentURL("a"), Client: tlsClient(p, root.Leaf, c)}
	}

	showing(nil).Send("hi").Refused(t, 401, "unauthenticated")
	showing(issue(t, "other.test", root)).Send("hi").Refused(t, 401, "unauthenticated")
	if r := showing(issue(t, "planner.test", issue(t, "root", nil))).Send("hi"); r.Err == nil {
		t.Errorf("another authority's certificate got through the handshake: %s", r)
	}
	agent.NeverReached(t)

	r := showing(issue(t, "planner.test", root)).Send("hi").OK(t)
	if caller := p.Record(r.Call).Caller; caller != "planner" {
		t.Errorf("the caller on record is %q", caller)
	}
}

func TestTLSTowardAnAgent(t *testing.T) {
	t.Parallel()
	agent, root := harness.NewMock(t), issue(t, "root", nil)
	front := httptest.NewUnstartedServer(agent)
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.TLS = &tls.Config{
		Certificates: []tls.Certificate{issue(t, "agent.test", root).Certificate},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool(),
	}
	front.TLS.ClientCAs.AddCert(root.Leaf)
	front.StartTLS()
	defer front.Close()
	agent.SetCard(`{"name": "a", "supportedInterfaces": [{"url": "` + front.URL + `/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]}`)

	own := issue(t, "hopguard.test", root)
	p := harness.New(t).Write("ca.pem", root.certPEM).Write("cert.pem", own.certPEM).Write("key.pem", own.keyPEM).Configure(`
		agents:
		  whole:   {url: "` + front.URL + `", side_effects: false, ca: ca.pem, client_cert: {cert: cert.pem, key: key.pem}}
		  no-ca:   {url: "` + front.URL + `", side_effects: false, client_cert: {cert: cert.pem, key: key.pem}}
		  no-cert: {url: "` + front.URL + `", side_effects: false, ca: ca.pem}
	`).Start()
	p.As("alice", "no-ca").Send("hi").Refused(t, 503, "card_unverified")
	p.As("alice", "no-cert").Send("hi").Refused(t, 503, "card_unverified")
	agent.NeverReached(t)
	p.As("alice", "whole").Send("hi").OK(t)
	if !agent.Last(t).R.TLS.PeerCertificates[0].Equal(own.Leaf) {
		t.Error("the agent was shown another certificate")
	}
}
