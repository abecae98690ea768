// Package approvals keeps held requests, and what people decide about them.
//
// Approving sends: there is no permit to be spent later. Each move of a hold is a
// compare-and-swap in the store, which is what sends it at most once, on any
// number of replicas.
package approvals

import (
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/tokens"
)

const (
	idPrefix = "hold-"

	// SendWithin is how long an approval is good for. After that the person is asked again.
	SendWithin = 10 * time.Minute
	// Aftermath is how long a hold's outcome bears on its owner's next calls.
	Aftermath = time.Hour
	// Lease is how long a hold stays `sending` with no sign of life from the replica that sends it.
	Lease = 5 * time.Second
)

// A Hold is one request of one owner in one conversation, and what became of it.
type Hold struct {
	Shown
	Internal

	version int64
}

// Shown is the part of a hold that operators see.
type Shown struct {
	ID      string         `json:"id"`
	State   call.HoldState `json:"state"`
	Created time.Time      `json:"created"`
	Expires time.Time      `json:"expires"`

	Call     string   `json:"call"`
	Chain    string   `json:"chain"`
	Path     []string `json:"path"` // the agents so far, first to last
	Subject  string   `json:"subject"`
	Issuer   string   `json:"issuer"`
	Starter  string   `json:"starter,omitzero"` // the configured caller that started the chain
	Caller   string   `json:"caller"`
	Protocol string   `json:"protocol"`
	Agent    string   `json:"agent"`
	Tool     string   `json:"tool,omitzero"`
	Context  string   `json:"context"`

	// OperatorOnly says that the question is "does the company allow this?", and not "did you mean this?".
	OperatorOnly bool     `json:"operator_only"`
	Reasons      []string `json:"reasons"` // the messages of the rules that held it
	Sources      []string `json:"sources"` // whose output had reached the caller
	Derived      []string `json:"derived"` // "kind:source" for values that came from them
	// Unknown has "path:kind" for each target that untrusted text could have chosen.
	Unknown []string `json:"unknown,omitzero"`
	// OverLimit says that it was held for limits.unconfirmed.
	OverLimit bool `json:"over_limit,omitzero"`
	// Remembered counts the targets that its approver chose to remember.
	Remembered int `json:"remembered,omitzero"`

	DecidedBy string    `json:"decided_by,omitzero"`
	Decided   time.Time `json:"decided,omitzero"`
	Sent      time.Time `json:"sent,omitzero"`
	Settled   time.Time `json:"settled,omitzero"`
	// Detail says, in hopguard's own words, why it failed or is pending again.
	Detail string `json:"detail,omitzero"`
	// Task is the target's own task, once the request has been sent.
	Task string `json:"task,omitzero"`
	// Next is the hold that has taken its place, since its checkout changed.
	Next string `json:"next,omitzero"`
}

// Internal is the rest of a hold.
type Internal struct {
	// Summary is the gist of the request, which tells holds apart. It goes with the Aftermath.
	Summary string `json:"summary,omitzero"`
	// Rules are those of Reasons that the operator's own policy gave.
	Rules []string `json:"rules,omitzero"`
	// Names are the other names in the user's token, from NamesIn. They go when the hold closes.
	Names []tokens.Subject `json:"names,omitzero"`

	Owner        string   `json:"owner"`       // keyed hash of target, subject and caller
	SubjectKey   string   `json:"subject_key"` // keyed hash of the subject
	Conversation call.Key `json:"conversation,omitzero"`
	// Invented says that the request named no context, so that hopguard made one up.
	Invented bool   `json:"invented,omitzero"`
	Identity string `json:"identity"` // see IdentityOf
	Digest   string `json:"digest"`   // where the request is stored
	// Cancels lists the authorities of the tasks whose cancellation voids it.
	Cancels []call.Key `json:"cancels,omitzero"`
	// TokenUntil is set if the target's credential is made from the user's token, and says when that expires.
	TokenUntil time.Time `json:"token_until,omitzero"`

	ByUser  bool      `json:"by_user,omitzero"` // the user decided, and no operator
	Witness string    `json:"witness,omitzero"` // tells an approval from its copy in a backup
	Lease   time.Time `json:"lease,omitzero"`

	Answered bool `json:"answered,omitzero"`  // the target's answer is stored
	TaskOver bool `json:"task_over,omitzero"` // that answer was the last word on its task
	Told     bool `json:"told,omitzero"`      // its caller has been given the outcome
	Repeated bool `json:"repeated,omitzero"`  // a repeat of the request has been given it
}

// IsID reports whether a task id has the form of a hold's.
func IsID(id string) bool { return strings.HasPrefix(id, idPrefix) }

// HasUser reports whether a person is at the root of the hold's chain.
func (h *Hold) HasUser() bool {
	return h.Issuer != tokens.AgentIssuer && h.Issuer != tokens.AnonymousIssuer
}

// AsksUser reports whether that person may decide it.
func (h *Hold) AsksUser() bool { return h.HasUser() && !h.OperatorOnly }

// NeedsOwner reports whether an approval has to wait for the owner's next call, for a fresh token.
func (h *Hold) NeedsOwner(now time.Time) bool {
	return h.State.Open() && !h.TokenUntil.IsZero() && !now.Before(h.TokenUntil)
}

// Target names the agent or tool that the request is for.
func (h *Hold) Target() string {
	if h.Tool == "" {
		return h.Agent
	}
	return h.Agent + "/" + h.Tool
}

// asOf returns the hold as time alone has left it. Nobody has to be running for a hold to expire.
func (h Hold) asOf(now time.Time) *Hold {
	switch {
	case h.State.Open() && !now.Before(h.Expires):
		h.State, h.Settled = call.HoldExpired, h.Expires
	case h.State == call.HoldApproved && !now.Before(h.Decided.Add(SendWithin)):
		h.askAgain("It was approved, but could not be sent within ten minutes.")
	case h.State == call.HoldSending && !now.Before(h.Lease):
		h.State, h.Settled, h.Detail = call.HoldUnknown, h.Lease, "hopguard stopped while it was sending the request."
	}
	if !h.live(now) {
		h.Summary = ""
	}
	return &h
}

func (h *Hold) askAgain(why string) {
	h.State, h.Detail = call.HoldPending, why
	h.DecidedBy, h.Decided, h.ByUser, h.Witness = "", time.Time{}, false, ""
}

// Replace makes a new hold take the place of one whose checkout has changed, if old is not nil.
// It has an id of its own, or a click on a page that shows the old total could approve the new one.
func (h *Hold) Replace(old *Hold) {
	if old != nil {
		h.Detail = "The checkout has changed since " + old.ID + " was approved."
		h.OperatorOnly, h.Reasons = h.OperatorOnly || old.OperatorOnly, append(h.Reasons, "the checkout has changed since "+old.ID+" was approved")
	}
}

// due returns when the hold next needs a replica's attention.
func (h *Hold) due() time.Time {
	switch h.State {
	case call.HoldPending:
		return h.Expires
	case call.HoldApproved:
		return h.Decided
	case call.HoldSending:
		return h.Lease
	case call.HoldCanceled: // or a caller could pile up holds by cancelling them
		return h.Settled
	}
	end := h.Settled.Add(Aftermath)
	if h.State == call.HoldDenied && h.Expires.After(end) {
		return h.Expires
	}
	return end
}

// live reports whether the hold still bears on its owner's calls.
func (h *Hold) live(now time.Time) bool { return !h.State.Settled() || now.Before(h.due()) }
