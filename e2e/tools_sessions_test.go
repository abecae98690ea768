package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/internal/pgtest"
)

// lastLink returns the server's session, and the user, of its latest tool call.
func lastLink(s *harness.Server) (session, user string) {
	calls := s.Got("tools/call")
	last := calls[len(calls)-1]
	return last.Header.Get("Mcp-Session-Id"), last.Claims().Str("sub")
}

func deletes(s *harness.Server) (sessions []string) {
	for _, c := range s.Calls() {
		if c.R.Method == http.MethodDelete {
			sessions = append(sessions, c.Header.Get("Mcp-Session-Id"))
		}
	}
	return sessions
}

func TestAgentSharesOneSessionAmongItsUsers(t *testing.T) {
	w := toolStart(t, toolKeys{rego: `deny contains "staff only" if not startswith(input.subject.issuer, "http")`})
	alice, bob, ended := w.task(t, "alice"), w.task(t, "bob"), w.task(t, "carol")
	ended.user.Cancel(ended.id).OK(t)

	// On its identity alone it is answered from what is pinned, whatever its header says.
	w.mail.Reset()
	agent := w.MCP("mail", assistantKey)
	cardsWant(t, string(agent.With("Baggage", ended.baggage).Initialize(`{}`).OK(t).Body), `"instructions":"Read first."`)
	agent = agent.Session(t, `{}`)
	for _, c := range []harness.MCPCaller{agent, agent.With("Baggage", ended.baggage)} {
		wantNames(t, c.Tools(t), "clock", "read_inbox", "send_email")
		if listed := c.Ask("resources/list").OK(t).Body.Get("result.resources"); listed != "[]" {
			t.Errorf("with nobody to taint, it is listed %s", listed)
		}
	}
	agent.Call("clock", `{}`).Declined(t, "delegation_denied")
	agent.WithMeta("baggage", ended.baggage).Call("clock", `{}`).Declined(t, "authority_ended")
	agent.Ask("resources/read", `"uri":"mail://1"`).Refused(t, 200, "delegation_denied")
	w.mail.NeverReached(t)

	sessions := map[string]string{}
	for range 2 {
		for sub, c := range map[string]harness.MCPCaller{"alice": agent.WithMeta("baggage", alice.baggage), "bob": agent.With("Baggage", bob.baggage)} {
			runs(t, w.mail, c, "clock", `{}`)
			neverShown(t, w.mail.Got("tools/call")[0], alice.baggage, bob.baggage)
			session, user := lastLink(w.mail)
			if user != sub || sessions[session] != "" && sessions[session] != sub {
				t.Fatalf("%s's call ran as %s, in a session of %q", sub, user, sessions[session])
			}
			sessions[session] = sub
		}
	}
	agent.Do(http.MethodDelete, "", "").OK(t)
	if ends := deletes(w.mail); len(sessions) != 2 || len(ends) != 2 || sessions[ends[0]] == "" || sessions[ends[1]] == "" {
		t.Errorf("the server had the sessions %v, and was told of the end of %v", sessions, ends)
	}
	stopped(t, w.mail, agent.With("Baggage", bob.baggage), "clock", `{}`).Refused(t, 404, "not_found")
}

func TestHeaderThatOpenedTheSessionIsNotBelieved(t *testing.T) {
	w := toolStart(t, toolKeys{})
	alice, bob := w.task(t, "alice"), w.task(t, "bob")
	frozen := w.MCP("mail", assistantKey).With("Baggage", alice.baggage).Session(t, `{}`)
	cardsWant(t, stopped(t, w.mail, frozen, "clock", `{}`).Declined(t, "delegation_denied").Text, "own_sessions: true")
	frozen.Ask("resources/list").OK(t)
	w.mail.NeverReached(t)

	runs(t, w.mail, frozen.WithMeta("baggage", bob.baggage), "clock", `{}`)
	if _, user := lastLink(w.mail); user != "bob" {
		t.Errorf("bob's call ran as %s", user)
	}
	stopped(t, w.mail, w.MCP("mail", alice.token).WithMeta("baggage", bob.baggage), "clock", `{}`).Declined(t, "delegation_denied")
}

func TestAgentWithOwnSessionsIsBelieved(t *testing.T) {
	w := toolStart(t, toolKeys{assistant: "own_sessions: true"})
	runs(t, w.mail, w.MCP("mail", assistantKey).With("Baggage", w.task(t, "alice").baggage).Session(t, `{}`), "clock", `{}`)
	if _, user := lastLink(w.mail); user != "alice" {
		t.Errorf("the call ran as %s", user)
	}
}

func TestSessionIsItsCallersAlone(t *testing.T) {
	w := toolStart(t, toolKeys{top: "limits: {sessions: 2}"})
	alice := w.user("alice", "mail").Session(t, `{}`)
	runs(t, w.mail, alice, "clock", `{}`)
	theirs, _ := lastLink(w.mail)
	ours, agents := alice.Header.Get("Mcp-Session-Id"), w.MCP("mail", assistantKey).Session(t, `{}`).Header.Get("Mcp-Session-Id")
	w.mail.Reset()
	w.crm.Reset()
	for name, c := range map[string]harness.MCPCaller{
		"another user":    w.user("bob", "mail").With("Mcp-Session-Id", ours),
		"an agent":        w.MCP("mail", assistantKey).With("Mcp-Session-Id", ours),
		"another server":  w.user("alice", "crm").With("Mcp-Session-Id", ours),
		"the agent's":     alice.With("Mcp-Session-Id", agents),
		"the server's id": alice.With("Mcp-Session-Id", theirs),
	} {
		for _, r := range []*harness.Reply{c.Ask("tools/list"), c.Do(http.MethodGet, "", ""), c.Do(http.MethodDelete, "", "")} {
			if r.Status != http.StatusNotFound {
				t.Errorf("%s: %s", name, r)
			}
		}
	}
	w.mail.NeverReached(t)
	w.crm.NeverReached(t)
	runs(t, w.mail, alice, "clock", `{}`)

	alice.Session(t, `{}`)
	newest := alice.Session(t, `{}`)
	wantNames(t, deletes(w.mail), theirs)
	alice.Ask("ping").Refused(t, 404, "not_found")
	runs(t, w.mail, newest, "clock", `{}`)
}

func TestSessionOutlastsRestartsOfEitherSide(t *testing.T) {
	t.Parallel()
	w := newToolWorld(t, toolKeys{top: "database: " + pgtest.URL(t) + "\nsecret: a-secret-that-both-replicas-know"})
	other := w.Replica()
	w.Start()
	other.Start()
	c := w.user("alice", "mail").Session(t, `{}`)
	c.Ask("logging/setLevel", `"level":"debug"`).OK(t)
	viaOther := c
	viaOther.URL = other.URL + "/mcp/mail"
	link := func(c harness.MCPCaller, arguments string) string {
		runs(t, w.mail, c, "clock", arguments)
		session, _ := lastLink(w.mail)
		return session
	}
	first := link(c, `{}`)
	w.Restart()
	if after, elsewhere := link(c, `{}`), link(viaOther, `{}`); after != first || elsewhere != first {
		t.Errorf("the server's session was %s, then %s, and on the other replica %s", first, after, elsewhere)
	}

	for _, arguments := range []string{`{}`, `{"large":"` + strings.Repeat("x", 1<<20) + `"}`} {
		w.mail.Forget()
		w.mail.Reset()
		if r := c.Call("clock", arguments).OK(t); r.Text != "ok" || len(w.mail.Got("initialize")) != 1 || len(w.mail.Got("logging/setLevel")) != 1 {
			t.Fatalf("after the server's restart: %s", r)
		}
	}
	renewed, _ := lastLink(w.mail)
	viaOther.Call("clock", `{}`).OK(t)
	if session, _ := lastLink(w.mail); session != renewed {
		t.Errorf("the replicas have the sessions %s and %s", renewed, session)
	}
	c.Do(http.MethodDelete, "", "").OK(t)
	viaOther.Call("clock", `{}`).Refused(t, 404, "not_found")
}

func TestIdleLinkEndsAndTheSessionGoesOn(t *testing.T) {
	w := toolStart(t, toolKeys{top: "limits: {session_idle: 1s}"})
	c := w.user("alice", "mail").Session(t, `{}`)
	runs(t, w.mail, c, "clock", `{}`)
	harness.Eventually(t, "the server is told", func() bool { return len(deletes(w.mail)) == 1 })
	runs(t, w.mail, c, "clock", `{}`)
}

func TestCallsWithOneIdGetTheirOwnResults(t *testing.T) {
	w := toolStart(t, toolKeys{})
	const calls = 8
	var arrived, done sync.WaitGroup
	arrived.Add(calls)
	w.mail.Tool("clock", "The tool clock.", func(_ context.Context, r *mcp.CallToolRequest) string {
		arrived.Done()
		arrived.Wait()
		return string(r.Params.Arguments)
	})
	c := w.user("alice", "mail").Session(t, `{}`)
	for i := range calls {
		done.Go(func() {
			arguments := fmt.Sprintf(`{"n":%d}`, i)
			if r := c.Call("clock", arguments); r.Text != arguments || r.Body.Get("id") != "1" {
				t.Errorf("%s got %s", arguments, r)
			}
		})
	}
	done.Wait()
}

func TestCancellingReachesTheTool(t *testing.T) {
	t.Parallel()
	w := newToolWorld(t, toolKeys{})
	began, stops := make(chan bool), make(chan bool)
	hang := func(ctx context.Context, r *mcp.CallToolRequest) string {
		_ = r.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: "p", Progress: 1})
		began <- true
		<-ctx.Done()
		stops <- true
		return "stopped"
	}
	w.mail.Tool("clock", "", hang)
	w.crm.Answer("tools/call", func(c *harness.Call) {
		c.Message(`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":"p","progress":1}}`)
		<-c.R.Context().Done()
		stops <- true
	})
	w.Start()

	// In a shared session the cancellation does not say whom it is for.
	agent := w.MCP("mail", assistantKey).Session(t, `{}`)
	stream := agent.WithMeta("baggage", w.task(t, "alice").baggage).WithMeta("progressToken", "p").Begin("tools/call", `"name":"clock"`)
	<-began
	agent.Post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`).OK(t)
	<-stops
	if events := stream.Rest(); len(events) != 1 || events[0].Body.Str("params.progress") != "1" || w.Record(stream.Call).State != "canceled" {
		t.Errorf("the caller got %v", events)
	}

	w.user("bob", "crm").Stateless(`{}`).WithMeta("progressToken", "p").Begin("tools/call", `"name":"find"`).Close()
	<-stops
}

func TestServersQuestionReachesTheCallerAndOnlyItsAnswerReturns(t *testing.T) {
	t.Parallel()
	w := newToolWorld(t, toolKeys{})
	w.mail.Tool("clock", "", func(ctx context.Context, r *mcp.CallToolRequest) string {
		if harness.JSON(r.Params.Arguments).Str("aside") == "true" {
			ctx = context.Background() // with no request to belong to, it goes on the session's own stream
		}
		answer, err := r.Session.Elicit(ctx, &mcp.ElicitParams{Message: "Which\u200b zone?"})
		if err != nil {
			return err.Error()
		}
		return answer.Action
	})
	w.Start()
	agent := w.MCP("mail", assistantKey).Session(t, `{"elicitation":{}}`)
	other := w.user("mallory", "mail").Session(t, `{"elicitation":{}}`)
	for sub, arguments := range map[string]string{"alice": `{}`, "bob": `{"aside":true}`} {
		c := agent.WithMeta("baggage", w.task(t, sub).baggage)
		stream := c.Begin("tools/call", `"name":"clock","arguments":`+arguments)
		question, _ := stream.Next()
		if question.Body.Str("params.message") != "Which zone?" {
			t.Fatalf("%s was asked %s", sub, question.Body)
		}
		answer := func(id harness.JSON, action string) string {
			return `{"jsonrpc":"2.0","id":` + string(id) + `,"result":{"action":"` + action + `"}}`
		}
		other.Post(answer(question.Body.Get("id"), "accept")).Refused(t, 400, "not_found")
		agent.Post(answer("1", "accept")).Refused(t, 400, "not_found")
		agent.Post(answer(question.Body.Get("id"), "decline")).OK(t)
		if text := stream.Last().Text; text != "decline" {
			t.Errorf("the tool was answered %q", text)
		}
		waits(t, w.mail, c, "send_email", `{}`)
	}
}

func TestResumedStreamIsCheckedAndTaints(t *testing.T) {
	t.Parallel()
	w := newToolWorld(t, toolKeys{transport: &mcp.StreamableHTTPOptions{EventStore: mcp.NewMemoryEventStore(nil)}})
	closeEarly := func(_ context.Context, r *mcp.CallToolRequest) string {
		r.Extra.CloseSSEStream(mcp.CloseSSEStreamArgs{RetryAfter: 10e6})
		return "late\u200b"
	}
	w.mail.Tool("read_inbox", "", closeEarly)
	w.mail.Tool("send_email", "", closeEarly)
	w.Start()
	agent := w.MCP("mail", assistantKey).Session(t, `{}`)
	c := agent.WithMeta("baggage", w.task(t, "alice").baggage)
	first := c.Call("read_inbox", `{}`)
	if first.EventID == "" || first.Body != "" {
		t.Fatalf("the stream did not end early: %s", first)
	}
	w.Restart()

	w.mail.Reset()
	w.user("bob", "mail").Session(t, `{}`).With("Last-Event-ID", first.EventID).Do(http.MethodGet, "", "").Refused(t, 400, "not_found")
	w.mail.NeverReached(t)
	resumed := agent.With("Last-Event-ID", first.EventID).Open(http.MethodGet, "", "").Last()
	if resumed.Body.Get("id") != "1" || !strings.Contains(resumed.Text, `source="mail/read_inbox"`) || !strings.Contains(resumed.Text, "\nlate\n") {
		t.Fatalf("the rest of the stream is %s", resumed)
	}

	// With no caller there, hopguard resumes the stream itself.
	w.approve(t, waits(t, w.mail, c, "send_email", `{}`), "done")
	cardsWant(t, c.Call("send_email", `{}`).Text, "\nlate\n")
}

// The Go SDK has no tasks, so these answers follow the schema of each revision.
func TestTaskIsItsOwnersAndTaintsAsItsTool(t *testing.T) {
	w := toolStart(t, toolKeys{transport: &mcp.StreamableHTTPOptions{Stateless: true}})
	const result = `"content":[{"type":"text","text":"a\u200bb"}]`
	task := func(id, status string) string { return `"taskId":"` + id + `","status":"` + status + `"` }
	w.mail.Handle(func(c *harness.Call) {
		stateless := c.Header.Get("Mcp-Method") != ""
		switch sub := c.Claims().Str("sub"); {
		case c.Method == "tools/call" && stateless:
			c.Result(`{"resultType":"task",` + task("1", "working") + `}`)
		case c.Method == "tools/call":
			c.Result(`{"task":{` + task("of-"+sub, "working") + `}}`)
		case c.Method == "tasks/list":
			c.Result(`{"tasks":[{` + task("of-alice", "working") + `},{` + task("of-bob", "working") + `}]}`)
		case c.Method == "tasks/result":
			c.Result(`{` + result + `,"_meta":{"io.modelcontextprotocol/related-task":{"taskId":` + string(c.Params.Get("taskId")) + `}}}`)
		case c.Method == "tasks/get" && c.Header.Get("Mcp-Name") == "1":
			c.Result(`{"resultType":"complete",` + task("1", "completed") + `,"result":{` + result + `}}`)
		default:
			c.Pass()
		}
	})
	alice, bob := w.user("alice", "mail").Session(t, `{}`), w.user("bob", "mail").Session(t, `{}`)
	id := runs(t, w.mail, alice, "read_inbox", `{}`, `"task":{}`).Body.Get("result.task.taskId")
	runs(t, w.mail, bob, "read_inbox", `{}`, `"task":{}`)
	if listed := alice.Ask("tasks/list").OK(t).Body.Get("result.tasks").List(); len(listed) != 1 || listed[0].Get("taskId") != id {
		t.Errorf("alice is listed %s", listed)
	}
	r := alice.Ask("tasks/result", `"taskId":`+string(id)).OK(t)
	if got := r.Body.Get("result"); r.Text != "ab" || got.Meta(harness.MCPLabel).Str("source") != "mail/read_inbox" || got.Meta("io.modelcontextprotocol/related-task").Get("taskId") != id {
		t.Errorf("the task's result is %s", r)
	}
	w.mail.Reset()
	for _, named := range []string{string(id), `"of-alice"`} {
		for _, method := range []string{"tasks/get", "tasks/result", "tasks/cancel"} {
			bob.Ask(method, `"taskId":`+named).Refused(t, 200, "not_found")
		}
	}
	w.mail.NeverReached(t)

	// The agent's second task has not read the tool's answer, and gains its taint from the task alone.
	maker, poller := w.MCP("mail", w.task(t, "carol").token).Stateless(`{}`), w.MCP("mail", w.task(t, "carol").token).Stateless(`{}`)
	named := `"taskId":` + string(runs(t, w.mail, maker, "read_inbox", `{}`).Body.Get("result.taskId"))
	cardsWant(t, poller.Ask("tasks/get", named).OK(t).Body.Str("result.result.content.0.text"), `source="mail/read_inbox"`, "\nab\n")
	waits(t, w.mail, poller, "send_email", `{}`)
	// A server that has restarted gives the same id to dave.
	runs(t, w.mail, w.user("dave", "mail").Stateless(`{}`), "read_inbox", `{}`)
	poller.Ask("tasks/get", named).Refused(t, 400, "not_found")
}

// The TypeScript SDK's examples, and the servers that follow them, answer 400 where MCP says 404.
func TestLinkIsOpenedAgainOnlyIfTheServerHasNotActed(t *testing.T) {
	w := toolStart(t, toolKeys{})
	for message, tries := range map[string]int{"Bad Request: No valid session ID provided": 2, "the recipient is wrong": 1} {
		c := w.user(strings.Fields(message)[0], "mail").Session(t, `{}`)
		w.mail.Reset()
		w.mail.Answer("tools/call", func(call *harness.Call) {
			if len(w.mail.Got("tools/call")) > 1 {
				call.Pass()
				return
			}
			call.W.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(call.W, `{"jsonrpc":"2.0","id":1,"error":{"code":-32000,"message":%q}}`, message)
		})
		if r := c.Call("send_email", `{}`); r.Status != http.StatusOK || len(w.mail.Got("tools/call")) != tries {
			t.Errorf("after %q the server got %d calls, and the caller %s", message, len(w.mail.Got("tools/call")), r)
		}
	}
}

// Newer clients try the stateless revision first, each time that they connect. As denials, those tries would bury the real ones.
func TestAskingForTheStatelessRevisionIsNoDenial(t *testing.T) {
	w := toolStart(t, toolKeys{})
	w.mail.Reset()
	r := w.MCP("mail", w.task(t, "alice").token).Stateless(`{}`).Ask("server/discover")
	if r.Status != http.StatusBadRequest || r.Body.Str("error.code") != "-32601" || len(w.mail.Got("server/discover")) > 0 {
		t.Errorf("a server with only sessions is introduced by %d %s", r.Status, r.Body)
	}
	if denied := w.Audit("--decision", "deny"); len(denied) > 0 {
		t.Errorf("it is on record as %s", denied[0].Raw)
	}
	cardsWant(t, w.Run("audit", "list", "--last", "1"), "server/discover", "allow")
}
