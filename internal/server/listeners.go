package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hopguard/hopguard/internal/config"
)

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	// How long calls that a drain cut off have to record their outcome.
	lastWords = 3 * time.Second
)

// listeners are the HTTP servers of one process. Only Run's goroutine uses them.
type listeners struct {
	limits config.Limits
	log    *slog.Logger
	failed chan error
	given  []net.Listener // see Options.Sockets

	// The parent of every request's context. Its cause is http.ErrServerClosed.
	calls    context.Context
	endCalls context.CancelCauseFunc

	public, admin *listener
	ofAgents      map[string]*listener // by address
	retired       []*listener          // no longer accepting, but calls may be open
}

type listener struct {
	*http.Server
	socket net.Listener
}

func newListeners(limits config.Limits, logger *slog.Logger, given []net.Listener) *listeners {
	l := &listeners{limits: limits, log: logger, given: given, failed: make(chan error, 1), ofAgents: map[string]*listener{}}
	l.calls, l.endCalls = context.WithCancelCause(context.Background())
	return l
}

func (l *listeners) open(address string) (net.Listener, error) {
	for _, socket := range l.given {
		if socket.Addr().String() == address {
			return socket, nil
		}
	}
	return net.Listen("tcp", address)
}

// serve speaks HTTP/1.1 and HTTP/2 at an address. It offers HTTP/2 without TLS
// too, because gRPC needs it.
func (l *listeners) serve(key, address string, secure *tls.Config, h http.Handler) (*listener, error) {
	socket, err := l.open(address)
	if err != nil {
		return nil, fmt.Errorf("%w\nhint: free that address, or choose another for %s", err, key)
	}
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	srv := &http.Server{
		Handler:   h,
		Protocols: &protocols,
		TLSConfig: secure.Clone(),
		// These stop a slow sender from holding a connection for good. There is
		// no WriteTimeout, which would cut streams: the proxy times each write.
		ReadHeaderTimeout: min(headerTimeout, l.limits.Read),
		ReadTimeout:       l.limits.Read,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    int(l.limits.Header),
		HTTP2:             &http.HTTP2Config{WriteByteTimeout: l.limits.Write},
		BaseContext:       func(net.Listener) context.Context { return l.calls },
		ErrorLog:          log.New(httpLog{l.log}, "", 0),
	}
	go func() {
		var err error
		if secure != nil {
			err = srv.ServeTLS(socket, "", "")
		} else {
			err = srv.Serve(socket)
		}
		if !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			select {
			case l.failed <- fmt.Errorf("%s: %w", key, err):
			default:
			}
		}
	}()
	return &listener{srv, socket}, nil
}

// retire stops accepting at an agent's address, and lets its open calls go on.
func (l *listeners) retire(address string) {
	old := l.ofAgents[address]
	delete(l.ofAgents, address)
	old.socket.Close()
	old.SetKeepAlivesEnabled(false)
	l.retired = append(l.retired, old)
}

// drain stops accepting, and gives open calls until limit to finish.
// drainSends does the same for the approved requests that are being sent.
func (l *listeners) drain(limit time.Duration, drainSends func(context.Context)) {
	ctx, cancel := context.WithTimeout(context.Background(), limit+lastWords)
	defer cancel()
	cutOff := time.AfterFunc(limit, func() { l.endCalls(http.ErrServerClosed) })
	defer cutOff.Stop()

	// An agent that serves an open call may still have to delegate, so the
	// agents' own listeners close last.
	var sends sync.WaitGroup
	sends.Go(func() { drainSends(ctx) })
	shutDown(ctx, l.public)
	sends.Wait()
	rest := l.retired
	for _, srv := range l.ofAgents {
		rest = append(rest, srv)
	}
	shutDown(ctx, rest...)
	l.endCalls(http.ErrServerClosed)
	shutDown(ctx, l.admin)
}

func shutDown(ctx context.Context, servers ...*listener) {
	var wg sync.WaitGroup
	for _, srv := range servers {
		if srv != nil { // nil if startup failed before it
			wg.Go(func() {
				if srv.Shutdown(ctx) != nil {
					srv.Close()
				}
			})
		}
	}
	wg.Wait()
}

// httpLog takes net/http's own complaints.
type httpLog struct{ log *slog.Logger }

func (h httpLog) Write(line []byte) (int, error) {
	// Any stranger can cause a failed handshake or a broken frame, and could
	// fill the log with them.
	level := slog.LevelDebug
	if bytes.Contains(line, []byte("panic serving")) || bytes.Contains(line, []byte("Accept error")) {
		level = slog.LevelError
	}
	h.log.Log(context.Background(), level, "http server", "error", string(bytes.TrimSpace(line)))
	return len(line), nil
}
