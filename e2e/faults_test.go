package e2e

import (
	"io"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
	"github.com/hopguard/hopguard/internal/pgtest"
)

// recovers waits until calls succeed again, with no restart, and checks that each
// message that the agent saw is on record, in a log that verifies.
func recovers(t *testing.T, p *harness.Proxy, agent *harness.Agent, caller harness.Caller, earlier int) {
	t.Helper()
	harness.Eventually(t, "calls succeed again", func() bool { return caller.Send("hi").Succeeded() })
	if seen, allowed := earlier+len(agent.Calls()), len(p.Audit("--decision", "allow")); allowed < seen {
		t.Errorf("the agent saw %d calls, and %d are on record", seen, allowed)
	}
	p.Run("audit", "verify")
}

func TestAgentDownAndBack(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	agent.Down()
	p := harness.Start(t, "agents: {a: {url: "+agent.URL+"}}")
	alice := p.As("alice", "a")
	alice.Send("hi").Refused(t, 503, "card_unverified")
	agent.Up()
	recovers(t, p, agent, alice, 0)

	stream, _ := pausedStream(t, agent, alice)
	agent.Down()
	endsInError(t, stream)
	if r := alice.Send("hi").Refused(t, 502, "upstream_failed"); strings.Contains(string(r.Body), strings.TrimPrefix(agent.URL, "http://")) {
		t.Errorf("the refusal gives the agent's address: %s", r)
	}
	p.Restart()
	alice.Card().OK(t)
	agent.Up()
	alice.Send("hi").OK(t)
}

func TestSlowAgentTimesOut(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "limits: {first_byte: 1s}")
	stream, release := pausedStream(t, agent, alice)
	agent.Reset()
	agent.Handle(func(c *harness.Call) { <-c.R.Context().Done() })
	r := alice.Send("hi").Refused(t, 504, "upstream_failed")
	if record := p.Record(r.Call); len(agent.Calls()) != 1 || record.Status != 504 {
		t.Errorf("sent %d times, with the record %s", len(agent.Calls()), record.Raw)
	}
	release() // a stream that has begun may be silent for longer
	finishes(t, stream)
}

func TestHungAgentLeavesOthersServed(t *testing.T) {
	t.Parallel()
	const hanging = 100
	sick, well := harness.NewMock(t), harness.NewMock(t)
	p := harness.Start(t, `
		limits: {rate: off}
		agents:
		  sick: {url: `+sick.URL+`, side_effects: false}
		  well: {url: `+well.URL+`, side_effects: false}
	`)
	sick.Handle(func(c *harness.Call) { <-c.R.Context().Done() })
	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer sick.Down()
	toSick := p.As("alice", "sick")
	for range hanging {
		waiting.Go(func() { toSick.Send("hi") })
	}
	harness.Eventually(t, "all the calls hang", func() bool { return len(sick.Calls()) == hanging })
	p.As("alice", "well").Send("hi").OK(t)
}

// Go's transport sends a request again when a kept connection dies under it, if
// it takes the request for idempotent. A caller can suggest so with a header.
func TestMessageIsNeverSentTwice(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	p := harness.Start(t, "agents: {a: {url: "+agent.URL+", headers: {pass: [idempotency-key]}}}")
	alice := p.As("alice", "a").With("Idempotency-Key", "k")
	for name, answer := range map[string]func(*harness.Call){
		"hangs up": func(*harness.Call) { panic(http.ErrAbortHandler) },
		"asks for a retry": func(c *harness.Call) {
			c.W.Header().Set("Retry-After", "0")
			c.W.WriteHeader(http.StatusServiceUnavailable)
		},
		"redirects":              func(c *harness.Call) { http.Redirect(c.W, c.R, "/rpc", http.StatusTemporaryRedirect) },
		"rejects its credential": func(c *harness.Call) { c.W.WriteHeader(http.StatusUnauthorized) },
	} {
		agent.Handle(nil)
		alice.Send("hi").OK(t) // leaves a connection to reuse
		agent.Reset()
		agent.Handle(answer)
		alice.Send("pay").Refused(t, 502, "upstream_failed")
		if n := len(agent.Calls()); n != 1 {
			t.Errorf("an agent that %s got the message %d times", name, n)
		}
	}
}

func TestIssuerDownAtStart(t *testing.T) {
	t.Parallel()
	agent, issuer := harness.NewMock(t), idp.Start(t)
	token := issuer.Access("alice", "api", "")
	issuer.Stop()
	p := harness.Start(t, "issuers: [{url: "+issuer.URL+"}]\nagents: {a: {url: "+agent.URL+", audience: api}}")
	alice := p.Caller("a", token)
	alice.Send("hi").Refused(t, 503, "unavailable")
	agent.NeverReached(t)
	issuer.Resume()
	recovers(t, p, agent, alice, 0)
}

func TestDatabaseDownAndBack(t *testing.T) {
	t.Parallel()
	database := pgtest.New(t)
	p, agent, alice := oneAgentBehind(t, "secret: 0123456789abcdef\ndatabase: "+database.URL(t))
	task := alice.Send("ask").OK(t).TaskID
	stream, release := pausedStream(t, agent, alice)
	agent.Reset()

	database.Stop(t)
	alice.Send("hi").Refused(t, 503, "unavailable")
	alice.Get(task).Refused(t, 503, "unavailable")
	agent.NeverReached(t)
	release() // an outcome that cannot be recorded is not passed on
	endsInError(t, stream)
	if ready, alive := p.AdminGet("/readyz"), p.AdminGet("/healthz"); ready.Status != 503 || alive.Status != 200 {
		t.Errorf("/readyz gave %s and /healthz %s", ready, alive)
	}

	database.Start(t)
	recovers(t, p, agent, alice, 2)
	p.WaitReady()
	alice.Resume(task, "go on").OK(t)
}

// A valve relays connections, and holds every byte while it is locked.
type valve struct{ sync.RWMutex }

func (v *valve) relay(t *testing.T, to func() string) (address string) {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	noError(t, err)
	t.Cleanup(func() { socket.Close() })
	pump := func(from, to net.Conn) {
		defer to.Close()
		_, _ = io.Copy(throughValve{v, to}, from)
	}
	go func() {
		for near, err := socket.Accept(); err == nil; near, err = socket.Accept() {
			if far, err := net.Dial("tcp", to()); err == nil {
				go pump(near, far)
				go pump(far, near)
			}
		}
	}()
	return socket.Addr().String()
}

type throughValve struct {
	*valve
	to io.Writer
}

func (w throughValve) Write(p []byte) (int, error) {
	w.RLock()
	defer w.RUnlock()
	return w.to.Write(p)
}

func TestDatabaseThatHangs(t *testing.T) {
	t.Parallel()
	var network valve
	database, err := url.Parse(pgtest.URL(t))
	noError(t, err)
	server := database.Host
	database.Host = network.relay(t, func() string { return server })
	p, agent, alice := oneAgentBehind(t, "secret: 0123456789abcdef\ndatabase: "+database.String())
	alice.Send("hi").OK(t)
	agent.Reset()

	network.Lock()
	r := alice.Send("hi")
	network.Unlock()
	r.Refused(t, 503, "unavailable")
	agent.NeverReached(t)
	recovers(t, p, agent, alice, 1)
}

// A limit on the size of its files fails the proxy's writes as a full disk does,
// and needs no privilege.
func TestDiskFullAndFreed(t *testing.T) {
	t.Parallel()
	prlimit := harness.Need(t, "prlimit")
	p, agent, alice := oneAgentBehind(t, "")
	allow := func(bytes string) {
		if out, err := exec.Command(prlimit, "--pid", strconv.Itoa(p.Pid()), "--fsize="+bytes+":").CombinedOutput(); err != nil {
			t.Fatalf("prlimit: %v: %s", err, out)
		}
	}
	task := alice.Send("ask").OK(t).TaskID

	allow("0")
	unready(t, p, agent, alice)

	allow("unlimited")
	p.WaitReady()
	recovers(t, p, agent, alice, 1)
	p.Restart()
	alice.Resume(task, "go on").OK(t)
	p.Run("audit", "verify")
}
