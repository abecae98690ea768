package e2e

import (
	"maps"
	"net/http"
	"os"
	"os/user"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/e2e/harness"
)

// stdioStart serves e2e/js/mcp-stdio.js as s, whose tools taint nobody.
func stdioStart(t *testing.T, top string) *harness.Proxy {
	t.Parallel()
	p := harness.New(t)
	p.Env = []string{"OWN_SECRET=hopguard's"}
	var tools []string
	for _, tool := range strings.Fields("count pid env print crash hang flood endless linger") {
		tools = append(tools, tool+": {output: trusted}")
	}
	return p.Configure(top + `
		mcp:
		  s:
		    command: [node, ` + harness.JSDir(t) + `/mcp-stdio.js]
		    unconfined: true
		    env: {API_KEY: the-servers-own-key}
		    tools: {` + strings.Join(tools, ", ") + `}`).Start()
}

func stdioUser(t *testing.T, p *harness.Proxy, sub string) harness.MCPCaller {
	return p.MCP("s", p.Token(sub, "s")).Session(t, `{}`)
}

func counts(t *testing.T, c harness.MCPCaller, want string) {
	t.Helper()
	if r := c.Call("count", `{}`); r.Text != want {
		t.Fatalf("want the count %s, got %s", want, r)
	}
}

// ends waits until none of the processes runs. One that nobody has reaped yet counts as ended.
func ends(t *testing.T, pids string) {
	t.Helper()
	for pid := range strings.FieldsSeq(pids) {
		harness.Eventually(t, "process "+pid+" ends", func() bool {
			stat, err := os.ReadFile("/proc/" + pid + "/stat")
			return err != nil || strings.Contains(string(stat), ") Z ")
		})
	}
}

func TestStdioServerThatMisbehavesFailsOnlyItsOwnCall(t *testing.T) {
	p := stdioStart(t, "limits: {first_byte: 15s, event: 1MiB}")
	alice, bob := stdioUser(t, p, "alice"), stdioUser(t, p, "bob")
	counts(t, bob, "1")
	counts(t, alice, "1")
	if r := alice.Call("print", `{}`); r.Text != "printed" {
		t.Errorf("after it printed: %s", r)
	}
	counts(t, alice, "2")

	var env map[string]string
	noError(t, json.Unmarshal([]byte(alice.Call("env", `{}`).Text), &env))
	if names := slices.Sorted(maps.Keys(env)); !slices.Equal(names, []string{"API_KEY", "HOME", "PATH"}) || env["API_KEY"] != "⟦redacted⟧" {
		t.Errorf("its environment is %v", env)
	}

	for tool, cause := range map[string]string{
		"crash": `exit status 3), and last wrote to stderr: "dying with ⟦redacted⟧"`, "flood": "floods its output", "endless": "past the size limit", "hang": "did not answer in time",
	} {
		pid := alice.Call("pid", `{}`).Text
		r := alice.Call(tool, `{}`)
		if record := p.Record(r.Call); r.Body.Str("result.isError") != "true" || record.State != "unknown" || !strings.Contains(record.Raw.Str("detail"), cause) {
			t.Errorf("%s: %s\nrecorded as %s", tool, r, record.Raw)
		}
		ends(t, pid)
		counts(t, alice, "1")
	}
	counts(t, bob, "2")
}

func TestStdioProcessesHaveACapAndAnIdleTime(t *testing.T) {
	p := stdioStart(t, "limits: {processes: 2}")
	alice, bob, carol := stdioUser(t, p, "alice"), stdioUser(t, p, "bob"), stdioUser(t, p, "carol")
	first := alice.Call("pid", `{}`).Text
	bobs := bob.Open(http.MethodGet, "", "")
	defer bobs.Close()
	stdioUser(t, p, "bob").Call("count", `{}`).Declined(t, "rate_limited") // bob has his share
	carols := carol.Open(http.MethodGet, "", "")
	defer carols.Close()
	ends(t, first)
	cardsWant(t, alice.Call("count", `{}`).Declined(t, "rate_limited").Text, "limits.processes")

	pid := carol.Call("pid", `{}`).Text
	carol.Do(http.MethodDelete, "", "").OK(t)
	ends(t, pid)

	// A reload keeps the processes, and brings the new idle time.
	counts(t, alice, "1")
	p.Configure(strings.Replace(p.Read("hopguard.yaml"), "processes: 2", "session_idle: 2s", 1)).Signal(syscall.SIGHUP)
	logs(t, p, "configuration reloaded")
	counts(t, alice, "2")
	ends(t, alice.Call("pid", `{}`).Text)
	counts(t, alice, "1")
}

func TestNoStdioProcessOutlivesHopguard(t *testing.T) {
	p := stdioStart(t, "")
	c := stdioUser(t, p, "alice")
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		pids := c.Call("linger", `{}`).OK(t).Text
		if len(strings.Fields(pids)) != 2 {
			t.Fatalf("the processes are %q", pids)
		}
		p.Signal(signal)
		p.Wait()
		ends(t, pids)
		p.Start()
	}
}

func TestStdioServerRunsAsItsOwnUser(t *testing.T) {
	t.Parallel()
	nobody, err := user.Lookup("nobody")
	if err != nil || os.Geteuid() != 0 {
		t.Skip("only root can start a program as nobody")
	}
	p := harness.New(t)
	p.Configure(`mcp: {s: {user: nobody, command: [sh, -c, 'echo "I am $(id -u) at $HOME: $(cat ` + p.Dir + `/hopguard-data/hopguard.key 2>&1)" >&2']}}`)
	cardsWant(t, cardsFail(t, p, "check"), "I am "+nobody.Uid+" at "+nobody.HomeDir, "Permission denied")
	for name, want := range map[string]string{"root": "could read hopguard's keys", "no-such-account": "unknown user"} {
		cardsWant(t, cardsFail(t, p.Configure("mcp: {s: {user: "+name+", command: [sh]}}"), "check"), want)
	}
}
