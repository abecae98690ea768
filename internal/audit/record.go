// Package audit defines the audit log: its records, the hash chains and signed
// checkpoints that show tampering, the index that makes it quick to search,
// and the forms in which it is exported and drawn. Package store keeps it.
package audit

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// The values of Record.Decision.
const (
	Allow = "allow"
	Deny  = "deny"
	Hold  = "hold"
)

// Reasons are the values of Record.Reason: those of refusals, a hold's, and that
// of an agent's own error.
var Reasons = []string{
	"unauthenticated", "invalid_token", "insufficient_scope", "delegation_denied", "authority_ended", "policy_denied",
	"not_found", "bad_request", "too_large", "rate_limited", "card_unverified", "unavailable", "upstream_failed",
	"approval_required", "agent_error",
}

// A Record describes one call, or one action of an operator.
//
// An allowed call is written twice, with the same Call and Time: with Status 0
// before it is forwarded, and again with its outcome. A held call that waits
// has more. Searches return the last.
type Record struct {
	Call          string    `json:"call"`
	Chain         string    `json:"chain"`
	Parent        string    `json:"parent"`
	Time          time.Time `json:"time"`
	Subject       string    `json:"subject"`
	Issuer        string    `json:"issuer"`
	Caller        string    `json:"caller"`
	Agent         string    `json:"agent"`
	Operation     string    `json:"operation"`
	Decision      string    `json:"decision"`
	Reason        string    `json:"reason"`
	ScopesHeld    []string  `json:"scopes_held"`
	ScopesGranted []string  `json:"scopes_granted"`
	Task          string    `json:"task"`
	Context       string    `json:"context"`
	State         string    `json:"state"`
	Status        int       `json:"status"`
	DurationMS    float64   `json:"duration_ms"`
	Taint         []string  `json:"taint"`
	Findings      []string  `json:"findings"`
	Policy        string    `json:"policy"`
	Card          string    `json:"card"`
	Trace         string    `json:"trace"`

	Binding       string         `json:"binding,omitzero"`
	Credential    string         `json:"credential,omitzero"` // the mode
	Detail        string         `json:"detail,omitzero"`     // the cause, for the operator
	Approval      string         `json:"approval,omitzero"`
	DecidedBy     string         `json:"decided_by,omitzero"`
	Path          []string       `json:"path,omitempty"`           // input.chain
	Gained        []string       `json:"gained,omitempty"`         // taint that the reply brought
	Derived       []string       `json:"derived,omitempty"`        // "kind:source"
	Claims        jsontext.Value `json:"claims,omitzero"`          // only those that the policy reads
	ScopesOffered []string       `json:"scopes_offered,omitempty"` // input.scopes, before drop_scopes
	Unnarrowed    bool           `json:"unnarrowed,omitzero"`      // the caller's own token was forwarded
}

// IsCall reports whether r is a call to an agent, and not an operator's action
// or a push notification.
func (r *Record) IsCall() bool { return isCall(r.Operation) }

func isCall(operation string) bool {
	switch operation {
	case "Approve", "Deny", "Revoke", "AcceptCard", "RotateKeys", "PushNotification":
		return false
	}
	return true
}

// Shed returns the scopes that the caller held and the agent was not granted.
func (r *Record) Shed() []string {
	forwarded := r.Credential != "" || len(r.ScopesGranted) > 0 // hopguard answers for a held task by itself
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

// A Filter selects the calls that match all of its fields that are set.
type Filter struct {
	Subject, Agent, Decision, Reason, Task, Chain, Call string

	ID    string    // a call, chain or task id
	Since time.Time // inclusive
	Until time.Time // exclusive
	Last  int       // keep only this many, the newest
}

// Match reports whether r passes f. It takes no account of Last.
func (f *Filter) Match(r *Record) bool {
	return wants(f.Subject, r.Subject) && wants(f.Agent, r.Agent) && wants(f.Decision, r.Decision) &&
		wants(f.Reason, r.Reason) && wants(f.Task, r.Task) && wants(f.Chain, r.Chain) && wants(f.Call, r.Call) &&
		(wants(f.ID, r.Call) || f.ID == r.Chain || f.ID == r.Task) &&
		!r.Time.Before(f.Since) && (f.Until.IsZero() || r.Time.Before(f.Until))
}

func wants(want, got string) bool { return want == "" || want == got }

// An Edge counts the calls from one caller to one agent. Caller is "" for
// callers that are not configured agents.
type Edge struct {
	Caller, Agent          string
	Allowed, Refused, Held int
}

// A Signer makes a compact JWS with the given "typ" header.
type Signer interface {
	Sign(typ string, payload []byte) (string, error)
}
