package harness

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
)

// A Proxy is one `hopguard serve`, running or not, and the folder it runs in.
type Proxy struct {
	Listen string   // the public host:port; ${LISTEN} in the YAML
	Admin  string   // the admin host:port; ${ADMIN} in the YAML
	URL    string   // http://Listen; change it if the configuration adds TLS or a path
	Dir    string   // the working directory, which holds hopguard.yaml
	Env    []string // extra NAME=value pairs, for the server and the commands

	t      testing.TB
	yaml   string
	log    string
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start serves the configuration and waits until the proxy is ready.
func Start(t testing.TB, yaml string) *Proxy {
	t.Helper()
	return New(t).Configure(yaml).Start()
}

// New returns a proxy with addresses and an empty folder. When the test ends it
// is killed, and its log is shown if the test failed.
func New(t testing.TB) *Proxy {
	t.Helper()
	p := &Proxy{t: t, Listen: Addr(t), Admin: Addr(t), Dir: t.TempDir(), log: filepath.Join(t.TempDir(), "log")}
	p.URL = "http://" + p.Listen
	t.Cleanup(func() {
		p.Kill()
		log := p.Log()
		if strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic serving") {
			t.Error("hopguard raced or panicked")
		}
		if t.Failed() {
			t.Logf("log of hopguard at %s:\n%s", p.Listen, log[max(0, len(log)-6000):])
		}
	})
	return p
}

// Configure writes hopguard.yaml. Tabs that start a line are dropped, so the
// text can be indented with the Go around it. `listen` and `admin` are added
// unless it has them.
func (p *Proxy) Configure(yaml string) *Proxy {
	p.t.Helper()
	p.yaml = regexp.MustCompile(`(?m)^\t+`).ReplaceAllString(yaml, "")
	return p.Write("hopguard.yaml", withKey(withKey(p.yaml, "listen", p.Listen), "admin", p.Admin))
}

func withKey(yaml, key, value string) string {
	if strings.Contains("\n"+yaml, "\n"+key+":") {
		return yaml
	}
	return yaml + "\n" + key + ": " + value + "\n"
}

// Write puts a file, such as "policies/rules.rego", in the proxy's folder.
func (p *Proxy) Write(name, content string) *Proxy {
	p.t.Helper()
	path := filepath.Join(p.Dir, name)
	check(p.t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(p.t, os.WriteFile(path, []byte(content), 0o600))
	return p
}

// Replica returns a proxy, not yet started, with addresses of its own, a copy of
// p's files and p's public URL. The two share only the configured database.
func (p *Proxy) Replica() *Proxy {
	p.t.Helper()
	q := New(p.t)
	q.Env = slices.Clone(p.Env)
	check(p.t, os.CopyFS(q.Dir, os.DirFS(p.Dir)))
	check(p.t, os.RemoveAll(filepath.Join(q.Dir, "hopguard-data")))
	return q.Configure(withKey(p.yaml, "public_url", p.URL))
}

// Start runs `hopguard serve` with the flags, and waits until it is ready.
func (p *Proxy) Start(flags ...string) *Proxy {
	p.t.Helper()
	return p.Launch(flags...).WaitReady()
}

// Launch is Start without the wait.
func (p *Proxy) Launch(flags ...string) *Proxy {
	p.t.Helper()
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	check(p.t, err)
	defer log.Close()
	cmd, exited := p.Command(append([]string{"serve"}, flags...)...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	check(p.t, cmd.Start())
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // the status is kept in cmd.ProcessState
		close(exited)
	}()
	return p
}

// WaitReady waits until /readyz answers 200.
func (p *Proxy) WaitReady() *Proxy {
	p.t.Helper()
	Eventually(p.t, "hopguard is ready", func() bool {
		select {
		case <-p.exited:
			p.t.Fatalf("hopguard serve ended: %v", p.cmd.ProcessState)
		default:
		}
		return p.AdminGet("/readyz").Status == http.StatusOK
	})
	return p
}

// AdminGet fetches a path, such as /metrics, from the admin address.
func (p *Proxy) AdminGet(path string) *Reply {
	return Caller{URL: "http://" + p.Admin}.Do(http.MethodGet, path, "")
}

// Pid returns the server's process id.
func (p *Proxy) Pid() int { return p.cmd.Process.Pid }

// Signal sends the server a signal.
func (p *Proxy) Signal(sig os.Signal) {
	p.t.Helper()
	check(p.t, p.cmd.Process.Signal(sig))
}

// Wait waits for the server to end, and returns its exit status.
func (p *Proxy) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatal("hopguard serve is still running")
	}
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the server as `kill -9` does, if it is running.
func (p *Proxy) Kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill() // fails only if it has ended already
		<-p.exited
		defaultClient.CloseIdleConnections()
	}
}

// Restart kills the server and starts it again, on the same addresses and data.
func (p *Proxy) Restart() {
	p.t.Helper()
	p.Kill()
	p.Start(p.cmd.Args[2:]...)
}

// Log returns all that the server has written to both its streams, across restarts.
func (p *Proxy) Log() string {
	log, _ := os.ReadFile(p.log) // absent until the first start
	return string(log)
}

// Command returns a hopguard command, not yet started, in the proxy's folder.
func (p *Proxy) Command(args ...string) *exec.Cmd {
	p.t.Helper()
	cmd := exec.Command(Binary(p.t), args...)
	cmd.Dir, cmd.SysProcAttr = p.Dir, child
	cmd.Env = slices.Concat(os.Environ(), []string{"LISTEN=" + p.Listen, "ADMIN=" + p.Admin, "GORACE=atexit_sleep_ms=0"}, p.Env)
	return cmd
}

// Try runs a hopguard command that may fail.
func (p *Proxy) Try(args ...string) (stdout, stderr string, status int) {
	p.t.Helper()
	var out, errs bytes.Buffer
	cmd := p.Command(args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		check(p.t, err)
	}
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

// Run runs a hopguard command that must succeed, and returns what it printed.
func (p *Proxy) Run(args ...string) string {
	p.t.Helper()
	stdout, stderr, status := p.Try(args...)
	if status != 0 {
		p.t.Fatalf("hopguard %s: exit status %d\n%s%s", strings.Join(args, " "), status, stdout, stderr)
	}
	return stdout
}

// Token returns a user's token for an agent, from the embedded issuer. With
// `serve --agent`, the agent's name is "" here and in the methods below.
func (p *Proxy) Token(sub, agent string, scopes ...string) string {
	p.t.Helper()
	args := []string{"token", "--sub", sub, "--scope", strings.Join(scopes, " ")}
	if agent != "" {
		args = append(args, "--agent", agent)
	}
	return strings.TrimSpace(p.Run(args...))
}

// AgentURL returns where this proxy serves an agent.
func (p *Proxy) AgentURL(agent string) string {
	if agent == "" {
		return p.URL
	}
	return p.URL + "/agents/" + agent
}

// Caller returns a caller of the agent that shows the bearer token, if there is one.
func (p *Proxy) Caller(agent, token string) Caller {
	return Caller{URL: p.AgentURL(agent), Token: token}
}

// As returns a caller of the agent with a new token from the embedded issuer.
func (p *Proxy) As(sub, agent string, scopes ...string) Caller {
	p.t.Helper()
	return p.Caller(agent, p.Token(sub, agent, scopes...))
}

// A Record is one line of `hopguard audit list --json`.
type Record struct {
	Call, Chain, Parent            string
	Subject, Issuer, Caller, Agent string
	Operation, Decision, Reason    string
	ScopesHeld, ScopesGranted      []string
	Task, Context, State           string
	Status                         int
	Taint, Findings                []string
	Raw                            JSON `json:"-"` // for every other field
}

// Audit returns what `hopguard audit list` shows with the flags, oldest first.
func (p *Proxy) Audit(flags ...string) []Record {
	p.t.Helper()
	var records []Record
	for line := range strings.Lines(p.Run(append([]string{"audit", "list", "--json"}, flags...)...)) {
		r := Record{Raw: JSON(line)}
		check(p.t, json.Unmarshal([]byte(line), &r, json.MatchCaseInsensitiveNames(true)))
		records = append(records, r)
	}
	return records
}

// Record returns the record of one call, which must exist.
func (p *Proxy) Record(call string) Record {
	p.t.Helper()
	for _, r := range p.Audit() {
		if r.Call == call {
			return r
		}
	}
	p.t.Fatalf("call %q is not in the audit log", call)
	return Record{}
}

// Read returns a file in the proxy's folder.
func (p *Proxy) Read(name string) string {
	p.t.Helper()
	content, err := os.ReadFile(filepath.Join(p.Dir, name))
	check(p.t, err)
	return string(content)
}
