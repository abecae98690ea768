package proxy

import (
	"bytes"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/tokens"
)

// This file answers the requests that come before a call, and need no credential.

const resourcePath = "/.well-known/oauth-protected-resource"

func isCardPath(path string) bool {
	switch path {
	case "", "/", "/.well-known/agent-card.json", "/.well-known/agent.json":
		return true
	}
	return false
}

func (e entry) serveCard(w http.ResponseWriter, r *http.Request, card *targets.Card) error {
	if card == nil {
		return call.ErrNoCard
	}
	body, etag := card.Served(e.base)
	if body == nil {
		return errors.New("the card could not be signed")
	}
	h := w.Header()
	h.Set("Content-Type", "application/json")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "public, max-age=60")
	h.Set("ETag", etag)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
	return nil
}

// serveWellKnown answers for hopguard's keys, its discovery document and each agent's RFC 9728 metadata.
func (e entry) serveWellKnown(w http.ResponseWriter, path string) bool {
	var body []byte
	switch resource, isResource := strings.CutPrefix(path, resourcePath); {
	case path == "/.well-known/jwks.json":
		body = e.p.Keys.JWKS()
	case path == "/.well-known/openid-configuration":
		body = tokens.Discovery(e.p.Config.PublicURL)
	case isResource:
		resource = e.p.trimPrefix(resource)
		a, _, forServer := e.p.routeServer(resource)
		if !forServer {
			a, _ = e.p.route(resource)
		}
		if a == nil {
			return false
		}
		body = a.ResourceMetadata(e.base + resource)
	default:
		return false
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = w.Write(body)
	return true
}

// answerBrowser adds the CORS headers for a listed origin, and answers its
// preflight, which by definition has no credential to authenticate.
func (p *Proxy) answerBrowser(w http.ResponseWriter, r *http.Request) (answered bool) {
	if len(p.Config.CORS.Origins) == 0 {
		return false
	}
	h := w.Header()
	h.Add("Vary", "Origin")
	origin := r.Header.Get("Origin")
	if origin == "" || !slices.Contains(p.Config.CORS.Origins, origin) {
		return false
	}
	h.Set("Access-Control-Allow-Origin", origin)
	h.Set("Access-Control-Allow-Credentials", "true")
	if r.Method != http.MethodOptions || r.Header.Get("Access-Control-Request-Method") == "" {
		h.Set("Access-Control-Expose-Headers", "Hopguard-Call, Hopguard-Reason, Hopguard-Trust, WWW-Authenticate, Retry-After, ETag, A2A-Version, A2A-Extensions, X-A2A-Extensions, Mcp-Session-Id")
		return false
	}
	h.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	h.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	h.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return true
}
