package wire

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/sanitize"
)

var noticeLabel = []byte(sanitize.NoticeLabel)

// ways are all the pairs of a binding and a dialect.
var ways = []struct {
	b Binding
	d Dialect
}{{JSONRPC, V1}, {JSONRPC, JSONRPC03}, {REST, V1}, {REST, REST03}, {GRPC, V1}}

// texts returns the text parts of each message and artifact, joined by "+".
func texts(events ...*Event) (all []string) {
	for _, e := range events {
		for c := range e.Containers() {
			var own []string
			for p := range c.Parts() {
				own = append(own, p.Text())
			}
			all = append(all, strings.Join(own, "+"))
		}
	}
	return all
}

func TestATaskOfHopguardsOwnReadsBackWholeAndStreamed(t *testing.T) {
	for _, way := range ways {
		task := func() *Event { return NewTask("T", "C", StateInputRequired, noticeLabel, "a", "b") }
		q := call(way.b, way.d, Send)
		rec := written(t, q, task())
		if e := oneEvent(t, q, rec.Result()); e.State != StateInputRequired || !slices.Equal(texts(e), []string{"a+b", "a+b"}) ||
			strings.Count(rec.Body.String(), sanitize.LabelKey) < 2 {
			t.Errorf("%v: got %s", way, rec.Body)
		}
		q = call(way.b, way.d, Stream)
		rec = written(t, q, task().AsStream()...)
		all, err := events(q, rec.Result(), limits)
		if err != nil || len(all) != 3 || all[0].State != StateSubmitted || all[1].Append || !all[1].LastChunk ||
			all[2].Kind != KindStatus || all[2].State != StateInputRequired || way.d != V1 && !all[2].Final ||
			!slices.Equal(texts(all...), []string{"a+b", "a+b"}) {
			t.Errorf("%v: got %s, %v", way, rec.Body, err)
		}
	}
}

func TestANoticeJoinsWhatExistsAndCreatesNothing(t *testing.T) {
	const parts = `"parts":[{"text":"a"}]`
	for body, want := range map[string][]string{
		`{"message":{` + parts + `}}`: {"a+N"},
		`{"task":{"id":"T","status":{"message":{` + parts + `}},"artifacts":[{` + parts + `},{` + parts + `}],"history":[{` + parts + `}]}}`: {"a+N", "a", "a+N", "a"},
		`{"artifactUpdate":{"taskId":"T","artifact":{` + parts + `}}}`:                                                                       {"a+N"},
		`{"statusUpdate":{"taskId":"T","status":{"message":{` + parts + `}}}}`:                                                               {"a+N"},
		`{"statusUpdate":{"taskId":"T","status":{}}}`:                                                                                        nil,
		`{"task":{"id":"T","status":{}}}`:                                                                                                    nil,
	} {
		e := oneEvent(t, call(REST, V1, Stream), jsonResponse(200, body))
		if appended := e.AppendNotice("N", noticeLabel); appended != (want != nil) || !slices.Equal(texts(e), want) {
			t.Errorf("%s: %t, %q", body, appended, texts(e))
		}
		if added := e.AddStatusMessage(noticeLabel, "N"); added != (want == nil) || added && !slices.Equal(texts(e), []string{"N"}) {
			t.Errorf("%s: added %t, %q", body, added, texts(e))
		}
	}
}

func TestTimestampAndHistory(t *testing.T) {
	for stamp, want := range map[string]time.Time{"2026-01-02T04:04:05.5+01:00": time.Date(2026, 1, 2, 3, 4, 5, 5e8, time.UTC), "soon": {}} {
		e := oneEvent(t, call(REST, V1, Get), jsonResponse(200, `{"id":"T","status":{"timestamp":"`+stamp+`"},"history":[{},{"message_id":"m"}]}`))
		if !e.Timestamp.Equal(want) || !e.HasMessage("m") || e.HasMessage("n") || e.HasMessage("") {
			t.Errorf("%s: got %+v", stamp, e)
		}
	}
}

func TestCanonicalIsAllThatTheAgentWouldGet(t *testing.T) {
	const params = `{"tenant":"V","x":"V","metadata":{"k":"V"},"configuration":{"acceptedOutputModes":["V"],"taskPushNotificationConfig":{"url":"V","token":"V"}},
		"message":{"messageId":"m","taskId":"V","contextId":"V","referenceTaskIds":["V"],"extensions":["V"],"y":"V","metadata":{"k":"V"},
		"parts":[{"text":"V","metadata":{"baggage":"V"}},{"data":{"n":10.0,"s":"V"}}]}}`
	canonical := func(method, params string) []byte { return mustDecode(t, "POST /", rpc(method, params)).Canonical() }
	want := canonical("SendMessage", params)
	again := strings.NewReplacer(`"m"`, `"m2"`, `{"k":`, `{"traceparent":"1","tracestate":"2","baggage":"3","k":`, `"n":10.0,"s":"V"`, `"s":"\u0056", "n":10.0`).Replace(params)
	if got := canonical("SendStreamingMessage", again); !bytes.Equal(got, want) {
		t.Errorf("a repeat is\n%s, not\n%s", got, want)
	}
	if !bytes.Equal(canonical("SendMessage", `{"message":{"metadata":{"baggage":"3"}}}`), canonical("SendMessage", `{"message":{}}`)) {
		t.Error("metadata that held only a trace key counts")
	}
	changes := []string{strings.Replace(params, "10.0", "10", 1)}
	for i, c := range params {
		if c == 'V' {
			changes = append(changes, params[:i]+"W"+params[i+1:])
		}
	}
	for _, changed := range changes {
		if bytes.Equal(canonical("SendMessage", changed), want) {
			t.Errorf("no difference for %s", changed)
		}
	}
	q := mustDecode(t, "POST /", rpc("SendMessage", again))
	if q.Canonical(); q.MessageID() != "m2" || !strings.Contains(string(q.MessageJSON()), "traceparent") {
		t.Errorf("the request became %s", q.MessageJSON())
	}
}
