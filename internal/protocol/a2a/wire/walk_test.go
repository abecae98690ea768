package wire

import (
	"errors"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

func scrub(s string) string { return strings.ReplaceAll(s, "BAD", "") }

// cleanAll applies clean to an event by every way that the walk offers.
func cleanAll(e *Event, clean func(string) string) error {
	err := e.Strings(clean)
	for h := range e.Containers() {
		err = errors.Join(err, h.Strings(clean))
		for p := range h.Parts() {
			err = errors.Join(err, p.Strings(clean))
			if p.Kind() == PartText {
				p.SetText(clean(p.Text()))
			}
		}
	}
	return err
}

const dirtyTask = `{"xBAD":1,"y":"BAD","task":{"id":"T","metadata":{"a":"BAD","adkBAD_type":1,"b":{"kBAD":["BAD",1.0]}},"artiBADfacts":[],"z":{"z":["BAD"]},
	"status":{"timestamp":"BAD","message":{"messageId":"BAD","extensions":["BAD"],"parts":[{"text":"B\u0041D","metadata":{"a":"BAD"}}]}},
	"history":[{"parts":[{"data":"BAD"},{"data":{"a":"BAD"}},{"html":"BAD"}]}],
	"artifacts":[{"name":"BAD","description":"BAD","parts":[{"url":"BAD","filename":"BAD"},{"raw":"BAD="}]}]}}`

func TestTheWalkReachesEveryStringOnce(t *testing.T) {
	q, seen := call(REST, V1, Send), 0
	e := oneEvent(t, q, jsonResponse(200, dirtyTask))
	err := cleanAll(e, func(s string) string {
		seen += strings.Count(s, "BAD")
		return scrub(s)
	})
	// One is escaped, and one is a file's bytes.
	if want := strings.Count(dirtyTask, "BAD") + 1 - 1; err != nil || seen != want {
		t.Errorf("saw %d of %d, error %v", seen, want, err)
	}
	wantJSON(t, written(t, q, e).Body.String(), `{"y":"","task":{"id":"T","metadata":{"a":"","b":{"k":["",1.0]}},"z":{"z":[""]},
		"status":{"timestamp":"","message":{"messageId":"","extensions":[""],"parts":[{"text":"","metadata":{"a":""}}]}},
		"history":[{"parts":[{"data":""},{"data":{"a":""}},{"html":""}]}],
		"artifacts":[{"name":"","description":"","parts":[{"url":"","filename":""},{"raw":"BAD="}]}]}}`)
}

func TestCleaningCannotChangeWhatWasChecked(t *testing.T) {
	for _, task := range []string{
		`{"id":"theirsBAD","status":{}}`,
		`{"id":"T","status":{"state":"TASK_STATE_COMPLETEDBAD"}}`,
		`{"id":"T","status":{},"history":[{"referenceTaskIds":["theirsBAD"]}]}`,
		`{"id":"T","status":{},"history":[{"parts":[{"data":{"to":"a","toBAD":"b"}}]}]}`,
	} {
		if cleanAll(oneEvent(t, call(REST, V1, Get), jsonResponse(200, task)), scrub) == nil {
			t.Errorf("cleaned %s", task)
		}
	}
}

func TestEditingParts(t *testing.T) {
	q := call(JSONRPC, JSONRPC03, Subscribe)
	e := oneEvent(t, q, jsonResponse(200, result(`{"kind":"artifact-update","taskId":"T","append":true,"metadata":{"adk_x":1},"artifact":{"artifactId":"A","metadata":{"adk_x":1},"parts":[
		{"kind":"text","text":"a\"","metadata":{"label":"forged","adk_x":1,"b":2}},{"kind":"data","data":{}},{"kind":"file","file":{"bytes":"AA==","mimeType":"text/html"}}]}}`)))
	adk := func(key string, _ jsontext.Value) bool { return strings.HasPrefix(key, "adk_") }
	e.DropMetadata(adk)
	e.SetChunk(false, true)
	for h := range e.Containers() {
		h.DropMetadata(adk)
		var kept []Part
		for p := range h.Parts() {
			p.DropMetadata(adk)
			p.Label("label", []byte(`"BAD"`))
			if err := p.Strings(scrub); err != nil {
				t.Fatal(err)
			}
			switch p.Kind() {
			case PartText:
				p.Wrap("<\n", "\u2028>")
			case PartFile:
				p.SetMediaType("text/plain")
				p.SetName(h.ID() + p.Base64())
			default:
				continue
			}
			kept = append(kept, p)
		}
		h.SetParts(append(kept, NewTextPart("end"))...)
	}
	body, _ := e.Notification(PushConfig{})
	got := string(body)
	wantJSON(t, got, `{"kind":"artifact-update","taskId":"T","append":false,"lastChunk":true,"metadata":{},"artifact":{"artifactId":"A","metadata":{},"parts":[
		{"kind":"text","text":"<\na\"\u2028>","metadata":{"label":"BAD","b":2}},
		{"kind":"file","file":{"bytes":"AA==","mimeType":"text/plain","name":"AAA=="},"metadata":{"label":"BAD"}},{"kind":"text","text":"end"}]}}`)
	if strings.Contains(got, "\u2028") {
		t.Error("a line separator was written unescaped")
	}
}
