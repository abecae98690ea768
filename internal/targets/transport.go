package targets

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hopguard/hopguard/internal/config"
)

// ErrNotSent marks an error of [Upstream.Transport] after which it is certain
// that the target did not get the request. After any other, it may have acted.
var ErrNotSent = errors.New("the request was not sent")

func notSent(cause error) error { return fmt.Errorf("%w: %w", ErrNotSent, cause) }

const (
	connectTimeout = 10 * time.Second
	// idleTimeout is under the 5 seconds after which Node and uvicorn close an idle connection.
	idleTimeout = 4 * time.Second
	maxIdle     = 1024
)

// A pool sends requests over kept connections to one target, in HTTP/2 if the target
// offers that over TLS. It never repeats a request that the target may have read, but for a GET.
type pool struct {
	http1 *http1Pool // nil for gRPC, which has only HTTP/2
	http2 http2Pool
	// offersHTTP2 is what the last handshake showed.
	offersHTTP2 atomic.Bool
}

func newPool(tlsConfig *tls.Config, limits config.Limits, idle *idleLimit) *pool {
	return &pool{http1: newHTTP1Pool(tlsConfig, limits, idle), http2: newHTTP2Pool(tlsConfig, limits)}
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

// send sends req with the given body.
func (p *pool) send(req *http.Request, body *keptBody) (*http.Response, error) {
	if err := checkHeaders(req.Header); err != nil {
		return nil, notSent(err)
	}
	if p.http1 == nil {
		return p.http2.send(req, body)
	}
	if req.URL.Scheme == "https" && p.offersHTTP2.Load() {
		resp, err := p.http2.send(req, body)
		gone := errors.Is(err, ErrNotSent) // another server may have taken the target's place
		p.offersHTTP2.Store(!gone)
		if !gone {
			return resp, err
		}
	}
	resp, err := p.http1.send(req, body)
	if !errors.Is(err, errOffersHTTP2) {
		return resp, err
	}
	p.offersHTTP2.Store(true)
	return p.http2.send(req, body)
}

// checkHeaders refuses control characters, with which a value could pose as another header.
// Its error quotes no value, which may be a secret.
func checkHeaders(headers http.Header) error {
	for name, values := range headers {
		for _, value := range values {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				return fmt.Errorf("the header %q has a character that HTTP does not allow", name)
			}
		}
	}
	return nil
}
