package policy

// Firm returns the rules of e that stay in force on a call to a target that is only
// observed. They are the built-in ones on depth, cycles and anonymous callers, and
// the operator's drop_scopes, which is part of narrowing. They hold no call.
func (e *Engine) Firm() (*Engine, error) { return e.firm() }

func (e *Engine) newFirm() (*Engine, error) {
	firm := &Engine{reads: e.reads, digest: e.digest}
	for _, r := range e.rules {
		// Only may_call and taint are left out, so a built-in rule on anything else is firm from the day it is added.
		if r.Name != "drop_scopes" && (!r.builtin() || r.Reads("caller") || r.Reads("taint")) {
			continue
		}
		q, err := r.alone()
		if err != nil {
			return nil, err
		}
		firm.rules, firm.queries = append(firm.rules, r), append(firm.queries, q)
	}
	return firm, nil
}
