package policy

import (
	"slices"
	"sync"
)

// Firm returns the rules of e that stay in force on a call to a target that is only
// observed. They are the built-in ones on depth, cycles and anonymous callers, and
// the operator's drop_scopes, which is part of narrowing. They hold no call.
func (e *Engine) Firm() (*Engine, error) { return e.firm() }

// BeforeCall returns the rules of e that can judge a call which has not been made
// yet. They read neither its arguments, nor its taint, nor the clock.
func (e *Engine) BeforeCall() (*Engine, error) { return e.beforeCall() }

// BeforeUser is BeforeCall for a call whose user is not known either.
func (e *Engine) BeforeUser() (*Engine, error) { return e.beforeUser() }

// Only may_call and taint are left out, so a built-in rule on anything else is firm from the day it is added.
func (r *Rule) isFirm() bool {
	return r.Name == "drop_scopes" || r.builtin() && !r.Reads("caller") && !r.Reads("taint")
}

func (r *Rule) needsNoCall() bool {
	return !r.reads.clock && !r.Reads(argumentsPath) && !r.Reads("taint")
}

func (r *Rule) needsNoUser() bool {
	return r.needsNoCall() && !r.Reads("subject") && !r.Reads("scopes")
}

// compile makes e ready to decide by its rules.
func (e *Engine) compile() (err error) {
	e.firm, e.beforeCall, e.beforeUser = e.subset((*Rule).isFirm), e.subset((*Rule).needsNoCall), e.subset((*Rule).needsNoUser)
	e.queries, err = newQueries(e.rules)
	return err
}

// subset returns a function that compiles some of e's rules when they are first needed.
func (e *Engine) subset(keep func(*Rule) bool) func() (*Engine, error) {
	return sync.OnceValues(func() (*Engine, error) {
		part := &Engine{reads: e.reads, digest: e.digest}
		part.rules = slices.DeleteFunc(slices.Clone(e.rules), func(r *Rule) bool { return !keep(r) })
		return part, part.compile()
	})
}
