package targets

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/hopguard/hopguard/internal/config"
)

// testEndpoint trusts the server's certificate, if it has one.
func testEndpoint(t *testing.T, server *httptest.Server, query string) endpoint {
	tlsConfig := new(tls.Config)
	if server.TLS != nil {
		tlsConfig.RootCAs = server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	}
	p := newPool(tlsConfig, config.DefaultLimits(), new(idleLimit))
	t.Cleanup(p.http2.transport.CloseIdleConnections)
	t.Cleanup(server.Close)
	return endpoint{p, query}
}

// post returns the body of the answer. Its request invites net/http to repeat it.
func post(t *testing.T, via http.RoundTripper, url, body string) (string, error) {
	req := must(http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body)))
	req.Header.Set("Idempotency-Key", "k")
	resp, err := via.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	return string(answer), err
}

func TestErrNotSentOnlyWhenCertain(t *testing.T) {
	for _, protocol := range []string{"http", "https", "h2"} {
		var got atomic.Int32
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/crash" {
				got.Add(1)
				panic(http.ErrAbortHandler)
			}
		}))
		server.EnableHTTP2 = protocol == "h2"
		if protocol == "http" {
			server.Start()
		} else {
			server.StartTLS()
		}
		e := testEndpoint(t, server, "")
		e.pool.http1.limit.closedAfter(time.Hour)
		must(post(t, e, server.URL, "hi")) // leaves a connection to reuse
		if _, err := post(t, e, server.URL+"/crash", "pay"); err == nil || errors.Is(err, ErrNotSent) || got.Load() != 1 {
			t.Errorf("%s: the agent got the message %d times, and the error is %v", protocol, got.Load(), err)
		}
		if protocol != "http" {
			untrusting := newPool(new(tls.Config), config.DefaultLimits(), new(idleLimit))
			if _, err := post(t, untrusting, server.URL, "pay"); !errors.Is(err, ErrNotSent) {
				t.Errorf("%s, with an unknown certificate: %v", protocol, err)
			}
		}
		server.Close()
		if _, err := post(t, testEndpoint(t, server, ""), server.URL, "pay"); !errors.Is(err, ErrNotSent) {
			t.Errorf("%s, with the agent down: %v", protocol, err)
		}
	}
}

func TestConnectionIsUsedOnlyWellBeforeItsEnd(t *testing.T) {
	for _, secure := range []bool{false, true} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.RemoteAddr, " ", len(must(io.ReadAll(r.Body))))
		}))
		if secure {
			server.StartTLS()
		} else {
			server.Start()
		}
		e, large := testEndpoint(t, server, ""), strings.Repeat("x", 4*smallBody)
		first := must(post(t, e, server.URL, large))
		time.Sleep(4 * alwaysFresh)
		second := must(post(t, e, server.URL, large))
		if second == first || !strings.HasSuffix(second, fmt.Sprint(" ", len(large))) {
			t.Errorf("with no connection known to last, the agent saw %s and then %s", first, second)
		}
		e.pool.http1.limit.closedAfter(time.Hour)
		time.Sleep(4 * alwaysFresh)
		if third := must(post(t, e, server.URL, large)); third != second {
			t.Errorf("with connections known to last, the agent saw %s and then %s", second, third)
		}
		server.CloseClientConnections()
		for deadline := time.Now().Add(30 * time.Second); e.pool.http1.limit.allows(time.Minute); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the agent's close of an idle connection taught nothing")
			}
		}
	}
}

// The first connection answers one request, and meets the next with a GOAWAY that leaves it out.
func TestRequestThatHTTP2RefusedIsSentAgain(t *testing.T) {
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(nil)
	server.EnableHTTP2 = true
	server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
		first, in := connections.Add(1) == 1, bufio.NewReader(conn)
		_, _ = in.Discard(len(http2.ClientPreface))
		frames := http2.NewFramer(conn, in)
		_ = frames.WriteSettings()
		for {
			frame, err := frames.ReadFrame()
			if err != nil {
				return
			}
			switch data, ok := frame.(*http2.DataFrame); {
			case !ok || !data.StreamEnded():
			case first && data.StreamID > 1:
				_ = frames.WriteGoAway(1, http2.ErrCodeNo, nil)
			default:
				const status200 = 0x88
				_ = frames.WriteHeaders(http2.HeadersFrameParam{StreamID: data.StreamID, BlockFragment: []byte{status200}, EndHeaders: true, EndStream: true})
			}
		}
	}}
	server.StartTLS()
	e := testEndpoint(t, server, "")
	must(post(t, e, server.URL, "hi"))
	if _, err := post(t, e, server.URL, "pay"); err != nil || connections.Load() != 2 {
		t.Errorf("after %d connections: %v", connections.Load(), err)
	}
}

func TestRedirects(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("another origin was dialled") }))
	defer other.Close()
	var mu sync.Mutex
	var acted []string
	act := func(r *http.Request, body []byte) {
		mu.Lock()
		defer mu.Unlock()
		acted = append(acted, fmt.Sprint(r.URL.RawQuery, " ", len(body)))
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		to := func(status int, location string) { http.Redirect(w, r, location, status) }
		switch r.URL.Path {
		case "/rpc/":
			act(r, body)
		case "/307":
			to(307, "/rpc/?id=other")
		case "/308":
			to(308, "http://"+r.Host+"/307")
		case "/301":
			to(301, "/rpc/")
		case "/302":
			to(302, "/rpc/")
		case "/303":
			to(303, "/rpc/")
		case "/circle":
			to(307, "/circle")
		case "/endless":
			to(307, "/endless?n="+r.FormValue("n")+"1")
		case "/away":
			to(307, other.URL+"/rpc/?"+r.URL.RawQuery)
		case "/other-scheme":
			to(307, "https://"+r.Host+"/rpc/")
		case "/acts-first":
			if string(body) != "{}" {
				act(r, body)
				to(307, "/rpc/")
			}
		}
	}))
	e := testEndpoint(t, server, "id=hunter2")
	for _, size := range []int{10, 1 << 20} {
		once := fmt.Sprintf("[key=k&id=hunter2 %d]", size)
		for path, c := range map[string]struct{ acted, failure string }{
			"/rpc/": {once, ""}, "/307": {once, ""}, "/308": {once, ""},
			"/301": {"[]", "only 307 and 308"}, "/302": {"[]", "only 307 and 308"}, "/303": {"[]", "only 307 and 308"},
			"/circle": {"[]", "circle"}, "/endless": {"[]", "too many"},
			"/away": {"[]", "another origin"}, "/other-scheme": {"[]", "another origin"},
			"/acts-first": {once, "may have acted"},
		} {
			acted = nil
			_, err := post(t, e, server.URL+path+"?key=k&ID=callers", strings.Repeat("x", size))
			text := fmt.Sprint(err)
			if fmt.Sprint(acted) != c.acted || (err != nil) != (c.failure != "") || !strings.Contains(text, c.failure) {
				t.Errorf("%s: the agent acted on %q, and the error is %v", path, acted, err)
			}
			if errors.Is(err, ErrNotSent) || strings.Contains(text, "hunter2") {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}

func TestLargeBodyIsReleasedWhileTheAgentThinks(t *testing.T) {
	nothingLingers := func() bool {
		free := lingering.TryAcquire(maxLingering)
		if free {
			lingering.Release(maxLingering)
		}
		return free
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		for deadline := time.Now().Add(30 * time.Second); !nothingLingers() && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
		}
		http.Redirect(w, r, "/late", http.StatusTemporaryRedirect)
	}))
	e := testEndpoint(t, server, "")
	for _, size := range []int{1 << 20, maxLingering + 1} {
		if _, err := post(t, e, server.URL, strings.Repeat("x", size)); !errors.Is(err, errBodyReleased) || !nothingLingers() {
			t.Errorf("with %d bytes: %v", size, err)
		}
	}
}
