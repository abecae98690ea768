package targets

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/config"
)

var errOffersHTTP2 = errors.New("the target offers HTTP/2")

// An http1Pool keeps HTTP/1.1 connections. It stands in for http.Transport, which has two
// goroutines for each connection and does not say whether a failed request was written.
// Requests are still written, and replies parsed, by net/http.
type http1Pool struct {
	tls    *tls.Config
	limits config.Limits
	limit  *idleLimit
	// readBuffer is the size of each connection's buffer.
	readBuffer int

	mu       sync.Mutex
	idle     []*http1Conn // the one that was used last is last
	watching bool         // lookOver is due to run
}

func newHTTP1Pool(tlsConfig *tls.Config, limits config.Limits, limit *idleLimit) *http1Pool {
	return &http1Pool{tls: tlsConfig, limits: limits, limit: limit, readBuffer: 4 << 10}
}

// An origin is where a connection leads. A card may name others than its own.
type origin struct{ scheme, host string }

// send takes another connection if a kept one fails before anything was written to it.
// That ends, since each failure uses up one connection, and a new one is not tried twice.
func (p *http1Pool) send(req *http.Request, body *keptBody) (*http.Response, error) {
	ctx := req.Context()
	for ctx.Err() == nil {
		began := time.Now()
		c, kept := p.take(origin{req.URL.Scheme, req.URL.Host}, began)
		if !kept {
			var err error
			c, err = p.dial(ctx, req.URL)
			if err != nil {
				return nil, notSent(err)
			}
		}
		idleFor, written := began.Sub(c.idleSince), c.written.Load()
		resp, err := body.sendWith(c, req.WithContext(ctx))
		if err == nil || errors.Is(err, errBodyReleased) {
			return resp, err
		}
		closedAtOnce := kept && ctx.Err() == nil && time.Since(began) < time.Second
		if closedAtOnce {
			p.limit.failedAfter(idleFor)
		}
		switch arrived := c.written.Load() != written; {
		case arrived && (!closedAtOnce || req.Method != http.MethodGet):
			return nil, err
		case !kept:
			return nil, notSent(err)
		}
	}
	return nil, notSent(context.Cause(ctx))
}

func (p *http1Pool) dial(ctx context.Context, u *url.URL) (*http1Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	ascii, err := cardverify.ParseURL(u.String())
	if err != nil {
		return nil, err
	}
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(ascii.Hostname(), cmp.Or(u.Port(), u.Scheme)))
	if err != nil {
		return nil, err
	}
	stream := tcp
	if u.Scheme == "https" {
		stream, err = p.handshake(ctx, tcp, ascii.Hostname())
	}
	if err != nil {
		tcp.Close()
		return nil, err
	}
	return newHTTP1Conn(p, origin{u.Scheme, u.Host}, tcp, stream)
}

func (p *http1Pool) handshake(ctx context.Context, tcp net.Conn, host string) (net.Conn, error) {
	settings := p.tls.Clone()
	settings.ServerName, settings.NextProtos = host, []string{"h2", "http/1.1"}
	secure := tls.Client(tcp, settings)
	if err := secure.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	if secure.ConnectionState().NegotiatedProtocol == "h2" {
		return nil, errOffersHTTP2
	}
	return secure, nil
}

// take returns a kept connection that is safe to use, if there is one.
func (p *http1Pool) take(to origin, now time.Time) (*http1Conn, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := len(p.idle) - 1; i >= 0 && p.limit.allows(now.Sub(p.idle[i].idleSince)); i-- {
		c := p.idle[i]
		if c.origin != to {
			continue
		}
		p.idle = slices.Delete(p.idle, i, i+1)
		if p.stillOpen(c, now) {
			return c, true
		}
	}
	return nil, false
}

// keep takes back a connection whose reply has been read to its end.
func (p *http1Pool) keep(c *http1Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == maxIdle {
		c.close()
		return
	}
	c.idleSince, c.lasted = time.Now(), 0
	p.idle = append(p.idle, c)
	if !p.watching {
		p.watching = true
		time.AfterFunc(lookEvery, p.lookOver)
	}
}

const lookEvery = 100 * time.Millisecond

// lookOver drops the connections that have ended or are too old, and learns from all how long one lasts.
func (p *http1Pool) lookOver() {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.idle = slices.DeleteFunc(p.idle, func(c *http1Conn) bool {
		if p.stillOpen(c, now) && c.lasted < idleTimeout {
			return false
		}
		c.close()
		return true
	})
	p.watching = len(p.idle) > 0
	if p.watching {
		time.AfterFunc(lookEvery, p.lookOver)
	}
}

// stillOpen closes an idle connection that the target has closed, or has written to.
// What it wrote would be taken for the reply to the next request, which may be another user's.
func (p *http1Pool) stillOpen(c *http1Conn, now time.Time) bool {
	if !c.silent() {
		p.limit.closedAfter(c.lasted)
		c.close()
		return false
	}
	c.lasted = now.Sub(c.idleSince)
	p.limit.openAfter(c.lasted)
	return true
}
