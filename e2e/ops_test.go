package e2e

import (
	"encoding/hex"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/hopguard/hopguard/e2e/harness"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// logs waits until the proxy has logged the words.
func logs(t *testing.T, p *harness.Proxy, words string) {
	t.Helper()
	harness.Eventually(t, "the log says "+words, func() bool { return strings.Contains(p.Log(), words) })
}

// reports waits until /metrics has the line.
func reports(t *testing.T, p *harness.Proxy, line string) {
	t.Helper()
	harness.Eventually(t, "the metrics say "+line, func() bool { return strings.Contains(string(p.AdminGet("/metrics").Body), line+"\n") })
}

// oneAgentBehind starts a proxy with more settings, in front of an agent named a.
func oneAgentBehind(t *testing.T, settings string) (*harness.Proxy, *harness.Agent, harness.Caller) {
	t.Helper()
	agent := harness.NewMock(t)
	p := harness.Start(t, settings+"\nagents: {a: {url: "+agent.URL+"}}")
	return p, agent, p.As("alice", "a")
}

// pausedStream opens a stream whose first event has arrived, and whose task
// completes on release.
func pausedStream(t *testing.T, agent *harness.Agent, caller harness.Caller) (stream *harness.Reply, release func()) {
	t.Helper()
	released := make(chan struct{})
	agent.Handle(func(c *harness.Call) {
		c.TaskID = c.Params.Str("message.messageId")
		c.Task("working", "one")
		select {
		case <-released:
			c.Task("completed", "two")
		case <-c.R.Context().Done():
		}
	})
	defer agent.Handle(nil)
	stream = caller.Stream("SendStreamingMessage", harness.Message("hi")).OK(t)
	t.Cleanup(stream.Close)
	if e, _ := stream.Next(); e.State != "working" {
		t.Fatalf("the stream began with %s", e.Body)
	}
	return stream, func() { close(released) }
}

func finishes(t *testing.T, stream *harness.Reply) {
	t.Helper()
	if events := stream.Rest(); len(events) == 0 || events[len(events)-1].State != "completed" || stream.Err != nil {
		t.Fatalf("the stream did not finish: %v, %v", events, stream.Err)
	}
}

func endsInError(t *testing.T, stream *harness.Reply) {
	t.Helper()
	if events := stream.Rest(); len(events) == 0 || events[len(events)-1].Body.Get("error") == "" {
		t.Fatalf("the stream did not end with an error event: %.500v, %v", events, stream.Err)
	}
}

func TestPrintedRequestWorksWhenPasted(t *testing.T) {
	t.Parallel()
	harness.Need(t, "curl")
	restOnly := func(version string) func(*harness.Agent) {
		return func(a *harness.Agent) {
			a.SetCard(`{"name": "a", "supportedInterfaces": [{"url": "$URL/rest", "protocolBinding": "HTTP+JSON", "protocolVersion": "` + version + `"}]}`)
		}
	}
	for _, c := range []struct {
		name string
		sdk  harness.SDK
		card func(*harness.Agent)
	}{
		{"1.0", harness.Go1, func(*harness.Agent) {}},
		{"0.3", harness.Go03, func(*harness.Agent) {}},
		{"REST 1.0", harness.Go1, restOnly("1.0")},
		{"REST 0.3", harness.JS03, restOnly("0.3")},
		{"scopes that a shell would run", harness.Go1, func(a *harness.Agent) { a.Require("read", "';>pwned;'", "$(>pwned)") }},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			agent, p := harness.NewAgent(t, c.sdk), harness.New(t)
			c.card(agent)
			p.Start("--agent", agent.URL, "--listen", "127.0.0.1:0", "--admin", p.Admin, "--data", "Zoë's data")

			elsewhere := t.TempDir()
			shell := exec.Command("sh", "-c", regexp.MustCompile(`(?s)curl .*?\n\n`).FindString(p.Log()))
			shell.Dir = elsewhere
			out, err := shell.CombinedOutput()
			if err != nil || !strings.Contains(string(out), "echo: hello") || !strings.Contains(string(out), harness.Label) {
				t.Errorf("the pasted request gave %v: %s", err, out)
			}
			if made, _ := os.ReadDir(elsewhere); len(made) > 0 {
				t.Errorf("the pasted request made %v", made)
			}
			if strings.Contains(p.Log(), "eyJ") {
				t.Error("a token was printed")
			}
		})
	}
}

func TestReadyOnceEachCardWasTried(t *testing.T) {
	t.Parallel()
	good, slow, answer := harness.NewMock(t), harness.NewMock(t), make(chan struct{})
	slow.SDK = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-answer:
		case <-r.Context().Done():
		}
		http.NotFound(w, r)
	})
	p := harness.New(t).Configure(`
		agents:
		  good: {url: ` + good.URL + `, side_effects: false}
		  slow: {url: ` + slow.URL + `, side_effects: false}
	`).Launch()
	harness.Eventually(t, "the good agent is served", func() bool { return p.Caller("good", "").Card().Succeeded() && p.AdminGet("/healthz").Succeeded() })
	if r := p.AdminGet("/readyz"); r.Status != 503 {
		t.Errorf("with a card outstanding, /readyz gave %s", r)
	}
	close(answer)
	p.WaitReady()
	p.As("alice", "slow").Send("hi").Refused(t, 503, "card_unverified")

	for _, path := range []string{"/readyz", "/metrics"} {
		if r := (harness.Caller{URL: p.URL}).Do("GET", path, ""); r.Status != 404 {
			t.Errorf("%s on the public address gave %s", path, r)
		}
	}
	if r := p.AdminGet("/debug/pprof/"); r.Status == 200 {
		t.Error("profiles are served unasked")
	}
}

func TestSIGTERMLetsCallsFinish(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "")
	stream, release := pausedStream(t, agent, alice)
	p.Signal(syscall.SIGTERM)
	harness.Eventually(t, "new calls are turned away", func() bool { return alice.Card().Err != nil })
	if ready, alive := p.AdminGet("/readyz"), p.AdminGet("/healthz"); ready.Status != 503 || alive.Status != 200 {
		t.Errorf("while draining, /readyz gave %s and /healthz %s", ready, alive)
	}
	release()
	finishes(t, stream)
	if status, record := p.Wait(), p.Record(stream.Call); status != 0 || record.State != "completed" {
		t.Errorf("exit status %d, with the record %s", status, record.Raw)
	}
	p.Run("audit", "verify")
}

func TestDrainHasALimit(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "limits: {drain: 200ms}")
	stream, _ := pausedStream(t, agent, alice)
	p.Signal(syscall.SIGTERM)
	endsInError(t, stream)
	if status, record := p.Wait(), p.Record(stream.Call); status != 0 || record.Reason != "unavailable" {
		t.Errorf("exit status %d, with the record %s", status, record.Raw)
	}
}

func TestSIGHUPReloads(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "")
	stream, release := pausedStream(t, agent, alice)
	reload := func(yaml, logged string) {
		t.Helper()
		p.Configure(yaml).Signal(syscall.SIGHUP)
		logs(t, p, logged)
	}
	plain := "agents: {a: {url: " + agent.URL + "}}"
	reload(plain+"\nfense: nobody", `unknown key \"fense\"`)
	reload(plain+"\ndata: elsewhere", "data has changed, which takes a restart")
	p.Write("bad/p.rego", "package hopguard\ndeny contains")
	reload(plain+"\npolicies: bad", "p.rego")
	reports(t, p, `hopguard_reloads_total{result="failed"} 3`)
	alice.Send("hi").OK(t)

	listener := harness.Addr(t)
	reload(`
		agents:
		  a: {url: `+agent.URL+`, requires: [new]}
		  job: {identity: {listener: `+listener+`}, standing_scopes: [new], may_call: [a]}
	`, "configuration reloaded")
	agent.Reset()
	alice.Send("hi").Forbidden(t, "insufficient_scope")
	agent.NeverReached(t)
	job := harness.Caller{URL: "http://" + listener + "/agents/a"}
	jobStream, releaseJob := pausedStream(t, agent, job)
	job.Send("hi").OK(t)

	// Taking the listener away ends its use at once, but not its open stream.
	reload(plain, "configuration reloaded")
	reports(t, p, `hopguard_reloads_total{result="ok"} 2`)
	agent.Reset()
	if r := job.Send("hi"); r.Succeeded() {
		t.Error("a listener that was removed still serves")
	}
	agent.NeverReached(t)
	release()
	releaseJob()
	finishes(t, stream)
	finishes(t, jobStream)
}

func TestMetricsHaveBoundedLabels(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "")
	alice.Send("hi").OK(t)
	p.Caller("a", "made-up").Send("hi").Refused(t, 401, "invalid_token")
	p.Caller("made-up", alice.Token).Send("hi")
	alice.RPC("made-up", "{}")
	stream, release := pausedStream(t, agent, alice)
	reports(t, p, "hopguard_open_streams 1")
	release()
	finishes(t, stream)
	reports(t, p, "hopguard_open_streams 0")
	reports(t, p, `hopguard_calls_total{agent="a",decision="allow",operation="SendMessage",reason=""} 1`)
	reports(t, p, `hopguard_call_duration_seconds_count{agent="a",decision="deny"} 2`)
	if text := string(p.AdminGet("/metrics").Body); strings.Contains(text, "made-up") || strings.Contains(text, "alice") {
		t.Errorf("a caller chose a label:\n%s", text)
	}
}

func TestSpanJoinsTheCallersTrace(t *testing.T) {
	t.Parallel()
	const trace, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	agent, otlp, p := harness.NewMock(t), harness.NewWebhook(t), harness.New(t)
	p.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + otlp.URL}
	p.Configure("agents: {a: {url: " + agent.URL + "}}").Start()
	r := p.As("alice", "a").With("traceparent", "00-"+trace+"-"+parent+"-01").Send("private words").OK(t)
	p.Signal(syscall.SIGTERM) // which sends what is left
	p.Wait()

	var export collector.ExportTraceServiceRequest
	noError(t, proto.Unmarshal([]byte(otlp.Last(t).Body), &export))
	span := export.ResourceSpans[0].ScopeSpans[0].Spans[0]
	if hex.EncodeToString(span.TraceId) != trace || hex.EncodeToString(span.ParentSpanId) != parent || !strings.Contains(span.String(), r.Call) {
		t.Errorf("the span is %v", span)
	}
	if got, want := agent.Last(t).Header.Get("traceparent"), "00-"+trace+"-"+hex.EncodeToString(span.SpanId)+"-01"; got != want {
		t.Errorf("the agent got traceparent %s, want %s", got, want)
	}
	if strings.Contains(export.String(), "private words") {
		t.Errorf("the span holds the message: %v", span)
	}
}

func TestSecretsStayOutOfLogsAndFiles(t *testing.T) {
	t.Parallel()
	const key, static, words = "key-8f1c2e7a9b4d6035", "static-5d0b7c3e1a9f8246", "private words"
	minted, third := harness.NewMock(t), harness.NewMock(t)
	third.PatchCard(`{"securitySchemes": {"k": {"type": "apiKey", "in": "query", "name": "key"}}, "security": [{"k": []}], "securityRequirements": []}`)
	p := harness.New(t).Configure(`
		agents:
		  a: {url: `+minted.URL+`, side_effects: false}
		  b: {url: `+third.URL+`, side_effects: false, credential: {mode: static, value: `+static+`}}
		  job: {identity: {api_key: `+key+`}, standing_scopes: [], may_call: [a]}
	`).Start("--log-level", "debug", "--json")
	alice, viaStatic := p.As("alice", "a"), p.As("alice", "b")
	alice.Send(words).OK(t)
	viaStatic.Send(words).OK(t)
	p.Caller("a", key).Send(words).OK(t)
	p.Caller("a", alice.Token+"x").Send(words).Refused(t, 401, "invalid_token")
	for agent, caller := range map[*harness.Agent]harness.Caller{minted: alice, third: viaStatic} {
		agent.Handle(func(c *harness.Call) { // a debug page that shows the request
			http.Error(c.W, c.Token+c.R.URL.String()+string(c.Body), http.StatusInternalServerError)
		})
		caller.Send(words).Refused(t, 502, "upstream_failed")
		agent.Down()
		caller.Send(words).Refused(t, 502, "upstream_failed")
	}

	written := map[string]string{"the log": p.Log(), "the audit log": p.Run("audit", "export")}
	noError(t, filepath.Walk(filepath.Join(p.Dir, "hopguard-data"), func(path string, info fs.FileInfo, err error) error {
		noError(t, err)
		if info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		content, _ := os.ReadFile(path) // nothing, for the folder
		written[path] = string(content)
		return nil
	}))
	for where, text := range written {
		for _, secret := range []string{key, static, words, alice.Token, minted.Calls()[0].Token} {
			if strings.Contains(text, secret) {
				t.Errorf("%s holds %.30s", where, secret)
			}
		}
	}
	for line := range strings.Lines(p.Log()) {
		if harness.JSON(line).Get("msg") == "" && harness.JSON(line).Get("public_url") == "" {
			t.Errorf("under --json, the log has the line %s", line)
		}
	}
}

func TestSecondProxyIsRefused(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "")
	for want, flags := range map[string][]string{
		"address already in use": {"--listen", p.Listen, "--data", "other"},
		"hopguard-data":          {"--listen", "127.0.0.1:0"},
	} {
		_, stderr, status := p.Try(append([]string{"serve", "--agent", agent.URL, "--admin", "127.0.0.1:0"}, flags...)...)
		if status != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%v: exit status %d, %s", flags, status, stderr)
		}
	}
	alice.Send("hi").OK(t)
}
