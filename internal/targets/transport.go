package targets

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

// ErrNotSent marks an error of [Upstream.Transport] after which it is certain
// that the target did not get the request. After any other, it may have acted.
var ErrNotSent = errors.New("the request was not sent")

// A sender is the RoundTripper of one pool of connections.
type sender struct{ pool *http.Transport }

func (s sender) RoundTrip(req *http.Request) (*http.Response, error) {
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	resp, err := s.pool.RoundTrip(req.WithContext(httptrace.WithClientTrace(req.Context(), trace)))
	if err != nil && !connected.Load() {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	return resp, err
}
