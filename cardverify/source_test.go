package cardverify

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

const agentURL = "https://agent.example"

// site answers from memory, so that cards can name any host and none is dialled.
type site map[string]string

func (s site) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if body, ok := s[r.URL.String()]; ok {
		_, _ = w.WriteString(body)
	} else {
		w.WriteHeader(http.StatusNotFound)
	}
	return w.Result(), nil
}

func source(t testing.TB, url string, o Options) *Source {
	t.Helper()
	if o.Transport == nil {
		o.Transport = site{}
	}
	s, err := NewSource(url, o)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// card returns a minimal card with more members.
func card(members ...string) string {
	return `{` + strings.Join(append([]string{`"name":"Café","url":"` + agentURL + `/rpc"`}, members...), ",") + `}`
}

func verify(t testing.TB, raw string) *Card {
	t.Helper()
	c, err := source(t, agentURL, Options{}).Verify(t.Context(), []byte(raw))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func wantFailure(t *testing.T, err error, check Check, text string) {
	t.Helper()
	if e, ok := errors.AsType[*Error](err); !ok || e.Check != check || !strings.Contains(e.Error(), text) {
		t.Errorf("got %v, want a %s failure with %q", err, check, text)
	}
}

func TestFetchFindsTheCard(t *testing.T) {
	for given, at := range map[string]string{
		"https://agent.example":                "https://agent.example/.well-known/agent-card.json",
		"HTTPS://Agent.Example:443/":           "https://agent.example/.well-known/agent-card.json",
		"https://agent.example/a/":             "https://agent.example/a/.well-known/agent.json",
		"https://agent.example/v1/card":        "https://agent.example/v1/card",
		"https://agent.example/cards/one.json": "https://agent.example/cards/one.json",
		"https://Bücher.example":               "https://xn--bcher-kva.example/.well-known/agent-card.json",
	} {
		raw, err := source(t, given, Options{Transport: site{at: "found"}}).Fetch(t.Context())
		if string(raw) != "found" {
			t.Errorf("%s: got %q, %v", given, raw, err)
		}
	}
	_, err := source(t, agentURL, Options{}).Fetch(t.Context())
	wantFailure(t, err, CheckFetch, "agent-card.json answered HTTP 404")
}

func TestFetchNeedsTLS(t *testing.T) {
	plain := site{"http://agent.example/.well-known/agent-card.json": "found"}
	_, err := source(t, "http://agent.example", Options{Transport: plain}).Fetch(t.Context())
	wantFailure(t, err, CheckTLS, "allow_http")
	if _, err := source(t, "http://agent.example", Options{Transport: plain, AllowHTTP: true}).Fetch(t.Context()); err != nil {
		t.Error(err)
	}

	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	_, err = source(t, server.URL, Options{Transport: &http.Transport{}}).Fetch(t.Context())
	wantFailure(t, err, CheckTLS, "unknown authority")
	if _, err := source(t, server.URL, Options{Transport: server.Client().Transport}).Fetch(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestFetchStaysOnTheOriginAndUnderTheLimit(t *testing.T) {
	var reached atomic.Bool
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	defer other.Close()
	mux := http.NewServeMux()
	mux.Handle("/away.json", http.RedirectHandler(other.URL, http.StatusFound))
	mux.Handle("/loop.json", http.RedirectHandler("/loop.json", http.StatusFound))
	mux.Handle("/moved.json", http.RedirectHandler("/card.json", http.StatusFound))
	mux.HandleFunc("/card.json", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "found") })
	mux.HandleFunc("/bomb.json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		z := gzip.NewWriter(w)
		defer z.Close()
		_, _ = io.WriteString(z, strings.Repeat(" ", 2*DefaultMaxSize))
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	fetch := func(path string) ([]byte, error) {
		return source(t, server.URL+path, Options{Transport: &http.Transport{DisableCompression: true}}).Fetch(t.Context())
	}

	if raw, err := fetch("/moved.json"); string(raw) != "found" {
		t.Errorf("got %q, %v", raw, err)
	}
	_, err := fetch("/away.json")
	wantFailure(t, err, CheckRedirects, other.URL)
	if reached.Load() {
		t.Error("the other origin was dialled")
	}
	_, err = fetch("/loop.json")
	wantFailure(t, err, CheckRedirects, "more than")
	_, err = fetch("/bomb.json")
	wantFailure(t, err, CheckFetch, "larger than the limit")
}

func TestOnlyTheConfiguredHostIsDialled(t *testing.T) {
	for _, tt := range []struct{ binding, advertised, named, want string }{
		{JSONRPC, "https://AGENT.example:443/rpc?v=1", "", agentURL + "/rpc?v=1"},
		{JSONRPC, "/rpc", "", agentURL + "/rpc"},
		{JSONRPC, "http://0.0.0.0:9999", "", agentURL + "/"},
		{JSONRPC, "http://[::]:1/rpc", "", agentURL + "/rpc"},
		{REST, "http://localhost:10103/rest", "", agentURL + "/rest"},
		{JSONRPC, "https://proxy.example/agents/a", "", agentURL + "/"},
		{JSONRPC, "https://proxy.example/agents/a/rpc", "", agentURL + "/rpc"},
		{JSONRPC, "https://alias.example/rpc", "https://alias.example", agentURL + "/rpc"},
		{GRPC, "agent.example:443", "", agentURL + "/"},
		{GRPC, "agent.example:50051", "https://agent.example:50051", agentURL + ":50051/"},
		{GRPC, "localhost:50051", "", agentURL + "/"},
		{GRPC, "alias.example:50051", "alias.example:50051", agentURL + "/"},
		{GRPC, "agent.example:50051", "", ""},
		{JSONRPC, "https://other.example/rpc", "https://alias.example", ""},
		{JSONRPC, "http://agent.example/rpc", "", ""},
		{JSONRPC, "https://agent.example:8443/rpc", "", ""},
		{JSONRPC, "https://agent.example.other.example/", "", ""},
		{JSONRPC, "https://agent.example@other.example/", "", ""},
		{JSONRPC, "//other.example/", "", ""},
		{JSONRPC, "file:///tmp/x", "", ""},
	} {
		s := source(t, agentURL, Options{Origins: strings.Fields(tt.named), PublicURL: "https://proxy.example/agents/a"})
		c, err := s.Verify(t.Context(), []byte(card(fmt.Sprintf(`"supportedInterfaces":[{"url":%q,"protocolBinding":%q}]`, tt.advertised, tt.binding))))
		if tt.want == "" {
			wantFailure(t, err, CheckOrigin, "")
		} else if err != nil || c.Interfaces[0].URL.String() != tt.want {
			t.Errorf("%s: got %v, %v; want %s", tt.advertised, c, err, tt.want)
		}
	}
}

func TestFetchFindsAnEndpointsCardAtTheOrigin(t *testing.T) {
	const atOrigin = agentURL + "/.well-known/agent-card.json"
	for name, s := range map[string]site{
		"nothing under it":       {atOrigin: card()},
		"it answers a GET":       {atOrigin: card(), agentURL + "/rpc": `{"jsonrpc":"2.0","error":{"code":-32600}}`},
		"it answers every path":  {atOrigin: card(), agentURL + "/rpc/.well-known/agent-card.json": "<html>"},
		"at the older path":      {agentURL + "/.well-known/agent.json": card()},
		"named on loopback":      {atOrigin: `{"name":"Café","url":"http://localhost:9999/rpc/"}`},
		"its own card has first": {atOrigin: `{"name":"Other","url":"/rpc"}`, agentURL + "/rpc/.well-known/agent.json": card()},
	} {
		if raw, err := source(t, agentURL+"/rpc/", Options{Transport: s}).Fetch(t.Context()); !strings.Contains(string(raw), "Café") {
			t.Errorf("%s: got %q, %v", name, raw, err)
		}
	}
	_, err := source(t, agentURL+"/mistyped", Options{Transport: site{atOrigin: card()}}).Fetch(t.Context())
	wantFailure(t, err, CheckFetch, "names other endpoints")
}

func TestFetchSendsTheQueryAndNeverQuotesIt(t *testing.T) {
	const query = "?id=a%2Fb&sig=hunter2/"
	for given, at := range map[string]string{
		agentURL + query:                         agentURL + "/.well-known/agent-card.json" + query,
		agentURL + "/card.json" + query:          agentURL + "/card.json" + query,
		agentURL + "/arn%3Aaws%2Fa/run/" + query: agentURL + "/arn%3Aaws%2Fa/run/.well-known/agent-card.json" + query,
		agentURL + "/rpc" + query:                agentURL + "/.well-known/agent-card.json" + query,
	} {
		if raw, err := source(t, given, Options{Transport: site{at: card()}}).Fetch(t.Context()); string(raw) != card() {
			t.Errorf("%s: got %q, %v", given, raw, err)
		}
	}
	for name, answer := range map[string]http.HandlerFunc{
		"404":          http.NotFound,
		"401":          func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) },
		"500":          func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) },
		"hangs up":     func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"loops":        func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.URL.String(), http.StatusFound) },
		"bad Location": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/%zz"+query, http.StatusFound) },
	} {
		server := httptest.NewServer(answer)
		_, err := source(t, server.URL+"/a"+query, Options{Transport: server.Client().Transport}).Fetch(t.Context())
		server.Close()
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestCredentialIsShownOnlyWhenAskedForAndOnlyToTheOrigin(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the other origin was dialled") }))
	defer other.Close()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch key := r.Header.Get("X-Key"); {
		case r.URL.Path == "/public.json":
			fmt.Fprint(w, "public"+key)
		case key != "right":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/away.json":
			http.Redirect(w, r, other.URL, http.StatusTemporaryRedirect)
		case r.URL.Path == "/moved.json":
			http.Redirect(w, r, "/private.json", http.StatusFound)
		default:
			fmt.Fprint(w, "private")
		}
	}))
	defer server.Close()
	fetch := func(path string, keys ...string) ([]byte, error) {
		return source(t, server.URL+path, Options{Transport: &http.Transport{}, Credentials: func(context.Context) (all []Credential, _ error) {
			for _, key := range keys {
				all = append(all, func(r *http.Request) { r.Header.Set("X-Key", key) })
			}
			return all, nil
		}}).Fetch(t.Context())
	}
	for path, want := range map[string]string{"/public.json": "public", "/private.json": "private", "/moved.json": "private"} {
		if raw, err := fetch(path, "wrong", "right"); string(raw) != want {
			t.Errorf("%s: got %q, %v", path, raw, err)
		}
	}
	_, err := fetch("/away.json", "right")
	wantFailure(t, err, CheckRedirects, other.URL)
	_, err = fetch("/private.json", "wrong")
	wantFailure(t, err, CheckFetch, "refused hopguard's")
}
