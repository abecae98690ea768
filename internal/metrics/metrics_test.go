package metrics

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestCallsAreServed(t *testing.T) {
	m := New()
	m.Call("travel", "GetTask", "allow", "", 2*time.Millisecond)
	m.Call("travel", "GetTask", "allow", "", time.Second)
	m.StreamOpened()
	m.StreamOpened()
	m.StreamClosed()
	w := httptest.NewRecorder()
	m.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, want := range []string{
		`hopguard_calls_total{agent="travel",decision="allow",operation="GetTask",reason=""} 2`,
		`hopguard_call_duration_seconds_bucket{agent="travel",decision="allow",le="0.005"} 1`,
		"hopguard_open_streams 1",
	} {
		if !strings.Contains(w.Body.String(), want+"\n") {
			t.Errorf("no line %s in\n%s", want, w.Body)
		}
	}
}

func TestSeriesAreBounded(t *testing.T) {
	m := New()
	for i := range maxSeries + 100 {
		m.Call("travel", strconv.Itoa(i), "deny", "bad_request", 0)
	}
	if len(m.series) != maxSeries+1 {
		t.Errorf("%d series, want %d", len(m.series), maxSeries+1)
	}
}

func BenchmarkCall(b *testing.B) {
	m := New()
	for b.Loop() {
		m.Call("travel", "SendMessage", "allow", "", time.Millisecond)
	}
}
