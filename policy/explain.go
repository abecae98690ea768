package policy

import (
	"context"
	"slices"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
)

// A Rule is one definition of deny, hold, drop_scopes or the built-in
// delegation, or all the definitions of allow.
type Rule struct {
	Name string `json:"rule"`
	File string `json:"file"`
	Line int    `json:"line"`

	program     *program
	definitions []*ast.Rule
	reads       reads
	alone       func() (*query, error)
}

func (p *program) addRule(definitions ...*ast.Rule) {
	first := definitions[0]
	r := &Rule{Name: ruleName(first), File: p.file(first.Location), Line: first.Location.Row, program: p, definitions: definitions}
	r.reads, _ = follow(p.compiler, definitions)
	r.alone = sync.OnceValues(func() (*query, error) { return newQuery([]*Rule{r}) })
	p.rules = append(p.rules, r)
}

func (r *Rule) builtin() bool { return r.program.builtin }

// OwnRules returns the operator's rules.
func (e *Engine) OwnRules() []*Rule { return slices.DeleteFunc(slices.Clone(e.rules), (*Rule).builtin) }

// Reads reports whether the rule can read an input field, such as "message" or
// "agent.skills".
func (r *Rule) Reads(path string) bool { return r.reads.under(path) }

// Claims names the claims that the rule reads, unless it can read them all.
func (r *Rule) Claims() (names []string, all bool) {
	return slices.Clone(r.reads.claims), r.reads.allClaims
}

// Fired is a rule that restricted a call, with its messages or scopes.
type Fired struct {
	*Rule
	Values []string `json:"values"`
}

// Explain decides as Decide does, but one rule at a time, and says which
// fired. It leaves out those for which skip, if not nil, is true. Unlike
// Decide's, its errors may quote the input.
func (e *Engine) Explain(ctx context.Context, in *Input, skip func(*Rule) bool) (*Decision, []Fired, error) {
	all := unrestricted
	var fired []Fired
	for _, r := range e.rules {
		if skip != nil && skip(r) {
			continue
		}
		q, err := r.alone()
		if err != nil {
			return nil, nil, err
		}
		d, err := q.decide(ctx, in)
		if err != nil {
			return nil, nil, r.program.located(err)
		}
		d = d.forEffect(in.Effect)
		if values := slices.Concat(d.Delegation, d.Deny, d.Hold, d.Confirm, d.DropScopes); len(values) > 0 {
			all, fired = all.and(d), append(fired, Fired{r, values})
		}
	}
	return all, fired, nil
}
