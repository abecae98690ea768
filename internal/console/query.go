package console

import (
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
)

// A window is a choice of how far back a page looks.
type window struct {
	Key, Label string
	span       time.Duration
}

var windows = []window{
	{"1h", "Last hour", time.Hour},
	{"24h", "Last 24 hours", 24 * time.Hour},
	{"7d", "Last 7 days", 7 * 24 * time.Hour},
	{"all", "All time", 0},
}

func (v *visit) window(preset string) window {
	at := func(key string) int { return slices.IndexFunc(windows, func(w window) bool { return w.Key == key }) }
	if i := at(v.FormValue("since")); i >= 0 {
		return windows[i]
	}
	return windows[at(preset)]
}

func (w window) start() time.Time {
	if w.span == 0 {
		return time.Time{}
	}
	return time.Now().Add(-w.span)
}

// A query is what the Calls page is asked for. Each number on the map is counted by one and
// links to the same one, so that it opens exactly the calls that it counts.
type query struct {
	audit.Filter // with no times
	Window       window
}

// fields returns the query's text fields, by their names in a URL.
func (q *query) fields() map[string]*string {
	return map[string]*string{
		"subject": &q.Subject, "caller": &q.Caller, "agent": &q.Agent, "tool": &q.Tool,
		"decision": &q.Decision, "reason": &q.Reason, "id": &q.ID,
		"would": &q.Would, "would_reason": &q.WouldReason, "draft": &q.Draft,
	}
}

func (v *visit) query() query {
	q := query{Window: v.window("all")}
	q.OnlyCalls = v.FormValue("only") == "calls"
	for name, field := range q.fields() {
		*field = v.FormValue(name)
	}
	return q
}

func (q query) values() url.Values {
	values := url.Values{"since": {q.Window.Key}}
	if q.OnlyCalls {
		values.Set("only", "calls")
	}
	for name, field := range q.fields() {
		if *field != "" {
			values.Set(name, *field)
		}
	}
	return values
}

// URL returns the address of the first page of calls.
func (q query) URL() string { return "/calls?" + q.values().Encode() }

// Filtered reports whether the query leaves anything out.
func (q query) Filtered() bool { return q.filter() != audit.Filter{} }

func (q query) filter() audit.Filter {
	f := q.Filter
	f.Since = q.Window.start()
	return f
}

// A further page starts "before" or "after" the time of a call. That time stays the same
// when the call changes state, stops matching the query, or is pruned.
func (q query) pageURL(side string, t time.Time) string {
	values := q.values()
	values.Set(side, t.UTC().Format(time.RFC3339Nano))
	return "/calls?" + values.Encode()
}

// pageStart returns the zero time if the page does not start on that side.
func (v *visit) pageStart(side string) (time.Time, error) {
	if v.FormValue(side) == "" {
		return time.Time{}, nil
	}
	t, err := time.Parse(time.RFC3339Nano, v.FormValue(side))
	if err != nil {
		return t, problem{Status: http.StatusBadRequest, Message: `In this address, "` + side + `" is not a time such as 2027-01-31T09:30:00Z.`, Back: "/calls"}
	}
	return t, nil
}
