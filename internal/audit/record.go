// Package audit defines the audit log: its records, the hash chains and signed
// checkpoints that show tampering, the index that makes it quick to search,
// and the forms in which it is exported and drawn. Package store keeps it.
package audit

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/sources"
)

// The values of Record.Decision.
const (
	Allow = "allow"
	Deny  = "deny"
	Hold  = "hold"
)

// The values of Record.Kind.
const (
	KindCall         = "call"
	KindNotification = "notification" // an agent's push notification
	KindAction       = "action"       // an operator's
)

// Reasons are the values of Record.Reason: those of refusals, a hold's, and that
// of an agent's own error.
var Reasons = []string{
	"unauthenticated", "invalid_token", "insufficient_scope", "delegation_denied", "authority_ended", "policy_denied",
	"mandate_invalid", "not_found", "bad_request", "too_large", "rate_limited", "card_unverified", "unavailable", "upstream_failed",
	"approval_required", "agent_error",
}

// A Record describes one call, or one action of an operator.
//
// An allowed call is written twice, with the same Call and Time: with Status 0
// before it is forwarded, and again with its outcome. A held call that waits
// has more. Searches return the last.
//
// This struct is the one table of fields: the stored form, JSON and CSV all
// follow its tags. To add a field, add a line at the end with the next number.
// It may be a string, a []string, an int, an int64, a float64 or a bool. Stored records
// depend on the numbers, so none may change or be used again.
type Record struct {
	Call          string    `json:"call" field:"1"`
	Chain         string    `json:"chain" field:"2"`
	Parent        string    `json:"parent" field:"3"`
	Time          time.Time `json:"time" field:"30"`
	Subject       string    `json:"subject" field:"4"`
	Issuer        string    `json:"issuer" field:"5"`
	Caller        string    `json:"caller" field:"6"`
	Agent         string    `json:"agent" field:"7"`
	Operation     string    `json:"operation" field:"8"`
	Decision      string    `json:"decision" field:"9"`
	Reason        string    `json:"reason" field:"10"`
	ScopesHeld    []string  `json:"scopes_held" field:"22"`
	ScopesGranted []string  `json:"scopes_granted" field:"23"`
	Task          string    `json:"task" field:"11"`
	Context       string    `json:"context" field:"12"`
	State         string    `json:"state" field:"13"`
	Status        int       `json:"status" field:"31"`
	DurationMS    float64   `json:"duration_ms" field:"32"`
	Taint         []string  `json:"taint" field:"25"`
	Findings      []string  `json:"findings" field:"26"`
	Policy        string    `json:"policy" field:"14"`
	Card          string    `json:"card" field:"15"`
	Trace         string    `json:"trace" field:"16"`

	Binding       string         `json:"binding,omitzero" field:"17"`
	Credential    string         `json:"credential,omitzero" field:"18"` // the mode
	Detail        string         `json:"detail,omitzero" field:"19"`     // the cause, for the operator
	Approval      string         `json:"approval,omitzero" field:"20"`
	DecidedBy     string         `json:"decided_by,omitzero" field:"21"`
	Path          []string       `json:"path,omitempty" field:"27"`           // input.chain
	Gained        []string       `json:"gained,omitempty" field:"28"`         // taint that the reply brought
	Derived       []string       `json:"derived,omitempty" field:"29"`        // "kind:source"
	Claims        jsontext.Value `json:"claims,omitzero" field:"33"`          // only those that the policy reads
	ScopesOffered []string       `json:"scopes_offered,omitempty" field:"24"` // input.scopes, before drop_scopes
	Unnarrowed    bool           `json:"unnarrowed,omitzero" field:"34"`      // the caller's own token was forwarded

	Kind     string `json:"kind" field:"35"` // stored as KindCall if empty
	Protocol string `json:"protocol,omitzero" field:"36"`
	Tool     string `json:"tool,omitzero" field:"37"`
	Count    int    `json:"count,omitzero" field:"38"` // of the refusals that a CountedRefusals record stands for

	// Mandate is the hash of the call's mandate. If that is a payment, Checkout is that of the checkout mandate beside it.
	Mandate  string `json:"mandate,omitzero" field:"39"`
	Checkout string `json:"checkout_mandate,omitzero" field:"40"`
	StoodIn  bool   `json:"stood_in,omitzero" field:"41"` // the mandate took the place of the user's confirmation
	Amount   int64  `json:"amount,omitzero" field:"42"`   // in minor units
	Currency string `json:"currency,omitzero" field:"43"`
	Payee    string `json:"payee,omitzero" field:"44"`

	// Would is Deny or Hold if the call was allowed only because its target is observed. Detail then says more.
	Would       string `json:"would,omitzero" field:"45"`
	WouldReason string `json:"would_reason,omitzero" field:"46"`
	// Draft is the decision of the draft policy, where it differs from that of the policy in force.
	Draft       string `json:"draft,omitzero" field:"47"`
	DraftDetail string `json:"draft_detail,omitzero" field:"48"`
	Digest      string `json:"digest,omitzero" field:"49"` // keyed, of a request with a side effect

	// Judged says that a tainted call was judged on its targets. Unknown has "path:kind" for
	// each that untrusted text could have chosen, and Known has "path:kind:how" for the others.
	Judged  bool     `json:"judged,omitzero" field:"50"`
	Unknown []string `json:"unknown,omitempty" field:"51"`
	Known   []string `json:"known,omitempty" field:"52"`
	// HeldAnyway says that no rule held the call: an earlier hold did, or limits.unconfirmed.
	HeldAnyway bool `json:"held_anyway,omitzero" field:"53"`
	// TaintSet is the digest of a long Taint, which it replaces in the stored record and in its hash.
	TaintSet string `json:"taint_set,omitzero" field:"54"`
	// Sources is how a call gives its Taint to the store, which then need not list a long one.
	Sources sources.Set `json:"-"`

	// Amends says that the call's outcome was on record already, and that this record adds to it.
	Amends bool `json:"amends,omitzero" field:"55"`
}

// IsCall reports whether r is a call to an agent, and not an operator's action
// or a push notification.
func (r *Record) IsCall() bool { return r.Kind == KindCall || r.Kind == "" }

// Calls returns how many calls r stands for: one, unless it is of counted refusals.
func (r *Record) Calls() int { return max(r.Count, 1) }

// Target names the agent or the server that was called, or the tool as SERVER/TOOL.
func (r *Record) Target() string {
	if r.Tool == "" {
		return r.Agent
	}
	return r.Agent + "/" + r.Tool
}

// Shed returns the scopes that the caller held and the agent was not granted.
func (r *Record) Shed() []string {
	forwarded := r.Credential != "" || len(r.ScopesGranted) > 0 // a poll of a hold is allowed, and not forwarded
	if r.Decision != Allow || r.Unnarrowed || !forwarded {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.ScopesHeld), func(s string) bool {
		return slices.Contains(r.ScopesGranted, s)
	})
}

// NewID returns a call id: 24 hex digits that sort by the millisecond of t.
func NewID(t time.Time) string {
	var id [12]byte
	binary.BigEndian.PutUint64(id[:], uint64(t.UnixMilli())<<20)
	var random [7]byte
	rand.Read(random[:])
	id[5] |= random[0] & 0x0f
	copy(id[6:], random[1:])
	var text [24]byte
	hex.Encode(text[:], id[:])
	return string(text[:])
}

// TimeOf returns the millisecond that NewID was given, if id is of its making.
func TimeOf(id string) (_ time.Time, ok bool) {
	raw, err := hex.DecodeString(id)
	if err != nil || len(raw) != 12 {
		return time.Time{}, false
	}
	return time.UnixMilli(int64(binary.BigEndian.Uint64(raw) >> 20)), true
}

// None is what a Filter or an Edge has for a field that is empty in the record,
// such as the caller of a call that no configured agent made.
const None = "-"

// Any is what a Filter has for a field that must not be empty.
const Any = "*"

// A Filter selects the calls that match all of its fields that are set.
type Filter struct {
	Caller, Agent, Tool, Decision, Reason string // each may be None
	Would, WouldReason, Draft             string // each may be Any
	Subject, Task, Chain, Call            string

	ID        string    // a call, chain or task id
	OnlyCalls bool      // leave out operators' actions and push notifications
	Since     time.Time // inclusive
	Until     time.Time // exclusive
	Last      int       // keep only this many, the newest
	First     int       // or else only this many, the oldest
}

// Match reports whether r passes f. It takes no account of Last and First.
func (f *Filter) Match(r *Record) bool {
	return f.matchClass(classOf(r)) &&
		wants(f.Subject, r.Subject) && wants(f.Task, r.Task) && wants(f.Chain, r.Chain) && wants(f.Call, r.Call) &&
		(wants(f.ID, r.Call) || f.ID == r.Chain || f.ID == r.Task) &&
		!r.Time.Before(f.Since) && (f.Until.IsZero() || r.Time.Before(f.Until))
}

func (f *Filter) matchClass(k class) bool {
	is := func(want, got string) bool { return wants(want, cmp.Or(got, None)) }
	has := func(want, got string) bool { return wants(want, got) || want == Any && got != "" }
	return is(f.Caller, k.caller) && is(f.Agent, k.agent) && is(f.Tool, k.tool) && is(f.Decision, k.decision) && is(f.Reason, k.reason) &&
		has(f.Would, k.would) && has(f.WouldReason, k.wouldReason) && has(f.Draft, k.draft) && (k.call || !f.OnlyCalls)
}

func wants(want, got string) bool { return want == "" || want == got }

// A Signer makes a compact JWS with the given "typ" header.
type Signer interface {
	Sign(typ string, payload []byte) (string, error)
}
