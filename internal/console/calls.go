package console

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
)

const (
	pageSize  = 50
	chainSize = 500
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

func (c *console) records(ctx context.Context, f audit.Filter) ([]*audit.Record, error) {
	var all []*audit.Record
	for r, err := range c.Store.Calls(ctx, f) {
		if err != nil {
			return nil, err
		}
		all = append(all, r)
	}
	return all, nil
}

func (c *console) calls(v *visit) error {
	query := v.URL.Query()
	field := func(name string) string { return strings.TrimSpace(query.Get(name)) }
	since := v.window("all")
	filter := audit.Filter{
		Subject: field("subject"), Agent: field("agent"), Decision: field("decision"), Reason: field("reason"), ID: field("id"),
		Since: since.start(), Last: pageSize + 1,
	}
	filtered := filter != audit.Filter{Last: pageSize + 1}
	// The next page starts after a given call. Starting at a time would skip or
	// repeat calls that began in the same millisecond.
	before := field("before")
	if before != "" {
		last, err := c.records(v.Context(), audit.Filter{Call: before})
		if err != nil {
			return err
		}
		if len(last) == 0 {
			return problem{Status: http.StatusNotFound, Message: "The call that this page started from is not on record."}
		}
		filter.Until, filter.Last = last[0].Time.Add(time.Millisecond), 5*pageSize
	}
	calls, err := c.records(v.Context(), filter)
	if err != nil {
		return err
	}
	slices.Reverse(calls)
	calls = calls[slices.IndexFunc(calls, func(r *audit.Record) bool { return r.Call == before })+1:]
	var older string
	if len(calls) > pageSize {
		calls = calls[:pageSize]
		next := url.Values{}
		maps.Copy(next, query)
		next.Set("before", calls[pageSize-1].Call)
		older = "/calls?" + next.Encode()
	}
	return v.render("calls", "Calls", struct {
		Calls          []*audit.Record
		Filter         audit.Filter
		Filtered, Live bool
		Since          window
		Windows        []window
		Agents         []string
		Older          string
	}{calls, filter, filtered, before == "", since, windows, c.Config.Names(), older})
}

// chain takes the id of a chain, or of a call or task in it.
func (c *console) chain(v *visit) error {
	calls, err := c.records(v.Context(), audit.Filter{ID: v.PathValue("id"), Last: 1})
	if err != nil {
		return err
	}
	if len(calls) == 0 {
		return problem{Status: http.StatusNotFound, Message: "No call, chain or task with that id is on record."}
	}
	if id := calls[0].Chain; id != "" {
		calls, err = c.records(v.Context(), audit.Filter{Chain: id, Last: chainSize})
		if err != nil {
			return err
		}
	}
	return v.render("chain", "Chain", struct {
		First *audit.Record
		Roots []*audit.Node
		Count int
		Cut   bool
	}{calls[0], audit.Tree(calls), len(calls), len(calls) == chainSize})
}
