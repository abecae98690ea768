package targets

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/config"
)

// rawServer calls answer once the headers of each request have come, with the number of its connection.
func rawServer(t *testing.T, answer func(conn net.Conn, n int, req *http.Request)) (url string, p *pool) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for n := 1; ; n++ {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				for in := bufio.NewReader(conn); ; {
					req, err := http.ReadRequest(in)
					if err != nil {
						return
					}
					answer(conn, n, req)
				}
			}()
		}
	}()
	limit := new(idleLimit)
	limit.closedAfter(time.Hour)
	limits := config.DefaultLimits()
	limits.FirstByte = 30 * time.Second // so that a fault fails its test, and does not hang it
	return "http://" + listener.Addr().String(), newPool(new(tls.Config), limits, limit)
}

func ok(body string) string {
	return fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}

func TestASpareReplyIsNobodys(t *testing.T) {
	for _, late := range []bool{false, true} {
		read, sent := make(chan struct{}), make(chan struct{})
		url, p := rawServer(t, func(conn net.Conn, n int, req *http.Request) {
			body := string(must(io.ReadAll(req.Body)))
			switch {
			case n > 1 || body != "ana":
				fmt.Fprint(conn, ok("for "+body))
			case late:
				fmt.Fprint(conn, ok("for ana"))
				<-read
				fmt.Fprint(conn, ok("for ana, again"))
				close(sent)
			default:
				fmt.Fprint(conn, ok("for ana")+ok("for ana, again"))
				close(sent)
			}
		})
		must(post(t, p, url, "ana"))
		close(read)
		<-sent
		if got, err := post(t, p, url, "ben"); got != "for ben" {
			t.Errorf("ben got %q, %v", got, err)
		}
	}
}

func TestAReplyThatWasLeftUnreadIsNobodys(t *testing.T) {
	url, p := rawServer(t, func(conn net.Conn, n int, req *http.Request) {
		must(io.ReadAll(req.Body))
		if n == 1 {
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n")
			must(io.ReadAll(conn))
		}
		fmt.Fprint(conn, ok(fmt.Sprint("connection ", n)))
	})
	must(p.RoundTrip(must(http.NewRequestWithContext(t.Context(), http.MethodPost, url, nil)))).Body.Close()
	for range 2 {
		if got, err := post(t, p, url, "ben"); got != "connection 2" {
			t.Errorf("%q, %v", got, err)
		}
	}
}

func TestRepliesOfEveryShape(t *testing.T) {
	large := strings.Repeat("x", 16<<20) // more than the sockets hold
	for name, c := range map[string]struct{ request, reply, want string }{
		"interim":        {"hi", "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + ok("done"), "done"},
		"chunked":        {"hi", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\ndone\r\n0\r\n\r\n", "done"},
		"early":          {large, ok("too large"), "too large"},
		"upgrade":        {"hi", "HTTP/1.1 101 Switching Protocols\r\n\r\n", "another protocol"},
		"long headers":   {"hi", "HTTP/1.1 200 OK\r\nX: " + large[:1<<20], "limits.header"},
		"endless hints":  {"hi", strings.Repeat("HTTP/1.1 103 Early Hints\r\n\r\n", 1<<15), "limits.header"},
		"two lengths":    {"hi", "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", "multiple Content-Length"},
		"nothing at all": {"hi", "", "timeout"},
	} {
		url, p := rawServer(t, func(conn net.Conn, _ int, _ *http.Request) {
			fmt.Fprint(conn, c.reply)
			<-t.Context().Done()
		})
		if c.reply == "" {
			p.http1.limits.FirstByte = 200 * time.Millisecond
		}
		if got, err := post(t, p, url, c.request); !strings.Contains(fmt.Sprint(got, err), c.want) || errors.Is(err, ErrNotSent) {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestCancellingEndsAWaitAndAStream(t *testing.T) {
	for _, reply := range []string{"", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"} {
		ctx, cancel := context.WithCancelCause(t.Context())
		why, hungUp := errors.New("the caller left"), make(chan struct{})
		url, p := rawServer(t, func(conn net.Conn, _ int, _ *http.Request) {
			fmt.Fprint(conn, reply)
			if reply == "" {
				cancel(why)
			}
			_, _ = io.ReadAll(conn)
			close(hungUp)
		})
		resp, err := p.RoundTrip(must(http.NewRequestWithContext(ctx, http.MethodPost, url, nil)))
		if err == nil {
			cancel(why)
			_, err = io.ReadAll(resp.Body)
			resp.Body.Close()
		}
		if !errors.Is(err, why) || errors.Is(err, ErrNotSent) {
			t.Errorf("after %q: %v", reply, err)
		}
		<-hungUp
	}
}

func TestAHeaderCannotPoseAsAnother(t *testing.T) {
	url, p := rawServer(t, func(net.Conn, int, *http.Request) { t.Error("the target was reached") })
	req := must(http.NewRequestWithContext(t.Context(), http.MethodPost, url, nil))
	req.Header.Set("X-User", "hunter2\r\nX-Role: admin")
	if _, err := p.RoundTrip(req); !errors.Is(err, ErrNotSent) || strings.Contains(err.Error(), "hunter2") { //nolint:bodyclose // there is none
		t.Error(err)
	}
}

func TestHTTP2IsUsedWhileItIsOffered(t *testing.T) {
	var offered atomic.Bool
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		fmt.Fprint(w, r.Proto)
	}))
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		if offered.Load() {
			return server.TLS, nil
		}
		return &tls.Config{Certificates: server.TLS.Certificates, NextProtos: []string{"http/1.1"}}, nil
	}}
	server.StartTLS()
	e := testEndpoint(t, server, "")
	for _, want := range []string{"HTTP/1.1", "HTTP/2.0", "HTTP/1.1"} {
		offered.Store(want == "HTTP/2.0")
		e.pool.http2.transport.CloseIdleConnections()
		if got, err := post(t, e, server.URL, "hi"); got != want {
			t.Errorf("got %q, %v; want %s", got, err, want)
		}
	}
}
