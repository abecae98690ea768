// Package policy loads, checks and evaluates the Rego that decides each call:
// the built-in rules, and the operator's, which can only restrict further.
package policy

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// DefaultDepth is the depth limit when Options names none.
const DefaultDepth = 5

// Options says where the operator's rules are, and what the built-in ones enforce.
type Options struct {
	// Path is a folder of Rego and data files, or a bundle from `opa build`.
	// If it is empty, only the built-in rules apply.
	Path string `json:"-"`
	// Agents has the edges of each agent and server by name, and of a tool as SERVER/TOOL.
	Agents map[string]Edges `json:"agents"`
	// Depth is how many agents one chain may pass through.
	Depth int `json:"depth"`
	// WithTools lists the operations on a server that come with leave to call any one of its tools.
	WithTools []string `json:"with_tools"`
	// Renamed maps other names of operations to those that rules see. A rule that
	// compares input.operation with one of the former would never fire, and is refused.
	Renamed map[string]string `json:"-"`
	// Timeout, if set, is how long the operator's rules may take, in place of two seconds.
	Timeout time.Duration `json:"-"`
}

// Edges is whom an agent may call ("*" for all), and whose output may reach it
// without a hold.
type Edges struct {
	MayCall []string `json:"may_call"`
	Trusts  []string `json:"trusts"`
}

// A Decision is what the rules said about a call. Each list is sorted. It may
// be shared between calls, and must not be changed.
type Decision struct {
	Delegation []string `json:"delegation"` // refusals for edge, depth or cycle
	Deny       []string `json:"deny"`
	// Hold asks an operator whether the company allows the call, and Confirm asks
	// the user whether they meant it. Only Work has either.
	Hold       []string `json:"hold"`
	Confirm    []string `json:"confirm"`
	DropScopes []string `json:"drop_scopes"`
	// OwnConfirm lists those of Confirm that come from the operator's rules.
	OwnConfirm []string `json:"-"`
	// Unconfirmed is not empty if a caller that may be steered is let through because its targets are known.
	Unconfirmed []string `json:"-"`
}

// Confirmed returns the decision as it stands once the user has agreed. d may be shared, so it is not changed.
func (d *Decision) Confirmed() *Decision {
	confirmed := *d
	confirmed.Confirm, confirmed.OwnConfirm, confirmed.Unconfirmed = nil, nil, nil
	return &confirmed
}

// Verdict is "deny", "hold" or "allow".
func (d *Decision) Verdict() string {
	switch {
	case len(d.Delegation)+len(d.Deny) > 0:
		return "deny"
	case len(d.Hold)+len(d.Confirm) > 0:
		return "hold"
	}
	return "allow"
}

// unrestricted is the only Decision that has nothing in it.
var unrestricted = &Decision{}

func (d *Decision) and(other *Decision) *Decision {
	switch {
	case other == unrestricted:
		return d
	case d == unrestricted:
		return other
	}
	return &Decision{
		Delegation:  union(d.Delegation, other.Delegation),
		Deny:        union(d.Deny, other.Deny),
		Hold:        union(d.Hold, other.Hold),
		Confirm:     union(d.Confirm, other.Confirm),
		DropScopes:  union(d.DropScopes, other.DropScopes),
		OwnConfirm:  union(d.OwnConfirm, other.OwnConfirm),
		Unconfirmed: union(d.Unconfirmed, other.Unconfirmed),
	}
}

func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}

// An Engine decides calls under one version of the rules. It is safe for
// concurrent use.
type Engine struct {
	queries []*query
	rules   []*Rule
	reads   reads // by the operator's rules
	holds   bool
	digest  string

	firm, beforeCall, beforeUser func() (*Engine, error)
}

// Load reads and checks the rules. Each line of an error names a mistake, with
// its file and line.
func Load(o Options) (*Engine, error) {
	if o.Depth == 0 {
		o.Depth = DefaultDepth
	}
	config, err := json.Marshal(o, json.Deterministic(true))
	if err != nil {
		return nil, err
	}
	builtin, err := builtinProgram(config)
	if err != nil {
		return nil, err
	}
	e := &Engine{rules: builtin.rules}
	sum := builtin.sum
	if o.Path != "" {
		own, err := readProgram(o.Path, o.Renamed)
		if err != nil {
			return nil, err
		}
		own.timeout = o.Timeout
		for _, r := range own.rules {
			e.reads.add(r.reads)
			e.holds = e.holds || r.Name == "hold" || r.Name == "confirm"
		}
		e.rules = slices.Concat(e.rules, own.rules)
		sum = sha256.Sum256(append(sum[:], own.sum[:]...))
	}
	e.digest = hex.EncodeToString(sum[:8])
	if err := e.compile(); err != nil {
		return nil, err
	}
	return e, nil
}

// Decide evaluates the rules. On an error the call must be refused; the error
// quotes nothing from the input, so it is fit for a log.
func (e *Engine) Decide(ctx context.Context, in *Input) (*Decision, error) {
	all := unrestricted
	for _, q := range e.queries {
		d, err := q.decide(ctx, in)
		if err != nil {
			return nil, fmt.Errorf("policy: %w", q.program.discreet(err))
		}
		all = all.and(d)
		if !q.program.builtin && len(d.Confirm) > 0 {
			all = all.and(&Decision{OwnConfirm: d.Confirm})
		}
	}
	return all.forEffect(in.Effect), nil
}

// forEffect leaves a hold only on what can wait for a person. What may act and
// cannot wait is refused, and what gives the target no work passes.
func (d *Decision) forEffect(effect Effect) *Decision {
	if len(d.Hold)+len(d.Confirm) == 0 || effect == Work {
		return d
	}
	var refusals []string
	if effect != None {
		for _, why := range union(d.Hold, d.Confirm) {
			refusals = append(refusals, "an extension's method cannot be held for a person: "+why)
		}
	}
	return &Decision{Delegation: d.Delegation, Deny: union(d.Deny, refusals), DropScopes: d.DropScopes}
}

// Digest identifies the rules, their data and the Options that they enforce.
func (e *Engine) Digest() string { return e.digest }

// ReadsTaint reports whether the operator's rules read input.taint.
func (e *Engine) ReadsTaint() bool { return e.reads.under("taint") }

// Holds reports whether the operator's rules can hold a call.
func (e *Engine) Holds() bool { return e.holds }

// ClaimNames names the claims that the rules read, unless they can read them all.
func (e *Engine) ClaimNames() (names []string, all bool) {
	return slices.Clone(e.reads.claims), e.reads.allClaims
}

// Claims returns those of a token's claims that the rules read, or nil if they
// read none.
func (e *Engine) Claims(all jsontext.Value) jsontext.Value {
	if !e.reads.under(claimsPath) {
		return nil
	}
	picked, err := e.reads.pickClaims(nil, all)
	if err != nil {
		return nil // Decide refuses such a call
	}
	return picked
}
