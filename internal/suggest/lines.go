package suggest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/termtext"
)

// A Line is one key of an agent, a server or a tool, as the calls would have it.
type Line struct {
	Target string `json:"target"` // the entry that it is in
	Tool   string `json:"tool,omitzero"`
	Key    string `json:"key"`
	// List is the value of may_call or uses. Needed is what it adds to the file, and Unused what it takes out.
	List   []string `json:"list,omitzero"`
	Needed []string `json:"needed,omitempty"`
	Unused []string `json:"unused,omitempty"`
	// SideEffects is the value of side_effects.
	SideEffects *bool    `json:"side_effects,omitzero"`
	Why         []string `json:"why"`
}

// Lines returns the lines that differ from the file, or that decide whether calls are held, by target.
// hintsReadOnly reports whether a server says of a tool that it changes nothing.
func (t *Traffic) Lines(cfg *config.Config, hintsReadOnly func(server, tool string) bool) (lines []Line) {
	for _, name := range cfg.Names() {
		a := cfg.Agents[name]
		found := []Line{t.mayCall(a, cfg), t.uses(a)}
		if a.MCP == nil {
			found = append(found, t.sideEffects(Line{}, name, a.SideEffects, false))
		}
		for _, ref := range slices.Sorted(maps.Keys(t.targets)) {
			if server, tool := config.SplitRef(ref); server == name && tool != "" && a.MCP != nil {
				undecided := a.MCP.Tools[tool] == nil
				found = append(found, t.sideEffects(Line{Tool: tool}, ref, a.MCP.Tool(tool).SideEffects, undecided && hintsReadOnly(server, tool)))
			}
		}
		for _, line := range found {
			if len(line.Why) > 0 {
				line.Target = name
				lines = append(lines, line)
			}
		}
	}
	return lines
}

// mayCall returns the least may_call that lets an agent's calls pass.
func (t *Traffic) mayCall(a *config.Agent, cfg *config.Config) Line {
	edges, counts := t.edgesOf(a.Name, cfg), t.edges[a.Name]
	line := Line{Key: "may_call", List: []string{}}
	for _, edge := range edges {
		server, tool := config.SplitRef(edge)
		ofServer := func(ref string) bool { return ref != edge && (ref == server || strings.HasPrefix(ref, server+"/")) }
		why := fmt.Sprintf("%s: %s", edge, termtext.Count(counts[edge], "call"))
		switch listsOnly := edge == server+anyTool; {
		case tool != "" && counts[server] > 0, listsOnly && slices.ContainsFunc(edges, ofServer):
			continue // another entry covers it
		case listsOnly && slices.ContainsFunc(a.MayCall, ofServer):
			edge = a.MayCall[slices.IndexFunc(a.MayCall, ofServer)]
		case listsOnly:
			edge, why = server, server+": it only listed the tools; any one of them, as "+server+"/TOOL, is enough for that"
		}
		line.List = append(line.List, edge)
		if !slices.Contains(a.MayCall, edge) && !slices.Contains(a.MayCall, server) && !slices.Contains(a.MayCall, "*") {
			line.Needed, line.Why = append(line.Needed, edge), append(line.Why, "needs "+why)
		}
	}
	for _, ref := range a.MayCall {
		if slices.Contains(line.List, ref) {
			continue
		}
		why := "never used " + ref
		if ref == "*" || slices.ContainsFunc(line.List, func(edge string) bool { return strings.HasPrefix(edge, ref+"/") }) {
			why = "never used the rest of " + ref
		}
		line.Unused, line.Why = append(line.Unused, ref), append(line.Why, why)
	}
	return line
}

// uses leaves out the scopes that those in may_call need, since narrowing passes them on by itself.
func (t *Traffic) uses(a *config.Agent) Line {
	line, u := Line{Key: "uses", List: []string{}}, t.targets[a.Name]
	if u == nil {
		return line
	}
	for _, scope := range a.Uses {
		if u.granted[scope] {
			line.List = append(line.List, scope)
		} else {
			line.Unused, line.Why = append(line.Unused, scope), append(line.Why, "never used "+scope+": no call brought it")
		}
	}
	for _, scope := range u.shed {
		if !u.granted[scope] && !slices.Contains(a.Uses, scope) {
			line.List, line.Needed = append(line.List, scope), append(line.Needed, scope)
			line.Why = append(line.Why, fmt.Sprintf("may need %s: it refused its token on %s that had shed it; keep it only if it checks that scope", scope, termtext.Count(u.rejected, "call")))
		}
	}
	return line
}

// sideEffects never says false on a server's word alone. Whoever pasted that would switch off the tool's holds unread.
func (t *Traffic) sideEffects(line Line, ref string, configured, hintsReadOnly bool) Line {
	u := t.targets[ref]
	line.Key, line.SideEffects = "side_effects", new(true)
	switch {
	case u == nil:
	case !configured && u.paid > 0:
		line.Why = []string{"it is false in the file, but it took a payment in " + termtext.Count(u.paid, "call")}
	case configured && (u.held > 0 || hintsReadOnly):
		line.Why = []string{fmt.Sprintf("holds %d of %s for taint; write false only if it cannot pay, send or delete", u.held, termtext.Count(u.calls, "call"))}
		if hintsReadOnly {
			line.Why = append(line.Why, "its server says that it only reads")
		}
	}
	return line
}
