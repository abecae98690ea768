package call

import (
	"errors"
	"net/http"
	"time"

	"github.com/hopguard/hopguard/tokens"
)

// The reasons for a refusal, as callers see them in Hopguard-Reason.
const (
	Unauthenticated   = "unauthenticated"
	InvalidToken      = "invalid_token"
	InsufficientScope = "insufficient_scope"
	DelegationDenied  = "delegation_denied"
	AuthorityEnded    = "authority_ended"
	PolicyDenied      = "policy_denied"
	MandateInvalid    = "mandate_invalid"
	NotFound          = "not_found"
	BadRequest        = "bad_request"
	TooLarge          = "too_large"
	RateLimited       = "rate_limited"
	CardUnverified    = "card_unverified"
	Unavailable       = "unavailable"
	UpstreamFailed    = "upstream_failed"
)

// ApprovalRequired is the reason that a held call has in its record.
const ApprovalRequired = "approval_required"

var statusOf = map[string]int{
	Unauthenticated: http.StatusUnauthorized, InvalidToken: http.StatusUnauthorized,
	InsufficientScope: http.StatusForbidden, DelegationDenied: http.StatusForbidden,
	AuthorityEnded: http.StatusForbidden, PolicyDenied: http.StatusForbidden, MandateInvalid: http.StatusForbidden,
	TooLarge: http.StatusRequestEntityTooLarge, RateLimited: http.StatusTooManyRequests,
	CardUnverified: http.StatusServiceUnavailable, Unavailable: http.StatusServiceUnavailable,
	UpstreamFailed: http.StatusBadGateway,
}

// A Problem is a refusal that protocols have an error of their own for.
type Problem uint8

// The problems that a check can find.
const (
	Refused Problem = iota // none of the others: the Status says what it is
	NoTask
	InvalidParams
	Unsupported
	NotCancelable
	NoSession
)

// A Refusal ends a call. It has two readers. The caller gets the Message, in
// hopguard's own words. The Cause may quote a target or name an internal
// address, so only the record gets it.
type Refusal struct {
	Reason  string
	Message string
	Problem Problem
	Status  int // 0 leaves it to the protocol
	Cause   error

	Scopes     tokens.Scopes // that InsufficientScope asks for
	RetryAfter time.Duration
	// Sent says that the request had passed every check, and so may have been carried out.
	Sent bool
}

func (r Refusal) Error() string { return r.Message }

// Is lets errors.Is find a refusal, which == cannot compare because of its Scopes.
func (r Refusal) Is(target error) bool {
	other, ok := target.(Refusal)
	return ok && r.Reason == other.Reason && r.Message == other.Message && (other.Cause == nil || errors.Is(r.Cause, other.Cause))
}

// Refuse returns a Refusal with the reason's usual status.
func Refuse(reason, message string) Refusal {
	return Refusal{Reason: reason, Message: message, Status: statusOf[reason]}
}

// Invalid refuses a request that is wrong in itself.
func Invalid(p Problem, message string) Refusal {
	return Refusal{Reason: BadRequest, Message: message, Problem: p}
}

// Because adds the cause, for the record.
func (r Refusal) Because(cause error) Refusal {
	r.Cause = cause
	return r
}

// WithStatus replaces the HTTP status.
func (r Refusal) WithStatus(status int) Refusal {
	r.Status = status
	return r
}

// After says when it is worth trying again.
func (r Refusal) After(d time.Duration) Refusal {
	r.RetryAfter = d
	return r
}

// Refusals that several steps make.
var (
	// ErrNoTask is both "not yours" and "not there", so that ids cannot be probed.
	ErrNoTask  = Refusal{Reason: NotFound, Problem: NoTask, Message: "task not found"}
	ErrNoCard  = Refuse(CardUnverified, "the agent's card has not been verified; try again later, or ask the operator to run `hopguard check`").After(5 * time.Second)
	ErrRevoked = Refuse(AuthorityEnded, "the operator has revoked this authority")
	ErrEnded   = Refuse(AuthorityEnded, "the task that this authority was given for is over, or its token has expired")
	ErrCheck   = Refuse(Unavailable, "hopguard cannot check or record the call just now; try again later")
	ErrTarget  = Refuse(UpstreamFailed, "the agent could not be reached, or its reply could not be passed on; the operator finds the cause under this call's id")
	// ErrNoSession and ErrNotIssued, too, are the same for "not yours" and "not there".
	ErrNoSession = Refusal{Reason: NotFound, Problem: NoSession, Status: http.StatusNotFound, Message: "session not found; initialize a new one"}
	ErrNotIssued = Refusal{Reason: NotFound, Problem: InvalidParams, Message: "the request names a task, cursor, event or state that was not found"}
	// ErrLeft has the status that nginx logs for it. Nobody is there to get it.
	ErrLeft = Refusal{Message: "the caller left", Status: 499}
)

// RejectedCredential is in the cause of a call on which the target refused a credential of that mode.
func RejectedCredential(mode string) string { return "rejected its " + mode + " credential" }

// AsRefusal makes an error that no step has put into words a failed check, whose text stays private.
func AsRefusal(err error) Refusal {
	if r, ok := errors.AsType[Refusal](err); ok {
		return r
	}
	return ErrCheck.Because(err)
}
