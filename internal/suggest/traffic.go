// Package suggest compares the calls on record with the configuration, and says which lines they need or never used.
package suggest

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
)

// Traffic sums up the calls that were not refused. A refused call shows no need: anyone can make one.
type Traffic struct {
	Calls int
	stops map[Stop]int
	// edges counts calls by caller, and then by what its may_call would have to name.
	edges   map[string]map[string]int
	targets map[string]*usage // by agent, by server and by SERVER/TOOL

	withTools []string
}

// A usage is what the calls to one agent, server or tool had in common.
type usage struct {
	calls, held, paid int
	granted           map[string]bool
	// rejected counts the calls on which it refused its token, and shed has the scopes that each of those had lost.
	rejected int
	shed     []string
}

// A Stop counts the observed calls to one target that enforcing would have refused or held for one reason.
type Stop struct {
	Target string `json:"target"`
	Would  string `json:"would"`
	Reason string `json:"would_reason"`
	Calls  int    `json:"calls"`
}

// anyTool ends the name of an edge that leave to call any one of a server's tools is enough for.
const anyTool = "/"

// NewTraffic returns the Traffic of no calls.
func NewTraffic() *Traffic {
	return &Traffic{stops: map[Stop]int{}, edges: map[string]map[string]int{}, targets: map[string]*usage{}, withTools: mcp.WithTools()}
}

// Add counts one record.
func (t *Traffic) Add(r *audit.Record) {
	if !r.IsCall() || r.Decision == audit.Deny {
		return
	}
	t.Calls++
	if r.Would != "" {
		t.stops[Stop{Target: r.Target(), Would: r.Would, Reason: r.WouldReason}]++
	}
	edge := r.Target()
	if r.Protocol == mcp.Protocol && r.Tool == "" && slices.Contains(t.withTools, r.Operation) {
		edge += anyTool
	}
	if t.edges[r.Caller] == nil {
		t.edges[r.Caller] = map[string]int{}
	}
	t.edges[r.Caller][edge]++
	for _, name := range slices.Compact([]string{r.Agent, r.Target()}) {
		if t.targets[name] == nil {
			t.targets[name] = &usage{granted: map[string]bool{}}
		}
		t.targets[name].add(r)
	}
}

func (u *usage) add(r *audit.Record) {
	// Sending an approved request has a record of its own, but its call was counted when it was held.
	if sending := r.Approval != "" && r.Credential != ""; !sending {
		u.count(r)
	}
	for _, scope := range r.ScopesGranted {
		u.granted[scope] = true
	}
	if r.Reason != call.UpstreamFailed || !strings.Contains(r.Detail, call.RejectedCredential(r.Credential)) {
		return
	}
	shed := r.Shed()
	if u.rejected == 0 {
		u.shed = shed
	}
	u.rejected, u.shed = u.rejected+1, slices.DeleteFunc(u.shed, func(scope string) bool { return !slices.Contains(shed, scope) })
}

func (u *usage) count(r *audit.Record) {
	u.calls++
	if len(r.Taint) > 0 && (r.Would == audit.Hold || r.Reason == call.ApprovalRequired) {
		u.held++
	}
	if r.Currency != "" {
		u.paid++
	}
}

// Stops returns what enforcing would have done, the most frequent first.
func (t *Traffic) Stops() (stops []Stop) {
	for stop, n := range t.stops {
		stop.Calls = n
		stops = append(stops, stop)
	}
	slices.SortFunc(stops, func(a, b Stop) int {
		return cmp.Or(b.Calls-a.Calls, cmp.Compare(a.Target, b.Target), cmp.Compare(a.Reason, b.Reason))
	})
	return stops
}

// edgesOf returns, in order, what a caller has called that is still served.
func (t *Traffic) edgesOf(caller string, cfg *config.Config) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(t.edges[caller])), func(edge string) bool {
		name, _ := config.SplitRef(edge)
		return cfg.Agents[name] == nil || cfg.Agents[name].URL == ""
	})
}
