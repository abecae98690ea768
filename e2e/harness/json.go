package harness

import (
	"cmp"
	"encoding/base64"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Label is the metadata key of hopguard's trust label.
const Label = "urn:hopguard:trust:v1"

// JSON is a JSON text that is read by path. What is absent is "".
type JSON string

// Quote returns s as a JSON string.
func Quote(s string) string {
	b, _ := jsontext.AppendQuote(nil, s) // invalid UTF-8 is replaced
	return string(b)
}

// Get returns the value at a path such as "result.task.artifacts.0.parts".
func (j JSON) Get(path string) JSON {
	for key := range strings.SplitSeq(path, ".") {
		var object map[string]jsontext.Value
		list := j.List()
		if i, err := strconv.Atoi(key); err == nil && i < len(list) {
			j = list[i]
		} else if json.Unmarshal([]byte(j), &object) == nil {
			j = JSON(object[key])
		} else {
			return ""
		}
	}
	return j
}

// Str is Get, with a string unquoted.
func (j JSON) Str(path string) string {
	value := j.Get(path)
	if s, err := jsontext.AppendUnquote(nil, []byte(value)); err == nil {
		return string(s)
	}
	return string(value)
}

// List returns the elements of an array.
func (j JSON) List() []JSON {
	var values []jsontext.Value
	if json.Unmarshal([]byte(j), &values) != nil {
		return nil
	}
	list := make([]JSON, len(values))
	for i, v := range values {
		list[i] = JSON(v)
	}
	return list
}

// Claims returns the claims of a JWT, unverified.
func Claims(token string) JSON {
	_, rest, _ := strings.Cut(token, ".")
	payload, _, _ := strings.Cut(rest, ".")
	claims, _ := base64.RawURLEncoding.DecodeString(payload) // not a JWT: no claims
	return JSON(claims)
}

// An Event is a task, a message or an update, the same in every dialect.
type Event struct {
	TaskID, ContextID string
	State             string // as 0.3 spells it, such as "input-required"; "" if it has none
	Text              string // the text of Parts, joined
	Parts             []JSON // of the message, or of the artifacts and then the status message
	Body              JSON   // as it arrived
}

// Event reads a reply, a stream event or a push notification.
func (j JSON) Event() Event {
	o := cmp.Or(j.Get("result"), j)
	o = cmp.Or(o.Get("task"), o.Get("message"), o.Get("statusUpdate"), o.Get("artifactUpdate"), o)
	e := Event{Body: j, TaskID: o.Str("taskId"), ContextID: o.Str("contextId")}
	if state := o.Str("status.state"); state != "" {
		e.TaskID = cmp.Or(e.TaskID, o.Str("id"))
		e.State = strings.NewReplacer("task_state_", "", "_", "-", "cancelled", "canceled", "unspecified", "unknown").Replace(strings.ToLower(state))
	}
	for _, holder := range append(o.Get("artifacts").List(), o, o.Get("artifact"), o.Get("status.message")) {
		for _, part := range cmp.Or(holder.Get("parts"), holder.Get("content")).List() {
			e.Parts = append(e.Parts, part)
			e.Text += part.Str("text")
		}
	}
	return e
}

// Text joins the text of the events.
func Text(events []Event) string {
	var b strings.Builder
	for _, e := range events {
		b.WriteString(e.Text)
	}
	return b.String()
}
