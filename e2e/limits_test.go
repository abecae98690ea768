package e2e

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/e2e/harness"
)

// A wireCall is a request that is sent piece by piece.
type wireCall struct{ net.Conn }

// beginCall sends the head of a JSON-RPC request to agent a, and none of its body.
func beginCall(t *testing.T, p *harness.Proxy, token string, length int) wireCall {
	t.Helper()
	c := dialProxy(t, p)
	fmt.Fprintf(c, "POST /agents/a HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nA2A-Version: 1.0\r\n"+
		"Content-Type: application/json\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", p.Listen, token, length)
	return c
}

func dialProxy(t *testing.T, p *harness.Proxy) wireCall {
	t.Helper()
	conn, err := net.Dial("tcp", p.Listen)
	noError(t, err)
	t.Cleanup(func() { conn.Close() })
	noError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	return wireCall{conn}
}

// gets waits for the next status line. 100 means that the proxy is reading the body.
func (c wireCall) gets(t *testing.T, status int) wireCall {
	t.Helper()
	resp, err := http.ReadResponse(bufio.NewReader(c), nil)
	noError(t, err)
	if resp.StatusCode != status {
		t.Fatalf("got %s %s, want %d", resp.Status, resp.Header.Get("Hopguard-Reason"), status)
	}
	return c
}

func TestRequestSizeLimits(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "limits: {body: 8KiB, header: 8KiB, json_depth: 12}")
	nested := func(depth int) string {
		return `"metadata":` + strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth)
	}

	alice.Send(strings.Repeat("x", 9000)).Refused(t, 413, "too_large")
	beginCall(t, p, alice.Token, 1<<40).gets(t, 413)
	chunked := dialProxy(t, p)
	fmt.Fprintf(chunked, "POST /agents/a HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer %s\r\nConnection: close\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%9000s\r\n0\r\n\r\n", alice.Token, 9000, "")
	chunked.gets(t, 413)
	if r := alice.With("X-Pad", strings.Repeat("x", 20000)).Send("hi"); r.Status != 431 {
		t.Errorf("large headers gave %s", r)
	}
	if r := alice.Send("hi", nested(12)); r.Reason != "bad_request" && r.Reason != "too_large" {
		t.Errorf("deep JSON gave %s", r)
	}
	agent.NeverReached(t)

	alice.With("X-Pad", strings.Repeat("x", 6000)).Send(strings.Repeat("x", 2000), nested(4)).OK(t)
}

func TestReplySizeLimits(t *testing.T) {
	t.Parallel()
	agent, wordy := harness.NewMock(t), harness.NewMock(t)
	large := strings.Repeat("x", 20000)
	wordy.PatchCard(`{"description": "` + large + `"}`)
	p := harness.Start(t, `
		limits: {body: 16KiB, event: 16KiB, card: 16KiB}
		agents:
		  a: {url: `+agent.URL+`, side_effects: false}
		  wordy: {url: `+wordy.URL+`, side_effects: false}
	`)
	p.As("alice", "wordy").Send("hi").Refused(t, 503, "card_unverified")
	wordy.NeverReached(t)

	alice := p.As("alice", "a")
	agent.Handle(func(c *harness.Call) { c.Task("completed", large) })
	alice.Send("hi").Refused(t, 502, "upstream_failed")

	for text, fits := range map[string]bool{"small": true, large: false} {
		agent.Handle(func(c *harness.Call) {
			c.W.Header().Set("Content-Type", "application/json")
			c.W.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(c.W)
			defer packed.Close()
			fmt.Fprintf(packed, `{"jsonrpc":"2.0","id":%s,"result":{"message":{"messageId":"m","role":"ROLE_AGENT","parts":[{"text":%q}]}}}`, c.Body.Get("id"), text)
		})
		if r := alice.Send("hi"); r.Succeeded() != fits {
			t.Errorf("%d bytes, compressed, gave %s", len(text), r)
		}
	}

	// The limit is on one event, not on the stream.
	for size, end := range map[int]func(*testing.T, *harness.Reply){10000: finishes, 20000: endsInError} {
		agent.Handle(func(c *harness.Call) {
			c.TaskID = fmt.Sprint(size)
			c.Task("working", large[:10000])
			c.Task("completed", large[:size])
		})
		end(t, alice.Stream("SendStreamingMessage", harness.Message("hi")).OK(t))
	}
}

func TestRateIsPerSubject(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "limits: {rate: 1/h}")
	alice.Send("hi").OK(t)
	agent.Reset()
	if r := p.As("alice", "a").Send("hi").Refused(t, 429, "rate_limited"); r.Header.Get("Retry-After") == "" {
		t.Error("no Retry-After")
	}
	agent.NeverReached(t)
	p.As("bob", "a").Send("hi").OK(t)
}

func TestOpenStreamsArePerSubject(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "limits: {streams: 1}")
	stream, _ := pausedStream(t, agent, alice)
	agent.Reset()
	alice.Stream("SendStreamingMessage", harness.Message("hi")).Refused(t, 429, "rate_limited")
	agent.NeverReached(t)
	alice.Send("hi").OK(t)
	finishes(t, p.As("bob", "a").Stream("SendStreamingMessage", harness.Message("hi")).OK(t))

	stream.Close()
	reports(t, p, "hopguard_open_streams 0")
	finishes(t, alice.Stream("SendStreamingMessage", harness.Message("hi")).OK(t))
}

func TestOpenHoldsArePerSubject(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	p := harness.New(t).Write("policies/p.rego", "package hopguard\nhold contains \"always\" if input.operation == \"SendMessage\"").Configure(`
		policies: policies
		limits: {holds: 1}
		agents: {a: {url: ` + agent.URL + `}}
	`).Start()
	alice := p.As("alice", "a")
	first := alice.Send("one").OK(t)
	alice.Send("two").Refused(t, 429, "rate_limited")
	p.As("bob", "a").Send("two").OK(t)
	alice.Cancel(first.TaskID).OK(t)
	if r := alice.Send("two").OK(t); !r.Held() {
		t.Errorf("with room again, the call gave %s", r)
	}
	agent.NeverReached(t)
}

func TestMemoryForBodiesIsBounded(t *testing.T) {
	t.Parallel()
	const size = 100 << 10
	p, agent, alice := oneAgentBehind(t, "limits: {memory: 250KiB, memory_per_subject: 150KiB}")
	bob, carol, text := p.As("bob", "a"), p.As("carol", "a"), strings.Repeat("x", size)

	for range 5 { // strangers get none of it
		beginCall(t, p, "made-up", size).gets(t, 401)
	}
	alices := beginCall(t, p, alice.Token, size).gets(t, 100)
	beginCall(t, p, alice.Token, size).gets(t, 429)
	bobs := beginCall(t, p, bob.Token, size).gets(t, 100)
	beginCall(t, p, carol.Token, size).gets(t, 503)
	agent.NeverReached(t)
	carol.Send("a small one fits").OK(t)

	alices.Close()
	bobs.Close()
	harness.Eventually(t, "the memory is free", func() bool { return alice.Send(text).Succeeded() })

	// Calls that wait for the agent hold none.
	agent.Handle(func(c *harness.Call) { <-c.R.Context().Done() })
	body := `{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":` + harness.Message(text) + `}`
	for range 3 {
		agent.Reset()
		fmt.Fprint(beginCall(t, p, alice.Token, len(body)).gets(t, 100), body)
		harness.Eventually(t, "the agent has the call", func() bool { return len(agent.Calls()) == 1 })
	}
}

func TestStrangersCannotFillTheDisk(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "limits: {refusal_rate: 1/h}")
	for range 20 {
		p.Caller("a", "made-up").Send("hi").Refused(t, 401, "invalid_token")
	}
	alice.Get("no-such-task")
	agent.NeverReached(t)
	reports(t, p, `hopguard_unrecorded_refusals_total{reason="invalid_token"} 19`)
	if strangers, alices := p.Audit("--reason", "invalid_token"), p.Audit("--subject", "alice"); len(strangers) != 1 || len(alices) != 1 {
		t.Errorf("%d records of strangers and %d of alice, want 1 of each", len(strangers), len(alices))
	}
}

func TestSlowSendersAreDropped(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "limits: {read: 1s, write: 1s}")
	stream, release := pausedStream(t, agent, alice)
	overHTTP2, h2c := alice, &http.Transport{Protocols: new(http.Protocols)}
	h2c.Protocols.SetUnencryptedHTTP2(true)
	overHTTP2.Client = &http.Client{Transport: h2c}
	stream2, release2 := pausedStream(t, agent, overHTTP2)
	agent.Reset()

	halfHeader, halfBody, stranger := dialProxy(t, p), beginCall(t, p, alice.Token, 100).gets(t, 100), dialProxy(t, p)
	fmt.Fprint(halfHeader, "POST /agents/a HTTP/1.1\r\n")
	fmt.Fprint(halfBody, "{")
	fmt.Fprint(stranger, "POST /agents/a HTTP/1.1\r\nHost: h\r\nContent-Length: 100\r\n\r\n{")
	halfBody.gets(t, 408)
	for _, c := range []wireCall{halfHeader, halfBody, stranger} {
		_, err := io.ReadAll(c)
		noError(t, err)
	}
	agent.NeverReached(t)

	// Both limits have now passed for streams that were silent, and those go on.
	release()
	release2()
	finishes(t, stream)
	finishes(t, stream2)
}

func TestSlowReadersAreDropped(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "limits: {write: 200ms}")
	cancelled := make(chan struct{})
	agent.Handle(func(c *harness.Call) {
		defer close(cancelled)
		for c.TaskID = "t"; c.R.Context().Err() == nil; {
			c.Task("working", strings.Repeat("words ", 50000))
		}
	})
	stream := alice.Stream("SendStreamingMessage", harness.Message("hi")).OK(t)
	defer stream.Close()
	reports(t, p, "hopguard_open_streams 0")
	<-cancelled
}
