package server

import (
	"context"
	"fmt"
	"net/http"
	"net/http/pprof"
	"os"
	"time"
)

// admin serves the probes, the metrics and the console. Only the console has a
// login, so the others must never show anything about callers or messages.
func (s *server) admin() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", s.readyz)
	mux.Handle("GET /metrics", s.metrics.Handler())
	if os.Getenv("HOPGUARD_PPROF") == "1" {
		// Off by default, as whoever reaches it can slow the proxy down.
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { s.current.Load().console.ServeHTTP(w, r) })
	return mux
}

// readyz does not depend on agents or issuers: one that is down is no reason to
// take the others out of service.
func (s *server) readyz(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
	defer cancel()
	switch {
	case !s.ready.Load():
		http.Error(w, "starting or draining", http.StatusServiceUnavailable)
	case s.store.Ping(ctx) != nil:
		http.Error(w, "the store cannot record a call", http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ok")
	}
}
