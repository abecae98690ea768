package wire

import (
	"errors"
	"io"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

const (
	working   = `{"statusUpdate":{"taskId":"T","status":{"state":"TASK_STATE_WORKING"}}}`
	completed = `{"statusUpdate":{"taskId":"T","status":{"state":"TASK_STATE_COMPLETED"}}}`

	fieldStream = "\ufeff: hello\n\nid: 1\nevent: message\nretry: 5\ndata:" + working + "\n\n\n" +
		"event: ping\ndata:\n\n" +
		"data: {\"artifactUpdate\":{\"taskId\":\"T\",\n: within\ndata: \"artifact\":{\"parts\":[{\"data\":{\"a\":\ndata: \"é\"}}]}}}\n\n" +
		"data: " + completed
)

func TestStreamsAsTheyAreInTheField(t *testing.T) {
	q := call(REST, V1, Stream)
	want := ": keep-alive\n\ndata: " + working + "\n\n: keep-alive\n\n" +
		`data: {"artifactUpdate":{"taskId":"T","artifact":{"parts":[{"data":{"a":"é"}}]}}}` + "\n\ndata: " + completed + "\n\n"
	for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
		stream := strings.ReplaceAll(fieldStream, "\n", lineEnd)
		readers := []io.Reader{iotest.OneByteReader(strings.NewReader(stream))}
		for cut := range stream {
			readers = append(readers, io.MultiReader(strings.NewReader(stream[:cut]), strings.NewReader(stream[cut:])))
		}
		for i, r := range readers {
			all, err := events(q, response(200, typeSSE+"; charset=utf-8", r), limits)
			if got := written(t, q, all...).Body.String(); err != nil || got != want {
				t.Fatalf("line end %q, reader %d: error %v, got %q", lineEnd, i, err, got)
			}
		}
	}
}

func TestAStreamThatBreaksOffIsAnError(t *testing.T) {
	event := "data: " + working + "\n\n"
	for name, c := range map[string]struct {
		body   io.Reader
		events int
		clean  bool
	}{
		"ended by the agent":    {body: strings.NewReader(event), events: 1, clean: true},
		"reset":                 {body: io.MultiReader(strings.NewReader(event), iotest.ErrReader(io.ErrUnexpectedEOF)), events: 1},
		"cut inside an event":   {body: strings.NewReader(event + event[:30]), events: 1},
		"garbage":               {body: strings.NewReader(event + "data: hello\n\n" + event), events: 1},
		"nothing after a fault": {body: strings.NewReader("event: error\ndata: {\"error\":{\"code\":500}}\n\n" + event), events: 1, clean: true},
	} {
		resp := response(200, typeSSE, c.body)
		if all, err := events(call(REST, V1, Stream), resp, limits); len(all) != c.events || (err == nil) != c.clean {
			t.Errorf("%s: %d events, error %v", name, len(all), err)
		}
	}
}

type endless string

func (s endless) Read(b []byte) (int, error) { return copy(b, s), nil }

func TestAnEndlessEventIsCutOff(t *testing.T) {
	for _, filler := range []endless{"x", "data: 1\n", "data:\n"} {
		resp := response(200, typeSSE, io.MultiReader(strings.NewReader("data: 1"), filler))
		if _, err := events(call(REST, V1, Stream), resp, Limits{Event: 1000, Depth: 100}); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%q: %v", filler, err)
		}
	}
}

func TestFaultsInStreams(t *testing.T) {
	f := &Fault{Code: CodeTaskNotFound}
	for _, b := range []Binding{JSONRPC, REST, GRPC} {
		for _, before := range [][]*Event{nil, {NewTask("T", "C", StateWorking, nil)}} {
			q, rec := call(b, V1, Subscribe), httptest.NewRecorder()
			w := NewWriter(rec, q)
			for _, e := range before {
				if err := w.Send(e); err != nil || !w.Streaming() {
					t.Fatalf("%v: error %v, streaming %t", b, err, w.Streaming())
				}
			}
			w.Fail(f)
			if w.Send(NewTask("T", "C", StateWorking, nil)) == nil {
				t.Errorf("%v: an event followed the error", b)
			}
			w.Close()
			all, err := events(q, rec.Result(), limits)
			if err != nil || slices.IndexFunc(all, (*Event).NotFound) != len(before) {
				t.Errorf("%v after %d events: %v, %v %s", b, len(before), err, rec.Header(), rec.Body)
			}
		}
	}
}

func TestAnEmojiCutBetweenChunksIsRejoined(t *testing.T) {
	var stream, got strings.Builder
	for _, chunk := range []string{`a\ud83d`, `\ude00\uD83D`, `\uDE01`, `\ud83d`, `\ude02b`} {
		stream.WriteString(`data: {"artifactUpdate":{"taskId":"T","artifact":{"parts":[{"text": "` + chunk + `"}]}}}` + "\n\n")
	}
	all, err := events(call(REST, V1, Stream), response(200, typeSSE, strings.NewReader(stream.String())), limits)
	for _, e := range all {
		for h := range e.Containers() {
			for p := range h.Parts() {
				got.WriteString(p.Text())
			}
		}
	}
	if want := "a\U0001F600\U0001F601\U0001F602b"; err != nil || got.String() != want {
		t.Errorf("got %q, %v", got.String(), err)
	}
}
