package approvals

import (
	"fmt"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// This file has what hopguard says about a hold to callers and users. None of it
// quotes the request, a rule's message or a target: it would be in hopguard's voice.

// ConfirmPath is where a hold's page is, under the public URL.
const ConfirmPath = "/confirm/"

// NeedsOwnerNote tells an approver why a hold for which NeedsOwner is true is not sent at once.
const NeedsOwnerNote = "It cannot be sent until its caller asks after it or repeats it, since it needs a fresh token of the user's. " +
	"If that does not happen within ten minutes of the approval, it has to be approved again."

// Link returns the address of a hold's page, or "" if there is no user to sign in there.
func (h *Hold) Link(publicURL string) string {
	if !h.HasUser() {
		return ""
	}
	return publicURL + ConfirmPath + h.ID
}

// Held returns hopguard's answer to the hold's caller.
func (h *Hold) Held(publicURL string) call.Held {
	held := call.Held{ID: h.ID, Context: h.Context, State: h.State, Link: h.Link(publicURL), AsksUser: h.AsksUser(), Text: h.Sentence(publicURL)}
	switch h.State {
	case call.HoldPending:
		held.Advice = "Tell the user this, with the link if there is one. Once it is approved, hopguard sends it by itself, once. " +
			"Do not try it in other words; to learn the outcome, send the same request again."
	case call.HoldApproved, call.HoldSending:
		held.Advice = "Ask again shortly, with the same request."
	case call.HoldUnknown:
		held.Advice = "Do not try again until the user has checked whether it was done."
	case call.HoldCanceled:
		if h.Next != "" {
			held.Advice = "It needs a new decision. Send the same request again to learn where."
		}
	case call.HoldDenied:
		held.Advice = "Do not try again. Tell the user."
	}
	return held
}

// Sentence says where the hold stands.
func (h *Hold) Sentence(publicURL string) string {
	request := fmt.Sprintf("request to %s (%s)", h.Target(), h.ID)
	sent := "was approved, and was sent once, at " + h.Sent.UTC().Format(time.RFC3339)
	var s string
	switch {
	case h.State == call.HoldPending && h.AsksUser():
		return "Nothing has been done yet. The " + request + " waits for the user, who must confirm or deny it at " + h.Link(publicURL)
	case h.State == call.HoldPending && h.HasUser():
		return "Nothing has been done yet. The " + request + " waits for an operator's approval. The user can follow it at " + h.Link(publicURL)
	case h.State == call.HoldPending:
		return "Nothing has been done yet. The " + request + " waits for an operator, who can decide it in hopguard's console or with `hopguard approvals`."
	case !h.State.Settled():
		return "The " + request + " has been approved, and its answer has not come yet."
	case h.State == call.HoldDenied:
		return "Nothing has been done. A person denied the " + request + "."
	case h.State == call.HoldCanceled:
		s = "Nothing has been done. The " + request + " was cancelled."
	case h.State == call.HoldExpired:
		return "Nothing has been done. The " + request + " expired before it was approved and sent."
	case h.State == call.HoldUnknown:
		s = "The " + request + " was approved and sent, but whether it was carried out is unknown."
	case h.State == call.HoldFailed && h.Answered:
		return "The " + request + " " + sent + ". " + h.Agent + " answered that it failed."
	case h.State == call.HoldFailed:
		s = "Nothing has been done. The " + request + " was approved, but never reached " + h.Agent + "."
	case h.Sent.IsZero(): // format 1 did not say when
		return "The " + request + " was approved, and was sent once."
	default:
		return "The " + request + " " + sent + "."
	}
	return strings.TrimSpace(s + " " + h.Detail)
}
