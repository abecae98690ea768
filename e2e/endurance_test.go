package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

func TestACallerThatGivesUpKeepsItsTask(t *testing.T) {
	t.Parallel()
	for _, method := range []string{"SendMessage", "SendStreamingMessage"} {
		p, agent, alice := oneAgentBehind(t, "")
		answer := make(chan struct{})
		agent.Handle(func(c *harness.Call) {
			select {
			case <-answer:
				c.Pass()
			case <-c.R.Context().Done():
			}
		})
		hasty := alice
		hasty.Client = &http.Client{Timeout: 300 * time.Millisecond}
		if r := hasty.RPC(method, harness.Message("pay 5")); r.Err == nil {
			t.Fatalf("got %s", r)
		}
		time.Sleep(200 * time.Millisecond) // until hopguard has seen the caller leave
		close(answer)
		var task string
		harness.Eventually(t, "the task is on record", func() bool {
			task = p.Audit()[0].Task
			return task != ""
		})
		alice.Get(task).OK(t)
	}
}

func TestAFailureSaysWhetherTheAgentMayHaveActed(t *testing.T) {
	t.Parallel()
	p, agent, alice := oneAgentBehind(t, "limits: {first_byte: 500ms}")
	for name, c := range map[string]struct {
		status int
		agent  func(*harness.Call)
	}{
		"a hang-up": {502, func(*harness.Call) { panic(http.ErrAbortHandler) }},
		"a stall after the headers": {504, func(c *harness.Call) {
			c.W.Header().Set("Content-Type", c.Header.Get("Accept"))
			c.W.(http.Flusher).Flush()
			<-c.R.Context().Done()
		}},
	} {
		agent.Handle(c.agent)
		for _, method := range []string{"SendMessage", "SendStreamingMessage"} {
			r := alice.RPC(method, harness.Message("pay")).Refused(t, c.status, "upstream_failed")
			if !strings.Contains(string(r.Body), "is unknown") || p.Record(r.Call).State != "unknown" {
				t.Errorf("%s, %s: %s", name, method, r)
			}
		}
	}
	agent.Down()
	time.Sleep(200 * time.Millisecond) // until hopguard has seen its connections close
	if r := alice.Send("pay").Refused(t, 502, "upstream_failed"); strings.Contains(string(r.Body), "is unknown") {
		t.Errorf("an agent that is down: %s", r)
	}
}

func TestLargeRepliesWaitTheirTurn(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the peak of a process's memory is read from /proc")
	}
	p, agent, alice := oneAgentBehind(t, "")
	const sends = 100
	line := strings.Repeat("Two rooms are free. ", 50) + `\n`
	text := strings.Repeat(line, 10<<20/len(line))
	var arrived sync.WaitGroup
	arrived.Add(sends)
	agent.Handle(func(c *harness.Call) {
		arrived.Done()
		arrived.Wait()
		head := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"result":{"task":{"id":%q,"status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{"artifactId":"a","parts":[{"text":"`, c.Text)
		const tail = `"}]}]}}}`
		c.W.Header().Set("Content-Type", "application/json")
		if len(c.Text)%2 == 0 {
			c.W.Header().Set("Content-Length", strconv.Itoa(len(head)+len(text)+len(tail)))
		}
		for _, s := range []string{head, text, tail} {
			_, _ = io.WriteString(c.W, s)
		}
	})
	var wg sync.WaitGroup
	for i := range sends {
		wg.Go(func() {
			resp, err := http.DefaultClient.Do(sendRequest(t, alice, "SendMessage", fmt.Sprint("t", i, strings.Repeat("x", i%2))))
			if err != nil {
				t.Error(err)
				return
			}
			defer resp.Body.Close()
			if n, err := io.Copy(io.Discard, resp.Body); resp.StatusCode != 200 || err != nil || n < int64(len(text)) {
				t.Errorf("send %d: status %d, %d bytes, %v", i, resp.StatusCode, n, err)
			}
		})
	}
	wg.Wait()
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid()))
	peak, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	if t.Logf("the peak was %d MB", peak>>10); peak > 1<<20 && !harness.Race() {
		t.Error("that is over 1 GB")
	}
}

func sendRequest(t *testing.T, c harness.Caller, method, text string) *http.Request {
	req, _ := http.NewRequestWithContext(t.Context(), "POST", c.URL, strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"`+method+`","params":`+harness.Message(text)+`}`))
	req.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + c.Token}}
	return req
}

func TestListLeavesOutLargeArtifacts(t *testing.T) {
	t.Parallel()
	_, agent, alice := oneAgentBehind(t, "limits: {memory_per_subject: 16MiB}")
	file := strings.Repeat("QUJD", 1<<20/4)
	agent.Handle(func(c *harness.Call) {
		c.Task("completed", map[bool]string{true: file, false: "done"}[c.Method == "GetTask"])
	})
	for range 40 {
		alice.Send("a file, please").OK(t)
	}
	if r := alice.RPC("ListTasks", "{}").OK(t); len(r.Body.Get("result.tasks").List()) != 40 || len(r.Body) > 20_000 {
		t.Errorf("the list has %d bytes: %s", len(r.Body), r)
	}
}

func TestListGoesByTheStatusesOwnTime(t *testing.T) {
	t.Parallel()
	_, agent, alice := oneAgentBehind(t, "")
	var mu sync.Mutex
	statuses := map[string]string{}
	set := func(task, state, at string) {
		mu.Lock()
		defer mu.Unlock()
		statuses[task] = fmt.Sprintf(`{"id":%q,"contextId":"c-%[1]s","status":{"state":"TASK_STATE_%s","timestamp":"2020-01-01T%s:00Z"}}`, task, state, at)
	}
	agent.Handle(func(c *harness.Call) {
		mu.Lock()
		defer mu.Unlock()
		if c.Method == "SendMessage" {
			c.Result(`{"task":` + statuses[c.Text] + `}`)
		} else {
			c.Result(statuses[c.TaskID])
		}
	})
	for task, at := range map[string]string{"early": "09:00", "middle": "10:00", "late": "11:00"} {
		set(task, "WORKING", at)
		alice.Send(task).OK(t)
	}
	set("early", "COMPLETED", "12:00") // and nobody is watching
	for params, want := range map[string]string{
		`{}`: "early late middle ", `{"status":"TASK_STATE_COMPLETED"}`: "early ", `{"statusTimestampAfter":"2020-01-01T10:30:00Z"}`: "early late ",
	} {
		got := ""
		for _, row := range alice.RPC("ListTasks", params).OK(t).Body.Get("result.tasks").List() {
			got += row.Str("id") + " "
		}
		if got != want {
			t.Errorf("%s lists %q, want %q", params, got, want)
		}
	}
}

func TestMessagesAreBoundedForEachTurn(t *testing.T) {
	w := taintStart(t, "limits: {messages_per_chain: 3}", "")
	alice := w.portal("alice", "travel")
	task, travel := w.inside(t, alice)
	for range 3 {
		for range 3 {
			w.reaches(t, travel("hotels"), "any rooms?")
		}
		alice.Get(task.TaskID).OK(t) // a poll begins no turn
		w.agents["hotels"].Reset()
		travel("hotels").Send("one more").Forbidden(t, "delegation_denied")
		w.agents["hotels"].NeverReached(t)
		w.reaches(t, alice, "ask", `"taskId":"`+task.TaskID+`"`)
	}
}

func TestAWebhookMayComeWithEveryMessage(t *testing.T) {
	t.Parallel()
	hook := harness.NewWebhook(t)
	_, _, alice := oneAgentBehind(t, "push: {allow: [127.0.0.0/8]}")
	task := ""
	for turn := range 50 {
		config := fmt.Sprintf(`{"url":%q,"id":%q}`, hook.URL, map[bool]string{true: fmt.Sprint("fresh-", turn)}[turn%2 == 0])
		message := strings.TrimSuffix(harness.Message("ask", `"taskId":"`+task+`"`), "}")
		task = alice.RPC("SendMessage", message+`,"configuration":{"taskPushNotificationConfig":`+config+`}}`).OK(t).TaskID
	}
	alice.Resume(task, "that is all").OK(t)
	harness.Eventually(t, "the end is told", func() bool {
		calls := hook.Calls()
		return len(calls) > 0 && calls[len(calls)-1].Body.Event().State == "completed"
	})
}

func TestAForwardedTokenLastsWhileItsOwnerPolls(t *testing.T) {
	w := taintStart(t, "", "")
	brief := w.Caller("travel", w.issuer.Token(idp.Token{Subject: "alice", Audience: []string{"agents"}, TTL: 3 * time.Second}))
	task, travel := w.inside(t, brief)
	harness.Eventually(t, "the token has expired", func() bool { return brief.Get(task.TaskID).Status == 401 })
	if r := travel("hotels").Send("rooms"); r.Succeeded() {
		t.Fatalf("with nobody polling: %s", r)
	}
	alice := w.user("alice", "travel")
	alice.Get(task.TaskID).OK(t)
	w.reaches(t, travel("hotels"), "rooms")
	alice.Cancel(task.TaskID).OK(t)
	travel("hotels").Send("rooms").Forbidden(t, "authority_ended")
}

func TestARateRefusalSaysHowLongAndFillsNoLog(t *testing.T) {
	t.Parallel()
	p, _, alice := oneAgentBehind(t, "limits: {rate: 2/h}")
	var last *harness.Reply
	for range 502 {
		last = alice.Send("hello")
	}
	if wait, _ := strconv.Atoi(last.Refused(t, 429, "rate_limited").Header.Get("Retry-After")); wait < 1700 || wait > 1800 {
		t.Errorf("Retry-After is %d", wait)
	}
	p.Signal(syscall.SIGTERM)
	p.Wait()
	records, total := p.Audit("--subject", "alice", "--reason", "rate_limited", "--agent", "a"), 0
	for _, r := range records {
		n, _ := strconv.Atoi(r.Raw.Str("count"))
		total += max(n, 1)
	}
	if len(records) > 100 || total != 500 {
		t.Errorf("%d records stand for %d refusals", len(records), total)
	}
}

func TestASilentStreamIsKeptAlive(t *testing.T) {
	t.Parallel()
	_, _, alice := oneAgentBehind(t, "")
	resp, err := (&http.Client{Timeout: 55 * time.Second}).Do(sendRequest(t, alice, "SendStreamingMessage", "wait"))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		if lines.Text() == ": keep-alive" {
			return
		}
	}
	t.Error("no keep-alive came within a minute")
}

func TestAnAgentThatCanReadUnseenIsAlwaysTainted(t *testing.T) {
	w := worldOf(t, map[string]string{
		"travel": "side_effects: false, may_call: [hotels, payments]", "hotels": "side_effects: false, anonymous: true", "payments": "side_effects: true",
	}, "")
	_, travel := w.inside(t, w.user("alice", "travel"))
	w.reaches(t, w.Caller("hotels", ""), "rooms") // as travel would, with no credential
	w.wantTaint(t, w.held(t, travel("payments"), "pay"), "hotels")
}
