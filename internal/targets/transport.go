package targets

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/config"
)

// ErrNotSent marks an error of [Upstream.Transport] after which it is certain
// that the target did not get the request. After any other, it may have acted.
var ErrNotSent = errors.New("the request was not sent")

const (
	connectTimeout = 10 * time.Second
	// idleTimeout is under the 5 seconds after which Node and uvicorn close an idle connection.
	idleTimeout = 4 * time.Second
)

// A pool sends requests over kept connections to one target. It never repeats
// a request that the target may have read, but for a GET, as net/http does.
type pool struct {
	transport *http.Transport
	idle      *idleLimit
}

// newPool returns a pool that speaks HTTP/2 over TLS. The caller adds other protocols.
func newPool(tlsConfig *tls.Config, limits config.Limits, idle *idleLimit) *pool {
	t := &http.Transport{
		DialContext:            idle.watch(&net.Dialer{Timeout: connectTimeout}),
		TLSClientConfig:        tlsConfig.Clone(),
		TLSHandshakeTimeout:    connectTimeout,
		ResponseHeaderTimeout:  limits.FirstByte,
		MaxResponseHeaderBytes: limits.Header,
		DisableCompression:     true,
		MaxIdleConnsPerHost:    1024,
		IdleConnTimeout:        idleTimeout,
		Protocols:              new(http.Protocols),
	}
	t.Protocols.SetHTTP2(true)
	return &pool{t, idle}
}

// RoundTrip follows no redirect.
func (p *pool) RoundTrip(req *http.Request) (*http.Response, error) {
	body, err := keepBody(req)
	if err != nil {
		return nil, err
	}
	defer body.release()
	return p.send(req, body)
}

// send sends req with the given body. If a kept connection turns out to be of
// no use before the target has read anything, it takes another. That ends, since
// each failure uses up one connection, and a new one is not tried twice.
func (p *pool) send(req *http.Request, body *keptBody) (*http.Response, error) {
	for {
		try := &trip{pool: p}
		trace := &httptrace.ClientTrace{GotConn: try.gotConn, PutIdleConn: try.putIdle}
		out := req.WithContext(httptrace.WithClientTrace(req.Context(), trace))
		resp, err := body.sendWith(p.transport, out)
		switch {
		case err == nil:
			return resp, nil
		case errors.Is(err, errBodyReleased):
			return nil, err
		case try.mayHaveArrived() && !refusedByGoAway(err):
			if closedAtOnce := req.Context().Err() == nil && time.Since(try.began) < time.Second; closedAtOnce && try.idleFor > 0 {
				p.idle.failedAfter(try.idleFor)
			}
			return nil, err
		case !try.reused || req.Context().Err() != nil:
			return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
		}
	}
}

// refusedByGoAway reports whether an HTTP/2 server, in closing a connection,
// said that it has not processed this request and never will. net/http has no
// exported error for that. It would resend the request by itself if given a
// GetBody, but then also after a reset of the stream, which promises nothing.
func refusedByGoAway(err error) bool {
	return strings.Contains(err.Error(), "cannot retry err [http2: Transport received Server's graceful shutdown GOAWAY]")
}

// A trip follows one call of http.Transport.RoundTrip, to learn whether any of
// the request was written.
type trip struct {
	pool *pool

	reused  bool          // the last connection had been used before
	idleFor time.Duration // how long it had been idle
	began   time.Time     // when the trip got it

	conn    *watchedConn // nil for HTTP/2, where other requests write to it too
	use     *connUse
	before  int64 // the bytes that had been written to conn
	written bool  // something may have been written to another connection than conn
}

// gotConn is called before anything is written, once for each connection that
// net/http tries.
func (t *trip) gotConn(info httptrace.GotConnInfo) {
	t.written = t.mayHaveArrived()
	t.reused, t.began, t.idleFor = info.Reused, time.Now(), 0
	t.conn = t.pool.http1Conn(info.Conn)
	if t.conn == nil {
		t.written = true
		return
	}
	t.before, t.idleFor = t.conn.written.Load(), info.IdleTime
	t.use = t.conn.take()
	if !t.pool.idle.allows(info.IdleTime) {
		// The write now fails with nothing sent, and the request takes another connection.
		t.conn.Close()
	}
}

func (t *trip) putIdle(err error) {
	if err == nil && t.use != nil {
		t.use.end()
	}
}

func (t *trip) mayHaveArrived() bool {
	return t.written || t.conn != nil && t.conn.written.Load() != t.before
}

// http1Conn returns the TCP connection under conn, or nil if it speaks HTTP/2.
func (p *pool) http1Conn(conn net.Conn) *watchedConn {
	if secure, ok := conn.(*tls.Conn); ok {
		if secure.ConnectionState().NegotiatedProtocol == "h2" {
			return nil
		}
		conn = secure.NetConn()
	}
	if !p.transport.Protocols.HTTP1() {
		return nil
	}
	watched, _ := conn.(*watchedConn)
	return watched
}
