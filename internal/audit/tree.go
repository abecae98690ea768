package audit

import (
	"fmt"
	"io"
	"strings"

	"github.com/hopguard/hopguard/internal/termtext"
)

// A Node is a call and the calls that its agent made under it.
type Node struct {
	*Record
	Children []*Node
}

// Tree arranges records, oldest first, by Parent. A record whose parent does
// not come before it (it was pruned, say) is a root, so none is lost.
func Tree(records []*Record) []*Node {
	var roots []*Node
	seen := make(map[string]*Node, len(records))
	for _, r := range records {
		n := &Node{Record: r}
		if parent := seen[r.Parent]; parent != nil {
			parent.Children = append(parent.Children, n)
		} else {
			roots = append(roots, n)
		}
		seen[r.Call] = n
	}
	return roots
}

// Draw writes the trees as text that is safe for a terminal.
func Draw(w io.Writer, roots []*Node) error {
	var b strings.Builder
	for _, n := range roots {
		n.draw(&b, "", "")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func (n *Node) draw(b *strings.Builder, first, rest string) {
	fmt.Fprintf(b, "%s%s\n", first, termtext.Safe(n.headline()))
	bar := "  "
	if len(n.Children) > 0 {
		bar = "│ "
	}
	note := func(label string, values ...string) {
		if text := strings.Join(values, " "); text != "" {
			fmt.Fprintf(b, "%s%s %-9s %s\n", rest, bar, label, termtext.Safe(text))
		}
	}
	note("call", n.Call, n.Time.Format("2006-01-02T15:04:05.000Z07:00"))
	note("task", n.Task)
	switch {
	case n.Unnarrowed:
		note("granted", "the caller's own token, not narrowed")
	case n.Decision == Allow:
		note("granted", n.ScopesGranted...)
	default:
		note("had", n.ScopesHeld...)
	}
	note("shed", n.Shed()...)
	note("taint", n.Taint...)
	note("derived", n.Derived...)
	note("unknown", n.Unknown...)
	note("known", n.Known...)
	note("gained", n.Gained...)
	note("findings", n.Findings...)
	note("approval", n.Approval)
	note("by", n.DecidedBy)
	note("detail", n.Detail)
	note("draft", strings.TrimSpace(n.Draft+" "+n.DraftDetail))
	note("digest", n.Digest)
	for i, child := range n.Children {
		if i < len(n.Children)-1 {
			child.draw(b, rest+"├─ ", rest+"│  ")
		} else {
			child.draw(b, rest+"└─ ", rest+"   ")
		}
	}
}

func (r *Record) headline() string {
	from := r.Subject
	switch {
	case r.Caller != "" && r.Subject != "":
		from = r.Caller + " (for " + r.Subject + ")"
	case r.Caller != "":
		from = r.Caller
	case from == "":
		from = "(unknown)"
	}
	if r.Agent != "" {
		from += " → " + r.Target()
	}
	return strings.TrimSpace(fmt.Sprintf("%s  %s  %s  %s", from, r.Operation, r.Decisions(), r.Outcome()))
}

// Decisions gives the decision, with what enforcing and the draft policy would have done in its place.
func (r *Record) Decisions() string {
	text := r.Decision
	if r.Would != "" {
		text += " (would " + r.Would + ": " + r.WouldReason + ")"
	}
	if r.Draft != "" {
		text += " (draft: " + r.Draft + ")"
	}
	return text
}

// Failed reports whether a call was allowed and then went wrong, at its target or on the way.
func (r *Record) Failed() bool {
	return r.IsCall() && r.Decision == Allow && (r.Reason != "" || r.State == "failed" || r.State == "rejected" || r.State == "unknown")
}

// Outcome says in a word how the call ended: its reason, or its task's state.
func (r *Record) Outcome() string {
	switch {
	case r.Reason != "":
		return r.Reason
	case r.State == "" && r.Status == 0 && r.Decision == Allow && r.IsCall():
		return "(no outcome)"
	}
	return r.State
}
