package wire

import (
	"slices"
	"strings"
)

// OtherTasks returns the tasks besides TaskID that the event names, in nested
// messages and references.
func (e *Event) OtherTasks() []string {
	var others []string
	visit(e.body, func(n *node) {
		if n.Tag == roleTask || n.Tag == roleReference {
			if id := n.Text(); id != "" && id != e.TaskID {
				others = append(others, strings.Clone(id))
			}
		}
	})
	for _, c := range e.Configs {
		if c.TaskID != "" && c.TaskID != e.TaskID {
			others = append(others, c.TaskID)
		}
	}
	slices.Sort(others)
	return slices.Compact(others)
}

// Rename maps every task and context id in the event. That includes an id that
// an agent repeats in metadata, in an error or in a field of its own, under a key
// such as taskId or adk_session_id. It does not look inside text or data.
//
// Each function must return an id that it does not know as it is. Either may be
// nil, and neither is called for an empty id.
func (e *Event) Rename(tasks, contexts func(string) string) {
	r := renamer{tasks, contexts}
	r.below(e.body)
	r.below(e.wrapper)
	e.TaskID, e.ContextID = r.apply(roleTask, e.TaskID), r.apply(roleContext, e.ContextID)
	for i := range e.Configs {
		c := &e.Configs[i]
		// The JS and Python SDKs give a configuration that has no id the id of its task.
		c.TaskID, c.ID = r.apply(roleTask, c.TaskID), r.apply(roleTask, c.ID)
	}
}

type renamer struct{ tasks, contexts func(string) string }

func (r renamer) apply(what role, id string) string {
	switch {
	case id == "":
	case what == roleContext && r.contexts != nil:
		return r.contexts(id)
	case (what == roleTask || what == roleReference) && r.tasks != nil:
		return r.tasks(id)
	}
	return id
}

func (r renamer) below(n *node) {
	for c := range n.Children() {
		switch {
		case c.Tag == roleText || c.Tag == roleBytes || c.Tag == roleOwn || n.Tag == rolePart && c.Name() == "data":
		case c.Is('"'):
			what := c.Tag
			if what == roleUnknown {
				what = roleByKey(c.Name())
			}
			if what != roleUnknown {
				r.rename(c, what)
			}
		case c.Raw() != nil:
			r.unparsed(c)
		default:
			r.below(c)
		}
	}
}

func (r renamer) rename(n *node, what role) {
	if id := r.apply(what, n.Text()); id != n.Text() {
		n.SetText(id)
	}
}

// unparsed maps each string that comes right after a key for an id.
func (r renamer) unparsed(n *node) {
	next := roleUnknown
	_ = n.RewriteStrings(func(s string) string { // on an error n stays as it was
		mapped := r.apply(next, s)
		next = roleByKey(s)
		return mapped
	})
}

// roleByKey guesses from its key whether a string is a task's id or a context's.
// ADK calls a context a session, and LangGraph calls it a thread.
func roleByKey(key string) role {
	if len(key) > 64 {
		return roleUnknown
	}
	key = strings.ToLower(strings.ReplaceAll(key, "_", ""))
	switch {
	case strings.HasSuffix(key, "taskid"):
		return roleTask
	case strings.HasSuffix(key, "contextid"), strings.HasSuffix(key, "sessionid"), strings.HasSuffix(key, "threadid"):
		return roleContext
	}
	return roleUnknown
}
