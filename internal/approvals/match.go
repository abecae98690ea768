package approvals

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

// IdentityOf names all that the target would receive. "Yes, pay it" for another
// task, or with other metadata, is another request.
func IdentityOf(body call.Body) string {
	sum := sha256.Sum256(body.Canonical())
	return hex.EncodeToString(sum[:])
}

// An Attempt is a request that acts, as it is compared with its owner's holds.
type Attempt struct {
	Owner, Conversation call.Key
	Tool                string
	Context             string // as the caller knows it; "" if it names none
	Identity            string // "" if it cannot be held
}

// A Match is what earlier holds mean for an Attempt.
type Match struct {
	// Repeats is the hold of this very request. It answers for the request, which is not sent.
	Repeats *Hold
	// Earlier lists the holds because of which it must be held, whatever its taint, the newest first.
	Earlier []*Hold
}

// Match compares an attempt with the live holds of its subject.
func (a Attempt) Match(holds []*Hold, now time.Time) (m Match) {
	for _, h := range holds {
		if h.Owner != a.Owner.Hex() || h.Tool != a.Tool || !a.inConversationOf(h) || !h.live(now) {
			continue
		}
		same := h.Identity == a.Identity && (a.Context == h.Context || a.Context == "" && h.Invented)
		switch {
		case same && h.answersRepeat(now):
			if m.Repeats == nil || !h.State.Settled() {
				m.Repeats = h
			}
		case same || h.mayBeRetried(now):
			m.Earlier = append(m.Earlier, h)
		}
	}
	slices.SortFunc(m.Earlier, func(a, b *Hold) int { return b.Created.Compare(a.Created) })
	return m
}

func (a Attempt) inConversationOf(h *Hold) bool {
	// A client may echo the context that hopguard made up for the hold.
	// A hold from format 1 does not know its conversation.
	return h.Conversation == a.Conversation || h.Invented && a.Context == h.Context || h.Conversation == call.Key{}
}

// answersRepeat reports whether the same request, sent again, is taken as a question about this hold.
// Only the first repeat after sending is: a later one may be a second order.
func (h *Hold) answersRepeat(now time.Time) bool {
	switch h.State {
	case call.HoldDenied:
		return now.Before(h.Expires)
	case call.HoldDone, call.HoldFailed, call.HoldUnknown:
		return !h.Repeated
	}
	return !h.State.Settled()
}

// mayBeRetried reports whether another request could be this one in other words.
// A model that does not know the outcome, or does not like it, will try that.
func (h *Hold) mayBeRetried(now time.Time) bool {
	switch h.State {
	case call.HoldExpired, call.HoldCanceled:
		return false
	case call.HoldDone, call.HoldFailed:
		return !h.Told
	case call.HoldPending:
		return now.Before(h.Created.Add(Aftermath))
	case call.HoldDenied:
		return now.Before(h.Settled.Add(Aftermath))
	}
	return true
}

// Reasons says why the earlier holds hold this request.
func (m Match) Reasons() (reasons []string) {
	for _, h := range m.Earlier[:min(len(m.Earlier), maxEarlier)] {
		reasons = append(reasons, "it may repeat "+h.ID+", which was then "+string(h.State))
	}
	return reasons
}

// maxEarlier bounds the earlier holds that an approver is shown.
const maxEarlier = 5

// OperatorOnly reports whether an earlier hold was an operator's to decide. Rewording must not make it the user's.
func (m Match) OperatorOnly() bool {
	return slices.ContainsFunc(m.Earlier, func(h *Hold) bool { return h.OperatorOnly })
}

// Shown returns the earlier holds as the approver sees them.
func (m Match) Shown() (earlier []Earlier) {
	for _, h := range m.Earlier[:min(len(m.Earlier), maxEarlier)] {
		earlier = append(earlier, Earlier{h.ID, h.Summary})
	}
	return earlier
}
