package harness

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

var defaultClient = &http.Client{
	Timeout:       2 * patience,
	Transport:     &http.Transport{MaxIdleConnsPerHost: 64},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// A Caller makes plain HTTP calls to one agent's URL. It never fails a test by
// itself, so any goroutine may use it.
type Caller struct {
	URL    string
	Token  string       // sent as a bearer token, unless empty
	Header http.Header  // replaces the usual headers; an empty value removes one
	Client *http.Client // for TLS; may be nil
}

// With returns a copy that also sends the header.
func (c Caller) With(name, value string) Caller {
	if c.Header = c.Header.Clone(); c.Header == nil {
		c.Header = http.Header{}
	}
	c.Header.Set(name, value)
	return c
}

// Message returns the params of a 1.0 send with one text part. Each field, such
// as `"taskId":"t1"`, is added to the message.
func Message(text string, fields ...string) string {
	return message(`"role":"ROLE_USER","parts":[{"text":`+Quote(text)+`}]`, fields)
}

// Message03 is Message for 0.3 JSON-RPC.
func Message03(text string, fields ...string) string {
	return message(`"kind":"message","role":"user","parts":[{"kind":"text","text":`+Quote(text)+`}]`, fields)
}

func message(content string, fields []string) string {
	return `{"message":{` + strings.Join(append([]string{`"messageId":"` + rand.Text() + `"`, content}, fields...), ",") + `}}`
}

// Send calls SendMessage with [Message].
func (c Caller) Send(text string, fields ...string) *Reply {
	return c.RPC("SendMessage", Message(text, fields...))
}

// Resume sends a message on a task.
func (c Caller) Resume(taskID, text string) *Reply {
	return c.Send(text, `"taskId":`+Quote(taskID))
}

// Get calls GetTask.
func (c Caller) Get(taskID string) *Reply { return c.RPC("GetTask", `{"id":`+Quote(taskID)+`}`) }

// Cancel calls CancelTask.
func (c Caller) Cancel(taskID string) *Reply { return c.RPC("CancelTask", `{"id":`+Quote(taskID)+`}`) }

// Card fetches the agent's card.
func (c Caller) Card() *Reply { return c.Do(http.MethodGet, "/.well-known/agent-card.json", "") }

// RPC makes a JSON-RPC call, in the version that the method's name belongs to.
func (c Caller) RPC(method, params string) *Reply { return c.Stream(method, params).whole() }

// Stream is RPC for a method that streams. Read it with Next or Rest.
func (c Caller) Stream(method, params string) *Reply {
	body := `{"jsonrpc":"2.0","id":1,"method":` + Quote(method) + `,"params":` + params + `}`
	return c.open(http.MethodPost, "", body, !strings.Contains(method, "/"))
}

// Do sends any request, such as a REST one, to a path under the caller's URL.
// It has `A2A-Version: 1.0` if the path is not empty and not under /v1/.
func (c Caller) Do(method, path, body string) *Reply { return c.Open(method, path, body).whole() }

// Open is Do for a request that streams. Read it with Next or Rest.
func (c Caller) Open(method, path, body string) *Reply {
	return c.open(method, path, body, path != "" && !strings.HasPrefix(path, "/v1/"))
}

func (c Caller) open(method, path, body string, v1 bool) *Reply {
	req, err := http.NewRequest(method, c.URL+path, strings.NewReader(body))
	if err != nil {
		return &Reply{Err: err}
	}
	if body != "" {
		req.Header.Set("Content-Type", "application/json")
	}
	if v1 {
		req.Header.Set("A2A-Version", "1.0")
	}
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	}
	for name, values := range c.Header {
		if req.Header[name] = values; strings.Join(values, "") == "" {
			delete(req.Header, name)
		}
	}
	if c.Client == nil {
		c.Client = defaultClient
	}
	resp, err := c.Client.Do(req) //nolint:bodyclose // the Reply closes it
	if err != nil {
		return &Reply{Err: err}
	}
	r := &Reply{
		Status: resp.StatusCode, Header: resp.Header, Call: resp.Header.Get("Hopguard-Call"),
		Reason: resp.Header.Get("Hopguard-Reason"), body: resp.Body, lines: bufio.NewReader(resp.Body),
	}
	if !strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream") {
		return r.whole()
	}
	return r
}

// A Reply is an HTTP response. Its Event is the body, unless that is being streamed.
type Reply struct {
	Event
	Status       int // 0 if there was no response
	Header       http.Header
	Call, Reason string // from Hopguard-Call and Hopguard-Reason
	EventID      string // the latest that a stream has given
	Err          error  // why there was no response, or why it broke off

	body  io.Closer
	lines *bufio.Reader // nil once the body is read
}

func (r *Reply) whole() *Reply {
	if r.lines != nil {
		body, err := io.ReadAll(r.lines)
		r.Event, r.Err = JSON(body).Event(), err
		r.Close()
		r.lines = nil
	}
	return r
}

// Next waits for the stream's next event. It returns false at the end.
func (r *Reply) Next() (Event, bool) {
	var data []string
	for r.lines != nil {
		line, err := r.lines.ReadString('\n')
		if err != nil {
			if r.Close(); err != io.EOF {
				r.Err = err
			}
			r.lines = nil
		}
		line = strings.TrimRight(line, "\r\n")
		if id, ok := strings.CutPrefix(line, "id: "); ok {
			r.EventID = id
		}
		if value, ok := strings.CutPrefix(line, "data:"); ok {
			data = append(data, strings.TrimPrefix(value, " "))
		} else if line == "" && data != nil {
			return JSON(strings.Join(data, "\n")).Event(), true
		}
	}
	return Event{}, false
}

// Rest reads the stream to its end.
func (r *Reply) Rest() []Event {
	var events []Event
	for e, ok := r.Next(); ok; e, ok = r.Next() {
		events = append(events, e)
	}
	return events
}

// Close leaves a stream.
func (r *Reply) Close() {
	if r.body != nil {
		r.body.Close()
	}
}

// String describes the reply for a failure message.
func (r *Reply) String() string {
	if r.Err != nil {
		return r.Err.Error()
	}
	return fmt.Sprintf("%d %s %.1500s", r.Status, r.Reason, r.Body)
}

// Succeeded reports whether the reply is a 2xx with no refusal and no JSON-RPC error.
func (r *Reply) Succeeded() bool {
	return r.Err == nil && r.Status/100 == 2 && r.Reason == "" && r.Body.Get("error") == ""
}

// OK ends the test unless the call succeeded.
func (r *Reply) OK(t testing.TB) *Reply {
	t.Helper()
	if !r.Succeeded() {
		t.Fatalf("the call failed: %s", r)
	}
	return r
}

// Refused ends the test unless hopguard refused the call with this status and reason.
func (r *Reply) Refused(t testing.TB, status int, reason string) *Reply {
	t.Helper()
	if r.Status != status || r.Reason != reason {
		t.Fatalf("want %d %s, got %s", status, reason, r)
	}
	return r
}

// Forbidden ends the test unless hopguard refused the call for this reason, with a
// 403 or, as an agent with a model gets it for a message, with a rejected task.
func (r *Reply) Forbidden(t testing.TB, reason string) *Reply {
	t.Helper()
	if r.Status == http.StatusOK && r.Reason == reason && r.State == "rejected" {
		return r
	}
	return r.Refused(t, http.StatusForbidden, reason)
}

// Held reports whether the event is hopguard's answer for a pending hold.
func (e Event) Held() bool {
	return e.State == "input-required" && strings.HasPrefix(e.TaskID, "hold-") && strings.Contains(e.Text, "Nothing has been done yet")
}
