package targets

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"

	"github.com/hopguard/hopguard/internal/config"
)

// An http2Pool is net/http's client, watched to learn whether a failed request may have arrived.
type http2Pool struct{ transport *http.Transport }

func newHTTP2Pool(tlsConfig *tls.Config, limits config.Limits) http2Pool {
	t := &http.Transport{
		DialContext:            (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:        tlsConfig.Clone(),
		TLSHandshakeTimeout:    connectTimeout,
		ResponseHeaderTimeout:  limits.FirstByte,
		MaxResponseHeaderBytes: limits.Header,
		DisableCompression:     true,
		MaxIdleConnsPerHost:    maxIdle,
		IdleConnTimeout:        idleTimeout,
		Protocols:              new(http.Protocols),
	}
	t.Protocols.SetHTTP2(true)
	t.Protocols.SetUnencryptedHTTP2(true)
	return http2Pool{t}
}

// send takes another connection if the target closes a kept one without reading the request.
// That ends, since each failure uses up one connection, and a new one is not tried twice.
func (p http2Pool) send(req *http.Request, body *keptBody) (*http.Response, error) {
	for {
		var connected, reused bool
		trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { connected, reused = true, info.Reused }}
		resp, err := body.sendWith(p.transport, req.WithContext(httptrace.WithClientTrace(req.Context(), trace)))
		switch {
		case err == nil, errors.Is(err, errBodyReleased), connected && !refusedByGoAway(err):
			return resp, err
		case !reused || req.Context().Err() != nil:
			return nil, notSent(err)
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
