package store

import (
	"slices"

	"github.com/hopguard/hopguard/internal/call"
)

// This file has the rules by which a commit changes the tasks on SQLite. PostgreSQL
// has the same functions, in migrations/format2/postgres.sql.

// claimTask carries out one task of a commit, and reports whether it was stored.
func (v *view) claimTask(t *taskRow) bool {
	if v.allNew(t) { // as for most calls, and one query in place of three
		v.putTask(t)
		return true
	}
	if t.NewContext {
		v.takeContext(t)
	}
	stored := v.task(t.key)
	live := stored != nil && !stored.void
	own := live && stored.Owner == t.Owner

	if stored == nil || t.ID == "" && !live || t.ID != "" && t.Claim == call.Take && (!own || stored.over()) {
		// Or a call that was under way as its owner lost the context would let them back in.
		if !t.NewContext && slices.ContainsFunc(v.othersInContext(t), func(r *taskRow) bool { return r.issued || t.Claim == call.Adopt && t.ID != "" && t.Context != "" }) {
			return false
		}
		if live {
			v.keepContext(stored)
		}
		v.putTask(t)
		return true
	}

	if own {
		v.putTask(stored.merged(t))
	} else if live && t.Claim == call.Void {
		v.keepContext(stored)
		v.putTask(stored.voided(t.touched))
	}
	if t.NewContext && (!own || stored.Context != t.Context) {
		v.keepContext(t)
	}
	return own
}

// takeContext makes t's context its owner's alone.
func (v *view) takeContext(t *taskRow) {
	for _, r := range v.othersInContext(t) {
		v.putTask(r.voided(t.touched))
	}
	// An agent that restarts may give an owner an id that they had before. The taint
	// of the new conversation is on the new Memory, so that is the one to be found.
	if own := v.context(t.Owner, t.Context); own != nil && (own.Memory != t.Memory || own.Upstream != t.Upstream) {
		v.putTask(t.asContext())
	}
}

// keepContext sees that t's owner has t's context, whatever becomes of t.
func (v *view) keepContext(t *taskRow) {
	c := t.asContext()
	if stored := v.task(c.key); stored != nil && !stored.void {
		c = stored.merged(c)
	}
	v.putTask(c)
}

// asContext returns the row that records only r's context.
func (r taskRow) asContext() *taskRow {
	r.key, r.ID, r.Handle, r.State, r.Ended = contextRowKey(r.Owner, r.Context), "", r.Memory, "", false
	r.Claim, r.NewContext = call.Keep, false
	return &r
}

// merged returns r as a later commit of its owner's leaves it.
func (r taskRow) merged(t *taskRow) *taskRow {
	if t.State != "" && !r.Ended {
		r.State, r.Ended, r.Updated = t.State, t.Ended, t.Updated
	}
	if t.Chain != "" {
		r.Chain = t.Chain
	}
	r.touched = max(r.touched, t.touched)
	r.issued = r.issued || t.issued && t.upstreamKey == r.upstreamKey
	return &r
}

func (r taskRow) voided(now int64) *taskRow {
	r.void, r.touched = true, now
	return &r
}
