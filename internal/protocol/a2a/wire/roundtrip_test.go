package wire

import (
	"flag"
	"net/http"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Defaults that the command line overrides; -rapid.seed=0 is random.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// A writer10 draws messages of A2A 1.0, written as ProtoJSON writes them.
type writer10 struct {
	*rapid.T
	// rare allows what some dialect or binding has no field for.
	rare bool
}

func (w writer10) oneOf(choices ...string) string {
	return rapid.SampledFrom(choices).Draw(w.T, "choice")
}

// object has the required members, and some of the others.
func (w writer10) object(required string, optional ...string) string {
	for _, member := range optional {
		if member != "" && rapid.Bool().Draw(w.T, "present") {
			required += "," + member
		}
	}
	return "{" + strings.TrimPrefix(required, ",") + "}"
}

func (w writer10) ifRare(member string) string {
	if w.rare {
		return member
	}
	return ""
}

func (w writer10) list(item func() string) string {
	items := make([]string, rapid.IntRange(1, 3).Draw(w.T, "length"))
	for i := range items {
		items[i] = item()
	}
	return "[" + strings.Join(items, ",") + "]"
}

func (w writer10) value() string {
	return w.oneOf(`null`, `0`, `-1.5`, `""`, `"é\n"`, `true`, `[]`, `[{"kind":"text"}]`, `{}`, `{"data":{"data":1}}`, `{"value":1}`, `{"":{"parts":[],"role":"user"}}`)
}

func (w writer10) metadata() string { return `"metadata":{"k":` + w.value() + `}` }

func (w writer10) part() string {
	described := []string{`"mediaType":"image/png"`, `"filename":"RARE.png"`}
	content := w.oneOf(`"text":""`, `"text":"hi"`, `"data":`+w.value(), `"url":"https://files.example/a"`, `"raw":"+/8="`)
	if !w.rare && (strings.HasPrefix(content, `"text"`) || strings.HasPrefix(content, `"data"`)) {
		described = nil
	}
	return w.object(content, append(described, w.metadata(), w.ifRare(`"vendor":"RARE"`))...)
}

func (w writer10) message() string {
	return w.object(`"messageId":"m","role":`+w.oneOf(`"ROLE_USER"`, `"ROLE_AGENT"`)+`,"parts":`+w.list(w.part),
		`"taskId":"T"`, `"contextId":"C"`, `"extensions":["e"]`, w.metadata(), w.ifRare(`"referenceTaskIds":["RARE"]`), w.ifRare(`"vendor":"RARE"`))
}

func (w writer10) artifact() string {
	return w.object(`"artifactId":"A","parts":`+w.list(w.part), `"name":"n"`, `"description":"d"`, w.metadata(), w.ifRare(`"vendor":"RARE"`))
}

func (w writer10) event() string {
	state := w.oneOf("SUBMITTED", "WORKING", "COMPLETED", "FAILED", "CANCELED", "INPUT_REQUIRED", "REJECTED", "AUTH_REQUIRED")
	status := `"status":` + w.object(`"state":"TASK_STATE_`+state+`"`, `"message":`+w.message(), `"timestamp":"2026-01-02T03:04:05Z"`, w.ifRare(`"vendor":"RARE"`))
	const ids = `"taskId":"T","contextId":"C",`
	return "{" + w.oneOf(
		`"message":`+w.message(),
		`"task":`+w.object(`"id":"T","contextId":"C",`+status, `"artifacts":`+w.list(w.artifact), `"history":`+w.list(w.message), w.metadata()),
		`"statusUpdate":`+w.object(ids+status, w.metadata()),
		`"artifactUpdate":`+w.object(ids+`"artifact":`+w.artifact(), `"append":true`, `"lastChunk":true`, w.metadata()),
	) + "}"
}

func (w writer10) send() string {
	configuration := w.object(`"acceptedOutputModes":["text/plain"]`, `"returnImmediately":true`, `"historyLength":3`, `"taskPushNotificationConfig":{"id":"P","url":"U"}`)
	return w.object(`"message":`+w.message()+`,"configuration":`+configuration, w.metadata(), w.ifRare(`"vendor":"RARE"`))
}

// A request that is translated to any dialect and back is what it was, and has one identity all the way. Or else it is refused.
func TestRequestsLoseNothingThereAndBack(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		w := writer10{r, rapid.Bool().Draw(r, "rare")}
		params := w.send()
		for _, way := range ways {
			q := must(decode(incoming("POST /message:send", params)))
			if err := q.Translate(way.b, way.d); err != nil {
				if !w.rare {
					r.Fatalf("%v: %v", way, err)
				}
				continue
			}
			there := must(decode(must(q.Upstream(t.Context(), endpoint))))
			if got, want := string(there.Canonical()), string(q.Canonical()); got != want {
				r.Fatalf("%v: its identity is\n%s, not\n%s", way, got, want)
			}
			if err := there.Translate(REST, V1); err != nil {
				r.Fatalf("%v: %v", way, err)
			}
			if got := string(readBody(must(there.Upstream(t.Context(), endpoint)))); canonical(t, got) != canonical(t, params) {
				r.Fatalf("%v: came back as\n%s\nfrom\n%s", way, got, params)
			}
		}
	})
}

// A reply comes back as it was. If it held what a dialect has no field for, it still holds all of that.
func TestRepliesLoseNothingThereAndBack(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		w := writer10{r, rapid.Bool().Draw(r, "rare")}
		event := w.event()
		for _, way := range ways {
			there := translated(t, call(way.b, way.d, Stream), REST, V1)
			between := written(t, there, oneEvent(t, there, jsonResponse(http.StatusOK, event)))
			back := translated(t, call(REST, V1, Stream), way.b, way.d)
			got := strings.TrimPrefix(written(t, back, oneEvent(t, back, between.Result())).Body.String(), "data: ")
			if strings.Count(got, "RARE") != strings.Count(event, "RARE") || !strings.Contains(got, UntranslatedKey) && canonical(t, got) != canonical(t, event) ||
				!w.rare && strings.Contains(got, UntranslatedKey) {
				r.Fatalf("%v: came back as\n%s\nfrom\n%s", way, got, event)
			}
		}
	})
}
